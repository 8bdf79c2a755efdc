/* A numpy array that owns a copy-on-write mapping of part of a file.
 *
 * Reading a patch of it costs only that patch, and an edit stays in this process. numpy lets the
 * allocator be replaced (NEP 49), so the array is like any other: it has no base, and it can grow.
 */
#include "private_array.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A program may keep every array, and a process has about 65,000 mappings. */
#define MOST_MAPPINGS 2048
#define BLOCK_BYTES 64
/* The place of PyDataMem_SetHandler in numpy's table of C functions, whose order is fixed. */
#define SET_HANDLER 304

/* It lies BLOCK_BYTES before the array's data. */
typedef struct {
    void *base;
    size_t mapped; /* zero for memory from malloc */
    size_t size;
} Block;

static _Atomic int mappings;
static _Thread_local char *offered; /* what the next allocation of its size gets */

static Block *block_of(void *data) {
    return (Block *)((char *)data - BLOCK_BYTES);
}

static void *allocate_zeroed(void *Py_UNUSED(context), size_t count, size_t each) {
    size_t size = count * each;
    char *base = calloc(1, BLOCK_BYTES + size);
    if (!base)
        return NULL;
    *(Block *)base = (Block){base, 0, size};
    return base + BLOCK_BYTES;
}

static void *allocate(void *context, size_t size) {
    char *data = offered;
    if (!data || block_of(data)->size != size)
        return allocate_zeroed(context, 1, size);
    offered = NULL;
    return data;
}

static void release(void *Py_UNUSED(context), void *data, size_t Py_UNUSED(size)) {
    if (!data)
        return;
    Block block = *block_of(data);
    if (block.mapped) {
        munmap(block.base, block.mapped);
        mappings--;
    } else {
        free(block.base);
    }
}

static void *reallocate(void *context, void *data, size_t size) {
    void *moved = allocate_zeroed(context, 1, size);
    if (moved && data) {
        memcpy(moved, data, size < block_of(data)->size ? size : block_of(data)->size);
        release(context, data, 0);
    }
    return moved;
}

/* numpy's PyDataMem_Handler. */
static struct {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *, size_t);
    void *(*allocate_zeroed)(void *, size_t, size_t);
    void *(*reallocate)(void *, void *, size_t);
    void (*release)(void *, void *, size_t);
} handler = {"shmloader", 1, NULL, allocate, allocate_zeroed, reallocate, release};

static char *map_privately(int fd, size_t offset, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), start = (offset - BLOCK_BYTES) / page * page;
    size_t length = offset + size - start;
    if (mappings >= MOST_MAPPINGS)
        return NULL;
    char *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, (off_t)start);
    if (base == MAP_FAILED)
        return NULL;
    mappings++;
    char *data = base + (offset - start);
    *block_of(data) = (Block){base, length, size};
    return data;
}

/* Calls `empty(*arguments)` with `handler` in force. */
static PyObject *call_with_handler(void **numpy, PyObject *empty, PyObject *arguments) {
    PyObject *(*set_handler)(PyObject *) = numpy[SET_HANDLER];
    PyObject *ours = PyCapsule_New(&handler, "mem_handler", NULL);
    PyObject *before = ours ? set_handler(ours) : NULL;
    Py_XDECREF(ours);
    if (!before)
        return NULL;
    PyObject *array = PyObject_CallObject(empty, arguments), *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(set_handler(before));
    Py_DECREF(before);
    PyErr_Restore(type, error, traceback);
    return array;
}

PyObject *private_array(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    Py_ssize_t offset, size;
    PyObject *api, *empty, *arguments;
    if (!PyArg_ParseTuple(args, "innOOO!", &fd, &offset, &size, &api, &empty, &PyTuple_Type,
                          &arguments))
        return NULL;
    void **numpy = PyCapsule_GetPointer(api, NULL);
    if (!numpy)
        return NULL;
    if (offset < BLOCK_BYTES || size <= 0 || !(offered = map_privately(fd, offset, size)))
        Py_RETURN_NONE;
    PyObject *array = call_with_handler(numpy, empty, arguments);
    if (!offered)
        return array;
    release(NULL, offered, 0);
    offered = NULL;
    if (!array)
        return NULL;
    Py_DECREF(array);
    Py_RETURN_NONE;
}
