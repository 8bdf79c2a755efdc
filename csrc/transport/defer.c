/* Default collation of plain samples: dicts, tuples and lists of contiguous arrays and of numbers.
 *
 * Each leaf of the batch becomes a Pending, which says how to write it into a slot. A field that is
 * anything else goes to a Python function, which also raises whatever there is to raise. */
#include "../core.h"

typedef struct {
    PyObject *array_types, *tensor_type, *pending_type;
    PyObject *dtypes; /* from a sample's dtype, or from int and float, to that of the Pending */
    PyObject *copy_rows, *copy_in, *defer_other;
    int tuples_become_lists;
    Py_ssize_t leaves;
} Rules;

/* `samples` is a tuple. `defer_other` gets it as a list or not, as default collation would. The
 * other functions return NULL with no exception for a field that is not plain. */
static PyObject *defer_field(Rules *rules, PyObject *samples, bool as_list);

/* Consumes `shape` and `source`, which are NULL after an error. Skips Pending.__init__. */
static PyObject *new_pending(Rules *rules, PyObject *dtype, PyObject *shape, Py_ssize_t size,
                             PyObject *write, PyObject *source) {
    PyObject *nbytes = shape && source ? PyLong_FromSsize_t(size) : NULL;
    PyObject *leaf = nbytes ? PyType_GenericAlloc((PyTypeObject *)rules->pending_type, 0) : NULL;
    if (leaf && (set(leaf, DTYPE, dtype) < 0 || set(leaf, SHAPE, shape) < 0 ||
                 set(leaf, NBYTES, nbytes) < 0 || set(leaf, WRITE, write) < 0 ||
                 set(leaf, SOURCE, source) < 0))
        Py_CLEAR(leaf);
    Py_XDECREF(nbytes);
    Py_XDECREF(shape);
    Py_XDECREF(source);
    rules->leaves += leaf != NULL;
    return leaf;
}

static PyObject *stacked_shape(PyObject *first, Py_ssize_t count) {
    PyObject *row = get(first, SHAPE);
    PyObject *shape = row ? PyTuple_New(PyTuple_Size(row) + 1) : NULL;
    for (Py_ssize_t i = 0; shape && i < PyTuple_Size(shape); i++) {
        PyObject *length = i ? Py_NewRef(PyTuple_GetItem(row, i - 1)) : PyLong_FromSsize_t(count);
        if (!length || PyTuple_SetItem(shape, i, length) < 0)
            Py_CLEAR(shape);
    }
    Py_XDECREF(row);
    return shape;
}

static PyObject *defer_arrays(Rules *rules, PyObject *samples, bool are_tensors) {
    PyObject *first = PyTuple_GetItem(samples, 0), *own = get(first, DTYPE);
    PyObject *dtype = own ? PyDict_GetItemWithError(rules->dtypes, own) : NULL;
    /* A dtype with metadata, as h5py's enums have, compares equal to one without. */
    bool known = dtype && (are_tensors || is(get(own, METADATA), Py_None));
    Py_XDECREF(own);
    PyObject *addresses = known ? locate_rows(samples, are_tensors) : NULL;
    PyObject *nbytes = addresses ? get(first, NBYTES) : NULL, *leaf = NULL;
    Py_ssize_t row_size = nbytes ? PyLong_AsSsize_t(nbytes) : -1, count = PyTuple_Size(samples);
    if (row_size > 0 && row_size <= PY_SSIZE_T_MAX / count) {
        PyObject *shape = stacked_shape(first, count);
        PyObject *rows = shape ? PyTuple_Pack(3, samples, addresses, nbytes) : NULL;
        leaf = new_pending(rules, dtype, shape, row_size * count, rules->copy_rows, rows);
    }
    Py_XDECREF(addresses);
    Py_XDECREF(nbytes);
    return leaf;
}

static PyObject *defer_numbers(Rules *rules, PyObject *samples, PyTypeObject *type) {
    typedef union {
        long long integer;
        double real;
    } Number;
    Py_ssize_t count = PyTuple_Size(samples), size = count * (Py_ssize_t)sizeof(Number);
    PyObject *dtype = PyDict_GetItemWithError(rules->dtypes, (PyObject *)type), *leaf = NULL;
    PyObject *bytes = dtype ? PyBytes_FromStringAndSize(NULL, size) : NULL;
    if (!bytes)
        return NULL;
    Number *numbers = (Number *)PyBytes_AsString(bytes);
    int overflow = 0;
    for (Py_ssize_t i = 0; !overflow && i < count; i++)
        if (type == &PyFloat_Type)
            numbers[i].real = PyFloat_AsDouble(PyTuple_GetItem(samples, i));
        else
            numbers[i].integer =
                PyLong_AsLongLongAndOverflow(PyTuple_GetItem(samples, i), &overflow);
    if (!overflow) {
        PyObject *source = Py_BuildValue("ONn", bytes, PyLong_FromVoidPtr(numbers), size);
        PyObject *shape = source ? Py_BuildValue("(n)", count) : NULL;
        leaf = new_pending(rules, dtype, shape, size, rules->copy_in, source);
    }
    Py_DECREF(bytes);
    return leaf;
}

