/* Lays out a plain batch, at a fraction of what a Pickler with hooks costs.
 *
 * It declines whatever needs more care: other types, strides, and anything that is shared within
 * the batch. The general codec then takes over, so both must give the same batch. */
#include "plain.h"

#include <string.h>

/* Sharing is looked for pair by pair, and the skeleton goes through the socket. */
#define MAX_PARTS 256
#define MAX_SKELETON_BYTES COPY_BELOW
#define BYTES_PER_VALUE 9

typedef struct {
    PyObject *array_type, *tensor_type, *pending_type, *codes, *copy_in;
    PyObject *writes;
    Py_ssize_t size, small, large, skeleton_bytes;
    int parts;
    struct {
        uintptr_t start, end;
    } seen[MAX_PARTS];
} Plan;

/* Notes a container's or an array's memory. False if the batch has some of it already. */
static bool claim(Plan *plan, const void *address, Py_ssize_t size) {
    uintptr_t start = (uintptr_t)address, end = start + (uintptr_t)size;
    for (int i = 0; i < plan->parts; i++)
        if (start < plan->seen[i].end && plan->seen[i].start < end)
            return false;
    if (plan->parts == MAX_PARTS)
        return false;
    plan->seen[plan->parts].start = start;
    plan->seen[plan->parts++].end = end;
    return true;
}

static bool to_integer(PyObject *borrowed, int64_t *result) {
    *result = borrowed ? PyLong_AsLongLong(borrowed) : -1;
    return *result >= 0;
}

/* Returns the number of dimensions, or -1. */
static Py_ssize_t describe(const Plan *plan, PyObject *value, Leaf *leaf) {
    PyObject *dtype = get(value, DTYPE);
    PyObject *size = dtype ? get(value, NBYTES) : NULL;
    PyObject *shape = size ? get(value, SHAPE) : NULL;
    Py_ssize_t dimensions = shape ? PyTuple_Size(shape) : -1;
    bool known = dimensions >= 0 && dimensions <= MAX_DIMENSIONS &&
                 to_integer(PyDict_GetItemWithError(plan->codes, dtype), &leaf->code) &&
                 to_integer(size, &leaf->size) && leaf->size > 0;
    /* A dtype with metadata, as h5py's enums have, compares equal to one without. */
    if (known && (PyObject *)Py_TYPE(value) == plan->array_type)
        known = is(get(dtype, METADATA), Py_None);
    for (Py_ssize_t i = 0; known && i < dimensions; i++)
        known = to_integer(PyTuple_GetItem(shape, i), &leaf->shape[i]);
    Py_XDECREF(dtype);
    Py_XDECREF(size);
    Py_XDECREF(shape);
    return known ? dimensions : -1;
}

/* A dimension of length one may have any stride, and torch reads a memory format from it. */
static bool has_usual_strides(PyObject *tensor, const Leaf *leaf, Py_ssize_t dimensions) {
    bool ambiguous = false;
    for (Py_ssize_t i = 0; i < dimensions; i++)
        ambiguous |= leaf->shape[i] == 1;
    if (!ambiguous)
        return true;
    PyObject *strides = call(tensor, STRIDE);
    bool usual = strides != NULL;
    int64_t expected = 1, stride;
    for (Py_ssize_t i = dimensions - 1; usual && i >= 0; expected *= leaf->shape[i--])
        usual = to_integer(PyTuple_GetItem(strides, i), &stride) && stride == expected;
    Py_XDECREF(strides);
    return usual;
}

static const char *array_elements(PyObject *array) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS) < 0)
        return NULL;
    const char *address = view.buf;
    PyBuffer_Release(&view);
    return address;
}

/* An entry for Arena.writes: what to call, the offset, and its last argument. */
static PyObject *plan_write(Plan *plan, PyObject *value, const Leaf *leaf, Py_ssize_t dimensions) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    Py_ssize_t offset = (Py_ssize_t)leaf->offset, size = (Py_ssize_t)leaf->size;
    if (type != plan->array_type && type != plan->tensor_type) {
        PyObject *write = get(value, WRITE);
        return write ? Py_BuildValue("NnN", write, offset, get(value, SOURCE)) : NULL;
    }
    const char *from = type == plan->array_type ? array_elements(value) : tensor_elements(value);
    if (!from || !claim(plan, from, size) ||
        (type == plan->tensor_type && !has_usual_strides(value, leaf, dimensions)))
        return NULL;
    return Py_BuildValue("On(ONn)", plan->copy_in, offset, value, PyLong_FromVoidPtr((void *)from),
                         size);
}

