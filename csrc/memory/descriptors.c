/* System calls that the os module lacks where Python was built against old headers, as conda's is.
 * The C library's wrappers are as new as those headers, so the kernel is asked directly. */
#include "../core.h"

#include <errno.h>

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* the same on every architecture but Alpha and MIPS */
#endif
#define LINUX_CALL(name, ...) syscall(SYS_##name, __VA_ARGS__)
#else
#define LINUX_CALL(name, ...) (errno = ENOSYS, -1)
#endif

#define MEMFD_CLOSE_ON_EXEC 1u

static PyObject *descriptor_or_error(long fd) {
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

PyObject *create_memfd(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    return descriptor_or_error(LINUX_CALL(memfd_create, name, MEMFD_CLOSE_ON_EXEC));
}

PyObject *open_pidfd(PyObject *Py_UNUSED(module), PyObject *args) {
    int pid;
    if (!PyArg_ParseTuple(args, "i", &pid))
        return NULL;
    return descriptor_or_error(LINUX_CALL(pidfd_open, pid, 0u));
}
