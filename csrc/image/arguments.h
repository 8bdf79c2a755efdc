/* From Python's objects to the structures of the C code. On failure, each raises and gives false.
 */
#ifndef SHMLOADER_ARGUMENTS_H
#define SHMLOADER_ARGUMENTS_H

#include <Python.h>

#include "convert.h"

typedef struct {
    Step *run;
    Arguments arguments;
} Instruction;

/* What one call holds. Starts zeroed, and ends with call_release. */
typedef struct {
    Py_buffer buffers[8];
    int held;
    Instruction *steps;
    Py_ssize_t step_count;
} Call;

void call_release(Call *call);
/* Raises ValueError, or MemoryError for NO_MEMORY and ArithmeticError for AMBIGUOUS. */
bool refuse(Fault fault);

Py_buffer *hold(Call *call, PyObject *object, int flags);
/* C-contiguous and aligned, with items of `item_size` bytes and one of the struct `formats`. */
Py_buffer *hold_numbers(Call *call, PyObject *object, const char *formats, Py_ssize_t item_size,
                        int flags);
/* Describes the axes of `buffer` after the first `skipped`. */
bool parse_pixels(const Py_buffer *buffer, int skipped, Pixels *pixels);
bool parse_steps(Call *call, PyObject *steps);
bool parse_format(Call *call, int layout, PyObject *table, PyObject *formula, Format *format);

#endif
