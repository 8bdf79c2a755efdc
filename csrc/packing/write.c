/* Writes one int64 field of a packed row. */
#include "functions.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    int64_t *next, *end;
} Row;

static Row row_of(const Py_buffer *buffer) {
    int64_t *first = buffer->buf;
    return (Row){first, first + buffer->len / sizeof *first};
}

/* The next `count` places of the row, or NULL with an error. */
static int64_t *claim(Row *row, int64_t count) {
    if (count < 1 || count > row->end - row->next) {
        PyErr_SetString(PyExc_ValueError, "the pieces do not fit their row");
        return NULL;
    }
    row->next += count;
    return row->next - count;
}

/* Pads the row and releases it. Returns None, or NULL if there has been an error. */
static PyObject *finish(Py_buffer *buffer, Row row, int64_t pad) {
    while (row.next < row.end) {
        *row.next++ = pad;
    }
    PyBuffer_Release(buffer);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static int read_piece(PyObject *tuple, Piece *piece) {
    int64_t *fields[] = {&piece->document, &piece->length, &piece->start, &piece->stop};
    for (int at = 0; at < 4; at++) {
        PyObject *item = PyTuple_GetItem(tuple, at);
        if (!item || (*fields[at] = PyLong_AsLongLong(item)) < 0) {
            return -1;
        }
    }
    return 0;
}

static int get_integers(PyObject *array, Py_buffer *buffer) {
    if (PyObject_GetBuffer(array, buffer, PyBUF_RECORDS_RO) < 0) {
        return -1;
    }
    const char *code = buffer->format + (buffer->format[0] == '='); /* if it is not aligned */
    if (buffer->ndim == 1 && strlen(code) == 1 && strchr("?bBhHiIlLqQ", *code)) {
        return 0;
    }
    PyBuffer_Release(buffer);
    PyErr_SetString(PyExc_TypeError, "expected one dimension of native integers");
    return -1;
}

/* By memcpy, since a file may hold them unaligned. A constant stride lets it be vectorised. */
#define WIDEN_BY(Type, step)                                                                       \
    for (int64_t at = 0; at < count; at++) {                                                       \
        Type value;                                                                                \
        memcpy(&value, from + at * (step), sizeof value);                                          \
        out[at] = value;                                                                           \
    }
#define WIDEN(Type)                                                                                \
    if (stride == sizeof(Type)) {                                                                  \
        WIDEN_BY(Type, (int64_t)sizeof(Type))                                                      \
    } else {                                                                                       \
        WIDEN_BY(Type, stride)                                                                     \
    }                                                                                              \
    break

static void widen(int64_t *restrict out, const Py_buffer *source, int64_t first, int64_t count) {
    int64_t stride = source->strides[0];
    const char *from = (const char *)source->buf + first * stride;
    int is_signed = islower(source->format[strlen(source->format) - 1]);
    switch (is_signed ? -source->itemsize : source->itemsize) {
    case -1:
        WIDEN(int8_t);
    case 1:
        WIDEN(uint8_t);
    case -2:
        WIDEN(int16_t);
    case 2:
        WIDEN(uint16_t);
    case -4:
        WIDEN(int32_t);
    case 4:
        WIDEN(uint32_t);
    default:
        WIDEN(int64_t);
    }
}

PyObject *write_positions(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer out;
    PyObject *pieces;
    if (!PyArg_ParseTuple(args, "w*O!", &out, &PyList_Type, &pieces)) {
        return NULL;
    }
    Row row = row_of(&out);
    for (Py_ssize_t number = 0; number < PyList_Size(pieces); number++) {
        Piece piece;
        int64_t *place;
        if (read_piece(PyList_GetItem(pieces, number), &piece) < 0 ||
            !(place = claim(&row, piece.stop - piece.start))) {
            break;
        }
        for (int64_t at = 0, count = piece.stop - piece.start; at < count; at++) {
            place[at] = at;
        }
    }
    return finish(&out, row, 0);
}

PyObject *write_parts(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer out, part;
    PyObject *parts;
    long long pad;
    int blank_starts;
    if (!PyArg_ParseTuple(args, "w*O!Lp", &out, &PyList_Type, &parts, &pad, &blank_starts)) {
        return NULL;
    }
    Row row = row_of(&out);
    for (Py_ssize_t number = 0; number < PyList_Size(parts) && !PyErr_Occurred(); number++) {
        if (get_integers(PyList_GetItem(parts, number), &part) < 0) {
            break;
        }
        int64_t *place = claim(&row, part.shape[0]);
        if (place) {
            widen(place, &part, 0, part.shape[0]);
            *place = blank_starts ? pad : *place;
        }
        PyBuffer_Release(&part);
    }
    return finish(&out, row, pad);
}

static void add_from_flat(Row *row, PyObject *pieces, const Py_buffer *tokens,
                          const Py_buffer *starts) {
    for (Py_ssize_t number = 0; number < PyList_Size(pieces); number++) {
        Piece piece;
        int64_t *place;
        if (read_piece(PyList_GetItem(pieces, number), &piece) < 0 ||
            !(place = claim(row, piece.stop - piece.start))) {
            return;
        }
        int64_t first = ((const int64_t *)starts->buf)[piece.document];
        if (first + piece.stop > tokens->shape[0]) {
            PyErr_Format(PyExc_ValueError, "the array of tokens now ends before document %lld does",
                         (long long)piece.document);
            return;
        }
        widen(place, tokens, first + piece.start, piece.stop - piece.start);
    }
}

PyObject *write_from_flat(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer out, tokens, starts;
    PyObject *pieces, *array;
    long long pad;
    if (!PyArg_ParseTuple(args, "w*O!Oy*L", &out, &PyList_Type, &pieces, &array, &starts, &pad)) {
        return NULL;
    }
    Row row = row_of(&out);
    if (get_integers(array, &tokens) == 0) {
        add_from_flat(&row, pieces, &tokens, &starts);
        PyBuffer_Release(&tokens);
    }
    PyBuffer_Release(&starts);
    return finish(&out, row, pad);
}
