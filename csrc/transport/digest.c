/* A digest of a batch at a bounded cost: its structure, its shapes and a spread of its bytes.
 *
 * It depends on values alone, and not on strides, addresses or the process. Stored loader states
 * hold it, so it must never change. */
#include "../core.h"

#include <string.h>

#define GOLDEN 0x9e3779b97f4a7c15
#define RUN_BYTES 32   /* read at each place of an array */
#define LEAST_PLACES 8 /* of any list or array, however deep it lies */
#define VALUES_PER_PLACE 64
#define DEEPEST 24
#define MOST_DIMENSIONS 64

enum { TAG_NONE = 1, TAG_INT, TAG_FLOAT, TAG_TEXT, TAG_LIST, TAG_DICT, TAG_ARRAY };

typedef struct {
    PyObject *array_type, *tensor_type, *pending_type, *item_sizes, *simplify;
    PyObject *writes, *slot; /* where the pending leaves have been written */
    Py_ssize_t values_left;
} Walk;

typedef struct {
    const char *base;
    Py_ssize_t count, item_size, dimensions;
    const Py_ssize_t *shape, *strides; /* no strides if it is contiguous */
} Elements;

static int add_value(Walk *walk, PyObject *value, Py_ssize_t places, int depth, uint64_t *sum);

static uint64_t mix(uint64_t sum, uint64_t word) {
    sum = (sum ^ word) * GOLDEN + 1;
    return sum ^ sum >> 29;
}

static uint64_t mix_bytes(uint64_t sum, const char *bytes, Py_ssize_t size) {
    uint64_t word;
    for (; size >= 8; bytes += 8, size -= 8) {
        memcpy(&word, bytes, 8);
        sum = mix(sum, word);
    }
    word = 0;
    memcpy(&word, bytes, (size_t)size);
    return mix(sum, word);
}

/* One of `places` positions up to `last`, both ends included. Even steps could meet the same
 * column of every row, and that may be padding. */
static Py_ssize_t position(Py_ssize_t place, Py_ssize_t places, Py_ssize_t last) {
    Py_ssize_t step = last / (places - 1);
    uint64_t fraction = (uint64_t)place * GOLDEN >> 32;
    return place == places - 1
               ? last
               : place * step + (Py_ssize_t)((double)fraction * 0x1p-32 * (double)step);
}

static const char *element_at(const Elements *elements, Py_ssize_t number) {
    const char *address = elements->base;
    for (Py_ssize_t i = elements->dimensions - 1; i >= 0; number /= elements->shape[i--])
        address += number % elements->shape[i] * elements->strides[i];
    return address;
}

static uint64_t mix_elements(uint64_t sum, const Elements *elements, Py_ssize_t places) {
    Py_ssize_t count = elements->count, size = elements->item_size;
    sum = mix(sum, (uint64_t)count);
    for (Py_ssize_t i = 0; i < elements->dimensions; i++)
        sum = mix(sum, (uint64_t)elements->shape[i]);
    if (!count)
        return sum;
    Py_ssize_t run = RUN_BYTES / size, runs = (count + run - 1) / run;
    for (Py_ssize_t place = 0; runs > places && !elements->strides && place < places; place++)
        __builtin_prefetch(elements->base + position(place, places, count - run) * size);
    for (Py_ssize_t place = 0; place < runs && place < places; place++) {
        Py_ssize_t first = runs <= places ? place * run : position(place, places, count - run);
        Py_ssize_t length = count - first < run ? count - first : run;
        char gathered[RUN_BYTES];
        for (Py_ssize_t i = 0; elements->strides && i < length; i++)
            memcpy(gathered + i * size, element_at(elements, first + i), (size_t)size);
        sum = mix_bytes(sum, elements->strides ? gathered : elements->base + first * size,
                        length * size);
    }
    return sum;
}

static uint64_t mix_text(uint64_t sum, const char *text, Py_ssize_t size, Py_ssize_t places) {
    return mix_elements(mix(sum, TAG_TEXT), &(Elements){text, size, 1, 0, NULL, NULL}, places);
}

/* The functions that return a bool give false, perhaps with an exception, for a value that must
 * be simplified first. */

