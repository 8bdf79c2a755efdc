/* Python's arithmetic on a batch's indices. numpy's would wrap around, and costs more to call. */
#include "functions.h"

Py_ssize_t borrow_integers(PyObject *array, Py_buffer *view) {
    if (PyObject_GetBuffer(array, view, PyBUF_SIMPLE) < 0)
        return -1;
    if (view->itemsize == sizeof(int64_t) && (uintptr_t)view->buf % sizeof(int64_t) == 0)
        return view->len / view->itemsize;
    PyBuffer_Release(view);
    PyErr_SetString(PyExc_ValueError, "expected aligned int64s");
    return -1;
}

PyObject *all_between(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "expected integers and two bounds");
    int64_t low = PyLong_AsLongLong(args[1]), high = PyLong_AsLongLong(args[2]);
    Py_buffer view;
    Py_ssize_t size = PyErr_Occurred() ? -1 : borrow_integers(args[0], &view);
    if (size < 0)
        return NULL;
    const int64_t *values = view.buf;
    bool outside = false;
    for (Py_ssize_t i = 0; i < size; i++)
        outside |= (values[i] < low) | (values[i] > high);
    PyBuffer_Release(&view);
    return PyBool_FromLong(!outside);
}

PyObject *slices_fit(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *arrays[2];
    long long size, length;
    if (!PyArg_ParseTuple(args, "OOLL", &arrays[0], &arrays[1], &size, &length))
        return NULL;
    Py_buffer views[2];
    Py_ssize_t starts = borrow_integers(arrays[0], &views[0]);
    if (starts < 0)
        return NULL;
    Py_ssize_t stops = borrow_integers(arrays[1], &views[1]);
    bool fit = starts > 0 && stops > 0 && (starts == stops || starts == 1 || stops == 1);
    for (Py_ssize_t i = 0; fit && (i < starts || i < stops); i++) {
        int64_t start = ((const int64_t *)views[0].buf)[starts > 1 ? i : 0];
        int64_t stop = ((const int64_t *)views[1].buf)[stops > 1 ? i : 0];
        fit = start >= 0 && start <= stop && stop <= length && stop - start == size;
    }
    PyBuffer_Release(&views[0]);
    if (stops < 0)
        return NULL;
    PyBuffer_Release(&views[1]);
    return PyBool_FromLong(fit);
}

static bool apply(int sign, int64_t left, int64_t right, int64_t *result) {
    switch (sign) {
    case '+':
        return !__builtin_add_overflow(left, right, result);
    case '-':
        return !__builtin_sub_overflow(left, right, result);
    case '*':
        return !__builtin_mul_overflow(left, right, result);
    }
    if (right == 0 || (left == INT64_MIN && right == -1))
        return false;
    /* C rounds a quotient towards zero, and Python rounds it down. */
    int64_t quotient = left / right, remainder = left % right;
    bool rounded_up = remainder && (remainder < 0) != (right < 0);
    *result = sign == '%' ? remainder + (rounded_up ? right : 0) : quotient - rounded_up;
    return true;
}

PyObject *calculate(PyObject *Py_UNUSED(module), PyObject *args) {
    int sign;
    PyObject *arrays[3], *result = NULL;
    if (!PyArg_ParseTuple(args, "COOO", &sign, &arrays[0], &arrays[1], &arrays[2]))
        return NULL;
    Py_buffer views[3];
    Py_ssize_t sizes[3];
    int held = 0;
    while (held < 3 && (sizes[held] = borrow_integers(arrays[held], &views[held])) >= 0)
        held++;
    if (held == 3) {
        bool fits = !views[2].readonly && (sizes[0] == 1 || sizes[0] == sizes[2]) &&
                    (sizes[1] == 1 || sizes[1] == sizes[2]);
        const int64_t *left = views[0].buf, *right = views[1].buf;
        int64_t *out = views[2].buf;
        bool exact = fits;
        for (Py_ssize_t i = 0; exact && i < sizes[2]; i++)
            exact = apply(sign, left[sizes[0] > 1 ? i : 0], right[sizes[1] > 1 ? i : 0], &out[i]);
        result = fits ? PyBool_FromLong(exact)
                      : PyErr_Format(PyExc_ValueError, "the operands do not fit the result");
    }
    while (held--)
        PyBuffer_Release(&views[held]);
    return result;
}
