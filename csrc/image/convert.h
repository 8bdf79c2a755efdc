/* The last step of the pass: rows of RGB bytes into the caller's layout and element type. */
#ifndef SHMLOADER_CONVERT_H
#define SHMLOADER_CONVERT_H

#include "kernels.h"

typedef struct {
    uint8_t *data;
    int item_size; /* 1, 2, 4 or 8 */
    bool planar;   /* CHW, not HWC */
    /* 3 x 256 elements: what each byte of each channel becomes. NULL keeps the bytes. */
    const uint8_t *table;
    /* Coarse, fine, three means and three deviations that give exactly that table, or NULL.
     * Arithmetic is faster than looking up. */
    const float *formula;
} Target;

typedef struct {
    const Kernels *kernels;
    const Target *target;
    size_t height, width;
    uint8_t *planes[3];
    Formula formulas[3]; /* one a plane; interleaved output uses the first */
} Converter;

/* `scratch` holds three rows of width + ROW_SLACK bytes. */
void converter_init(Converter *converter, const Kernels *kernels, const Target *target,
                    size_t height, size_t width, uint8_t *scratch);
void convert_row(const Converter *converter, size_t y, const uint8_t *row);

#endif
