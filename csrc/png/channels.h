/* Turns the samples of a row into the channels that the caller wants. */
#ifndef SHMLOADER_PNG_CHANNELS_H
#define SHMLOADER_PNG_CHANNELS_H

#include "chunks.h"

/* shmloader/_image/_png.pyi describes the letters and the weights. */
typedef struct {
    const char *letters;
    int item_size; /* 1, or 2 to keep 16 bits */
    int red_weight, green_weight;
} Channels;

typedef struct {
    enum { COPY, PICK, LOOK_UP, WEIGH } method;
    int in_size, out_size; /* of a pixel, in bytes; low depths come as a byte for each sample */
    int per_vector;        /* pixels that `picks` covers */
    uint8_t picks[16];     /* for each byte of output, the byte that it copies, or 255 for 255 */
    uint8_t table[256][4]; /* the pixel for each sample */
    int weights[3];
} Conversion;

/* False if this file cannot give those channels. */
bool plan_conversion(const Png *png, Channels channels, Conversion *conversion);
/* Reads up to a vector beyond the `count` pixels, and writes nothing beyond them. */
void convert_row(const Conversion *conversion, const uint8_t *in, size_t count, uint8_t *out);
/* Gives each sample of 1, 2 or 4 bits a byte, in whole vectors. */
void unpack_row(const uint8_t *in, int depth, size_t count, uint8_t *out);

#endif
