/* Turns window numbers into rows of series, and copies those rows into one batch. */
#include "functions.h"

#include <math.h>

#include "../streaming.h"
#include "scale.h"

#define WINDOWS_AHEAD 2
#define PREFETCHED_BYTES 1024

/* An unbroken stretch of one series. One more piece follows the last, holding the window count. */
typedef struct {
    int64_t first_window;
    int64_t block;
    int64_t first_origin; /* the row of the block at which the first window's future begins */
    int64_t first_row;    /* rows before this one are padding */
} Piece;

typedef struct {
    Source source;
    const Piece *pieces;
    Py_ssize_t num_pieces, stride, shift;
    int complete; /* no value is missing, so none needs to be tested */
    int cold; /* the batch's memory is not in the cache, and is best written without reading it */
    Py_buffer out;
    Py_buffer rows;   /* the place of each window in `out`; no `buf` if they fill it in order */
    Py_buffer scales; /* (2, channels) for each piece or each window; no `buf` without scaling */
    int by_window;
    Pattern pattern;
    Py_ssize_t in_pattern; /* the row of `scales` that `pattern` holds, or -1 */
} Gather;

static const Piece *piece_of(const Gather *job, int64_t window) {
    const Piece *piece = job->pieces;
    for (Py_ssize_t left = job->num_pieces; left > 1; left -= left / 2)
        piece += piece[left / 2].first_window <= window ? left / 2 : 0;
    return piece;
}

static Py_ssize_t row_bytes(const Gather *job) {
    return job->out.shape[2] * job->out.itemsize;
}

/* This and the next return whether a value was missing. */
static bool copy_rows(const Gather *job, char *out, int64_t first, int64_t rows) {
    const char *in = job->complete ? rows_in_place(&job->source, first) : NULL;
    if (!in)
        return read_rows(&job->source, out, first, rows, 0);
    if (job->cold)
        stream_bytes(out, in, rows * row_bytes(job));
    else
        memcpy(out, in, rows * row_bytes(job));
    return false;
}

static bool scale_rows(Gather *job, char *out, int64_t first, int64_t rows, Py_ssize_t scale) {
    if (scale != job->in_pattern)
        set_pattern(&job->pattern, (const char *)job->scales.buf + scale * 2 * row_bytes(job));
    job->in_pattern = scale;
    const char *in = rows_in_place(&job->source, first);
    const bool complete = in ? job->complete : !read_rows(&job->source, out, first, rows, NAN);
    return scale_values(&job->pattern, out, in ? in : out, rows * job->out.shape[2], complete,
                        job->cold);
}

/* Returns 1 if a value was missing, 0 if none was, and -1 on error. */
static int copy_window(Gather *job, Py_ssize_t position, int64_t window) {
    if (window < 0 || window >= job->pieces[job->num_pieces].first_window) {
        PyErr_Format(PyExc_IndexError, "there is no window %lld", (long long)window);
        return -1;
    }
    const Piece *piece = piece_of(job, window);
    const int64_t place = job->rows.buf ? ((const int64_t *)job->rows.buf)[position] : position;
    if (place < 0 || place >= job->out.shape[0]) {
        PyErr_SetString(PyExc_ValueError, "a window's place lies outside the batch");
        return -1;
    }
    char *out = (char *)job->out.buf + place * job->out.shape[1] * row_bytes(job);
    const int64_t start =
        piece->first_origin + (window - piece->first_window) * job->stride + job->shift;
    const int64_t first = start < piece->first_row ? piece->first_row : start;
    const int64_t stop = start + job->out.shape[1];
    if (open_rows(&job->source, piece->block, first, stop) < 0)
        return -1;
    if (first > start) {
        memset(out, 0, (first - start) * row_bytes(job));
        out += (first - start) * row_bytes(job);
    }
    if (!job->scales.buf)
        return copy_rows(job, out, first, stop - first);
    return scale_rows(job, out, first, stop - first,
                      job->by_window ? position : piece - job->pieces);
}