static PyObject *plan_leaf(Plan *plan, PyObject *value) {
    Leaf leaf;
    Py_ssize_t dimensions = describe(plan, value, &leaf);
    if (dimensions < 0 || leaf.size > PY_SSIZE_T_MAX - ALIGNMENT * 2 - plan->size)
        return NULL;
    Py_ssize_t alignment = leaf.size < COPY_BELOW ? COPY_ALIGNMENT : ALIGNMENT;
    leaf.offset = (plan->size + alignment - 1) / alignment * alignment;
    plan->size = (Py_ssize_t)(leaf.offset + leaf.size);
    *(leaf.size < COPY_BELOW ? &plan->small : &plan->large) += 1;

    PyObject *write = plan_write(plan, value, &leaf, dimensions);
    int status = write ? PyList_Append(plan->writes, write) : -1;
    Py_XDECREF(write);
    Py_ssize_t used = LEAF_HEAD + dimensions * (Py_ssize_t)sizeof(int64_t);
    return status < 0 ? NULL : PyByteArray_FromStringAndSize((const char *)&leaf, used);
}

static bool is_simple(Plan *plan, PyObject *value) {
    if (PyUnicode_CheckExact(value) || PyBytes_CheckExact(value))
        plan->skeleton_bytes += PyObject_Length(value);
    else if (value != Py_None && !PyBool_Check(value) && !PyLong_CheckExact(value) &&
             !PyFloat_CheckExact(value))
        return false;
    plan->skeleton_bytes += BYTES_PER_VALUE;
    return plan->skeleton_bytes < MAX_SKELETON_BYTES;
}

static PyObject *plan_value(Plan *plan, PyObject *value, int depth);

static PyObject *plan_sequence(Plan *plan, PyObject *sequence, int depth) {
    PyObject *items = PySequence_List(sequence);
    for (Py_ssize_t i = 0; items && i < PyList_Size(items); i++) {
        PyObject *planned = plan_value(plan, PyList_GetItem(items, i), depth + 1);
        if (!planned || PyList_SetItem(items, i, planned) < 0)
            Py_CLEAR(items);
    }
    if (!items || PyList_CheckExact(sequence))
        return items;
    PyObject *tuple = PyList_AsTuple(items);
    Py_DECREF(items);
    return tuple;
}

static PyObject *plan_dict(Plan *plan, PyObject *dict, int depth) {
    PyObject *items = PyDict_Copy(dict), *key, *value;
    for (Py_ssize_t at = 0; items && PyDict_Next(items, &at, &key, &value);) {
        PyObject *planned = is_simple(plan, key) ? plan_value(plan, value, depth + 1) : NULL;
        if (!planned || PyDict_SetItem(items, key, planned) < 0)
            Py_CLEAR(items);
        Py_XDECREF(planned);
    }
    return items;
}

/* The skeleton of `value`; or NULL, with or without an exception, to decline. */
static PyObject *plan_value(Plan *plan, PyObject *value, int depth) {
    PyTypeObject *type = Py_TYPE(value);
    if (is_simple(plan, value))
        return Py_NewRef(value);
    if (depth > MAX_DEPTH || !claim(plan, value, 1))
        return NULL;
    if (type == &PyTuple_Type || type == &PyList_Type)
        return plan_sequence(plan, value, depth);
    if (type == &PyDict_Type)
        return plan_dict(plan, value, depth);
    if ((PyObject *)type == plan->tensor_type || (PyObject *)type == plan->array_type ||
        PyType_IsSubtype(type, (PyTypeObject *)plan->pending_type))
        return plan_leaf(plan, value);
    return NULL;
}

PyObject *plan_plain(PyObject *Py_UNUSED(module), PyObject *args) {
    Plan plan;
    PyObject *batch;
    memset(&plan, 0, offsetof(Plan, seen));
    if (!PyArg_ParseTuple(args, "OO!OOO!O!O", &batch, &PyList_Type, &plan.writes, &plan.array_type,
                          &plan.tensor_type, &PyType_Type, &plan.pending_type, &PyDict_Type,
                          &plan.codes, &plan.copy_in))
        return NULL;
    PyObject *skeleton = plan_value(&plan, batch, 0);
    if (skeleton)
        return Py_BuildValue("Nnnn", skeleton, plan.size, plan.small, plan.large);
    return clear_ordinary_error() < 0 ? NULL : Py_NewRef(Py_None);
}
