/* What a worker process needs that Python does slowly or not at all. */
#include "core.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

static PyObject *fetch_into_list(PyObject *dataset, PyObject *indices, char *marker) {
    PyObject *iterator = PyObject_GetIter(indices);
    PyObject *samples = iterator ? PyList_New(0) : NULL;
    PyObject *index;
    for (int64_t position = 0; samples && (index = PyIter_Next(iterator)); position++) {
        memcpy(marker, &position, sizeof position);
        PyObject *sample = PyObject_GetItem(dataset, index);
        if (!sample || PyList_Append(samples, sample) < 0)
            Py_CLEAR(samples);
        Py_XDECREF(sample);
        Py_DECREF(index);
    }
    Py_XDECREF(iterator);
    if (PyErr_Occurred())
        Py_CLEAR(samples);
    return samples;
}

PyObject *fetch_samples(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *dataset, *indices, *samples = NULL;
    Py_buffer marker;
    if (!PyArg_ParseTuple(args, "OOw*", &dataset, &indices, &marker))
        return NULL;
    if (check_range(0, sizeof(int64_t), marker.len) == 0)
        samples = fetch_into_list(dataset, indices, marker.buf);
    PyBuffer_Release(&marker);
    return samples;
}

static struct pollfd watched[2];

/* Never takes the GIL, so it acts whatever the dataset's code is stuck in. */
static void *watch(void *Py_UNUSED(unused)) {
    while (poll(watched, 2, -1) <= 0)
        ;
    _exit(1);
}

PyObject *exit_with_trainer(PyObject *Py_UNUSED(module), PyObject *args) {
    int pidfd, socket;
    if (!PyArg_ParseTuple(args, "ii", &pidfd, &socket))
        return NULL;
    if (socket < 0)
        return PyErr_Format(PyExc_ValueError, "%d is not a descriptor", socket);
    watched[0] = (struct pollfd){.fd = pidfd, .events = POLLIN};
    watched[1] = (struct pollfd){.fd = socket, .events = POLLHUP};

    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    /* Small, for the sake of RLIMIT_AS; the default is the fallback where TLS needs more. */
    pthread_attr_setstacksize(&attributes, (size_t)1 << 20);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, &attributes, watch, NULL);
    if (error == EINVAL)
        error = pthread_create(&thread, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (error) {
        errno = error;
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    Py_RETURN_NONE;
}

PyObject *keep_freed_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* the most that glibc takes */
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
    Py_RETURN_NONE;
}
