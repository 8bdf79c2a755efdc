/* Turns window numbers into rows of series, and copies those rows into one batch. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdint.h>
#include <string.h>

#include "../streaming.h"
#include "steps.h"

/* An unbroken stretch of one series. One more piece follows the last, holding the window count. */
typedef struct {
    int64_t first_window;
    int64_t block;
    int64_t first_origin; /* the row of the block at which the first window's future begins */
    int64_t first_row;    /* rows before this one are padding */
} Piece;

typedef struct {
    PyObject *blocks;
    const Piece *pieces;
    Py_ssize_t num_pieces, stride, shift;
    double limit;
    int complete; /* no value is missing, so rows of the output's type can be copied unread */
    int cold; /* the batch's memory is not in the cache, and is best written without reading it */
    Py_buffer out;
    Type out_type;
    int64_t open_block; /* -1, or the block that the three fields below describe */
    Py_buffer source;
    Convert convert;
    bool verbatim;
} Gather;

static const Piece *piece_of(const Gather *job, int64_t window) {
    const Piece *piece = job->pieces;
    for (Py_ssize_t left = job->num_pieces; left > 1; left -= left / 2)
        piece += piece[left / 2].first_window <= window ? left / 2 : 0;
    return piece;
}

static void close_block(Gather *job) {
    if (job->open_block >= 0)
        PyBuffer_Release(&job->source);
    job->open_block = -1;
}

static int open_block(Gather *job, int64_t block) {
    if (block >= 0 && block == job->open_block)
        return 0;
    close_block(job);
    PyObject *array = PyTuple_GetItem(job->blocks, block);
    if (!array || PyObject_GetBuffer(array, &job->source, PyBUF_RECORDS_RO) < 0)
        return -1;
    job->open_block = block;
    Type type = type_of(job->source.format, job->source.itemsize);
    job->convert = converter(type, job->out_type);
    job->verbatim = job->complete && type == job->out_type;
    if (!job->convert || job->source.ndim != 2 || job->source.shape[1] != job->out.shape[2]) {
        PyErr_SetString(PyExc_ValueError, "the series and the batch differ in type or channels");
        return -1;
    }
    return 0;
}

/* Returns whether a value was missing. */
static bool copy_rows(const Gather *job, char *out, int64_t first, int64_t rows) {
    const Py_ssize_t *strides = job->source.strides;
    const Py_ssize_t channels = job->out.shape[2], row_bytes = channels * job->out.itemsize;
    const char *in = (const char *)job->source.buf + first * strides[0];
    const Py_ssize_t step = strides[channels == 1 ? 0 : 1];

    if (strides[0] == channels * step) {
        if (!job->verbatim || step != job->source.itemsize)
            return job->convert(out, in, rows * channels, step, job->limit);
        if (job->cold)
            stream_bytes(out, in, rows * row_bytes);
        else
            memcpy(out, in, rows * row_bytes);
        return false;
    }
    bool missing = false;
    for (int64_t row = 0; row < rows; row++, in += strides[0], out += row_bytes)
        missing |= job->convert(out, in, channels, step, job->limit);
    return missing;
}

/* Returns 1 if a value was missing, 0 if none was, and -1 on error. */
static int copy_window(Gather *job, char *out, int64_t index) {
    const int64_t total = job->pieces[job->num_pieces].first_window;
    if (index < -total || index >= total) {
        PyErr_Format(PyExc_IndexError, "window %lld is out of range for %lld windows",
                     (long long)index, (long long)total);
        return -1;
    }
    const int64_t window = index < 0 ? index + total : index;
    const Piece *piece = piece_of(job, window);
    if (open_block(job, piece->block) < 0)
        return -1;

    int64_t first = piece->first_origin + (window - piece->first_window) * job->stride + job->shift;
    const int64_t end = first + job->out.shape[1];
    if (piece->first_row < 0 || end < piece->first_row || end > job->source.shape[0]) {
        PyErr_SetString(PyExc_ValueError, "a window lies outside its series");
        return -1;
    }
    if (first < piece->first_row) {
        size_t padding = (piece->first_row - first) * job->out.shape[2] * job->out.itemsize;
        memset(out, 0, padding);
        out += padding;
        first = piece->first_row;
    }
    return copy_rows(job, out, first, end - first);
}

static PyObject *copy_windows(Gather *job, const Py_buffer *indices) {
    const Py_ssize_t count = indices->len / (Py_ssize_t)sizeof(int64_t);
    if (job->num_pieces < 1 || job->out.ndim != 3 || job->out.shape[0] != count) {
        PyErr_SetString(PyExc_ValueError, "the batch must be (windows, steps, channels)");
        return NULL;
    }
    Py_ssize_t first_missing = -1;
    for (Py_ssize_t position = 0; position < count; position++) {
        char *out = (char *)job->out.buf + position * (job->out.len / count);
        int missing = copy_window(job, out, ((const int64_t *)indices->buf)[position]);
        if (missing < 0)
            return NULL;
        if (missing && first_missing < 0)
            first_missing = position;
    }
    return PyLong_FromSsize_t(first_missing);
}

static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *args) {
    Gather job = {.open_block = -1};
    PyObject *out, *result = NULL;
    Py_buffer pieces, indices;
    if (!PyArg_ParseTuple(args, "OO!y*y*nndpp", &out, &PyTuple_Type, &job.blocks, &pieces, &indices,
                          &job.stride, &job.shift, &job.limit, &job.complete, &job.cold))
        return NULL;
    job.pieces = pieces.buf;
    job.num_pieces = pieces.len / (Py_ssize_t)sizeof(Piece) - 1;
    if (PyObject_GetBuffer(out, &job.out, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS) ==
        0) {
        job.out_type = type_of(job.out.format, job.out.itemsize);
        result = copy_windows(&job, &indices);
        finish_streaming();
        close_block(&job);
        PyBuffer_Release(&job.out);
    }
    PyBuffer_Release(&pieces);
    PyBuffer_Release(&indices);
    return result;
}

static PyMethodDef methods[] = {
    {"gather", gather, METH_VARARGS, "Copy windows into a batch; see _gather.pyi."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_gather", .m_methods = methods};

PyMODINIT_FUNC PyInit__gather(void) {
    return PyModuleDef_Init(&definition);
}
