/* Python's way in: checks every buffer against the arguments, then works without the GIL. */
#include <Python.h>
#include <limits.h>
#include <string.h>

#include "jpeg.h"
#include "render.h"

static const Kernels *vector_kernels;

static PyObject *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return NULL;
}

static PyObject *py_probe(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    int height, width;
    if (!PyArg_ParseTuple(args, "y*", &data))
        return NULL;
    bool sound = turbo_probe(data.buf, data.len, &height, &width);
    PyBuffer_Release(&data);
    return sound ? Py_BuildValue("ii", height, width) : Py_NewRef(Py_None);
}

static PyObject *decode_checked(Py_buffer *data, Region region, Py_buffer *out) {
    if (region.height < 1 || region.width < 1 || region.shrink < 1 ||
        out->len / region.height / 3 < (Py_ssize_t)region.width + REGION_MARGIN)
        return refuse("the buffer does not fit the region");
    int skip;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = turbo_decode(data->buf, data->len, region, out->buf, &skip);
    PyEval_RestoreThread(thread);
    return done ? PyLong_FromLong(skip) : Py_NewRef(Py_None);
}

static PyObject *py_decode(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data, out;
    Region region;
    if (!PyArg_ParseTuple(args, "y*(iiii)iw*", &data, &region.top, &region.left, &region.height,
                          &region.width, &region.shrink, &out))
        return NULL;
    PyObject *result = decode_checked(&data, region, &out);
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return result;
}

static int parse_axis(PyObject *tuple, void *address) {
    Axis *axis = address;
    return PyArg_Parse(tuple, "(iipddiiip)", &axis->offset, &axis->length, &axis->mirror_source,
                       &axis->shift, &axis->scale, &axis->resized, &axis->start, &axis->count,
                       &axis->mirror_output);
}

typedef struct {
    Py_buffer pixels, out, table, formula;
    Geometry geometry;
    int planar, scalar;
} RenderCall;

static const char *find_fault(const RenderCall *call, int item_size) {
    const Py_buffer *pixels = &call->pixels;
    int height = call->geometry.rows.count, width = call->geometry.columns.count;
    if (pixels->ndim != 3 || pixels->itemsize != 1 || pixels->shape[2] != 3 ||
        pixels->shape[0] > INT_MAX || pixels->shape[1] > INT_MAX)
        return "the pixels must be height x width x 3 bytes";
    if ((item_size != 1 && item_size != 2 && item_size != 4 && item_size != 8) ||
        (call->table.buf && call->table.len != 3 * 256 * item_size))
        return "the table must be 3 x 256 elements of 1, 2, 4 or 8 bytes";
    if (call->formula.buf &&
        (call->formula.len != 8 * sizeof(float) || item_size % 4 == 1 || item_size == 8))
        return "a formula is 8 floats, and gives float32 or float16";
    Py_ssize_t row = 3 * (Py_ssize_t)width * item_size;
    if (height < 1 || width < 1 || call->out.len % row != 0 || call->out.len / row != height)
        return "the output does not have the size of the result";
    return NULL;
}

static PyObject *render_checked(const RenderCall *call) {
    int item_size = call->table.buf ? (int)(call->table.len / (3 * 256)) : 1;
    const char *fault = find_fault(call, item_size);
    if (fault)
        return refuse(fault);
    float formula[8];
    if (call->formula.buf)
        memcpy(formula, call->formula.buf, sizeof formula);
    const Py_ssize_t *shape = call->pixels.shape, *strides = call->pixels.strides;
    Pixels source = {call->pixels.buf, shape[0], shape[1], strides[0], strides[1], strides[2]};
    Target target = {call->out.buf, item_size, call->planar, call->table.buf,
                     call->formula.buf ? formula : NULL};
    const Kernels *kernels = call->scalar ? &scalar_kernels : vector_kernels;

    PyThreadState *thread = PyEval_SaveThread();
    RenderStatus status = render(kernels, &source, &call->geometry, &target);
    PyEval_RestoreThread(thread);
    if (status == RENDER_NO_MEMORY)
        return PyErr_NoMemory();
    return status == RENDER_DONE ? Py_NewRef(Py_None) : refuse("the crop leaves the pixels");
}

static PyObject *py_render(PyObject *Py_UNUSED(module), PyObject *args) {
    RenderCall call = {0};
    PyObject *pixels, *result = NULL;
    int bicubic, like_torch, vertical_first;
    if (!PyArg_ParseTuple(args, "OO&O&pppw*pz*z*|p", &pixels, parse_axis, &call.geometry.rows,
                          parse_axis, &call.geometry.columns, &bicubic, &like_torch,
                          &vertical_first, &call.out, &call.planar, &call.table, &call.formula,
                          &call.scalar))
        return NULL;
    call.geometry.filter = bicubic ? FILTER_BICUBIC : FILTER_BILINEAR;
    call.geometry.like_torch = like_torch;
    call.geometry.vertical_first = vertical_first;
    if (PyObject_GetBuffer(pixels, &call.pixels, PyBUF_STRIDES) == 0) {
        result = render_checked(&call);
        PyBuffer_Release(&call.pixels);
    }
    PyBuffer_Release(&call.out);
    PyBuffer_Release(&call.table);
    PyBuffer_Release(&call.formula);
    return result;
}

static PyMethodDef methods[] = {
    {"probe", py_probe, METH_VARARGS, "The height and width of a sound JPEG, or None."},
    {"decode", py_decode, METH_VARARGS, "Decode a region of a JPEG."},
    {"render", py_render, METH_VARARGS, "Crop, resize, flip and convert RGB pixels."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "shmloader.vision._native",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__native(void) {
    vector_kernels = best_kernels();
    const char *version = turbo_version();
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddStringConstant(module, "VECTOR", vector_kernels->name) < 0 ||
         PyModule_AddStringConstant(module, "LIBJPEG_TURBO", version ? version : "") < 0 ||
         PyModule_AddIntMacro(module, REGION_MARGIN) < 0))
        Py_CLEAR(module);
    return module;
}