/* 0 unless the bytes of an array or tensor of this dtype are all that there is to its values. */
static Py_ssize_t plain_item_size(const Walk *walk, PyObject *value) {
    PyObject *dtype = get(value, DTYPE);
    PyObject *size = dtype ? PyDict_GetItemWithError(walk->item_sizes, dtype) : NULL;
    Py_XDECREF(dtype);
    return size ? PyLong_AsSsize_t(size) : 0;
}

/* Fewer questions than `tensor_elements` asks, as each takes longer than reading the bytes. */
static const char *tensor_bytes(PyObject *tensor) {
    if (!is(get(tensor, IS_CPU), Py_True) || !is(call(tensor, IS_CONTIGUOUS), Py_True))
        return NULL;
    PyObject *number = call(tensor, DATA_PTR);
    const char *address = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return address;
}

static bool add_array(PyObject *array, Py_ssize_t places, uint64_t *sum) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES) < 0)
        return false;
    Py_ssize_t *strides = PyBuffer_IsContiguous(&view, 'C') ? NULL : view.strides;
    Elements elements = {view.buf, view.len / view.itemsize, view.itemsize, view.ndim, view.shape,
                         strides};
    *sum = mix_elements(mix(*sum, TAG_ARRAY), &elements, places);
    PyBuffer_Release(&view);
    return true;
}

static const char *written_elements(const Walk *walk, PyObject *pending) {
    PyObject *source = get(pending, SOURCE), *offset = NULL;
    for (Py_ssize_t i = 0; source && !offset && i < PyList_Size(walk->writes); i++) {
        PyObject *write = PyList_GetItem(walk->writes, i);
        if (PyTuple_GetItem(write, 2) == source)
            offset = PyTuple_GetItem(write, 1);
    }
    Py_XDECREF(source);
    Py_buffer view;
    if (!offset || PyObject_GetBuffer(walk->slot, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    const char *address = (const char *)view.buf + PyLong_AsSsize_t(offset);
    PyBuffer_Release(&view);
    return address;
}

/* For a tensor or a pending leaf, whose elements lie end to end from `base` on. Without an
 * `item_size`, it is worked out. */
static bool add_contiguous(PyObject *leaf, const char *base, Py_ssize_t item_size,
                           Py_ssize_t places, uint64_t *sum) {
    Py_ssize_t shape[MOST_DIMENSIONS];
    PyObject *lengths = get(leaf, SHAPE);
    Elements elements = {base, 1, item_size, lengths ? PyTuple_Size(lengths) : -1, shape, NULL};
    bool known = elements.dimensions >= 0 && elements.dimensions <= MOST_DIMENSIONS;
    for (Py_ssize_t i = 0; known && i < elements.dimensions; i++)
        elements.count *= shape[i] = PyLong_AsSsize_t(PyTuple_GetItem(lengths, i));
    Py_XDECREF(lengths);
    if (!known || PyErr_Occurred())
        return false;
    if (elements.count && !item_size) {
        PyObject *bytes = get(leaf, NBYTES);
        elements.item_size = bytes ? PyLong_AsSsize_t(bytes) / elements.count : 0;
        Py_XDECREF(bytes);
    }
    if (elements.count && (!base || elements.item_size <= 0 || elements.item_size > RUN_BYTES))
        return false;
    *sum = mix_elements(mix(*sum, TAG_ARRAY), &elements, places);
    return true;
}

static bool add_leaf(const Walk *walk, PyObject *value, Py_ssize_t places, uint64_t *sum) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    if (value == Py_None) {
        *sum = mix(*sum, TAG_NONE);
    } else if (PyLong_CheckExact(value) || PyBool_Check(value)) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        if (overflow)
            return false;
        *sum = mix(mix(*sum, TAG_INT), (uint64_t)number);
    } else if (PyFloat_CheckExact(value)) {
        double number = PyFloat_AsDouble(value);
        *sum = mix_bytes(mix(*sum, TAG_FLOAT), (const char *)&number, sizeof number);
    } else if (PyUnicode_CheckExact(value)) {
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(value, &size);
        if (!text)
            return false;
        *sum = mix_text(*sum, text, size, places);
    } else if (PyBytes_CheckExact(value)) {
        *sum = mix_text(*sum, PyBytes_AsString(value), PyBytes_Size(value), places);
    } else if (type == walk->array_type) {
        return plain_item_size(walk, value) > 0 && add_array(value, places, sum);
    } else if (type == walk->tensor_type) {
        Py_ssize_t item_size = plain_item_size(walk, value);
        const char *base = item_size > 0 ? tensor_bytes(value) : NULL;
        return base && add_contiguous(value, base, item_size, places, sum);
    } else if (PyType_IsSubtype((PyTypeObject *)type, (PyTypeObject *)walk->pending_type)) {
        const char *base = written_elements(walk, value);
        return !PyErr_Occurred() && add_contiguous(value, base, 0, places, sum);
    } else {
        return false;
    }
    return true;
}

