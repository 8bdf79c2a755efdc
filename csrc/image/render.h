/* Crop, resize, flip and convert in one pass that keeps only a few rows in flight. */
#ifndef SHMLOADER_RENDER_H
#define SHMLOADER_RENDER_H

#include "convert.h"

/* RGB bytes with any strides. Nothing outside them is read. */
typedef struct {
    const uint8_t *data;
    int height, width;
    ptrdiff_t row_stride, pixel_stride, channel_stride;
} Pixels;

typedef struct {
    Axis rows, columns;
    Filter filter;
    bool like_torch;
    bool vertical_first; /* each direction rounds to bytes, so their order shows */
} Geometry;

typedef enum { RENDER_DONE, RENDER_NO_MEMORY, RENDER_OUT_OF_BOUNDS } RenderStatus;

/* The target has rows.count x columns.count x 3 elements. */
RenderStatus render(const Kernels *kernels, const Pixels *source, const Geometry *geometry,
                    const Target *target);

#endif
