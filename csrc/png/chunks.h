/* The chunks of a PNG file.
 *
 * Libraries disagree about files that break the format's rules, and about interlaced and animated
 * ones little is to be gained. All those are refused here, and go to the library that was called.
 */
#ifndef SHMLOADER_PNG_CHUNKS_H
#define SHMLOADER_PNG_CHUNKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The bits of a colour type. */
enum { HAS_PALETTE = 1, HAS_COLOUR = 2, HAS_ALPHA = 4 };
/* Length and name before a chunk's data, and its checksum after. */
enum { CHUNK_HEAD = 8, CHUNK_TAIL = 4 };

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

typedef struct {
    int height, width, depth, colour_type, samples; /* `samples` in each pixel */
    size_t row_size;                                /* in bytes, without the filter's */
    Bytes palette, transparency;
    Bytes stream;          /* all IDAT chunks, with their heads and tails */
    size_t compressed;     /* bytes of data in them */
    bool has_colour_space; /* a chunk that changes how libpng makes grey */
    bool has_exif;         /* as a chunk or as text */
    uint64_t digest;       /* of every chunk's length and checksum */
} Png;

/* False for a file that is left to the library. Without `checksums` it reads only chunk heads. */
bool read_chunks(Bytes file, bool checksums, Png *png);

static inline uint32_t big_endian(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

#endif
