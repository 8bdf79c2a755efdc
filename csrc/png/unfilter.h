/* Undoes PNG's row filters, for a band of rows at a time. */
#ifndef SHMLOADER_PNG_UNFILTER_H
#define SHMLOADER_PNG_UNFILTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BAND_ROWS 16
/* Bytes that may be touched beside a row: a pixel of 8 bytes for each row, and a vector. */
#define ROW_MARGIN (BAND_ROWS * 8 + 16)

/* Both buffers have room for BAND_ROWS rows, however many are in use. */
typedef struct {
    const uint8_t *filtered; /* each row follows its filter's byte; a margin follows the last */
    uint8_t *out;            /* follows the row above the band; each row lies between margins */
    size_t filtered_stride, out_stride;
    int rows;
    size_t length;  /* of the part of each row that is wanted */
    int pixel_size; /* in whole bytes */
} Band;

/* False if a row names an unknown filter. */
bool unfilter(const Band *band);

#endif
