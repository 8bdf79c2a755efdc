/* Python's way in: checks every buffer against the arguments, then works without the GIL.
 * shmloader/_image/_native.pyi describes the functions. */
#include "arguments.h"

#include <stdio.h>

#include "batch.h"
#include "jpeg.h"
#include "jpeg_version.h"
#include "nearest.h"

/* Working in the same warm pages saves their faults. A rare huge image is not worth keeping. */
#define KEPT_BYTES (4 << 20)

/* The GIL guards both. */
static const Kernels *kernels;
static Canvas kept;

typedef struct {
    Canvas canvas;
    PyThreadState *thread;
} Work;

static void begin_work(Work *work) {
    work->canvas = kept;
    work->canvas.kernels = kernels;
    kept.current = kept.next = kept.scratch = (Buffer){0};
    work->thread = PyEval_SaveThread();
}

static bool end_work(Work *work, Fault fault) {
    PyEval_RestoreThread(work->thread);
    if (canvas_memory(&kept) == 0 && canvas_memory(&work->canvas) <= KEPT_BYTES)
        kept = work->canvas;
    else
        canvas_free(&work->canvas);
    return !fault || refuse(fault);
}

/* Defines a function that returns None, and whose buffers are released however it ends. */
#define PROCEDURE(name)                                                                            \
    static bool call_##name(Call *call, PyObject *args);                                           \
    static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *args) {                      \
        Call call = {0};                                                                           \
        bool done = call_##name(&call, args);                                                      \
        call_release(&call);                                                                       \
        return done ? Py_NewRef(Py_None) : NULL;                                                   \
    }                                                                                              \
    static bool call_##name(Call *call, PyObject *args)

static bool parse_chain(Call *call, PyObject *pixels, PyObject *steps, Pixels *source) {
    Py_buffer *buffer = hold(call, pixels, PyBUF_STRIDES);
    return buffer && parse_pixels(buffer, 0, source) && parse_steps(call, steps);
}

static Fault run_chain(Canvas *canvas, const Pixels *source, const Call *call) {
    canvas_begin(canvas, source);
    for (Py_ssize_t index = 0; index < call->step_count; index++)
        TRY(call->steps[index].run(canvas, &call->steps[index].arguments));
    return NULL;
}

PROCEDURE(apply) {
    PyObject *pixels, *steps, *target, *table = Py_None, *formula = Py_None, *erased = Py_None;
    int layout;
    Pixels source;
    Format format;
    Py_buffer *out, *values = NULL;
    if (!PyArg_ParseTuple(args, "OOOi|OOO", &pixels, &steps, &target, &layout, &table, &formula,
                          &erased) ||
        !parse_chain(call, pixels, steps, &source) ||
        !parse_format(call, layout, table, formula, &format) ||
        !(out = hold(call, target, PyBUF_WRITABLE)))
        return false;
    Rectangle box = {0};
    PyObject *filling;
    if (erased != Py_None &&
        (!PyArg_Parse(erased, "(iiiiO)", &box.top, &box.left, &box.height, &box.width, &filling) ||
         !(values = hold(call, filling, PyBUF_SIMPLE))))
        return false;

    Work work;
    begin_work(&work);
    Fault fault = run_chain(&work.canvas, &source, call);
    if (!fault)
        fault = write_image(&work.canvas, &format, out->buf, out->len);
    if (!fault && values)
        fault = erase(&work.canvas, &format, out->buf, box, values->buf, values->len);
    return end_work(&work, fault);
}