static Py_ssize_t share_of(Py_ssize_t places, Py_ssize_t count) {
    return count && places / count > LEAST_PLACES ? places / count : LEAST_PLACES;
}

static int add_items(Walk *walk, PyObject *items, Py_ssize_t places, int depth, uint64_t *sum) {
    Py_ssize_t count = PySequence_Size(items), share = share_of(places, count);
    *sum = mix(mix(*sum, TAG_LIST), (uint64_t)count);
    for (Py_ssize_t place = 0; place < count && place < places; place++) {
        PyObject *item =
            PySequence_GetItem(items, count <= places ? place : position(place, places, count - 1));
        int status = item ? add_value(walk, item, share, depth + 1, sum) : -1;
        Py_XDECREF(item);
        if (status < 0)
            return -1;
    }
    return 0;
}

/* The entries are summed, since their order may be that of a set, which differs by process. */
static int add_entries(Walk *walk, PyObject *dict, Py_ssize_t places, int depth, uint64_t *sum) {
    Py_ssize_t next = 0, share = share_of(places, PyDict_Size(dict));
    uint64_t total = 0;
    PyObject *key, *value;
    int status = 0;
    while (!status && walk->values_left > 0 && PyDict_Next(dict, &next, &key, &value)) {
        uint64_t entry = 0;
        Py_INCREF(key);
        Py_INCREF(value);
        status = add_value(walk, key, share, depth + 1, &entry);
        if (!status)
            status = add_value(walk, value, share, depth + 1, &entry);
        Py_DECREF(key);
        Py_DECREF(value);
        total += entry;
    }
    *sum = mix(mix(*sum, TAG_DICT), total);
    return status;
}

static int add_value(Walk *walk, PyObject *value, Py_ssize_t places, int depth, uint64_t *sum) {
    if (depth > DEEPEST || walk->values_left-- <= 0)
        return 0;
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value))
        return add_items(walk, value, places, depth, sum);
    if (PyDict_CheckExact(value))
        return add_entries(walk, value, places, depth, sum);
    if (add_leaf(walk, value, places, sum))
        return 0;
    if (clear_ordinary_error() < 0)
        return -1;
    walk->values_left++; /* a value counts once, whichever way it is read */
    PyObject *simpler = PyObject_CallFunction(walk->simplify, "On", value, places);
    int status = simpler ? add_value(walk, simpler, places, depth + 1, sum) : -1;
    Py_XDECREF(simpler);
    return status;
}

PyObject *digest_batch(PyObject *Py_UNUSED(module), PyObject *args) {
    Walk walk;
    PyObject *batch;
    Py_ssize_t places;
    if (!PyArg_ParseTuple(args, "On(OOO!O!O)O!O", &batch, &places, &walk.array_type,
                          &walk.tensor_type, &PyType_Type, &walk.pending_type, &PyDict_Type,
                          &walk.item_sizes, &walk.simplify, &PyList_Type, &walk.writes, &walk.slot))
        return NULL;
    if (places < LEAST_PLACES || places > PY_SSIZE_T_MAX / VALUES_PER_PLACE)
        return PyErr_Format(PyExc_ValueError, "a digest cannot read %zd places", places);
    walk.values_left = places * VALUES_PER_PLACE;
    uint64_t sum = 0;
    if (add_value(&walk, batch, places, 0, &sum) < 0)
        return NULL;
    return PyLong_FromUnsignedLongLong(mix(sum, 0) >> 3);
}
