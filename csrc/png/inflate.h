/* The zlib stream in a run of IDAT chunks, inflated piece by piece. Only this file knows ISA-L. */
#ifndef SHMLOADER_PNG_INFLATE_H
#define SHMLOADER_PNG_INFLATE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Inflater Inflater;

/* ISA-L's version, or NULL if built without it. Then nothing else here may be called. */
const char *inflate_library(void);
uint32_t chunk_checksum(const uint8_t *data, size_t size);

size_t inflater_size(void);
/* `chunks` hold `compressed` bytes of data, which should give `inflated` bytes. */
bool inflater_begin(Inflater *inflater, const uint8_t *chunks, size_t compressed, size_t inflated);
/* False unless there are `size` more bytes. */
bool inflater_read(Inflater *inflater, uint8_t *out, size_t size);
/* Does the stream end here, with the right checksum and nothing after it? */
bool inflater_ends(Inflater *inflater);

#endif
