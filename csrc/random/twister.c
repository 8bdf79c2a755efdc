/* Draws from a Mersenne Twister in its owner's memory. */
#include "../core.h"

#define WORDS 624
#define LARGEST_BOUND (1L << 24) /* beyond this, some versions of torch take two words */

static uint32_t tempered(uint32_t word) {
    word ^= word >> 11;
    word ^= word << 7 & UINT32_C(0x9d2c5680);
    word ^= word << 15 & UINT32_C(0xefc60000);
    return word ^ word >> 18;
}

PyObject *twister_below(PyObject *Py_UNUSED(module), PyObject *args) {
    int32_t *left;
    uint32_t *position, *words;
    PyObject *bounds;
    if (!PyArg_ParseTuple(args, "O&O&O&O!", to_address, &left, to_address, &position, to_address,
                          &words, &PyTuple_Type, &bounds))
        return NULL;
    Py_ssize_t count = PyTuple_Size(bounds);
    PyObject *drawn = PyTuple_New(count); /* first, as a collection could run code that draws */
    if (!drawn)
        return NULL;
    bool fits = *left > count && *position + count <= WORDS;
    for (Py_ssize_t at = 0; fits && at < count; at++) {
        PyObject *item = PyTuple_GetItem(bounds, at);
        int overflow;
        long bound = PyLong_CheckExact(item) ? PyLong_AsLongAndOverflow(item, &overflow) : 0;
        if ((fits = bound > 0 && bound <= LARGEST_BOUND)) {
            PyObject *number = PyLong_FromLong(tempered(words[*position + at]) % bound);
            fits = number && PyTuple_SetItem(drawn, at, number) == 0;
        }
    }
    if (!fits) {
        Py_DECREF(drawn);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    *left -= (int32_t)count;
    *position += (uint32_t)count;
    return drawn;
}
