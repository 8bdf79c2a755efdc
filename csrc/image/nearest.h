/* Nearest-neighbour resizing, for masks as well as images. */
#ifndef SHMLOADER_NEAREST_H
#define SHMLOADER_NEAREST_H

#include "canvas.h"

/* The libraries disagree on which source pixel is nearest. */
typedef enum { NEAREST_PILLOW, NEAREST_TORCH, NEAREST_TORCH_EXACT, NEAREST_RULES } NearestRule;

typedef struct {
    uint8_t *data;
    int height, width;
    ptrdiff_t row_stride, item_stride;
} Grid;

/* Items have 1, 2, 4 or 8 bytes. */
Fault resize_nearest(Canvas *canvas, const Grid *source, const Grid *out, int item_size,
                     NearestRule rule);

/* Pillow's source index for each of `count` outputs, or -1 outside the source. It steps from the
 * first output's centre by repeated addition, and so gathers rounding errors. */
void stepped_indices(int *indices, int count, double origin, double step, int length);

#endif
