/* Kernels that move a run of numbers out of a series, converting them on the way. */
#ifndef SHMLOADER_STEPS_H
#define SHMLOADER_STEPS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum { I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, BOOL, UNSUPPORTED } Type;

/* Reads `count` numbers `stride` bytes apart and writes them `spacing` elements apart. A number
 * that is NaN or beyond +-`limit` is missing: it is written as `filler`, or as false where the
 * output is a mask. Returns whether any was missing. */
typedef bool (*Convert)(void *out, ptrdiff_t spacing, const char *in, ptrdiff_t stride,
                        ptrdiff_t count, double limit, float filler);

/* The type of a buffer's elements, from its struct format and item size. */
Type type_of(const char *format, ptrdiff_t itemsize);

/* The kernel from one type to F32, F64 or BOOL (a mask); NULL for any other pair. */
Convert converter(Type from, Type to);

#endif
