/* The module's functions. shmloader/_batched/_gather.pyi says what each does. */
#ifndef SHMLOADER_GATHER_FUNCTIONS_H
#define SHMLOADER_GATHER_FUNCTIONS_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

PyObject *gather(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *read_rows(PyObject *module, PyObject *args);
PyObject *all_between(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *slices_fit(PyObject *module, PyObject *args);
PyObject *calculate(PyObject *module, PyObject *args);
PyObject *unpack_numbers(PyObject *module, PyObject *args);
PyObject *split_channels(PyObject *module, PyObject *args);
PyObject *memory_at(PyObject *module, PyObject *args);

/* Borrows a contiguous array of int64s. Returns their count, or -1 with an exception set. */
Py_ssize_t borrow_integers(PyObject *array, Py_buffer *view);

#endif