/* Defers `sample[key]` of all samples. */
static PyObject *defer_item(Rules *rules, PyObject *samples, PyObject *key) {
    Py_ssize_t count = PyTuple_Size(samples);
    PyObject *items = PyTuple_New(count);
    for (Py_ssize_t i = 0; items && i < count; i++) {
        PyObject *item = PyObject_GetItem(PyTuple_GetItem(samples, i), key);
        if (!item || PyTuple_SetItem(items, i, item) < 0)
            Py_CLEAR(items);
    }
    PyObject *field =
        items ? defer_field(rules, items, PyDict_CheckExact(PyTuple_GetItem(samples, 0))) : NULL;
    Py_XDECREF(items);
    return field;
}

/* Dicts of unlike sizes go the slow way, which reports the keys that the first one lacks. */
static PyObject *defer_dicts(Rules *rules, PyObject *samples) {
    Py_ssize_t size = PyDict_Size(PyTuple_GetItem(samples, 0));
    for (Py_ssize_t i = PyTuple_Size(samples) - 1; i > 0; i--)
        if (PyDict_Size(PyTuple_GetItem(samples, i)) != size)
            return NULL;
    PyObject *batch = PyDict_Copy(PyTuple_GetItem(samples, 0)), *key, *value;
    for (Py_ssize_t at = 0; batch && PyDict_Next(batch, &at, &key, &value);) {
        PyObject *field = defer_item(rules, samples, key);
        if (!field || PyDict_SetItem(batch, key, field) < 0)
            Py_CLEAR(batch);
        Py_XDECREF(field);
    }
    return batch;
}

static PyObject *defer_sequences(Rules *rules, PyObject *samples, bool as_tuple) {
    Py_ssize_t length = PyObject_Length(PyTuple_GetItem(samples, 0));
    for (Py_ssize_t i = PyTuple_Size(samples) - 1; i > 0; i--)
        if (PyObject_Length(PyTuple_GetItem(samples, i)) != length)
            return NULL;
    PyObject *fields = PyList_New(0);
    for (Py_ssize_t i = 0; fields && i < length; i++) {
        PyObject *key = PyLong_FromSsize_t(i);
        PyObject *field = key ? defer_item(rules, samples, key) : NULL;
        if (!field || PyList_Append(fields, field) < 0)
            Py_CLEAR(fields);
        Py_XDECREF(key);
        Py_XDECREF(field);
    }
    if (!fields || !as_tuple)
        return fields;
    PyObject *tuple = PyList_AsTuple(fields);
    Py_DECREF(fields);
    return tuple;
}

static PyObject *defer_if_plain(Rules *rules, PyObject *samples) {
    PyTypeObject *type = Py_TYPE(PyTuple_GetItem(samples, 0));
    for (Py_ssize_t i = PyTuple_Size(samples) - 1; i > 0; i--)
        if (Py_TYPE(PyTuple_GetItem(samples, i)) != type)
            return NULL;
    if (type == &PyDict_Type)
        return defer_dicts(rules, samples);
    if (type == &PyTuple_Type || type == &PyList_Type)
        return defer_sequences(rules, samples,
                               type == &PyTuple_Type && !rules->tuples_become_lists);
    if (type == &PyLong_Type || type == &PyFloat_Type)
        return defer_numbers(rules, samples, type);
    bool are_tensors = (PyObject *)type == rules->tensor_type;
    if (are_tensors || PySequence_Contains(rules->array_types, (PyObject *)type) == 1)
        return defer_arrays(rules, samples, are_tensors);
    return NULL;
}

static PyObject *defer_field(Rules *rules, PyObject *samples, bool as_list) {
    if (Py_EnterRecursiveCall(" while collating"))
        return NULL;
    PyObject *field = defer_if_plain(rules, samples);
    Py_LeaveRecursiveCall();
    if (field || PyErr_Occurred())
        return field;
    PyObject *given = as_list ? PySequence_List(samples) : Py_NewRef(samples);
    field = given ? PyObject_CallFunctionObjArgs(rules->defer_other, given, NULL) : NULL;
    Py_XDECREF(given);
    return field;
}

PyObject *defer_plain(PyObject *Py_UNUSED(module), PyObject *args) {
    Rules rules = {0};
    PyObject *sequence;
    if (!PyArg_ParseTuple(args, "OO(O!OO!O!pOO)", &sequence, &rules.defer_other, &PyTuple_Type,
                          &rules.array_types, &rules.tensor_type, &PyType_Type, &rules.pending_type,
                          &PyDict_Type, &rules.dtypes, &rules.tuples_become_lists, &rules.copy_rows,
                          &rules.copy_in))
        return NULL;
    PyObject *samples = PySequence_Tuple(sequence), *batch = NULL;
    if (samples && PyTuple_Size(samples) == 0)
        PyErr_SetString(PyExc_ValueError, "there are no samples");
    else if (samples)
        batch = defer_field(&rules, samples, PyList_Check(sequence));
    Py_XDECREF(samples);
    return batch ? Py_BuildValue("Nn", batch, rules.leaves) : NULL;
}
