/* What a worker process needs that Python does slowly or not at all. */
#include "../core.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

/* The int64s of a marker. The trainer reads them to say which sample is slow or has crashed. */
enum { CURRENT_ROW = 0, SLOWEST_ROW = 2, SLOWEST_NANOSECONDS = 3, MARKER_FIELDS = 4 };

static void mark(char *marker, int field, int64_t value) {
    memcpy(marker + (size_t)field * sizeof value, &value, sizeof value);
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static PyObject *fetch_one(PyObject *dataset, PyObject *index, PyObject *before, int64_t row) {
    if (before != Py_None) {
        PyObject *number = PyLong_FromLongLong(row);
        PyObject *result = number ? PyObject_CallFunctionObjArgs(before, number, NULL) : NULL;
        Py_XDECREF(number);
        if (!result)
            return NULL;
        Py_DECREF(result);
    }
    return PyObject_GetItem(dataset, index);
}

static PyObject *fetch_into_list(PyObject *dataset, PyObject *indices, char *marker,
                                 PyObject *before) {
    PyObject *iterator = PyObject_GetIter(indices);
    PyObject *samples = iterator ? PyList_New(0) : NULL;
    PyObject *index;
    int64_t start = nanoseconds(), slowest = -1;
    mark(marker, SLOWEST_ROW, 0);
    mark(marker, SLOWEST_NANOSECONDS, 0);
    for (int64_t row = 0; samples && (index = PyIter_Next(iterator)); row++) {
        mark(marker, CURRENT_ROW, row);
        PyObject *sample = fetch_one(dataset, index, before, row);
        int64_t end = nanoseconds();
        if (end - start > slowest) {
            slowest = end - start;
            mark(marker, SLOWEST_ROW, row);
            mark(marker, SLOWEST_NANOSECONDS, slowest);
        }
        start = end;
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
    PyObject *dataset, *indices, *before = Py_None, *samples = NULL;
    Py_buffer marker;
    if (!PyArg_ParseTuple(args, "OOw*|O", &dataset, &indices, &marker, &before))
        return NULL;
    if (check_range(0, MARKER_FIELDS * sizeof(int64_t), marker.len) == 0)
        samples = fetch_into_list(dataset, indices, marker.buf, before);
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