static PyObject *histogram(Call *call, PyObject *args) {
    PyObject *pixels, *steps;
    Pixels source;
    if (!PyArg_ParseTuple(args, "OO", &pixels, &steps) ||
        !parse_chain(call, pixels, steps, &source))
        return NULL;
    uint32_t counts[3][256];
    Work work;
    begin_work(&work);
    Fault fault = run_chain(&work.canvas, &source, call);
    if (!end_work(&work, fault ? fault : count_levels(&work.canvas, counts)))
        return NULL;
    int length = 256 * work.canvas.channels;
    PyObject *list = PyList_New(length);
    for (int index = 0; list && index < length; index++) {
        PyObject *count = PyLong_FromUnsignedLong(counts[index / 256][index % 256]);
        if (!count || PyList_SetItem(list, index, count) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *py_histogram(PyObject *Py_UNUSED(module), PyObject *args) {
    Call call = {0};
    PyObject *list = histogram(&call, args);
    call_release(&call);
    return list;
}

/* Four int32 for each image, or NULL for None. */
static bool parse_quadruples(Call *call, PyObject *object, size_t count, const void **rows) {
    Py_buffer *buffer = object == Py_None ? NULL : hold_numbers(call, object, "il", 4, 0);
    *rows = buffer ? buffer->buf : NULL;
    if (!buffer)
        return object == Py_None;
    return (size_t)buffer->len == count * 16 || refuse("expected four numbers for each image");
}

static bool parse_selection(Call *call, PyObject *images, PyObject *indices, Batch *batch) {
    Py_buffer *all = hold(call, images, PyBUF_STRIDES), *chosen;
    if (!all || !parse_pixels(all, 1, &batch->first) ||
        !(chosen = hold_numbers(call, indices, "lq", 8, 0)))
        return false;
    batch->stride = all->strides[0];
    batch->available = all->shape[0];
    batch->count = chosen->len / 8;
    batch->indices = chosen->buf;
    for (size_t sample = 0; sample < batch->count; sample++) {
        long long index = batch->indices[sample], available = batch->available;
        if (index < -available || index >= available) {
            PyErr_Format(PyExc_IndexError, "index %lld is outside %lld images", index, available);
            return false;
        }
    }
    return true;
}

PROCEDURE(render_batch) {
    PyObject *images, *indices, *windows, *target, *table, *formula;
    PyObject *boxes = Py_None, *filling = Py_None;
    Batch batch = {0};
    uint8_t *fill = batch.padding.fill;
    Format format;
    Py_buffer *out, *values = NULL;
    const void *placements, *erased;
    if (!PyArg_ParseTuple(args, "OOOi(bbb)OOO|OO", &images, &indices, &windows, &batch.padding.mode,
                          fill, fill + 1, fill + 2, &target, &table, &formula, &boxes, &filling) ||
        !parse_selection(call, images, indices, &batch) ||
        !parse_quadruples(call, windows, batch.count, &placements) ||
        !parse_quadruples(call, boxes, batch.count, &erased) ||
        (erased && !(values = hold(call, filling, PyBUF_SIMPLE))) ||
        !parse_format(call, LAYOUT_CHW, table, formula, &format) ||
        !(out = hold(call, target, PyBUF_ND | PyBUF_WRITABLE)))
        return false;
    if (out->ndim != 4 || (size_t)out->shape[0] != batch.count || out->shape[2] > LONGEST_SIDE ||
        out->shape[3] > LONGEST_SIDE)
        return refuse("the output must be images x channels x height x width");
    batch.height = out->shape[2];
    batch.width = out->shape[3];
    batch.placements = placements;
    batch.erased = erased;
    batch.values = values ? values->buf : NULL;
    batch.values_size = values ? values->len : 0;
    size_t row_size = batch.count ? out->len / batch.count : 0;
    Work work;
    begin_work(&work);
    return end_work(&work, render_batch(&work.canvas, &batch, &format, out->buf, row_size));
}

static bool parse_grid(const Py_buffer *buffer, Grid *grid) {
    const Py_ssize_t *shape = buffer->shape;
    if (buffer->ndim != 2 || shape[0] < 1 || shape[1] < 1 || shape[0] > LONGEST_SIDE ||
        shape[1] > LONGEST_SIDE)
        return refuse("a mask has two axes, of 1 to 2^28 items");
    *grid = (Grid){buffer->buf, shape[0], shape[1], buffer->strides[0], buffer->strides[1]};
    return true;
}

PROCEDURE(resize_nearest) {
    PyObject *mask, *target;
    int rule;
    Py_buffer *from, *to;
    Grid source, out;
    if (!PyArg_ParseTuple(args, "OOi", &mask, &target, &rule) ||
        !(from = hold(call, mask, PyBUF_STRIDES)) || !parse_grid(from, &source) ||
        !(to = hold(call, target, PyBUF_STRIDES | PyBUF_WRITABLE)) || !parse_grid(to, &out))
        return false;
    Py_ssize_t size = from->itemsize;
    if (size != to->itemsize || (size != 1 && size != 2 && size != 4 && size != 8))
        return refuse("both masks must have items of one size: 1, 2, 4 or 8 bytes");
    if (rule < 0 || rule >= NEAREST_RULES)
        return refuse("unknown rule");
    Work work;
    begin_work(&work);
    return end_work(&work, resize_nearest(&work.canvas, &source, &out, size, rule));
}

PROCEDURE(normalize) {
    PyObject *objects[4];
    Py_buffer *source, *out, *mean, *std;
    int layout = LAYOUT_CHW;
    if (!PyArg_ParseTuple(args, "OOOO|i", objects, objects + 1, objects + 2, objects + 3,
                          &layout) ||
        !(source = hold_numbers(call, objects[0], "f", 4, 0)) ||
        !(out = hold_numbers(call, objects[1], "f", 4, PyBUF_WRITABLE)) ||
        !(mean = hold_numbers(call, objects[2], "f", 4, 0)) ||
        !(std = hold_numbers(call, objects[3], "f", 4, 0)))
        return false;
    size_t channels = mean->len / 4;
    bool planar = layout == LAYOUT_CHW;
    if (source->ndim != 3 || (size_t)source->shape[planar ? 0 : 2] != channels ||
        std->len != mean->len || out->len != source->len ||
        !(planar || (layout == LAYOUT_HWC && channels == 3)))
        return refuse("expected two images of that layout, and two numbers for each channel");
    Work work;
    begin_work(&work);
    for (size_t run = 0, runs = planar ? channels : 1; run < runs; run++) {
        Formula formula;
        for (int lane = 0; lane < FORMULA_PERIOD; lane++) {
            formula.mean[lane] = ((float *)mean->buf)[planar ? run : lane % 3u];
            formula.std[lane] = ((float *)std->buf)[planar ? run : lane % 3u];
        }
        size_t count = source->len / 4 / runs;
        work.canvas.kernels->standardize((float *)out->buf + run * count,
                                         (float *)source->buf + run * count, count, &formula);
    }
    return end_work(&work, NULL);
}

static PyObject *py_inspect(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    Frame frame;
    if (!PyArg_ParseTuple(args, "y*", &data))
        return NULL;
    bool sound = turbo_inspect(data.buf, data.len, &frame);
    PyBuffer_Release(&data);
    return sound ? Py_BuildValue("iii", frame.height, frame.width, frame.channels)
                 : Py_NewRef(Py_None);
}

static PyObject *decode_checked(Py_buffer *data, Region region, Py_buffer *out) {
    if (region.height < 1 || region.width < 1 || region.shrink < 1 ||
        (region.channels != 1 && region.channels != 3) ||
        out->len / region.height / region.channels < (Py_ssize_t)region.width + REGION_MARGIN) {
        refuse("the buffer does not fit the region");
        return NULL;
    }
    int skip;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = turbo_decode(data->buf, data->len, region, out->buf, &skip);
    PyEval_RestoreThread(thread);
    return done ? PyLong_FromLong(skip) : Py_NewRef(Py_None);
}

static PyObject *py_decode(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data, out;
    Region region = {.channels = 3};
    if (!PyArg_ParseTuple(args, "y*(iiii)iw*|ip", &data, &region.top, &region.left, &region.height,
                          &region.width, &region.shrink, &out, &region.channels,
                          &region.library_only))
        return NULL;
    PyObject *result = decode_checked(&data, region, &out);
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return result;
}

static PyObject *py_decode_whole(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data, out;
    Whole whole;
    if (!PyArg_ParseTuple(args, "y*iw*p", &data, &whole.shrink, &out, &whole.bgr))
        return NULL;
    whole.out = out.buf;
    whole.size = out.len;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = whole.shrink > 0 && turbo_decode_whole(data.buf, data.len, &whole);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}

static PyObject *py_use_kernels(PyObject *Py_UNUSED(module), PyObject *args) {
    int rank;
    if (!PyArg_ParseTuple(args, "i", &rank))
        return NULL;
    if (!ranked_kernels(rank))
        Py_RETURN_NONE;
    kernels = ranked_kernels(rank);
    return PyUnicode_FromString(kernels->name);
}

static PyMethodDef methods[] = {
    {"apply", py_apply, METH_VARARGS, "Run a chain of steps on an image."},
    {"histogram", py_histogram, METH_VARARGS, "Count the levels after a chain of steps."},
    {"render_batch", py_render_batch, METH_VARARGS, "Pad, crop, flip and convert many images."},
    {"resize_nearest", py_resize_nearest, METH_VARARGS, "Resize a mask."},
    {"normalize", py_normalize, METH_VARARGS, "Subtract means and divide by deviations."},
    {"inspect", py_inspect, METH_VARARGS, "The height, width and channels of a sound JPEG."},
    {"decode", py_decode, METH_VARARGS, "Decode a region of a JPEG."},
    {"decode_whole", py_decode_whole, METH_VARARGS, "Decode all of a JPEG."},
    {"use_kernels", py_use_kernels, METH_VARARGS, "Choose an instruction set; 0 is the fastest."},
    {NULL, NULL, 0, NULL},
};

static const struct {
    const char *name;
    int value;
} constants[] = {
    {"REGION_MARGIN", REGION_MARGIN},
    {"HWC", LAYOUT_HWC},
    {"CHW", LAYOUT_CHW},
    {"RGBX", LAYOUT_RGBX},
    {"CONSTANT", PAD_CONSTANT},
    {"EDGE", PAD_EDGE},
    {"REFLECT", PAD_REFLECT},
    {"SYMMETRIC", PAD_SYMMETRIC},
    {"BILINEAR", FILTER_BILINEAR},
    {"BICUBIC", FILTER_BICUBIC},
    {"LANCZOS", FILTER_LANCZOS},
    {"BOX", FILTER_BOX},
    {"HAMMING", FILTER_HAMMING},
    {"PILLOW", NEAREST_PILLOW},
    {"TORCH", NEAREST_TORCH},
    {"TORCH_EXACT", NEAREST_TORCH_EXACT},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "shmloader._image._native",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__native(void) {
    kernels = ranked_kernels(0);
    char version[40] = "";
    int number = turbo_version();
    if (number)
        snprintf(version, sizeof version, "%d.%d.%d", number / 1000000, number / 1000 % 1000,
                 number % 1000);
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "VECTOR", kernels->name) < 0 ||
                   PyModule_AddStringConstant(module, "LIBJPEG_TURBO", version) < 0))
        Py_CLEAR(module);
    for (size_t index = 0; module && index < sizeof constants / sizeof *constants; index++)
        if (PyModule_AddIntConstant(module, constants[index].name, constants[index].value) < 0)
            Py_CLEAR(module);
    return module;
}
