/* The per-sample loop of default collation: check each sample, and copy it to its row.
 *
 * Anything irregular makes the answer False, and the caller takes a slower way that knows how to
 * convert it or what to raise. Tensors are read through their Python attributes, so that one
 * binary serves every version of torch. */
#include "core.h"

#include <string.h>

enum { DTYPE, SHAPE, NBYTES, IS_CPU, REQUIRES_GRAD, IS_CONTIGUOUS, IS_CONJ, IS_NEG, DATA_PTR, END };
static PyObject *names[END];

int stack_init_module(void) {
    static const char *const text[END] = {"dtype",   "shape",         "nbytes",
                                          "is_cpu",  "requires_grad", "is_contiguous",
                                          "is_conj", "is_neg",        "data_ptr"};
    for (int i = 0; i < END; i++)
        if (!(names[i] = PyUnicode_InternFromString(text[i])))
            return -1;
    return 0;
}

typedef struct {
    PyObject *dtype, *shape; /* of the first sample */
    size_t row_size, batch_size;
} Rows;

typedef bool (*RowWriter)(char *to, PyObject *sample, const Rows *rows);

static PyObject *get(PyObject *sample, int name) {
    return PyObject_GetAttr(sample, names[name]);
}

static PyObject *call(PyObject *sample, int name) {
    return PyObject_CallMethodObjArgs(sample, names[name], NULL);
}

/* Both of these consume `value`, which is NULL after an error. */
static bool is(PyObject *value, PyObject *expected) {
    bool same = value == expected;
    Py_XDECREF(value);
    return same;
}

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

static bool write_array(char *to, PyObject *sample, const Rows *rows) {
    Py_buffer view;
    if (!equals(get(sample, DTYPE), rows->dtype) ||
        PyObject_GetBuffer(sample, &view, PyBUF_C_CONTIGUOUS) < 0)
        return false;
    bool fits = (size_t)view.len == rows->row_size && has_shape(&view, rows->shape);
    if (fits)
        copy_row(to, view.buf, rows->row_size, rows->batch_size);
    PyBuffer_Release(&view);
    return fits;
}

static bool write_tensor(char *to, PyObject *sample, const Rows *rows) {
    if (!is(get(sample, DTYPE), rows->dtype) || !equals(get(sample, SHAPE), rows->shape) ||
        !is(get(sample, IS_CPU), Py_True) || !is(get(sample, REQUIRES_GRAD), Py_False) ||
        !is(call(sample, IS_CONTIGUOUS), Py_True) || !is(call(sample, IS_CONJ), Py_False) ||
        !is(call(sample, IS_NEG), Py_False))
        return false;
    PyObject *number = call(sample, DATA_PTR);
    const char *from = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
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

    Rows rows = {get(first, DTYPE), NULL, (size_t)row_size, (size_t)(row_size * count)};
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
    if (PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_Exception))
            return -1;
        PyErr_Clear();
        return 0;
    }
    return regular;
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
