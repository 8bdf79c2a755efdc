/* Maps a batch's indices through `Subset` and `ConcatDataset`. All arrays hold int64s. */
#include "../core.h"

static bool pick(PyObject *list, const int64_t *indices, int64_t *out, Py_ssize_t count) {
    Py_ssize_t length = PyList_Size(list);
    /* The objects of a long list are not in the cache, so all are asked for before any is read. */
    for (Py_ssize_t row = 0; row < count; row++) {
        int64_t index = indices ? indices[row] : row;
        if (index < 0 || index >= length)
            return false;
        PyObject *item = PyList_GetItem(list, index);
        __builtin_prefetch(item);
        out[row] = (intptr_t)item;
    }
    for (Py_ssize_t row = 0; row < count; row++) {
        PyObject *item = (PyObject *)(intptr_t)out[row];
        int overflow = 1;
        if (PyLong_CheckExact(item))
            out[row] = PyLong_AsLongLongAndOverflow(item, &overflow);
        if (overflow)
            return false;
    }
    return true;
}

PyObject *pick_ints(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *list;
    Py_buffer out, indices = {0};
    if (!PyArg_ParseTuple(args, "O!w*|y*", &PyList_Type, &list, &out, &indices))
        return NULL;
    bool done = (!indices.obj || indices.len == out.len) &&
                pick(list, indices.buf, out.buf, out.len / (Py_ssize_t)sizeof(int64_t));
    PyBuffer_Release(&out);
    if (indices.obj)
        PyBuffer_Release(&indices);
    return PyBool_FromLong(done);
}

/* The last member that starts at or before `index`. */
static size_t member_of(const int64_t *starts, size_t members, int64_t index) {
    size_t member = 0;
    for (size_t left = members; left > 1; left -= left / 2)
        member += starts[member + left / 2] <= index ? left / 2 : 0;
    return member;
}

/* A counting sort. `ends` begins as zeros, and ends as where each member's rows do. */
static PyObject *group(const int64_t *starts, size_t members, const int64_t *indices, size_t count,
                       int64_t *out, Py_ssize_t *ends) {
    for (size_t row = 0; row < count; row++)
        ends[member_of(starts, members, indices[row])]++;
    PyObject *groups = PyList_New(0);
    Py_ssize_t begin = 0;
    for (size_t member = 0; groups && member < members; member++) {
        Py_ssize_t end = begin + ends[member];
        if (end > begin) {
            PyObject *one = Py_BuildValue("nnn", (Py_ssize_t)member, begin, end);
            if (!one || PyList_Append(groups, one) < 0)
                Py_CLEAR(groups);
            Py_XDECREF(one);
        }
        ends[member] = begin;
        begin = end;
    }
    for (size_t row = 0; groups && row < count; row++) {
        size_t member = member_of(starts, members, indices[row]);
        Py_ssize_t place = ends[member]++;
        out[place] = indices[row] - starts[member];
        out[count + place] = (int64_t)row;
    }
    return groups;
}

PyObject *group_by_member(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer starts, indices, out;
    if (!PyArg_ParseTuple(args, "y*y*w*", &starts, &indices, &out))
        return NULL;
    size_t members = starts.len / sizeof(int64_t), count = indices.len / sizeof(int64_t);
    Py_ssize_t *ends = PyMem_Calloc(members, sizeof *ends);
    PyObject *groups = NULL;
    if (!members || out.len != 2 * indices.len)
        PyErr_SetString(PyExc_ValueError, "there must be a member, and room for two rows");
    else
        groups =
            ends ? group(starts.buf, members, indices.buf, count, out.buf, ends) : PyErr_NoMemory();
    PyMem_Free(ends);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&indices);
    PyBuffer_Release(&out);
    return groups;
}
