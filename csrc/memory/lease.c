/* A range of a mapping that counts as a reference to it until it is deallocated.
 *
 * Counting buffer exports would not do: torch and numpy release the export at once and keep only
 * a reference to the exporter. Deallocation takes no lock and calls no Python. */
#include "../core.h"

typedef struct {
    PyObject ob_base;
    Mapping *mapping;
    Py_ssize_t offset, size;
} Lease;

PyObject *lease_new(Mapping *mapping, Py_ssize_t offset, Py_ssize_t size) {
    Lease *self = (Lease *)PyType_GenericAlloc(lease_type, 0);
    if (!self)
        return NULL;
    self->mapping = (Mapping *)Py_NewRef((PyObject *)mapping);
    self->offset = offset;
    self->size = size;
    mapping_add_lease(mapping);
    return (PyObject *)self;
}

static void lease_dealloc(Lease *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    mapping_drop_lease(self->mapping);
    Py_DECREF(self->mapping);
    PyObject_Free(self);
    Py_DECREF(type);
}

static int lease_getbuffer(Lease *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->mapping->base + self->offset, self->size,
                             !self->mapping->writable, flags);
}

static PyType_Slot type_slots[] = {
    {Py_tp_dealloc, lease_dealloc},
    {Py_bf_getbuffer, lease_getbuffer},
    {0, NULL},
};

PyType_Spec lease_spec = {
    .name = "shmloader._core.Lease",
    .basicsize = sizeof(Lease),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = type_slots,
};
