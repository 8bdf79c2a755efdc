/* A checksum of a batch's indices. Stored loader states hold it, so it must never change. */
#include "../core.h"

#define FNV_PRIME 0x100000001b3

PyObject *checksum_ints(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *list;
    unsigned long long sum;
    if (!PyArg_ParseTuple(args, "OK", &list, &sum))
        return NULL;
    if (!PyList_CheckExact(list) || !PyList_Size(list))
        Py_RETURN_NONE;
    for (Py_ssize_t i = 0, count = PyList_Size(list); i < count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        int overflow = 1;
        long long index =
            PyLong_CheckExact(item) ? PyLong_AsLongLongAndOverflow(item, &overflow) : 0;
        if (overflow)
            Py_RETURN_NONE;
        sum = ((sum + 1) ^ (unsigned long long)index) * FNV_PRIME;
        sum ^= sum >> 32;
    }
    return PyLong_FromUnsignedLong((uint32_t)sum);
}
