/* Reads many names again, to tell whether a library has been patched. */
#include "../core.h"

/* first_changed(rows, start): `rows` is a flat tuple of a mapping, a key and a value for each name.
 * Gives the place of the first row from `start` on whose key has another object or none, or -1.
 * Identity decides, because a proxy is equal to the function that it wraps. */
PyObject *first_changed(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *rows;
    Py_ssize_t start;
    if (!PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &rows, &start)) {
        return NULL;
    }
    Py_ssize_t size = PyTuple_Size(rows);
    for (Py_ssize_t at = start > 0 ? start : 0; at < size - 2; at += 3) {
        PyObject *found =
            PyObject_GetItem(PyTuple_GetItem(rows, at), PyTuple_GetItem(rows, at + 1));
        if (found == NULL) {
            if (!PyErr_ExceptionMatches(PyExc_KeyError)) {
                return NULL;
            }
            PyErr_Clear();
        }
        int same = found == PyTuple_GetItem(rows, at + 2);
        Py_XDECREF(found);
        if (!same) {
            return PyLong_FromSsize_t(at);
        }
    }
    return PyLong_FromLong(-1);
}
