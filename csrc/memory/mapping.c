/* A mapping of shared memory that holds no descriptor.
 *
 * There is no close(): every view keeps a reference, and the last one unmaps. */
#include "../core.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#if defined(__linux__) && !defined(MADV_POPULATE_READ)
#define MADV_POPULATE_READ 22 /* Linux 5.14; older kernels refuse it, which costs only faults */
#endif

static Mapping *slots;
static Py_ssize_t mapping_count;
/* Atomic because a thread of some C library may fork without the GIL. */
static _Atomic uint64_t forks;

static void count_fork(void) {
    forks++;
}

int mapping_init_module(void) {
    int error = pthread_atfork(count_fork, NULL, NULL);
    if (error) {
        errno = error;
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
    return 0;
}

static bool is_exposed(const Mapping *self) {
    return self->exposed || (self->leases > 0 && self->forks_at_first_lease != forks);
}

void mapping_add_lease(Mapping *self) {
    if (self->leases++ == 0)
        self->forks_at_first_lease = forks;
}

void mapping_drop_lease(Mapping *self) {
    self->exposed = is_exposed(self);
    self->leases--;
}

static void enlist(Mapping *self) {
    self->next = slots;
    if (slots)
        slots->previous = self;
    slots = self;
}

static void delist(Mapping *self) {
    if (self->previous)
        self->previous->next = self->next;
    else if (slots == self)
        slots = self->next;
    if (self->next)
        self->next->previous = self->previous;
    self->previous = self->next = NULL;
}

static void unmap(char **address, Py_ssize_t size) {
    if (*address)
        munmap(*address, (size_t)size);
    *address = NULL;
}

/* The shadow must be made now, while there is a descriptor. It costs address space alone, and
 * without one a child merely shares its inherited batches, as it does under torch. */
static void map_shadow(Mapping *self, int fd, off_t offset) {
#ifdef MREMAP_FIXED
    void *shadow =
        mmap(NULL, (size_t)self->size, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, fd, offset);
    self->shadow = shadow == MAP_FAILED ? NULL : shadow;
#else
    (void)self, (void)fd, (void)offset;
#endif
}

/* Keeps the addresses and the bytes, but makes this process's writes its own. */
static void switch_to_shadow(Mapping *self) {
#ifdef MREMAP_FIXED
    size_t size = (size_t)self->size;
    if (self->shadow && mprotect(self->shadow, size, PROT_READ | PROT_WRITE) == 0 &&
        mremap(self->shadow, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, self->base) != MAP_FAILED)
        self->shadow = NULL;
#else
    (void)self;
#endif
}

PyObject *leave_slots(PyObject *Py_UNUSED(module), PyObject *kept) {
    if (!PyTuple_Check(kept)) {
        PyErr_SetString(PyExc_TypeError, "the mappings to keep must be a tuple");
        return NULL;
    }
    while (slots) {
        Mapping *slot = slots;
        bool keep = false;
        for (Py_ssize_t i = 0; i < PyTuple_Size(kept); i++)
            keep |= PyTuple_GetItem(kept, i) == (PyObject *)slot;
        if (slot->leases > 0)
            switch_to_shadow(slot);
        else if (!keep)
            unmap(&slot->base, slot->size);
        unmap(&slot->shadow, slot->size);
        delist(slot);
    }
    Py_RETURN_NONE;
}

PyObject *count_mappings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromSsize_t(mapping_count);
}

