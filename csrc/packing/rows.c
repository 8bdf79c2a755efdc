/* Finds what a packed row holds in an epoch. The tables are the same in every epoch, and only
 * the key changes, so that nothing is rewritten while workers read it. */
#include "functions.h"
#include "shuffle.h"

/* An epoch shuffles the documents within blocks of this many, which keeps each block's tokens. */
enum { BLOCK = 256 };

typedef struct {
    int64_t first_row, first_entry;
} Pattern;

typedef struct {
    int64_t first_slot, slots, taken, copies;
} Entry;

/* Appends a piece, or puts it at `at` if that is not past the end. Returns -1 on an error. */
static int insert_piece(PyObject *pieces, Py_ssize_t at, Piece piece) {
    PyObject *tuple = Py_BuildValue("LLLL", (long long)piece.document, (long long)piece.length,
                                    (long long)piece.start, (long long)piece.stop);
    int status = tuple ? PyList_Insert(pieces, at, tuple) : -1;
    Py_XDECREF(tuple);
    return status;
}

/* The last of `count` ascending values, `step` apart, that is at most `value`. */
static int64_t last_at_most(const int64_t *values, int64_t count, int64_t step, int64_t value) {
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
        int64_t middle = low + (high - low) / 2;
        if (values[middle * step] <= value) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

/* `wanted` tokens from token `first` on, of the documents end to end in this epoch's order. */
static int add_split(PyObject *pieces, const int64_t *starts, const uint32_t *order, int64_t slots,
                     uint64_t key, int64_t first, int64_t wanted) {
    int64_t blocks = (slots + BLOCK - 1) / BLOCK;
    /* Beginning at another block moves the cuts between rows. */
    int64_t token = (first + starts[draw_below(key, blocks, blocks) * BLOCK]) % starts[slots];
    int64_t block = last_at_most(starts, blocks, BLOCK, token);
    int64_t skipped = token - starts[block * BLOCK];
    for (; wanted; block = (block + 1) % blocks) {
        int64_t base = block * BLOCK, count = slots - base < BLOCK ? slots - base : BLOCK;
        uint64_t block_key = draw(key, block);
        uint16_t unused[BLOCK];
        for (int at = 0; at < BLOCK; at++) {
            unused[at] = (uint16_t)at;
        }
        for (; count && wanted; count--) {
            int64_t pick = draw_below(block_key, count, count), slot = base + unused[pick];
            int64_t length = starts[slot + 1] - starts[slot];
            unused[pick] = unused[count - 1];
            if (skipped >= length) {
                skipped -= length;
                continue;
            }
            int64_t taken = length - skipped < wanted ? length - skipped : wanted;
            Piece piece = {order[slot], length, skipped, skipped + taken};
            if (insert_piece(pieces, PY_SSIZE_T_MAX, piece) < 0) {
                return -1;
            }
            wanted -= taken;
            skipped = 0;
        }
    }
    return 0;
}

/* A row's pattern names groups of close lengths. The key chooses the documents within each. */
static int add_whole(PyObject *pieces, const uint64_t *by_length, const Pattern *patterns,
                     int64_t count, const Entry *entries, uint64_t key, int64_t row) {
    row = permuted(draw(key, 0), patterns[count].first_row, row);
    const Pattern *pattern = patterns + last_at_most((const int64_t *)patterns, count, 2, row);
    uint64_t row_key = draw(draw(key, 1), row), lengths_key = draw(key, 2);
    int64_t repeat = row - pattern->first_row, added = 0;
    for (int64_t at = pattern[0].first_entry; at < pattern[1].first_entry; at++) {
        Entry entry = entries[at];
        for (int64_t copy = 0; copy < entry.copies; copy++, added++) {
            int64_t slot = permuted(draw(lengths_key, entry.first_slot), entry.slots,
                                    entry.taken + repeat * entry.copies + copy);
            uint64_t both = by_length[entry.first_slot + slot];
            Piece piece = {both & UINT32_MAX, both >> 32, 0, both >> 32};
            if (insert_piece(pieces, draw_below(row_key, added, added + 1), piece) < 0) {
                return -1;
            }
        }
    }
    return 0;
}

PyObject *split_row(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer starts, order;
    unsigned long long key;
    long long length, row;
    if (!PyArg_ParseTuple(args, "y*y*LKL", &starts, &order, &length, &key, &row)) {
        return NULL;
    }
    int64_t slots = order.len / sizeof(uint32_t);
    int64_t rest = ((const int64_t *)starts.buf)[slots] - row * length;
    int64_t wanted = rest < length ? rest : length;
    PyObject *pieces = PyList_New(0);
    if (pieces && add_split(pieces, starts.buf, order.buf, slots, key, row * length, wanted) < 0) {
        Py_CLEAR(pieces);
    }
    PyBuffer_Release(&starts);
    PyBuffer_Release(&order);
    return pieces;
}

PyObject *whole_row(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer by_length, patterns, entries;
    unsigned long long key;
    long long row;
    if (!PyArg_ParseTuple(args, "y*y*y*KL", &by_length, &patterns, &entries, &key, &row)) {
        return NULL;
    }
    int64_t count = patterns.len / sizeof(Pattern) - 1;
    PyObject *pieces = PyList_New(0);
    if (pieces &&
        add_whole(pieces, by_length.buf, patterns.buf, count, entries.buf, key, row) < 0) {
        Py_CLEAR(pieces);
    }
    PyBuffer_Release(&by_length);
    PyBuffer_Release(&patterns);
    PyBuffer_Release(&entries);
    return pieces;
}
