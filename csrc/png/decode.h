/* Decodes a region of a PNG whose chunks have been read. */
#ifndef SHMLOADER_PNG_DECODE_H
#define SHMLOADER_PNG_DECODE_H

#include "channels.h"

typedef struct {
    int top, left, height, width;
} Region;

typedef enum { DECODED, DAMAGED, NO_MEMORY } Outcome;

/* Writes the region's rows to `out` without gaps. A file that is `known_sound` is read only as far
 * as the region needs. Any other is read to its end, so that damage is found wherever it is. */
Outcome decode_region(const Png *png, Region region, const Conversion *conversion, bool known_sound,
                      uint8_t *out);

#endif
