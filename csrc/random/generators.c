/* Seeds, saves and restores a list of random generators by writing to their memory.
 * It knows no library's layout: shmloader/_random says which bytes to write. */
#include "../core.h"

#include <string.h>

#define MAX_PIECES 6 /* in each list of a StateMemory */
#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

enum { FOR_SAMPLE, FOR_COLLATE };

typedef struct {
    char *address;
    Py_ssize_t size;
    const char *value; /* of a fixed piece */
} Piece;

typedef struct {
    Piece items[MAX_PIECES];
    Py_ssize_t count;
} Pieces;

/* The pointers are borrowed from the tuple that GeneratorStates was made from. */
typedef struct {
    PyObject *generator;
    uint64_t stream;
    bool has_memory;
    Pieces spans, random, fixed;
    PyObject **guard, *guarded; /* the memory is the generator's while *guard == guarded */
    PyObject *variate_owner;    /* has a `gauss_next` attribute, or is None */
    Py_ssize_t saved_at;        /* where its spans lie in the saved bytes */
} Entry;

typedef struct {
    PyObject ob_base;
    PyObject *description;
    PyObject *gauss_next; /* the name */
    Entry *entries;
    Py_ssize_t count, saved_size;
} States;

/* Users rely on a seed giving the same samples in every release: no key or word may change. */

/* The output function of SplitMix64. */
static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

static uint64_t key_of(uint64_t key, uint64_t number) {
    return mix(key + (number + 1) * GOLDEN);
}

/* wyrand, which takes one multiplication for 8 bytes. */
static inline uint64_t next_word(uint64_t *state) {
    *state += UINT64_C(0xa0761d6478bd642f);
    __uint128_t product = (__uint128_t)*state * (*state ^ UINT64_C(0xe7037ed1a0b428db));
    uint64_t word = (uint64_t)(product >> 64) ^ (uint64_t)product;
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

static uint64_t fill(char *to, Py_ssize_t size, uint64_t state) {
    uint64_t word;
#pragma GCC unroll 4
    for (Py_ssize_t i = 0; i < size / 8; i++) {
        word = next_word(&state);
        memcpy(to + 8 * i, &word, 8);
    }
    if (size % 8) {
        word = next_word(&state);
        memcpy(to + size / 8 * 8, &word, (size_t)size % 8);
    }
    return state;
}

PyObject *random_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long key;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "Kn", &key, &size) || check_range(0, size, PY_SSIZE_T_MAX) < 0)
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    if (bytes)
        fill(PyBytes_AsString(bytes), size, key);
    return bytes;
}

static int parse_pieces(PyObject *tuple, Pieces *pieces, bool fixed) {
    pieces->count = PyTuple_Size(tuple);
    if (pieces->count < 0 || check_range(0, pieces->count, MAX_PIECES) < 0)
        return -1;
    for (Py_ssize_t i = 0; i < pieces->count; i++) {
        Piece *piece = &pieces->items[i];
        PyObject *pair = PyTuple_GetItem(tuple, i);
        if (fixed ? !PyArg_ParseTuple(pair, "O&y#", to_address, &piece->address, &piece->value,
                                      &piece->size)
                  : !PyArg_ParseTuple(pair, "O&n", to_address, &piece->address, &piece->size))
            return -1;
        if (check_range(0, piece->size, 1 << 20) < 0)
            return -1;
    }
    return 0;
}

static int parse_entry(PyObject *item, Entry *entry) {
    unsigned long long stream;
    PyObject *memory, *spans, *random, *fixed, *guard;
    if (!PyArg_ParseTuple(item, "OKO", &entry->generator, &stream, &memory))
        return -1;
    entry->stream = stream;
    entry->has_memory = memory != Py_None;
    if (!entry->has_memory)
        return 0;
    if (!PyArg_ParseTuple(memory, "OOOOO", &spans, &random, &fixed, &guard, &entry->variate_owner))
        return -1;
    if (guard != Py_None &&
        !PyArg_ParseTuple(guard, "O&O", to_address, &entry->guard, &entry->guarded))
        return -1;
    if (parse_pieces(spans, &entry->spans, false) < 0 ||
        parse_pieces(random, &entry->random, false) < 0)
        return -1;
    return parse_pieces(fixed, &entry->fixed, true);
}

