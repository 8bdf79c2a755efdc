#include "functions.h"

/* torch's copy passes over the pixels once for each channel, and takes nearly twice as long. */
static void split(uint32_t *restrict planes, const uint32_t *restrict pixels, size_t count) {
    for (size_t at = 0; at < count; at++)
        for (size_t channel = 0; channel < 3; channel++)
            planes[channel * count + at] = pixels[3 * at + channel];
}

PyObject *split_channels(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long planes, pixels, count;
    if (!PyArg_ParseTuple(args, "KKK", &planes, &pixels, &count))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    split((uint32_t *)(uintptr_t)planes, (const uint32_t *)(uintptr_t)pixels, count);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}
