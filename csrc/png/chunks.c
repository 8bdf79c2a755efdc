#include "chunks.h"

#include <string.h>

#include "inflate.h"

#define SIGNATURE "\x89PNG\r\n\x1a\n"
/* Within libpng's limit, and small enough that a strip of rows is a modest allocation. */
#define LONGEST_SIDE 100000
/* Some versions of OpenCV reject a longer chunk of any kind. */
#define LONGEST_CHUNK (8000000 - CHUNK_HEAD - CHUNK_TAIL)
/* Deflate needs at least two bits for 258 bytes. */
#define GREATEST_RATIO 1032

static bool is(const uint8_t *name, const char *wanted) {
    return memcmp(name, wanted, 4) == 0;
}

static bool is_capital(uint8_t letter) {
    return letter >= 'A' && letter <= 'Z';
}

static bool read_header(Bytes chunk, Png *png) {
    if (chunk.size != 13)
        return false;
    uint32_t width = big_endian(chunk.data), height = big_endian(chunk.data + 4);
    int depth = chunk.data[8], type = chunk.data[9];
    /* For each colour type, its bit depths as a sum. */
    static const uint8_t depths[7] = {31, 0, 24, 15, 24, 0, 24}, samples[7] = {1, 0, 3, 1, 2, 0, 4};
    if (width < 1 || width > LONGEST_SIDE || height < 1 || height > LONGEST_SIDE || type > 6 ||
        !(depths[type] & depth) || (depth & (depth - 1)) || memcmp(chunk.data + 10, "\0\0\0", 3))
        return false;
    png->height = height;
    png->width = width;
    png->depth = depth;
    png->colour_type = type;
    png->samples = samples[type];
    png->row_size = ((size_t)width * png->samples * depth + 7) / 8;
    return true;
}

static bool read_palette(Bytes chunk, Png *png) {
    size_t most = png->colour_type & HAS_PALETTE ? 1 << png->depth : 256;
    if (png->palette.data || png->transparency.data || !(png->colour_type & HAS_COLOUR) ||
        chunk.size < 3 || chunk.size > 3 * 256 || chunk.size % 3)
        return false;
    png->palette = (Bytes){chunk.data, chunk.size < 3 * most ? chunk.size : 3 * most};
    return true;
}

static bool read_transparency(Bytes chunk, Png *png) {
    if (png->transparency.data || png->colour_type & HAS_ALPHA)
        return false;
    png->transparency = chunk;
    if (png->colour_type & HAS_PALETTE)
        return chunk.size >= 1 && chunk.size <= png->palette.size / 3;
    return chunk.size == 2 * (size_t)png->samples;
}

static bool read_data(Bytes chunk, Png *png) {
    const uint8_t *start = chunk.data - CHUNK_HEAD;
    if (!png->stream.data)
        png->stream.data = start;
    if (start != png->stream.data + png->stream.size)
        return false;
    png->stream.size += CHUNK_HEAD + chunk.size + CHUNK_TAIL;
    png->compressed += chunk.size;
    return true;
}

static bool has_keyword(Bytes text, const char *keyword) {
    return text.size > strlen(keyword) && memcmp(text.data, keyword, strlen(keyword) + 1) == 0;
}

static bool read_ancillary(const uint8_t *name, Bytes chunk, Png *png) {
    for (int index = 0; index < 4; index++)
        if (!is_capital(name[index] & ~0x20))
            return false;
    if (is_capital(name[0]) || !is_capital(name[2]) || is(name, "acTL") || is(name, "fcTL") ||
        is(name, "fdAT"))
        return false;
    if (is(name, "bKGD")) /* OpenCV rejects other lengths */
        return chunk.size == 1 || chunk.size == 2 || chunk.size == 6;
    if (is(name, "tEXt") || is(name, "zTXt") || is(name, "iTXt"))
        png->has_exif |= has_keyword(chunk, "Raw profile type exif") ||
                         has_keyword(chunk, "Raw profile type APP1") || has_keyword(chunk, "exif");
    png->has_exif |= is(name, "eXIf");
    png->has_colour_space |= is(name, "gAMA") || is(name, "cHRM") || is(name, "sRGB") ||
                             is(name, "iCCP") || is(name, "cICP") || is(name, "mDCV");
    return true;
}

static bool read_chunk(const uint8_t *name, Bytes chunk, Png *png) {
    if (!png->width)
        return is(name, "IHDR") && read_header(chunk, png);
    if (is(name, "IDAT"))
        return read_data(chunk, png);
    if (is(name, "PLTE"))
        return !png->stream.data && read_palette(chunk, png);
    if (is(name, "tRNS"))
        return !png->stream.data && read_transparency(chunk, png);
    return read_ancillary(name, chunk, png);
}

/* A header that promises more than the data can hold is refused before anything is allocated. */
static bool is_complete(const Png *png) {
    return png->width && (png->palette.data || !(png->colour_type & HAS_PALETTE)) &&
           (uint64_t)png->height * (png->row_size + 1) <=
               (uint64_t)png->compressed * GREATEST_RATIO;
}

static uint64_t mixed(uint64_t digest, uint64_t value) {
    digest = (digest ^ value) * 0x9E3779B97F4A7C15;
    return digest ^ digest >> 29;
}

bool read_chunks(Bytes file, bool checksums, Png *png) {
    *png = (Png){0};
    if (!inflate_library() || file.size < 8 || memcmp(file.data, SIGNATURE, 8))
        return false;
    for (size_t at = 8; file.size - at >= CHUNK_HEAD + CHUNK_TAIL;) {
        const uint8_t *name = file.data + at + 4;
        Bytes chunk = {name + 4, big_endian(file.data + at)};
        at += CHUNK_HEAD + CHUNK_TAIL;
        if (chunk.size > LONGEST_CHUNK || chunk.size > file.size - at)
            return false;
        at += chunk.size;
        uint32_t stored = big_endian(chunk.data + chunk.size);
        if (checksums && chunk_checksum(name, 4 + chunk.size) != stored)
            return false;
        if (is(name, "IEND"))
            return chunk.size == 0 && is_complete(png);
        if (!read_chunk(name, chunk, png))
            return false;
        png->digest = mixed(png->digest, (uint64_t)chunk.size << 32 | stored);
        if (chunk.size >= 4) /* in the last IDAT, this is a second checksum of the pixels */
            png->digest = mixed(png->digest, big_endian(chunk.data + chunk.size - 4));
    }
    return false;
}
