/* Python's way in: checks the buffers against the arguments, then works without the GIL.
 * shmloader/_image/_png.pyi describes the functions. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "decode.h"
#include "inflate.h"

/* The digests of files that were read to their end without a fault. The table is shared with
 * processes that are forked later, so the workers of one epoch serve those of the next. A digest
 * that is overwritten costs one more whole decoding. Small files are not worth a place. */
#define SOUND_SLOTS (1 << 17)
#define LEAST_REMEMBERED_BYTES (256 << 10)
static _Atomic uint64_t *sound_files;

static _Atomic uint64_t *slot_of(const Png *png) {
    bool remembered = png->digest && png->height * png->row_size >= LEAST_REMEMBERED_BYTES;
    return remembered ? &sound_files[png->digest % SOUND_SLOTS] : NULL;
}

static bool is_known_sound(const Png *png) {
    _Atomic uint64_t *slot = slot_of(png);
    return slot && atomic_load_explicit(slot, memory_order_relaxed) == png->digest;
}

static void remember_as_sound(const Png *png) {
    _Atomic uint64_t *slot = slot_of(png);
    if (slot)
        atomic_store_explicit(slot, png->digest, memory_order_relaxed);
}

static PyObject *as_bool(bool value) {
    return value ? Py_True : Py_False;
}

static PyObject *py_inspect(PyObject *Py_UNUSED(module), PyObject *object) {
    Py_buffer data;
    if (PyObject_GetBuffer(object, &data, PyBUF_SIMPLE) < 0)
        return NULL;
    Png png;
    PyObject *result = Py_None;
    if (read_chunks((Bytes){data.buf, data.len}, true, &png)) {
        Py_ssize_t data_end = png.stream.data + png.stream.size - (const uint8_t *)data.buf;
        result = Py_BuildValue("iiiiOOOOn", png.height, png.width, png.depth, png.colour_type,
                               as_bool(png.transparency.data), as_bool(png.has_colour_space),
                               as_bool(png.has_exif), as_bool(is_known_sound(&png)), data_end);
    } else {
        Py_INCREF(result);
    }
    PyBuffer_Release(&data);
    return result;
}

static bool lies_inside(int start, int count, int length) {
    return start >= 0 && count > 0 && count <= length - start;
}

static PyObject *refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return NULL;
}

static PyObject *decode(Bytes file, Region region, Channels channels, const Py_buffer *out) {
    Png png;
    Conversion conversion;
    if (!read_chunks(file, false, &png))
        Py_RETURN_FALSE;
    if (!lies_inside(region.top, region.height, png.height) ||
        !lies_inside(region.left, region.width, png.width))
        return refuse("the region is not inside the image");
    if (!plan_conversion(&png, channels, &conversion))
        return refuse("this file cannot give these channels");
    if ((uint64_t)out->len != (uint64_t)region.height * region.width * conversion.out_size)
        return refuse("the buffer does not fit the region");
    PyThreadState *thread = PyEval_SaveThread();
    Outcome outcome = decode_region(&png, region, &conversion, is_known_sound(&png), out->buf);
    PyEval_RestoreThread(thread);
    if (outcome == DECODED)
        remember_as_sound(&png);
    return outcome == NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(outcome == DECODED);
}

static PyObject *py_decode(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data, out;
    Region region;
    Channels channels = {0};
    if (!PyArg_ParseTuple(args, "y*(iiii)sw*|(ii)", &data, &region.top, &region.left,
                          &region.height, &region.width, &channels.letters, &out,
                          &channels.red_weight, &channels.green_weight))
        return NULL;
    channels.item_size = out.itemsize;
    PyObject *result = decode((Bytes){data.buf, data.len}, region, channels, &out);
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return result;
}

static PyMethodDef methods[] = {
    {"inspect", py_inspect, METH_O, "The header of a PNG whose chunks are in order."},
    {"decode", py_decode, METH_VARARGS, "Decode a region of a PNG."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "shmloader._image._png",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__png(void) {
    sound_files = mmap(NULL, SOUND_SLOTS * sizeof *sound_files, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (sound_files == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    const char *version = inflate_library();
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "ISAL", version ? version : "") < 0)
        Py_CLEAR(module);
    return module;
}
