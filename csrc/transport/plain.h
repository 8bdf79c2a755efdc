/* The form in which a plain batch travels: dicts, lists and tuples of simple values and of
 * contiguous arrays. Its skeleton is the same containers with a bytearray for each array, holding
 * a Leaf up to the last used dimension. */
#ifndef SHMLOADER_PLAIN_H
#define SHMLOADER_PLAIN_H

#include "../core.h"

#include <stddef.h>

/* Enough for any vector unit, for JAX to alias, and for full-speed copies to a GPU. */
#define ALIGNMENT 256
/* Up to here a private copy takes no longer than making a view, and a kept label pins no slot. */
#define COPY_BELOW (16 * 1024)
/* Of the arrays that are copied: the widest element. */
#define COPY_ALIGNMENT 16

#define MAX_DIMENSIONS 8
#define MAX_DEPTH 16

typedef struct {
    int64_t code; /* which dtype, and whether it is a tensor's */
    int64_t offset, size;
    int64_t shape[MAX_DIMENSIONS];
} Leaf;

#define LEAF_HEAD ((Py_ssize_t)offsetof(Leaf, shape))

#endif
