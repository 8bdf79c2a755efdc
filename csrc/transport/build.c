/* Makes a plain batch from its skeleton and its slot. */
#include "plain.h"

#include <string.h>

/* As torch aligns its own tensors; some kernels round differently otherwise. */
#define PRIVATE_ALIGNMENT 64

typedef struct {
    Py_buffer bytes;
    Mapping *mapping; /* NULL unless views may be given out */
    PyObject *array_type, *kinds;
} Source;

static PyObject *aligned_copy(const char *from, Py_ssize_t size, Py_ssize_t *start) {
    PyObject *copy = PyByteArray_FromStringAndSize(NULL, size + PRIVATE_ALIGNMENT);
    if (copy) {
        char *memory = PyByteArray_AsString(copy);
        *start = (Py_ssize_t)(-(uintptr_t)memory % PRIVATE_ALIGNMENT);
        memcpy(memory + *start, from, (size_t)size);
    }
    return copy;
}

static PyObject *shape_of(const Leaf *leaf, Py_ssize_t dimensions) {
    PyObject *shape = PyTuple_New(dimensions);
    for (Py_ssize_t i = 0; shape && i < dimensions; i++) {
        PyObject *length = PyLong_FromLongLong(leaf->shape[i]);
        if (!length || PyTuple_SetItem(shape, i, length) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

/* Takes over `owner`. numpy checks that the shape fits it. */
static PyObject *array_on(const Source *source, PyObject *owner, Py_ssize_t start, PyObject *shape,
                          PyObject *dtype) {
    return PyObject_CallFunction(source->array_type, "OONn", shape, dtype, owner, start);
}

static PyObject *build_array(const Source *source, const Leaf *leaf, PyObject *shape,
                             PyObject *dtype, bool for_tensor) {
    Py_ssize_t offset = (Py_ssize_t)leaf->offset, size = (Py_ssize_t)leaf->size, start = 0;
    if (check_range(offset, size, source->bytes.len) < 0)
        return NULL;
    if (source->mapping && size >= COPY_BELOW)
        return array_on(source, lease_new(source->mapping, offset, size), 0, shape, dtype);
    if (for_tensor) {
        PyObject *copy = aligned_copy((const char *)source->bytes.buf + offset, size, &start);
        return array_on(source, copy, start, shape, dtype);
    }
    /* An array that owns its memory can be resized, like one from pickle. */
    PyObject *view = array_on(source, Py_XNewRef(source->bytes.obj), offset, shape, dtype);
    PyObject *copy = view ? call(view, COPY) : NULL;
    Py_XDECREF(view);
    return copy;
}

static PyObject *build_leaf(const Source *source, PyObject *description) {
    Leaf leaf;
    Py_ssize_t used = PyByteArray_Size(description);
    if (used < LEAF_HEAD || used > (Py_ssize_t)sizeof leaf)
        return PyErr_Format(PyExc_ValueError, "%zd bytes do not describe an array", used);
    memcpy(&leaf, PyByteArray_AsString(description), (size_t)used);

    PyObject *kind = PyTuple_GetItem(source->kinds, (Py_ssize_t)leaf.code);
    PyObject *dtype = kind ? PyTuple_GetItem(kind, 0) : NULL;
    PyObject *wrap = dtype ? PyTuple_GetItem(kind, 1) : NULL;
    Py_ssize_t dimensions = (used - LEAF_HEAD) / (Py_ssize_t)sizeof(int64_t);
    PyObject *shape = wrap ? shape_of(&leaf, dimensions) : NULL;
    PyObject *array = shape ? build_array(source, &leaf, shape, dtype, wrap != Py_None) : NULL;
    Py_XDECREF(shape);
    if (!array || wrap == Py_None)
        return array;
    PyObject *tensor = PyObject_CallFunctionObjArgs(wrap, array, NULL);
    Py_DECREF(array);
    return tensor;
}

/* The skeleton is left as it is: whoever keeps it must not keep the batch's leases. */
static PyObject *build(const Source *source, PyObject *skeleton, int depth) {
    if (depth > MAX_DEPTH + 1)
        return PyErr_Format(PyExc_ValueError, "the skeleton is nested too deeply");
    if (PyByteArray_CheckExact(skeleton))
        return build_leaf(source, skeleton);
    if (PyDict_CheckExact(skeleton)) {
        PyObject *dict = PyDict_Copy(skeleton), *key, *value;
        for (Py_ssize_t at = 0; dict && PyDict_Next(dict, &at, &key, &value);) {
            PyObject *built = build(source, value, depth + 1);
            if (!built || PyDict_SetItem(dict, key, built) < 0)
                Py_CLEAR(dict);
            Py_XDECREF(built);
        }
        return dict;
    }
    if (!PyList_CheckExact(skeleton) && !PyTuple_CheckExact(skeleton))
        return Py_NewRef(skeleton);
    PyObject *items = PySequence_List(skeleton);
    for (Py_ssize_t i = 0; items && i < PyList_Size(items); i++) {
        PyObject *built = build(source, PyList_GetItem(items, i), depth + 1);
        if (!built || PyList_SetItem(items, i, built) < 0)
            Py_CLEAR(items);
    }
    if (!items || PyList_CheckExact(skeleton))
        return items;
    PyObject *tuple = PyList_AsTuple(items);
    Py_DECREF(items);
    return tuple;
}

PyObject *build_plain(PyObject *Py_UNUSED(module), PyObject *args) {
    Source source;
    PyObject *skeleton;
    int lease;
    if (!PyArg_ParseTuple(args, "Oy*pOO!", &skeleton, &source.bytes, &lease, &source.array_type,
                          &PyTuple_Type, &source.kinds))
        return NULL;
    bool leasable = lease && source.bytes.obj && Py_IS_TYPE(source.bytes.obj, mapping_type);
    source.mapping = leasable ? (Mapping *)source.bytes.obj : NULL;
    PyObject *batch = build(&source, skeleton, 0);
    PyBuffer_Release(&source.bytes);
    return batch;
}
