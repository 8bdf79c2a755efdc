#include "arguments.h"

#include <string.h>

void call_release(Call *call) {
    while (call->held)
        PyBuffer_Release(&call->buffers[--call->held]);
    PyMem_Free(call->steps);
}

bool refuse(Fault fault) {
    if (fault == NO_MEMORY)
        PyErr_NoMemory();
    else
        PyErr_SetString(fault == AMBIGUOUS ? PyExc_ArithmeticError : PyExc_ValueError, fault);
    return false;
}

Py_buffer *hold(Call *call, PyObject *object, int flags) {
    Py_buffer *buffer = &call->buffers[call->held];
    if (PyObject_GetBuffer(object, buffer, flags) < 0)
        return NULL;
    call->held++;
    return buffer;
}

Py_buffer *hold_numbers(Call *call, PyObject *object, const char *formats, Py_ssize_t item_size,
                        int flags) {
    Py_buffer *buffer = hold(call, object, flags | PyBUF_ND | PyBUF_FORMAT);
    if (!buffer || (buffer->itemsize == item_size && strlen(buffer->format) == 1 &&
                    strchr(formats, *buffer->format) && (uintptr_t)buffer->buf % item_size == 0))
        return buffer;
    PyErr_Format(PyExc_ValueError, "expected an aligned array of %s%zd, not of format '%s'",
                 *formats == 'f' ? "float" : "int", 8 * item_size, buffer->format);
    return NULL;
}

bool parse_pixels(const Py_buffer *buffer, int skipped, Pixels *pixels) {
    int axes = buffer->ndim - skipped;
    if (buffer->itemsize != 1 || axes < 2 || axes > 3)
        return refuse("the pixels must be height x width bytes, with 1 or 3 channels");
    const Py_ssize_t *shape = buffer->shape + skipped, *strides = buffer->strides + skipped;
    if (axes == 3 && shape[2] != 1 && shape[2] != 3)
        return refuse("the pixels must be height x width bytes, with 1 or 3 channels");
    if (shape[0] < 1 || shape[1] < 1 || shape[0] > LONGEST_SIDE || shape[1] > LONGEST_SIDE)
        return refuse("the sides of an image must be from 1 to 2^28");
    *pixels = (Pixels){buffer->buf,
                       shape[0],
                       shape[1],
                       axes == 3 ? shape[2] : 1,
                       strides[0],
                       strides[1],
                       axes == 3 ? strides[2] : 0};
    return true;
}

bool parse_format(Call *call, int layout, PyObject *table, PyObject *formula, Format *format) {
    if (layout < 0 || layout >= LAYOUTS)
        return refuse("unknown layout");
    format->layout = layout;
    format->item_size = 1;
    format->table = NULL;
    format->has_formulas = false;
    if (table != Py_None) {
        Py_buffer *entries = hold(call, table, PyBUF_SIMPLE);
        if (!entries)
            return false;
        size_t size = entries->len / (3 * 256);
        if (entries->len % (3 * 256) || (size != 1 && size != 2 && size != 4 && size != 8))
            return refuse("the table must be 3 x 256 elements of 1, 2, 4 or 8 bytes");
        if (layout == LAYOUT_RGBX)
            return refuse("Pillow's layout takes no table");
        format->item_size = size;
        format->table = entries->buf;
    }
    if (formula != Py_None) {
        float numbers[8];
        Py_buffer *given = hold(call, formula, PyBUF_SIMPLE);
        if (!given)
            return false;
        if (given->len != sizeof numbers || (format->item_size != 2 && format->item_size != 4))
            return refuse("a formula is 8 floats, and gives float32 or float16");
        format_set_formula(format, memcpy(numbers, given->buf, sizeof numbers));
    }
    return true;
}

/* Each of these reads a step's tuple, whose first item is its name. */
#define PARSER(name) static bool name(PyObject *step, Arguments *to)
#define PARSE(format, ...) PyArg_ParseTuple(step, "O" format, &(PyObject *){NULL}, __VA_ARGS__)
#define COLOUR(fill) &(fill)[0], &(fill)[1], &(fill)[2]

static int parse_axis(PyObject *tuple, void *address) {
    Axis *axis = address;
    return PyArg_Parse(tuple, "(iipddiiip)", &axis->offset, &axis->length, &axis->mirror_source,
                       &axis->shift, &axis->scale, &axis->resized, &axis->start, &axis->count,
                       &axis->mirror_output);
}

PARSER(parse_resize) {
    return PARSE("O&O&ipp", parse_axis, &to->resize.rows, parse_axis, &to->resize.columns,
                 &to->resize.filter, &to->resize.like_torch, &to->resize.vertical_first);
}

PARSER(parse_nearest) {
    return PARSE("ii", &to->nearest.height, &to->nearest.width);
}

PARSER(parse_window) {
    Rectangle *area = &to->window.area;
    return PARSE("iiiii(bbb)", &area->top, &area->left, &area->height, &area->width,
                 &to->window.padding.mode, COLOUR(to->window.padding.fill));
}

