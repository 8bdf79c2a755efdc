#include "inflate.h"

#ifdef HAVE_ISAL
#include <isa-l.h>

#include "chunks.h"

#define QUOTE(text) #text
#define QUOTED(macro) QUOTE(macro)

enum { ZLIB_HEAD = 2, ZLIB_TAIL = 4, LARGEST_WINDOW = 32768 };

struct Inflater {
    const uint8_t *next_chunk;
    Bytes rest;      /* of the present chunk */
    size_t deflated; /* bytes between zlib's head and tail that ISA-L has yet to get */
    uint32_t adler;
    struct inflate_state state;
};

const char *inflate_library(void) {
    return QUOTED(ISAL_MAJOR_VERSION) "." QUOTED(ISAL_MINOR_VERSION) "." QUOTED(ISAL_PATCH_VERSION);
}

uint32_t chunk_checksum(const uint8_t *data, size_t size) {
    return crc32_gzip_refl(0, data, size);
}

size_t inflater_size(void) {
    return sizeof(Inflater);
}

/* The next 1 to `most` bytes. The caller knows that there are some. */
static Bytes take(Inflater *inflater, size_t most) {
    Bytes *rest = &inflater->rest;
    while (!rest->size) {
        *rest = (Bytes){inflater->next_chunk + CHUNK_HEAD, big_endian(inflater->next_chunk)};
        inflater->next_chunk = rest->data + rest->size + CHUNK_TAIL;
    }
    Bytes taken = {rest->data, rest->size < most ? rest->size : most};
    *rest = (Bytes){rest->data + taken.size, rest->size - taken.size};
    return taken;
}

static uint32_t take_number(Inflater *inflater, int size) {
    uint32_t number = 0;
    while (size--)
        number = number << 8 | *take(inflater, 1).data;
    return number;
}

bool inflater_begin(Inflater *inflater, const uint8_t *chunks, size_t compressed, size_t inflated) {
    if (compressed <= ZLIB_HEAD + ZLIB_TAIL)
        return false;
    inflater->next_chunk = chunks;
    inflater->rest = (Bytes){0};
    inflater->deflated = compressed - ZLIB_HEAD - ZLIB_TAIL;
    inflater->adler = 1;
    isal_inflate_init(&inflater->state);
    uint32_t head = take_number(inflater, ZLIB_HEAD);
    bool is_deflate = (head >> 8 & 15) == 8, has_dictionary = head & 0x20;
    /* libpng fails at a match beyond the stated window, and ISA-L would not notice one. */
    size_t window = (size_t)256 << (head >> 12);
    return head % 31 == 0 && is_deflate && !has_dictionary && window <= LARGEST_WINDOW &&
           (window == LARGEST_WINDOW || window >= inflated);
}

/* Inflates until `out` is full or the stream has ended. */
static bool fill(Inflater *inflater, uint8_t *out, size_t size) {
    struct inflate_state *state = &inflater->state;
    state->next_out = out;
    state->avail_out = size;
    while (state->avail_out && state->block_state != ISAL_BLOCK_FINISH) {
        if (!state->avail_in && inflater->deflated) {
            Bytes piece = take(inflater, inflater->deflated);
            inflater->deflated -= piece.size;
            state->next_in = (uint8_t *)piece.data;
            state->avail_in = piece.size;
        }
        uint32_t input = state->avail_in, room = state->avail_out;
        if (isal_inflate(state) != ISAL_DECOMP_OK)
            return false;
        if (state->avail_in == input && state->avail_out == room)
            return state->block_state == ISAL_BLOCK_FINISH;
    }
    return true;
}

bool inflater_read(Inflater *inflater, uint8_t *out, size_t size) {
    if (!fill(inflater, out, size) || inflater->state.avail_out)
        return false;
    inflater->adler = isal_adler32(inflater->adler, out, size);
    return true;
}

bool inflater_ends(Inflater *inflater) {
    const struct inflate_state *state = &inflater->state;
    uint8_t surplus;
    return fill(inflater, &surplus, 1) && state->avail_out == 1 && !inflater->deflated &&
           !state->avail_in && state->read_in_length < 8 &&
           take_number(inflater, ZLIB_TAIL) == inflater->adler;
}

#else

const char *inflate_library(void) {
    return NULL;
}

uint32_t chunk_checksum(const uint8_t *data, size_t size) {
    return (void)data, (void)size, 0;
}

size_t inflater_size(void) {
    return 0;
}

bool inflater_begin(Inflater *inflater, const uint8_t *chunks, size_t compressed, size_t inflated) {
    return (void)inflater, (void)chunks, (void)compressed, (void)inflated, false;
}

bool inflater_read(Inflater *inflater, uint8_t *out, size_t size) {
    return (void)inflater, (void)out, (void)size, false;
}

bool inflater_ends(Inflater *inflater) {
    return (void)inflater, false;
}

#endif
