/* The per-sample loops of making a batch: find each row's bytes, and copy them end to end.
 *
 * Finding comes first and apart, so that an irregular sample is known before a slot is chosen. The
 * caller then takes a slower way, which knows how to convert the sample or what to raise. */
#include "../core.h"

#include <string.h>

/* Rows picked at random miss the cache, so the start of a later row is asked for early. */
#define ROWS_AHEAD 12
#define PREFETCH_BYTES 512
#define CACHE_LINE 64

/* How a numpy array begins, in the binary interface of numpy 1 and 2. Asking each sample for a
 * buffer would take ten times as long as copying a short row. */
typedef struct {
    PyObject ob_base;
    char *data;
    int dimensions;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
} Array;

typedef struct {
    PyObject *dtype, *shape; /* of the first sample */
    const Array *first;      /* set once it has proved to be laid out as above */
} Pattern;

/* The sample's contiguous bytes. NULL, perhaps with an exception, if it is unlike the pattern. */
typedef const char *(*Locator)(PyObject *sample, Pattern *pattern);

/* Consumes `value`, which is NULL after an error. */
static bool equals(PyObject *value, PyObject *expected) {
    bool same = value && PyObject_RichCompareBool(value, expected, Py_EQ) == 1;
    Py_XDECREF(value);
    return same;
}

static bool has_shape(const Py_buffer *view, PyObject *shape) {
    if (view->ndim != PyTuple_Size(shape) || (view->ndim && !view->shape))
        return false;
    for (int i = 0; i < view->ndim; i++)
        if (view->shape[i] != PyLong_AsSsize_t(PyTuple_GetItem(shape, i)))
            return false;
    return true;
}

static bool is_numpy_array(PyObject *sample, const Py_buffer *view, const Pattern *pattern) {
    PyObject *size = PyObject_GetAttrString((PyObject *)Py_TYPE(sample), "__basicsize__");
    bool large_enough = size && PyLong_AsSsize_t(size) >= (Py_ssize_t)sizeof(Array);
    Py_XDECREF(size);
    const Array *array = (const Array *)sample;
    return large_enough && array->data == view->buf && array->dimensions == view->ndim &&
           array->dtype == pattern->dtype;
}

static bool is_laid_out_alike(const Array *array, const Array *first) {
    if (array->dtype != first->dtype || array->dimensions != first->dimensions)
        return false;
    for (int i = 0; i < first->dimensions; i++)
        if (array->shape[i] != first->shape[i] || array->strides[i] != first->strides[i])
            return false;
    return true;
}

static const char *locate_array(PyObject *sample, Pattern *pattern) {
    if (pattern->first && is_laid_out_alike((const Array *)sample, pattern->first))
        return ((const Array *)sample)->data;
    Py_buffer view;
    if (!equals(get(sample, DTYPE), pattern->dtype) ||
        PyObject_GetBuffer(sample, &view, PyBUF_C_CONTIGUOUS) < 0)
        return NULL;
    const char *address = has_shape(&view, pattern->shape) ? view.buf : NULL;
    if (address && !pattern->first && is_numpy_array(sample, &view, pattern))
        pattern->first = (const Array *)sample;
    PyBuffer_Release(&view);
    return PyErr_Occurred() ? NULL : address;
}

static const char *locate_tensor(PyObject *sample, Pattern *pattern) {
    if (!is(get(sample, DTYPE), pattern->dtype) || !equals(get(sample, SHAPE), pattern->shape))
        return NULL;
    return tensor_elements(sample);
}

static bool locate_each(PyObject *samples, Locator locate_one, char *addresses) {
    PyObject *first = PyTuple_GetItem(samples, 0);
    Pattern pattern = {get(first, DTYPE), NULL, NULL};
    pattern.shape = pattern.dtype ? get(first, SHAPE) : NULL;
    bool regular = pattern.shape && PyTuple_Check(pattern.shape);
    for (Py_ssize_t i = 0, count = PyTuple_Size(samples); regular && i < count; i++) {
        const char *address = locate_one(PyTuple_GetItem(samples, i), &pattern);
        memcpy(addresses + i * sizeof address, &address, sizeof address);
        regular = address != NULL;
    }
    Py_XDECREF(pattern.dtype);
    Py_XDECREF(pattern.shape);
    return regular;
}

PyObject *locate_rows(PyObject *samples, bool are_tensors) {
    PyObject *addresses = PyBytes_FromStringAndSize(NULL, PyTuple_Size(samples) * sizeof(char *));
    Locator locate_one = are_tensors ? locate_tensor : locate_array;
    if (!addresses || locate_each(samples, locate_one, PyBytes_AsString(addresses)))
        return addresses;
    Py_DECREF(addresses);
    /* A strided array refuses a buffer by raising, and so does a sparse tensor its address. */
    clear_ordinary_error();
    return NULL;
}

static void prefetch_row(const char *row, size_t size) {
    size_t wanted = size < PREFETCH_BYTES ? size : PREFETCH_BYTES;
    for (size_t at = 0; at < wanted; at += CACHE_LINE)
        __builtin_prefetch(row + at);
    if (wanted)
        __builtin_prefetch(row + wanted - 1);
}

static void copy_from(char *to, const char *const *rows, size_t count, size_t row_size) {
    for (size_t i = 0; i < count; i++, to += row_size) {
        if (i + ROWS_AHEAD < count)
            prefetch_row(rows[i + ROWS_AHEAD], row_size);
        const char *from = rows[i];
        /* Labels are the commonest short rows, and a constant size saves them a call. */
        if (row_size == 8)
            memcpy(to, from, 8);
        else if (row_size == 4)
            memcpy(to, from, 4);
        else
            copy_row(to, from, row_size, count * row_size);
    }
    copy_finish(count * row_size);
}

PyObject *copy_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer slot;
    Py_ssize_t offset, row_size;
    PyObject *owner, *addresses;
    if (!PyArg_ParseTuple(args, "w*n(OSn)", &slot, &offset, &owner, &addresses, &row_size))
        return NULL;
    Py_ssize_t count = PyBytes_Size(addresses) / (Py_ssize_t)sizeof(char *), size;
    if (row_size < 0 || __builtin_mul_overflow(count, row_size, &size))
        size = -1;
    int status = check_range(offset, size, slot.len);
    if (status == 0)
        copy_from((char *)slot.buf + offset, (const char *const *)PyBytes_AsString(addresses),
                  (size_t)count, (size_t)row_size);
    PyBuffer_Release(&slot);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}
