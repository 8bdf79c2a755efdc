/* Reads many names at once: to tell whether a library has been patched, and to find a function. */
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

/* globals_holding(modules, first, second): a flat list of a module's name, its globals and a key
 * for each global that is one of the two objects. It counts no reference to any other, because that
 * write would make a forked worker copy the pages of thousands of modules. */
PyObject *globals_holding(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *modules, *first, *second, *name, *each, *key, *value;
    if (!PyArg_ParseTuple(args, "O!OO", &PyDict_Type, &modules, &first, &second))
        return NULL;
    /* Flat, since making a tuple could start a collection whose finalizers change the dicts. */
    PyObject *found = PyList_New(0);
    for (Py_ssize_t at = 0; found && PyDict_Next(modules, &at, &name, &each);) {
        PyObject *names = PyModule_CheckExact(each) ? PyModule_GetDict(each) : NULL;
        for (Py_ssize_t in = 0; names && found && PyDict_Next(names, &in, &key, &value);)
            if ((value == first || value == second) &&
                (PyList_Append(found, name) < 0 || PyList_Append(found, names) < 0 ||
                 PyList_Append(found, key) < 0))
                Py_CLEAR(found);
    }
    return found;
}

/* has_values(names, values): whether a dict holds just the objects of a tuple, in that order. */
PyObject *has_values(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *names, *values, *value;
    if (!PyArg_ParseTuple(args, "O!O!", &PyDict_Type, &names, &PyTuple_Type, &values))
        return NULL;
    bool same = PyDict_Size(names) == PyTuple_Size(values);
    for (Py_ssize_t at = 0, place = 0; same && PyDict_Next(names, &at, NULL, &value); place++)
        same = value == PyTuple_GetItem(values, place);
    return PyBool_FromLong(same);
}
