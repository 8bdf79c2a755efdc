#include "shuffle.h"

#include "functions.h"

/* A Feistel network mixes halves of a few bits poorly, so short ranges are shuffled by swaps. */
enum { SWAPPED_UP_TO = 64, ROUNDS = 8 };

/* Follows one element through the swaps of a Fisher-Yates shuffle. */
static int64_t swapped(uint64_t key, int64_t length, int64_t place) {
    for (int64_t last = place ? place : 1; last < length; last++) {
        int64_t other = draw_below(key, last, last + 1);
        place = place == last ? other : place == other ? last : place;
    }
    return place;
}

int64_t permuted(uint64_t key, int64_t length, int64_t place) {
    if (length <= SWAPPED_UP_TO) {
        return swapped(key, length, place);
    }
    int half = (65 - __builtin_clzll(length - 1)) / 2;
    uint64_t value = place;
    /* The network permutes a range up to four times as long: go on until back inside ours. */
    do {
        uint64_t left = value >> half, right = value & ((UINT64_C(1) << half) - 1);
        for (int round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (draw(key, right * ROUNDS + round) >> (64 - half));
            left = right;
            right = mixed;
        }
        value = left << half | right;
    } while (value >= (uint64_t)length);
    return (int64_t)value;
}

PyObject *permute(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long key;
    long long length;
    Py_buffer buffer;
    if (!PyArg_ParseTuple(args, "KLw*", &key, &length, &buffer)) {
        return NULL;
    }
    int64_t *place = buffer.buf, *end = place + buffer.len / sizeof *place;
    for (; place < end && *place >= 0 && *place < length; place++) {
        *place = permuted(key, length, *place);
    }
    PyBuffer_Release(&buffer);
    if (place < end) {
        return PyErr_Format(PyExc_IndexError, "a place is outside a permutation of %lld", length);
    }
    Py_RETURN_NONE;
}
