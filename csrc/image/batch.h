/* A whole batch of small images from one array: pad, crop, flip, convert and erase each. */
#ifndef SHMLOADER_BATCH_H
#define SHMLOADER_BATCH_H

#include "convert.h"

typedef struct {
    int top, left; /* of the window, which may leave the image */
    int flip_horizontal, flip_vertical;
} Placement;

typedef struct {
    Pixels first;     /* image 0 */
    ptrdiff_t stride; /* from one image to the next */
    int64_t available;
    size_t count;
    const int64_t *indices;      /* each in [-available, available) */
    const Placement *placements; /* NULL for whole images */
    int height, width;           /* of each result */
    Padding padding;
    const Rectangle *erased; /* or NULL */
    const uint8_t *values;   /* what they are filled with */
    size_t values_size;
} Batch;

/* `out` has `row_size` bytes for each image. */
Fault render_batch(Canvas *canvas, const Batch *batch, const Format *format, uint8_t *out,
                   size_t row_size);

#endif
