#include "functions.h"

static PyMethodDef methods[] = {
    {"permute", permute, METH_VARARGS, "Read places of a permutation; see _native.pyi."},
    {"mixed_indices", mixed_indices, METH_VARARGS, "Read places of a mixture; see _native.pyi."},
    {"mixed_counts", mixed_counts, METH_VARARGS, "Count a mixture's samples; see _native.pyi."},
    {"split_row", split_row, METH_VARARGS, "Find the pieces of a row; see _native.pyi."},
    {"whole_row", whole_row, METH_VARARGS, "Find the documents of a row; see _native.pyi."},
    {"write_positions", write_positions, METH_VARARGS, "Fill a row; see _native.pyi."},
    {"write_parts", write_parts, METH_VARARGS, "Fill a row; see _native.pyi."},
    {"write_from_flat", write_from_flat, METH_VARARGS, "Fill a row; see _native.pyi."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
