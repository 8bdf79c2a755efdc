/* Nested lists of Python's numbers into an array. No Python code can run meanwhile. */
#include "functions.h"

#define MAX_DEPTH 8
#define LARGEST_EXACT_IN_A_DOUBLE (1LL << 53)
#define AHEAD 16

typedef struct {
    int kind;
    char *out;
    bool saw_float;
} Unpacking;

static bool store(Unpacking *state, PyObject *item) {
    if (state->kind == 'b') {
        *state->out++ = item == Py_True;
        return PyBool_Check(item);
    }
    char *place = state->out;
    state->out += 8;
    if (PyFloat_CheckExact(item) && state->kind != 'i') {
        *(double *)place = PyFloat_AsDouble(item);
        return state->saw_float = true;
    }
    if (!PyLong_CheckExact(item) || state->kind == 'f')
        return false;
    int overflow;
    int64_t value = PyLong_AsLongLongAndOverflow(item, &overflow);
    if (state->kind == 'i') {
        *(int64_t *)place = value;
        return !overflow;
    }
    *(double *)place = (double)value;
    return !overflow && value >= -LARGEST_EXACT_IN_A_DOUBLE && value <= LARGEST_EXACT_IN_A_DOUBLE;
}

static bool unpack(Unpacking *state, PyObject *value, const Py_ssize_t *shape, Py_ssize_t depth) {
    if (!depth)
        return store(state, value);
    bool is_list = PyList_CheckExact(value);
    if (!(is_list || PyTuple_CheckExact(value)) || Py_SIZE(value) != *shape)
        return false;
    PyObject *(*item_at)(PyObject *, Py_ssize_t) = is_list ? PyList_GetItem : PyTuple_GetItem;
    /* The objects are seldom in the cache, so several are asked for before any is read. */
    for (Py_ssize_t start = 0; start < *shape; start += AHEAD) {
        PyObject *items[AHEAD];
        Py_ssize_t count = *shape - start < AHEAD ? *shape - start : AHEAD;
        for (Py_ssize_t i = 0; i < count; i++)
            __builtin_prefetch(items[i] = item_at(value, start + i));
        for (Py_ssize_t i = 0; i < count; i++)
            if (depth == 1 ? !store(state, items[i])
                           : !unpack(state, items[i], shape + 1, depth - 1))
                return false;
    }
    return true;
}

PyObject *unpack_numbers(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *rows, *array;
    Unpacking state;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O!CO", &PyList_Type, &rows, &state.kind, &array) ||
        PyObject_GetBuffer(array, &out, PyBUF_CONTIG) < 0)
        return NULL;
    bool fits = out.ndim >= 1 && out.ndim <= MAX_DEPTH && out.shape[0] == PyList_Size(rows) &&
                out.itemsize == (state.kind == 'b' ? 1 : 8);
    bool regular = fits;
    state.out = out.buf;
    for (Py_ssize_t row = 0; regular && row < out.shape[0]; row++) {
        state.saw_float = false;
        regular = unpack(&state, PyList_GetItem(rows, row), out.shape + 1, out.ndim - 1) &&
                  (state.kind != 'm' || state.saw_float);
    }
    PyBuffer_Release(&out);
    return fits ? PyBool_FromLong(regular)
                : PyErr_Format(PyExc_ValueError, "the array does not fit the rows");
}