static PyObject *states_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *description;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &description))
        return NULL;
    States *self = (States *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->description = Py_NewRef(description);
    self->count = PyTuple_Size(description);
    self->gauss_next = PyUnicode_InternFromString("gauss_next");
    self->entries = PyMem_Calloc((size_t)self->count + 1, sizeof(Entry));
    if (!self->entries)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < self->count && !PyErr_Occurred(); i++) {
        Entry *entry = &self->entries[i];
        if (parse_entry(PyTuple_GetItem(description, i), entry) < 0)
            break;
        entry->saved_at = self->saved_size;
        for (Py_ssize_t j = 0; j < entry->spans.count; j++)
            self->saved_size += entry->spans.items[j].size;
    }
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void states_dealloc(States *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    Py_XDECREF(self->description);
    Py_XDECREF(self->gauss_next);
    PyMem_Free(self->entries);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static bool is_direct(const Entry *entry) {
    return entry->has_memory && (!entry->guard || *entry->guard == entry->guarded);
}

static int status_of(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int set_variate(States *self, const Entry *entry, PyObject *variate) {
    if (entry->variate_owner == Py_None)
        return 0;
    return PyObject_GenericSetAttr(entry->variate_owner, self->gauss_next, variate);
}

static int seed_entry(States *self, const Entry *entry, uint64_t key) {
    if (!is_direct(entry))
        return status_of(
            PyObject_CallMethod(entry->generator, "seed", "K", (unsigned long long)key));
    for (Py_ssize_t i = 0; i < entry->random.count; i++)
        key = fill(entry->random.items[i].address, entry->random.items[i].size, key);
    for (Py_ssize_t i = 0; i < entry->fixed.count; i++) {
        const Piece *piece = &entry->fixed.items[i];
        memcpy(piece->address, piece->value, (size_t)piece->size);
    }
    return set_variate(self, entry, Py_None);
}

/* Reads integers modulo 2**64. */
static int parse_numbers(PyObject *const *args, Py_ssize_t given, uint64_t *numbers,
                         Py_ssize_t count) {
    if (given != count) {
        PyErr_Format(PyExc_TypeError, "expected %zd integers, not %zd", count, given);
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        if ((numbers[i] = PyLong_AsUnsignedLongLongMask(args[i])) == UINT64_MAX && PyErr_Occurred())
            return -1;
    return 0;
}

static PyObject *seed_all(States *self, uint64_t purpose, uint64_t epoch_seed, uint64_t position) {
    uint64_t key = key_of(key_of(key_of(0, purpose), epoch_seed), position);
    for (Entry *entry = self->entries; entry < self->entries + self->count; entry++)
        if (seed_entry(self, entry, key_of(key, entry->stream)) < 0)
            return NULL;
    Py_RETURN_NONE;
}

static PyObject *states_seed(States *self, PyObject *const *args, Py_ssize_t count) {
    uint64_t n[2];
    return parse_numbers(args, count, n, 2) < 0 ? NULL : seed_all(self, FOR_SAMPLE, n[0], n[1]);
}

static PyObject *states_seed_row(States *self, PyObject *const *args, Py_ssize_t count) {
    uint64_t n[4]; /* the epoch's seed, the first position, the stride and the row */
    if (parse_numbers(args, count, n, 4) < 0)
        return NULL;
    return seed_all(self, FOR_SAMPLE, n[0], n[1] + n[2] * n[3]);
}

static PyObject *states_seed_collate(States *self, PyObject *const *args, Py_ssize_t count) {
    uint64_t n[2];
    return parse_numbers(args, count, n, 2) < 0 ? NULL : seed_all(self, FOR_COLLATE, n[0], n[1]);
}

/* What the spans do not hold: a cached variate or None, or as bytes a whole snapshot. */
static PyObject *rest_of_state(States *self, const Entry *entry) {
    if (!is_direct(entry))
        return PyObject_CallMethod(entry->generator, "snapshot", NULL);
    if (entry->variate_owner == Py_None)
        Py_RETURN_NONE;
    return PyObject_GenericGetAttr(entry->variate_owner, self->gauss_next);
}

/* A saved value is a tuple: the rest of each generator's state, then the bytes of all spans. */
static PyObject *states_save(States *self, PyObject *Py_UNUSED(unused)) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, self->saved_size);
    PyObject *saved = bytes ? PyTuple_New(self->count + 1) : NULL;
    if (!saved) {
        Py_XDECREF(bytes);
        return NULL;
    }
    char *to = PyBytes_AsString(bytes);
    PyTuple_SetItem(saved, self->count, bytes);
    for (Py_ssize_t i = 0; i < self->count; i++) {
        const Entry *entry = &self->entries[i];
        for (const Piece *span = entry->spans.items; span < entry->spans.items + entry->spans.count;
             to += span++->size)
            memcpy(to, span->address, (size_t)span->size);
        PyObject *rest = rest_of_state(self, entry);
        if (!rest) {
            Py_DECREF(saved);
            return NULL;
        }
        PyTuple_SetItem(saved, i, rest);
    }
    return saved;
}

static const char *saved_bytes(States *self, PyObject *saved) {
    if (PyTuple_Check(saved) && PyTuple_Size(saved) == self->count + 1) {
        PyObject *bytes = PyTuple_GetItem(saved, self->count);
        if (PyBytes_Check(bytes) && PyBytes_Size(bytes) == self->saved_size)
            return PyBytes_AsString(bytes);
    }
    PyErr_SetString(PyExc_ValueError, "this is not what save() returned for these generators");
    return NULL;
}

static int restore_entry(States *self, const Entry *entry, const char *from, PyObject *rest) {
    if (!entry->has_memory || PyBytes_Check(rest))
        return status_of(PyObject_CallMethod(entry->generator, "restore", "(O)", rest));
    for (const Piece *span = entry->spans.items; span < entry->spans.items + entry->spans.count;
         from += span++->size)
        memcpy(span->address, from, (size_t)span->size);
    return set_variate(self, entry, rest);
}

static PyObject *states_restore(States *self, PyObject *saved) {
    const char *bytes = saved_bytes(self, saved);
    if (!bytes)
        return NULL;
    for (Py_ssize_t i = 0; i < self->count; i++) {
        const Entry *entry = &self->entries[i];
        if (restore_entry(self, entry, bytes + entry->saved_at, PyTuple_GetItem(saved, i)) < 0)
            return NULL;
    }
    Py_RETURN_NONE;
}

static int entry_moved(States *self, const Entry *entry, const char *from, PyObject *rest) {
    for (const Piece *span = entry->spans.items; span < entry->spans.items + entry->spans.count;
         from += span++->size)
        if (memcmp(span->address, from, (size_t)span->size))
            return 1;
    PyObject *now = rest_of_state(self, entry);
    int moved = now ? PyObject_RichCompareBool(now, rest, Py_NE) : -1;
    Py_XDECREF(now);
    return moved;
}

static PyObject *states_moved(States *self, PyObject *saved) {
    const char *bytes = saved_bytes(self, saved);
    PyObject *places = bytes ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; places && i < self->count; i++) {
        const Entry *entry = &self->entries[i];
        int status = entry_moved(self, entry, bytes + entry->saved_at, PyTuple_GetItem(saved, i));
        if (status > 0) {
            PyObject *place = PyLong_FromSsize_t(i);
            status = place ? PyList_Append(places, place) : -1;
            Py_XDECREF(place);
        }
        if (status < 0)
            Py_CLEAR(places);
    }
    return places;
}

static PyMethodDef methods[] = {
    {"moved", (PyCFunction)states_moved, METH_O, NULL},
    {"restore", (PyCFunction)states_restore, METH_O, NULL},
    {"save", (PyCFunction)states_save, METH_NOARGS, NULL},
    {"seed", (PyCFunction)(void (*)(void))states_seed, METH_FASTCALL, NULL},
    {"seed_collate", (PyCFunction)(void (*)(void))states_seed_collate, METH_FASTCALL, NULL},
    {"seed_row", (PyCFunction)(void (*)(void))states_seed_row, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, states_new},
    {Py_tp_dealloc, states_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec generator_states_spec = {
    .name = "shmloader._core.GeneratorStates",
    .basicsize = sizeof(States),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = slots,
};
