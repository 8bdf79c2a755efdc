#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

PyObject *private_array(PyObject *module, PyObject *args);
