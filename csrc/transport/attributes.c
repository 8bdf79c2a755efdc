/* Reads arrays and tensors through their Python attributes, so that one binary serves every
 * version of torch. */
#include "../core.h"

static PyObject *names[ATTRIBUTES];

int attributes_init_module(void) {
    static const char *const text[ATTRIBUTES] = {
        [DTYPE] = "dtype",
        [METADATA] = "metadata",
        [SHAPE] = "shape",
        [NBYTES] = "nbytes",
        [IS_CPU] = "is_cpu",
        [REQUIRES_GRAD] = "requires_grad",
        [IS_CONTIGUOUS] = "is_contiguous",
        [IS_CONJ] = "is_conj",
        [IS_NEG] = "is_neg",
        [DATA_PTR] = "data_ptr",
        [STRIDE] = "stride",
        [COPY] = "copy",
        [WRITE] = "write",
        [SOURCE] = "source",
    };
    for (int i = 0; i < ATTRIBUTES; i++)
        if (!(names[i] = PyUnicode_InternFromString(text[i])))
            return -1;
    return 0;
}

PyObject *get(PyObject *object, Attribute name) {
    return PyObject_GetAttr(object, names[name]);
}

int set(PyObject *object, Attribute name, PyObject *value) {
    return PyObject_SetAttr(object, names[name], value);
}

PyObject *call(PyObject *object, Attribute name) {
    return PyObject_CallMethodObjArgs(object, names[name], NULL);
}

bool is(PyObject *value, PyObject *expected) {
    bool same = value == expected;
    Py_XDECREF(value);
    return same;
}

const char *tensor_elements(PyObject *tensor) {
    if (!is(get(tensor, IS_CPU), Py_True) || !is(get(tensor, REQUIRES_GRAD), Py_False) ||
        !is(call(tensor, IS_CONTIGUOUS), Py_True) || !is(call(tensor, IS_CONJ), Py_False) ||
        !is(call(tensor, IS_NEG), Py_False))
        return NULL;
    PyObject *number = call(tensor, DATA_PTR);
    const char *address = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return address;
}

int clear_ordinary_error(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return -1;
    PyErr_Clear();
    return 0;
}
