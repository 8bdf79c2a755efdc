/* Copies into and out of a slot. */
#include "../core.h"
#include "../streaming.h"

/* A batch this large leaves the cache before the trainer reads it. */
#define STREAM_BATCH_BYTES ((size_t)4 << 20)

int check_range(Py_ssize_t offset, Py_ssize_t size, Py_ssize_t total) {
    if (offset >= 0 && size >= 0 && offset <= total && size <= total - offset)
        return 0;
    PyErr_Format(PyExc_ValueError, "%zd bytes at offset %zd do not lie within %zd bytes", size,
                 offset, total);
    return -1;
}

void copy_row(char *to, const char *from, size_t size, size_t batch_size) {
    if (batch_size >= STREAM_BATCH_BYTES)
        stream_bytes(to, from, size);
    else if (size)
        memcpy(to, from, size);
}

void copy_finish(size_t batch_size) {
    if (batch_size >= STREAM_BATCH_BYTES)
        finish_streaming();
}

int to_address(PyObject *number, void *result) {
    void *address = PyLong_AsVoidPtr(number);
    if (!address && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the address is null");
    *(void **)result = address;
    return address != NULL;
}

PyObject *copy_in(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer slot;
    Py_ssize_t offset, size;
    PyObject *owner;
    void *from;
    if (!PyArg_ParseTuple(args, "w*n(OO&n)", &slot, &offset, &owner, to_address, &from, &size))
        return NULL;
    int status = check_range(offset, size, slot.len);
    if (status == 0) {
        copy_row((char *)slot.buf + offset, from, (size_t)size, (size_t)size);
        copy_finish((size_t)size);
    }
    PyBuffer_Release(&slot);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *copy_out(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer slot;
    Py_ssize_t offset, size;
    void *to;
    if (!PyArg_ParseTuple(args, "y*nO&n", &slot, &offset, to_address, &to, &size))
        return NULL;
    int status = check_range(offset, size, slot.len);
    if (status == 0 && size > 0)
        memcpy(to, (char *)slot.buf + offset, (size_t)size);
    PyBuffer_Release(&slot);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *bytes_at(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_ssize_t size;
    void *from;
    if (!PyArg_ParseTuple(args, "O&n", to_address, &from, &size) ||
        check_range(0, size, PY_SSIZE_T_MAX) < 0)
        return NULL;
    return PyBytes_FromStringAndSize(from, size);
}

PyObject *memory_at(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_ssize_t size;
    void *start;
    if (!PyArg_ParseTuple(args, "O&n", to_address, &start, &size) ||
        check_range(0, size, PY_SSIZE_T_MAX) < 0)
        return NULL;
    return PyMemoryView_FromMemory(start, size, PyBUF_WRITE);
}
