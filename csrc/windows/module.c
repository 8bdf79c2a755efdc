#include "functions.h"

static PyMethodDef methods[] = {
    {"gather", gather, METH_VARARGS, "Copy windows into a batch; see _gather.pyi."},
    {"measure", measure, METH_VARARGS, "Find the centre and spread of rows; see _gather.pyi."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_gather", .m_methods = methods};

PyMODINIT_FUNC PyInit__gather(void) {
    return PyModuleDef_Init(&definition);
}
