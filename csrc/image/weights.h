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
#define OUTPUT_GROUP 16

typedef enum {
    FILTER_BILINEAR,
    FILTER_BICUBIC,
    FILTER_LANCZOS,
    FILTER_BOX,
    FILTER_HAMMING,
    FILTERS
} Filter;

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

/* A shuffle that widens bytes 0 and 1 to 16 bits each. Adding 0x10001 moves it on by a byte. */
#define PICK_FIRST_TWO 0x80018000u

/* How many neighbouring outputs find two taps' source pixels within the same 16 bytes. */
typedef enum { SPREAD_NARROW /* eight */, SPREAD_WIDE /* four */, SPREAD_SCATTERED } Spread;

typedef struct {
    int count;       /* outputs */
    int begin, end;  /* the source pixels that any of them reads */
    int taps;        /* the most that one reads, rounded up to an even number */
    int *first;      /* per output, its first source pixel, counted from `begin` */
    int *used;       /* per output, how many it reads; its other taps weigh zero */
    int32_t *values; /* per group of outputs, per tap, per output of the group */
    int group_span;  /* the most by which `first` differs within a group */
    Spread spread;
    int *starts;     /* per four outputs, where their 16 bytes start */
    uint32_t *picks; /* per output, the shuffle that widens its two pixels among those bytes */
} Weights;

static inline int32_t *weights_of(const Weights *weights, size_t output) {
    size_t lane = output % OUTPUT_GROUP;
    return weights->values + (output - lane) * weights->taps + lane;
}

static inline size_t weights_groups(const Weights *weights) {
    return ((size_t)weights->count + OUTPUT_GROUP - 1) / OUTPUT_GROUP;
}

/* `like_torch` rounds the weights to 16 bits, as torch does when it resizes a uint8 tensor.
 * Returns false when out of memory. Either way, call weights_free. */
bool weights_build(Weights *weights, const Axis *axis, Filter filter, bool like_torch);
void weights_free(Weights *weights);

#endif
