#include "functions.h"

#define FAST(function) (PyCFunction)(void (*)(void)) function, METH_FASTCALL

static PyMethodDef methods[] = {
    {"gather", FAST(gather), NULL},
    {"all_between", FAST(all_between), NULL},
    {"read_rows", read_rows, METH_VARARGS, NULL},
    {"slices_fit", slices_fit, METH_VARARGS, NULL},
    {"calculate", calculate, METH_VARARGS, NULL},
    {"unpack_numbers", unpack_numbers, METH_VARARGS, NULL},
    {"split_channels", split_channels, METH_VARARGS, NULL},
    {"memory_at", memory_at, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_gather", .m_methods = methods};

PyMODINIT_FUNC PyInit__gather(void) {
    return PyModuleDef_Init(&definition);
}