PARSER(parse_flip) {
    return PARSE("p", &to->horizontal);
}

PARSER(parse_affine) {
    double *matrix = to->affine.matrix;
    return PARSE("ii(dddddd)i(bbb)", &to->affine.height, &to->affine.width, matrix, matrix + 1,
                 matrix + 2, matrix + 3, matrix + 4, matrix + 5, &to->affine.resample,
                 COLOUR(to->affine.fill));
}

PARSER(parse_sampling) {
    float *matrix = to->sampling.matrix;
    return PARSE("ii(ffffff)ppp(bbb)", &to->sampling.height, &to->sampling.width, matrix,
                 matrix + 1, matrix + 2, matrix + 3, matrix + 4, matrix + 5, &to->sampling.fused,
                 &to->sampling.bilinear, &to->sampling.filled, COLOUR(to->sampling.fill));
}

PARSER(parse_mix) {
    to->mix.mean = -1;
    return PARSE("d|f", &to->mix.factor, &to->mix.mean);
}

PARSER(parse_nothing) {
    (void)to;
    return PyArg_ParseTuple(step, "O", &(PyObject *){NULL});
}

PARSER(parse_factor) {
    return PARSE("f", &to->factor);
}

PARSER(parse_shift) {
    return PARSE("b", &to->shift);
}

PARSER(parse_order) {
    return PARSE("(iii)", COLOUR(to->order));
}

PARSER(parse_table) {
    Py_buffer table;
    if (!PARSE("y*", &table))
        return false;
    bool fits = table.len == 256 || table.len == 3 * 256;
    if (fits)
        memcpy(to->table.entries, table.buf, table.len);
    to->table.channels = table.len / 256;
    PyBuffer_Release(&table);
    return fits || refuse("a step's table has 256 or 768 bytes");
}

PARSER(parse_blur) {
    return PARSE("ff", &to->radius[0], &to->radius[1]);
}

PARSER(parse_gaussian) {
    return PARSE("iidd", &to->gaussian.size[0], &to->gaussian.size[1], &to->gaussian.sigma[0],
                 &to->gaussian.sigma[1]);
}

static const struct {
    const char *name;
    Step *run;
    bool (*parse)(PyObject *step, Arguments *to);
} STEPS[] = {
    {"resize", step_resize, parse_resize},
    {"nearest", step_nearest, parse_nearest},
    {"window", step_window, parse_window},
    {"flip", step_flip, parse_flip},
    {"affine", step_affine, parse_affine},
    {"grey", step_grey, parse_nothing},
    {"rgb", step_rgb, parse_nothing},
    {"permute", step_permute, parse_order},
    {"brightness", step_brightness, parse_factor},
    {"contrast", step_contrast, parse_factor},
    {"saturation", step_saturation, parse_factor},
    {"sharpness", step_sharpness, parse_factor},
    {"hue", step_hue, parse_shift},
    {"table", step_table, parse_table},
    {"autocontrast", step_autocontrast, parse_nothing},
    {"equalize", step_equalize, parse_nothing},
    {"blur", step_blur, parse_blur},
    {"gaussian", step_gaussian, parse_gaussian},
    {"torch affine", step_torch_affine, parse_sampling},
    {"torch grey", step_torch_grey, parse_nothing},
    {"torch contrast", step_torch_contrast, parse_mix},
    {"torch saturation", step_torch_saturation, parse_mix},
    {"torch sharpness", step_torch_sharpness, parse_mix},
    {"torch hue", step_torch_hue, parse_factor},
    {"torch autocontrast", step_torch_autocontrast, parse_nothing},
};

static bool parse_step(PyObject *step, Instruction *instruction) {
    if (!PyTuple_Check(step) || !PyTuple_Size(step) || !PyUnicode_Check(PyTuple_GetItem(step, 0)))
        return refuse("a step is a tuple that starts with its name");
    const char *name = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(step, 0), NULL);
    if (!name)
        return false;
    for (size_t kind = 0; kind < sizeof STEPS / sizeof *STEPS; kind++) {
        if (strcmp(name, STEPS[kind].name) == 0) {
            instruction->run = STEPS[kind].run;
            return STEPS[kind].parse(step, &instruction->arguments);
        }
    }
    PyErr_Format(PyExc_ValueError, "unknown step '%s'", name);
    return false;
}

bool parse_steps(Call *call, PyObject *steps) {
    PyObject *tuple = PySequence_Tuple(steps);
    if (!tuple)
        return false;
    call->step_count = PyTuple_Size(tuple);
    call->steps = PyMem_New(Instruction, call->step_count);
    bool parsed = call->steps || refuse(NO_MEMORY);
    for (Py_ssize_t index = 0; parsed && index < call->step_count; index++)
        parsed = parse_step(PyTuple_GetItem(tuple, index), &call->steps[index]);
    Py_DECREF(tuple);
    return parsed;
}
