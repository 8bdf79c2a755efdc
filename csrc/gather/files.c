/* Rows of a file, without moving its position or mapping it. */
#include "functions.h"

#include <errno.h>
#include <unistd.h>

/* Returns 0, or an errno. */
static int read_fully(int fd, char *to, size_t size, off_t place) {
    while (size) {
        ssize_t got = pread(fd, to, size, place);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return got ? errno : EIO;
        to += got, size -= (size_t)got, place += got;
    }
    return 0;
}

PyObject *read_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd, error = 0;
    long long start, stride;
    PyObject *array;
    Py_buffer indices, out;
    if (!PyArg_ParseTuple(args, "iLLOw*", &fd, &start, &stride, &array, &out))
        return NULL;
    Py_ssize_t count = borrow_integers(array, &indices);
    if (count > 0) {
        const int64_t *rows = indices.buf;
        size_t size = (size_t)(out.len / count);
        PyThreadState *state = PyEval_SaveThread();
        for (Py_ssize_t i = 0; !error && i < count; i++)
            error = read_fully(fd, (char *)out.buf + i * size, size, start + rows[i] * stride);
        PyEval_RestoreThread(state);
    }
    PyBuffer_Release(&out);
    if (count < 0)
        return NULL;
    PyBuffer_Release(&indices);
    errno = error;
    return error ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}
