#include "source.h"

void close_source(Source *source) {
    if (source->open_block >= 0)
        PyBuffer_Release(&source->view);
    source->open_block = -1;
}

static bool has_channels(const Source *source) {
    const Py_ssize_t channels = source->view.shape[1];
    if (!source->picked)
        return channels == source->out_channels;
    for (Py_ssize_t place = 0; place < source->out_channels; place++)
        if (source->picked[place] < 0 || source->picked[place] >= channels)
            return false;
    return true;
}

static int open_block(Source *source, int64_t block) {
    close_source(source);
    PyObject *array = PyTuple_GetItem(source->blocks, block);
    if (!array || PyObject_GetBuffer(array, &source->view, PyBUF_RECORDS_RO) < 0)
        return -1;
    source->open_block = block;
    source->type = type_of(source->view.format, source->view.itemsize);
    source->convert = converter(source->type, source->out_type);
    if (!source->convert || source->view.ndim != 2 || !has_channels(source)) {
        PyErr_SetString(PyExc_ValueError, "the series and the batch differ in type or channels");
        return -1;
    }
    return 0;
}

int open_rows(Source *source, int64_t block, int64_t first, int64_t stop) {
    if ((block < 0 || block != source->open_block) && open_block(source, block) < 0)
        return -1;
    if (first < 0 || stop < first || stop > source->view.shape[0]) {
        PyErr_SetString(PyExc_ValueError, "a window lies outside its series");
        return -1;
    }
    return 0;
}

/* The bytes from one value to the next, if that is the same across the ends of rows; or 0. */
static Py_ssize_t even_stride(const Source *source) {
    const Py_ssize_t *strides = source->view.strides, channels = source->view.shape[1];
    const Py_ssize_t stride = strides[channels == 1 ? 0 : 1];
    return !source->picked && strides[0] == channels * stride ? stride : 0;
}

static const char *row_at(const Source *source, int64_t row) {
    return (const char *)source->view.buf + row * source->view.strides[0];
}

const char *rows_in_place(const Source *source, int64_t first) {
    const bool same =
        source->type == source->out_type && even_stride(source) == source->out_itemsize;
    return same ? row_at(source, first) : NULL;
}

bool read_rows(const Source *source, char *out, int64_t first, int64_t rows, float filler) {
    const Py_ssize_t *strides = source->view.strides, channels = source->out_channels;
    const Py_ssize_t stride = even_stride(source), itemsize = source->out_itemsize;
    const char *in = row_at(source, first);
    if (stride)
        return source->convert(out, 1, in, stride, rows * channels, source->limit, filler);

    bool missing = false;
    if (source->picked) {
        for (Py_ssize_t place = 0; place < channels; place++, out += itemsize)
            missing |= source->convert(out, channels, in + source->picked[place] * strides[1],
                                       strides[0], rows, source->limit, filler);
    } else {
        for (int64_t row = 0; row < rows; row++, in += strides[0], out += channels * itemsize)
            missing |= source->convert(out, 1, in, strides[1], channels, source->limit, filler);
    }
    return missing;
}
