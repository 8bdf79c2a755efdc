/* The module's functions. shmloader/_packing/_native.pyi describes them and their tables. */
#ifndef SHMLOADER_PACKING_FUNCTIONS_H
#define SHMLOADER_PACKING_FUNCTIONS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>

/* The tokens from `start` to `stop` of a document. Python sees it as a tuple. */
typedef struct {
    int64_t document, length, start, stop;
} Piece;

PyObject *permute(PyObject *module, PyObject *args);
PyObject *mixed_indices(PyObject *module, PyObject *args);
PyObject *mixed_counts(PyObject *module, PyObject *args);
PyObject *split_row(PyObject *module, PyObject *args);
PyObject *whole_row(PyObject *module, PyObject *args);
PyObject *write_positions(PyObject *module, PyObject *args);
PyObject *write_parts(PyObject *module, PyObject *args);
PyObject *write_from_flat(PyObject *module, PyObject *args);

#endif
