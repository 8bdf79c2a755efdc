/* Python's way in. shmloader/_image/cache/_native.pyi describes it. */
#include "private_array.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "entries.h"

/* Each process that maps entries needs page tables for them: 8 MiB for these. */
#define MOST_MAPPED_BYTES (UINT64_C(4) << 30)

typedef struct {
    PyObject ob_base;
    Entries entries;
    char *mapped; /* the file from its start, once someone has asked for a buffer */
    Py_ssize_t mapped_size;
} Object;

static PyObject *object_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    int fd;
    if (!PyArg_ParseTuple(args, "i", &fd))
        return NULL;
    Object *self = (Object *)PyType_GenericAlloc(type, 0);
    if (self && !entries_open(&self->entries, fd)) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void object_dealloc(Object *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    entries_close(&self->entries);
    if (self->mapped)
        munmap(self->mapped, self->mapped_size);
    PyObject_Free(self);
    Py_DECREF(type);
}

static int get_buffer(Object *self, Py_buffer *view, int flags) {
    view->obj = NULL;
    if (!self->mapped) {
        uint64_t limit = self->entries.header->limit;
        size_t size =
            entries_start(&self->entries) + (limit < MOST_MAPPED_BYTES ? limit : MOST_MAPPED_BYTES);
        void *base = mmap(NULL, size, PROT_READ, MAP_SHARED, self->entries.fd, 0);
        if (base == MAP_FAILED) {
            PyErr_SetFromErrno(PyExc_OSError);
            return -1;
        }
        self->mapped = base, self->mapped_size = size;
    }
    return PyBuffer_FillInfo(view, (PyObject *)self, self->mapped, self->mapped_size, 1, flags);
}

static int as_key(PyObject *object, void *key) {
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(object, &data, &size) < 0)
        return 0;
    if (size != sizeof(Key)) {
        PyErr_SetString(PyExc_ValueError, "a key has 16 bytes");
        return 0;
    }
    memcpy(key, data, sizeof(Key));
    return 1;
}

static PyObject *find(Object *self, PyObject *object) {
    Key key;
    Head head;
    if (!as_key(object, &key))
        return NULL;
    unsigned long long offset = entries_find(&self->entries, key, &head);
    if (!offset)
        Py_RETURN_NONE;
    return Py_BuildValue("KKy#", offset, (unsigned long long)head.size, head.note,
                         (Py_ssize_t)head.note_size);
}

static PyObject *add_entry(Entries *entries, const Head *head, const void *payload) {
    Head found;
    Place place;
    if (entries_find(entries, head->key, &found))
        Py_RETURN_TRUE;
    if (!entries_have_room(entries, entry_bytes(head->note_size, head->size)))
        Py_RETURN_FALSE;
    errno = 0;
    if (!entries_reserve(entries, head, &place))
        return errno ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_False);
    PyThreadState *thread = PyEval_SaveThread();
    bool written = entry_write(entries->fd, place, head, payload);
    PyEval_RestoreThread(thread);
    if (!written)
        return PyErr_SetFromErrno(PyExc_OSError);
    entries_publish(entries, place, head->key);
    Py_RETURN_TRUE;
}

static PyObject *add(Object *self, PyObject *args) {
    Head head;
    const char *note;
    Py_ssize_t note_size;
    Py_buffer payload;
    if (!PyArg_ParseTuple(args, "O&y#y*", as_key, &head.key, &note, &note_size, &payload))
        return NULL;
    PyObject *result;
    if (note_size > MOST_NOTE_BYTES) {
        result = Py_NewRef(Py_False);
    } else {
        head.size = payload.len;
        head.note_size = note_size;
        memcpy(head.note, note, note_size);
        result = add_entry(&self->entries, &head, payload.buf);
    }
    PyBuffer_Release(&payload);
    return result;
}

static PyObject *has_room(Object *self, PyObject *object) {
    size_t size = PyLong_AsSize_t(object);
    if (PyErr_Occurred())
        return NULL;
    return PyBool_FromLong(entries_have_room(&self->entries, entry_bytes(MOST_NOTE_BYTES, size)));
}

static PyObject *bytes(Object *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(entries_bytes(&self->entries));
}

static PyMethodDef object_methods[] = {
    {"add", (PyCFunction)add, METH_VARARGS, NULL},
    {"bytes", (PyCFunction)bytes, METH_NOARGS, NULL},
    {"find", (PyCFunction)find, METH_O, NULL},
    {"has_room", (PyCFunction)has_room, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot object_slots[] = {
    {Py_tp_new, object_new},
    {Py_tp_dealloc, object_dealloc},
    {Py_tp_methods, object_methods},
    {Py_bf_getbuffer, get_buffer},
    {0, NULL},
};

static PyType_Spec object_spec = {
    .name = "shmloader._image.cache._native.Entries",
    .basicsize = sizeof(Object),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = object_slots,
};

static PyMethodDef methods[] = {
    {"private_array", private_array, METH_VARARGS, "An array on a copy-on-write mapping."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "shmloader._image.cache._native",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module ? PyType_FromSpec(&object_spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "Entries", type) < 0 ||
        PyModule_AddIntConstant(module, "HEADER_BYTES", HEADER_BYTES) < 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
