/* Tells at little cost that default collation drops no key of a batch's samples. */
#include "../core.h"

#define MOST_DEPTH 8

/* Whether there is a dict in the value, or in the short sequences that it is made of. */
static bool leads_to_dict(PyObject *value, Py_ssize_t most_fields, int depth) {
    bool is_list = PyList_Check(value);
    if (!is_list && !PyTuple_Check(value))
        return PyDict_Check(value);
    Py_ssize_t size = is_list ? PyList_Size(value) : PyTuple_Size(value);
    for (Py_ssize_t at = 0; size <= most_fields && at < size; at++) {
        PyObject *field = is_list ? PyList_GetItem(value, at) : PyTuple_GetItem(value, at);
        if (depth == MOST_DEPTH || leads_to_dict(field, most_fields, depth + 1))
            return true;
    }
    return false;
}

PyObject *may_drop_keys(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *samples, *key, *value;
    Py_ssize_t most_fields;
    if (!PyArg_ParseTuple(args, "On", &samples, &most_fields))
        return NULL;
    bool is_list = PyList_CheckExact(samples);
    Py_ssize_t count = is_list ? PyList_Size(samples) : 0;
    if (PyTuple_CheckExact(samples))
        count = PyTuple_Size(samples);
    if (count < 2)
        Py_RETURN_FALSE;
    PyObject *(*item)(PyObject *, Py_ssize_t) = is_list ? PyList_GetItem : PyTuple_GetItem;
    PyObject *first = item(samples, 0);
    if (!PyDict_Check(first))
        return PyBool_FromLong(leads_to_dict(first, most_fields, 0));
    for (Py_ssize_t at = 0, size = PyDict_Size(first); at < count; at++)
        if (!PyDict_CheckExact(value = item(samples, at)) || PyDict_Size(value) != size)
            Py_RETURN_TRUE;
    for (Py_ssize_t at = 0; PyDict_Next(first, &at, &key, &value);)
        if (leads_to_dict(value, most_fields, 0))
            Py_RETURN_TRUE;
    Py_RETURN_FALSE;
}
