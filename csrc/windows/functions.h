/* The module's functions. _gather.pyi describes them. */
#ifndef SHMLOADER_WINDOWS_FUNCTIONS_H
#define SHMLOADER_WINDOWS_FUNCTIONS_H

#include "source.h"

PyObject *gather(PyObject *module, PyObject *args);
PyObject *measure(PyObject *module, PyObject *args);

#endif
