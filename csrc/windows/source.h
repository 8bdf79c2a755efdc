/* Reads rows out of a tuple of (rows, channels) arrays of any numeric type and layout. */
#ifndef SHMLOADER_SOURCE_H
#define SHMLOADER_SOURCE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdint.h>

#include "steps.h"

typedef struct {
    PyObject *blocks;
    double limit; /* a value beyond this is missing */
    Type out_type;
    Py_ssize_t out_itemsize, out_channels;
    const int64_t *picked; /* the block's channel for each of the output's, or NULL for all */
    int64_t open_block;    /* -1, or the block that the three fields below describe */
    Py_buffer view;
    Type type;
    Convert convert;
} Source;

/* Makes `block` the one that is read, and checks that it has rows `first` to `stop - 1`.
 * Returns -1 with an exception set, or 0. */
int open_rows(Source *source, int64_t block, int64_t first, int64_t stop);

void close_source(Source *source);

/* The address of row `first` if the block already has the output's type and layout, or NULL. */
const char *rows_in_place(const Source *source, int64_t first);

/* Writes the rows side by side, with `filler` for a missing value. Returns whether there was one.
 */
bool read_rows(const Source *source, char *out, int64_t first, int64_t rows, float filler);

#endif
