/* The per-sample loop of default collation: check each sample, and copy it to its row.
 *
 * Anything irregular makes the answer False, and the caller takes a slower way that knows how to
 * convert it or what to raise. */
#include "core.h"

#include <string.h>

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
    size_t row_size, batch_size;
    const Array *first; /* set once it has proved to be laid out as above */
} Rows;

typedef bool (*RowWriter)(char *to, PyObject *sample, Rows *rows);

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

static bool is_numpy_array(PyObject *sample, const Py_buffer *view, const Rows *rows) {
    PyObject *size = PyObject_GetAttrString((PyObject *)Py_TYPE(sample), "__basicsize__");
    bool large_enough = size && PyLong_AsSsize_t(size) >= (Py_ssize_t)sizeof(Array);
    Py_XDECREF(size);
    const Array *array = (const Array *)sample;
    return large_enough && array->data == view->buf && array->dimensions == view->ndim &&
           array->dtype == rows->dtype;
}

static bool is_laid_out_alike(const Array *array, const Array *first) {
    if (array->dtype != first->dtype || array->dimensions != first->dimensions)
        return false;
    for (int i = 0; i < first->dimensions; i++)
        if (array->shape[i] != first->shape[i] || array->strides[i] != first->strides[i])
            return false;
    return true;
}

static bool write_array(char *to, PyObject *sample, Rows *rows) {
    if (rows->first && is_laid_out_alike((const Array *)sample, rows->first)) {
        copy_row(to, ((const Array *)sample)->data, rows->row_size, rows->batch_size);
        return true;
    }
    Py_buffer view;
    if (!equals(get(sample, DTYPE), rows->dtype) ||
        PyObject_GetBuffer(sample, &view, PyBUF_C_CONTIGUOUS) < 0)
        return false;
    bool fits = (size_t)view.len == rows->row_size && has_shape(&view, rows->shape);
    if (fits)
        copy_row(to, view.buf, rows->row_size, rows->batch_size);
    if (fits && !rows->first && is_numpy_array(sample, &view, rows))
        rows->first = (const Array *)sample;
    PyBuffer_Release(&view);
    return fits && !PyErr_Occurred();
}

static bool write_tensor(char *to, PyObject *sample, Rows *rows) {
    if (!is(get(sample, DTYPE), rows->dtype) || !equals(get(sample, SHAPE), rows->shape))
        return false;
    const char *from = tensor_elements(sample);
    if (from)
        copy_row(to, from, rows->row_size, rows->batch_size);
    return from != NULL;
}

/* Returns 1 when all rows are written, 0 for an irregular sample, -1 with an exception set. */
static int write_rows(Py_buffer *slot, Py_ssize_t offset, PyObject *samples, RowWriter write) {
    Py_ssize_t count = PyTuple_Size(samples);
    PyObject *first = PyTuple_GetItem(samples, 0);
    PyObject *nbytes = first ? get(first, NBYTES) : NULL;
    if (!nbytes)
        return -1;
    Py_ssize_t row_size = PyLong_AsSsize_t(nbytes);
    Py_DECREF(nbytes);
    if (row_size < 0 || row_size > PY_SSIZE_T_MAX / count) {
        if (!PyErr_Occurred())
            PyErr_SetString(PyExc_ValueError, "the size of the batch is out of range");
        return -1;
    }
    if (check_range(offset, row_size * count, slot->len) < 0)
        return -1;

    Rows rows = {get(first, DTYPE), NULL, (size_t)row_size, (size_t)(row_size * count), NULL};
    rows.shape = rows.dtype ? get(first, SHAPE) : NULL;
    bool regular = rows.shape && PyTuple_Check(rows.shape);
    for (Py_ssize_t i = 0; regular && i < count; i++) {
        PyObject *sample = PyTuple_GetItem(samples, i);
        regular = Py_TYPE(sample) == Py_TYPE(first) &&
                  write((char *)slot->buf + offset + i * row_size, sample, &rows);
    }
    copy_finish(rows.batch_size);
    Py_XDECREF(rows.dtype);
    Py_XDECREF(rows.shape);
    return PyErr_Occurred() ? clear_ordinary_error() : regular;
}

static PyObject *stack(PyObject *args, RowWriter write) {
    Py_buffer slot;
    Py_ssize_t offset;
    PyObject *sequence;
    if (!PyArg_ParseTuple(args, "w*nO", &slot, &offset, &sequence))
        return NULL;
    PyObject *samples = PySequence_Tuple(sequence);
    int status = samples ? write_rows(&slot, offset, samples, write) : -1;
    Py_XDECREF(samples);
    PyBuffer_Release(&slot);
    return status < 0 ? NULL : PyBool_FromLong(status);
}

PyObject *stack_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    return stack(args, write_array);
}

PyObject *stack_tensors(PyObject *Py_UNUSED(module), PyObject *args) {
    return stack(args, write_tensor);
}
