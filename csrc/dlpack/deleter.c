/* A DLPack deleter that any thread may call at any time: it only raises a flag. */
#include <Python.h>

#include <stdint.h>

/* DLManagedTensor, as far as its context. */
typedef struct {
    void *data;
    int32_t device[2], ndim, dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
    _Atomic char *released;
} ManagedTensor;

static void flag_as_released(ManagedTensor *tensor) {
    *tensor->released = 1;
}

static PyObject *deleter_address(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromSize_t((uintptr_t)flag_as_released);
}

static PyMethodDef methods[] = {
    {"deleter_address", deleter_address, METH_NOARGS, "See _dlpack.pyi."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_dlpack", .m_methods = methods};

PyMODINIT_FUNC PyInit__dlpack(void) {
    return PyModuleDef_Init(&definition);
}
