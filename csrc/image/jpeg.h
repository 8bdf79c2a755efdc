/* Region decoding with libjpeg-turbo.
 *
 * Only sound, ordinary files are decoded here. Anything else returns false and goes to Pillow,
 * so Pillow alone decides what a damaged file means. */
#ifndef SHMLOADER_JPEG_H
#define SHMLOADER_JPEG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Decoding starts at a block boundary, so a row may be this many pixels wider than the region. */
#define REGION_MARGIN 48

typedef struct {
    int top, left, height, width; /* in pixels of the shrunken image */
    int shrink;                   /* 1, 2, 4 or 8: by how much the inverse DCT scales down */
    int channels;                 /* 3, or 1 for a grey file */
    int library_only;             /* leave the Huffman codes to libjpeg too, for comparison */
} Region;

typedef struct {
    int height, width, channels;
} Frame;

typedef struct {
    uint8_t *out; /* rows without gaps */
    size_t size;  /* of exactly one or three channels; one channel of a colour file is its luma */
    int shrink, bgr;
} Whole;

/* Is this a grey or RGB file that Pillow decodes without an exception? Decodes no pixels.
 * Damage inside a scan goes unseen here. It is no error to Pillow, short of a progressive file
 * that is built to overflow an int with its DC coefficients. */
bool turbo_inspect(const uint8_t *data, size_t size, Frame *frame);
/* `out` has region.height rows of region.width + REGION_MARGIN pixels.
 * The region begins at pixel `*skip` of each. */
bool turbo_decode(const uint8_t *data, size_t size, Region region, uint8_t *out, int *skip);
bool turbo_decode_whole(const uint8_t *data, size_t size, const Whole *whole);

#endif
