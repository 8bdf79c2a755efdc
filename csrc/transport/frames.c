/* The usual message between trainer and worker: one that is small and has no raw body.
 *
 * A frame is the size of a pickle and the size of a body, as two uint64s, and then those two. */
#include "../core.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#ifndef MSG_NOSIGNAL
#define MSG_NOSIGNAL 0
#endif
#ifndef MSG_CMSG_CLOEXEC
#define MSG_CMSG_CLOEXEC 0
#endif
#define READ_BYTES 32768
#define MOST_DESCRIPTORS 16

typedef struct {
    uint64_t pickle, body;
} Header;

PyObject *send_frame(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "iy#", &fd, &data, &size))
        return NULL;
    Header header = {(uint64_t)size, 0};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)data, (size_t)size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent == (ssize_t)sizeof header + size)
        Py_RETURN_NONE;
    /* An error comes again when the caller sends the rest. */
    return PyLong_FromSsize_t(sent < 0 ? 0 : sent);
}

static int append_int(PyObject *list, int value) {
    PyObject *number = PyLong_FromLong(value);
    int status = number ? PyList_Append(list, number) : -1;
    Py_XDECREF(number);
    return status;
}

static int collect_descriptors(struct msghdr *message, PyObject *fds) {
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            if (append_int(fds, fd) < 0)
                return -1;
        }
    }
    return message->msg_flags & MSG_CTRUNC ? append_int(fds, -1) : 0;
}

/* The count of bytes, 0 if there are none yet, or -1 with an exception. */
static ssize_t read_some(int fd, char *buffer, PyObject *fds) {
    union {
        struct cmsghdr alignment;
        char bytes[CMSG_SPACE(MOST_DESCRIPTORS * sizeof(int))];
    } control;
    struct iovec part = {buffer, READ_BYTES};
    for (;;) {
        struct msghdr message = {.msg_iov = &part,
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof control};
        PyThreadState *thread = PyEval_SaveThread();
        ssize_t count = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
        int error = count < 0 ? errno : 0;
        PyEval_RestoreThread(thread);
        if (count > 0)
            return collect_descriptors(&message, fds) < 0 ? -1 : count;
        if (error == EAGAIN)
            return 0;
        if (error == EINTR) {
            if (PyErr_CheckSignals() == 0)
                continue;
        } else if (error == 0 || error == ECONNRESET) {
            PyErr_SetNone(PyExc_EOFError);
        } else {
            errno = error;
            PyErr_SetFromErrno(PyExc_OSError);
        }
        return -1;
    }
}

static int append_frame(PyObject *frames, PyObject *loads, const char *data, size_t size) {
    PyObject *message = PyObject_CallFunction(loads, "y#", data, (Py_ssize_t)size);
    PyObject *frame = message ? PyTuple_Pack(2, message, Py_None) : NULL;
    int status = frame ? PyList_Append(frames, frame) : -1;
    Py_XDECREF(frame);
    Py_XDECREF(message);
    return status;
}

PyObject *receive_frames(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    PyObject *inbox, *fds, *loads;
    if (!PyArg_ParseTuple(args, "iYO!O", &fd, &inbox, &PyList_Type, &fds, &loads))
        return NULL;
    char buffer[READ_BYTES];
    ssize_t count = read_some(fd, buffer, fds);
    PyObject *frames = count < 0 ? NULL : PyList_New(0);
    if (!frames)
        return NULL;
    const char *next = buffer;
    size_t left = (size_t)count;
    Py_ssize_t kept = PyByteArray_Size(inbox);
    for (Header header; !kept && left >= sizeof header;) {
        memcpy(&header, next, sizeof header);
        if (header.body || header.pickle > left - sizeof header)
            break;
        if (append_frame(frames, loads, next + sizeof header, header.pickle) < 0)
            goto failed;
        next += sizeof header + header.pickle;
        left -= sizeof header + header.pickle;
    }
    if (left) {
        if (PyByteArray_Resize(inbox, kept + (Py_ssize_t)left) < 0)
            goto failed;
        memcpy(PyByteArray_AsString(inbox) + kept, next, left);
    }
    return frames;
failed:
    Py_DECREF(frames);
    return NULL;
}
