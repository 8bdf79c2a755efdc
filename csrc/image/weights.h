/* Which source pixels make each output pixel along one axis, and with what weights. */
#ifndef SHMLOADER_WEIGHTS_H
#define SHMLOADER_WEIGHTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pillow's fixed point: 8 bits of pixel and 2 of overshoot leave 22 in an int32. */
#define WEIGHT_BITS 22
#define WEIGHT_HALF (1 << (WEIGHT_BITS - 1))
/* Outputs are padded with zero weights to a multiple of this, so vector loops have no tail. */
#define OUTPUT_GROUP 8

typedef enum { FILTER_BILINEAR, FILTER_BICUBIC } Filter;

/* A run of source pixels is mirrored, resized, cropped and mirrored again, in that order. */
typedef struct {
    int offset; /* index of the run's first pixel; negative if the array begins inside the run */
    int length; /* of the run; the filter sees nothing beyond its ends */
    int mirror_source;
    double shift; /* where the first resized pixel begins in the run, in [0, 1) */
    double scale; /* source pixels per resized pixel */
    int resized;  /* length after resizing */
    int start, count;
    int mirror_output;
} Axis;

typedef struct {
    int count;       /* outputs */
    int taps;        /* the most source pixels that any output reads */
    int *first;      /* per output, its first source pixel */
    int *used;       /* per output, how many it reads; its other taps weigh zero */
    int32_t *values; /* see weight_index */
} Weights;

/* One 256-bit load gives a tap's weights for two neighbouring outputs, four lanes each. */
static inline size_t weight_index(const Weights *weights, int output, int tap) {
    return ((size_t)(output / 2) * weights->taps + tap) * 8 + (output % 2) * 4;
}

/* `like_torch` rounds the weights to 16 bits, as torch does when it resizes a uint8 tensor.
 * Returns false when out of memory. Either way, call weights_free. */
bool weights_build(Weights *weights, const Axis *axis, Filter filter, bool like_torch);
void weights_free(Weights *weights);

#endif