/* Each window begins at a place that the hardware cannot foresee, and a short one is over before
 * the hardware catches on. A prefetch never faults, so a wrong guess only wastes it. */
static void prefetch_window(const Gather *job, int64_t window) {
    const Piece *piece = piece_of(job, window);
    if (piece->block != job->source.open_block)
        return;
    const uint64_t first =
        piece->first_origin + (uint64_t)(window - piece->first_window) * job->stride + job->shift;
    const Py_ssize_t stride = job->source.view.strides[0], size = job->out.shape[1] * stride;
    const uintptr_t start = (uintptr_t)job->source.view.buf + first * stride;
    for (Py_ssize_t at = 0; at < size && at < PREFETCHED_BYTES; at += CACHE_LINE)
        __builtin_prefetch((const void *)(start + at));
}

static bool shapes_agree(const Gather *job, Py_ssize_t count, const Py_buffer *picked) {
    if (job->num_pieces < 1 || job->out.ndim != 3 || !row_bytes(job))
        return false;
    if (count != (job->rows.buf ? job->rows.len / (Py_ssize_t)sizeof(int64_t) : job->out.shape[0]))
        return false;
    if (picked->buf && picked->len != job->out.shape[2] * (Py_ssize_t)sizeof(int64_t))
        return false;
    const Py_ssize_t scales = job->by_window ? count : job->num_pieces;
    return !job->scales.buf ||
           (job->source.out_type != BOOL && job->scales.len == scales * 2 * row_bytes(job));
}

static PyObject *copy_windows(Gather *job, const Py_buffer *windows, const Py_buffer *picked) {
    const Py_ssize_t count = windows->len / (Py_ssize_t)sizeof(int64_t);
    job->source.out_type = type_of(job->out.format, job->out.itemsize);
    if (!shapes_agree(job, count, picked)) {
        PyErr_SetString(PyExc_ValueError, "the batch, its channels and its scales do not agree");
        return NULL;
    }
    job->source.out_itemsize = job->pattern.itemsize = job->out.itemsize;
    job->source.out_channels = job->pattern.channels = job->out.shape[2];
    job->source.picked = picked->buf;
    job->pattern.numbers = PyMem_Malloc(pattern_bytes(job->out.shape[2], job->out.itemsize));
    if (!job->pattern.numbers)
        return PyErr_NoMemory();

    Py_ssize_t first_missing = -1;
    for (Py_ssize_t position = 0; position < count; position++) {
        if (position + WINDOWS_AHEAD < count)
            prefetch_window(job, ((const int64_t *)windows->buf)[position + WINDOWS_AHEAD]);
        int missing = copy_window(job, position, ((const int64_t *)windows->buf)[position]);
        if (missing < 0)
            return NULL;
        if (missing && first_missing < 0)
            first_missing = position;
    }
    return PyLong_FromSsize_t(first_missing);
}

PyObject *gather(PyObject *Py_UNUSED(module), PyObject *args) {
    Gather job = {.source.open_block = -1, .in_pattern = -1};
    PyObject *out, *result = NULL;
    Py_buffer pieces, windows, picked;
    if (!PyArg_ParseTuple(args, "Oz*O!y*y*nnz*z*pdpp", &out, &job.rows, &PyTuple_Type,
                          &job.source.blocks, &pieces, &windows, &job.stride, &job.shift, &picked,
                          &job.scales, &job.by_window, &job.source.limit, &job.complete, &job.cold))
        return NULL;
    job.pieces = pieces.buf;
    job.num_pieces = pieces.len / (Py_ssize_t)sizeof(Piece) - 1;
    const int flags = PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS;
    if (PyObject_GetBuffer(out, &job.out, flags) == 0) {
        result = copy_windows(&job, &windows, &picked);
        finish_streaming();
        PyMem_Free(job.pattern.numbers);
        close_source(&job.source);
        PyBuffer_Release(&job.out);
    }
    PyBuffer_Release(&job.rows);
    PyBuffer_Release(&pieces);
    PyBuffer_Release(&windows);
    PyBuffer_Release(&picked);
    PyBuffer_Release(&job.scales);
    return result;
}