static PyObject *mapping_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"fd", "size", "mode", "offset", NULL};
    int fd;
    Py_ssize_t size, offset = 0;
    const char *mode;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "ins|n", names, &fd, &size, &mode, &offset))
        return NULL;
    bool slot = !strcmp(mode, "slot"), read = !strcmp(mode, "read"), copy = !strcmp(mode, "copy");
    if (!slot && !read && !copy && strcmp(mode, "write"))
        return PyErr_Format(PyExc_ValueError, "unknown mode '%s'", mode);

    /* Touching a page beyond the end of the object would be SIGBUS. */
    struct stat status;
    if (fstat(fd, &status) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (check_range(offset, size, (Py_ssize_t)status.st_size) < 0)
        return NULL;

    Mapping *self = (Mapping *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    mapping_count++;
    int protection = read ? PROT_READ : PROT_READ | PROT_WRITE;
    void *base = mmap(NULL, (size_t)size, protection, copy ? MAP_PRIVATE : MAP_SHARED, fd, offset);
    if (base == MAP_FAILED) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_DECREF(self);
        return NULL;
    }
    self->base = base;
    self->size = size;
    self->writable = !read;
    if (slot) {
        map_shadow(self, fd, offset);
        enlist(self);
    }
    return (PyObject *)self;
}

static void mapping_dealloc(Mapping *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    mapping_count--;
    delist(self);
    unmap(&self->base, self->size);
    unmap(&self->shadow, self->size);
    PyObject_Free(self);
    Py_DECREF(type);
}

static int check_mapped(const Mapping *self) {
    if (self->base)
        return 0;
    PyErr_SetString(PyExc_ValueError, "this mapping belongs to the parent process");
    return -1;
}

static int mapping_getbuffer(Mapping *self, Py_buffer *view, int flags) {
    view->obj = NULL;
    if (check_mapped(self) < 0)
        return -1;
    return PyBuffer_FillInfo(view, (PyObject *)self, self->base, self->size, !self->writable,
                             flags);
}

static PyObject *mapping_lease(Mapping *self, PyObject *args) {
    Py_ssize_t offset, size;
    if (!PyArg_ParseTuple(args, "nn", &offset, &size) || check_mapped(self) < 0 ||
        check_range(offset, size, self->size) < 0)
        return NULL;
    return lease_new(self, offset, size);
}

static PyObject *mapping_populate(Mapping *self, PyObject *Py_UNUSED(unused)) {
    if (check_mapped(self) < 0)
        return NULL;
#ifdef MADV_POPULATE_READ
    /* Shared memory needs no write tracking, so this maps the pages writable too, many a fault. */
    madvise(self->base, (size_t)self->size, MADV_POPULATE_READ);
#endif
    Py_RETURN_NONE;
}

static PyObject *mapping_discard(Mapping *self, PyObject *Py_UNUSED(unused)) {
#ifdef MADV_REMOVE
    if (self->base && self->leases == 0 && !self->exposed)
        madvise(self->base, (size_t)self->size, MADV_REMOVE);
#else
    (void)self;
#endif
    Py_RETURN_NONE;
}

static PyObject *get_address(Mapping *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(self->base);
}

static PyObject *get_exposed(Mapping *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(is_exposed(self));
}

static PyObject *get_leases(Mapping *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSsize_t(self->leases);
}

static PyObject *get_size(Mapping *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSsize_t(self->size);
}

static PyMethodDef methods[] = {
    {"discard", (PyCFunction)mapping_discard, METH_NOARGS, NULL},
    {"lease", (PyCFunction)mapping_lease, METH_VARARGS, NULL},
    {"populate", (PyCFunction)mapping_populate, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef properties[] = {
    {"address", (getter)get_address, NULL, NULL, NULL},
    {"exposed", (getter)get_exposed, NULL, NULL, NULL},
    {"leases", (getter)get_leases, NULL, NULL, NULL},
    {"size", (getter)get_size, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyType_Slot type_slots[] = {
    {Py_tp_new, mapping_new},   {Py_tp_dealloc, mapping_dealloc},     {Py_tp_methods, methods},
    {Py_tp_getset, properties}, {Py_bf_getbuffer, mapping_getbuffer}, {0, NULL},
};

PyType_Spec mapping_spec = {
    .name = "shmloader._core.Mapping",
    .basicsize = sizeof(Mapping),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = type_slots,
};
