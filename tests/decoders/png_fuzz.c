/* png_fuzz SECONDS SEED: decodes random PNGs, most of them damaged, for that much CPU time.
 *
 * Every buffer has its exact size, for the sanitizers. A sound file must decode, a file that
 * decodes must have a stream that zlib accepts, and a region must equal that part of the whole. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zlib.h>

#include "decode.h"
#include "draws.h"

#define ROOM (2 << 20)
#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0 : (printf("file %ld: not %s\n", files, #condition), exit(1)))

static long files, decoded, with_unassigned_codes;
static uint8_t raw[ROOM], stream[ROOM], file[4 * ROOM];
static size_t file_size;

static void put_number(uint8_t *at, uint32_t number) {
    for (int byte = 0; byte < 4; byte++)
        at[byte] = number >> (24 - 8 * byte);
}

/* Changes a few bytes, and now and then the length. There is room after `size`. */
static size_t mutate(uint8_t *data, size_t size) {
    for (int count = 1 + below(2); size && count--;) {
        /* Code tables are at the start, and the ways to end are at the end. */
        size_t near = below(size < 80 ? size : 80), kind = below(3);
        size_t at = kind == 0 ? near : kind == 1 ? size - 1 - near : below(size);
        switch (below(6)) {
        case 0:
            size = at;
            break;
        case 1:
            memmove(data + at + 1, data + at, size++ - at);
            break;
        case 2:
            data[at] = below(256);
            break;
        default:
            data[at] ^= 1 << below(8);
        }
    }
    return size;
}

static void add_chunk(const char *name, const uint8_t *data, size_t size, bool damaged) {
    uint8_t *at = file + file_size;
    memcpy(at + 4, name, 4);
    memcpy(at + CHUNK_HEAD, data, size);
    if (damaged)
        size = mutate(at + CHUNK_HEAD, size);
    put_number(at, size);
    put_number(at + CHUNK_HEAD + size, crc32(0, at + 4, 4 + size));
    file_size += CHUNK_HEAD + size + CHUNK_TAIL;
}

static size_t compress_rows(size_t size) {
    z_stream z = {.next_in = raw, .avail_in = size, .next_out = stream, .avail_out = ROOM};
    int level = below(7), memory = 1 + below(9), strategy = below(5);
    EXPECT(deflateInit2(&z, level, Z_DEFLATED, 15, memory, strategy) == Z_OK);
    if (below(8) == 0)
        deflate(&z, Z_SYNC_FLUSH);
    EXPECT(deflate(&z, Z_FINISH) == Z_STREAM_END && deflateEnd(&z) == Z_OK);
    return z.total_out;
}

enum { SOUND, IN_ROWS, IN_HEADER, IN_PALETTE, IN_ORDER, IN_FILE, IN_STREAM };

/* All damage but IN_FILE gets right checksums, or little of it would reach the decoder. */
static void make_file(int damage) {
    const int *kind = draw_kind();
    int longest = below(400) ? 40 : 300, width = 1 + below(longest), height = 1 + below(longest);
    size_t stride = (width * kind[0] * kind[2] + 7) / 8 + 1, size = height * stride;
    uint32_t levels = 1 << below(9), repeats = below(8);
    for (size_t at = 0; at < size; at++)
        raw[at] = at % stride == 0 ? below(5) : below(8) < repeats ? raw[at - 1] : below(levels);
    size = compress_rows(damage == IN_ROWS ? mutate(raw, size) : size);
    if (damage >= IN_STREAM)
        size = mutate(stream, size);

    memcpy(file, "\x89PNG\r\n\x1a\n", file_size = 8);
    uint8_t header[13] = {[8] = kind[0], kind[1]};
    put_number(header, width);
    put_number(header + 4, height);
    add_chunk("IHDR", header, sizeof header, damage == IN_HEADER);
    if (kind[1] & HAS_PALETTE) {
        add_chunk("PLTE", stream, 3 << kind[0], damage == IN_PALETTE);
        if (below(2))
            add_chunk("tRNS", stream, 1 + below(1 << kind[0]), damage == IN_PALETTE);
    }
    static const char *names[] = {"IHDR", "PLTE", "tRNS", "IEND", "bKGD", "tEXt", "IDAT", "acTL"};
    for (size_t at = 0, most = 2 + below(below(4) ? 2 * size + 1 : 20); at <= size;) {
        if (damage == IN_ORDER && below(2) && file_size < ROOM)
            add_chunk(names[below(8)], stream, below(14), false);
        if (at == size)
            break;
        size_t piece = below(most);
        piece = piece < size - at && file_size < ROOM ? piece : size - at;
        add_chunk("IDAT", stream + at, piece, false);
        at += piece;
    }
    add_chunk("IEND", stream, 0, false);
    if (damage == IN_FILE)
        file_size = mutate(file, file_size);
}

static bool zlib_accepts(const Png *png) {
    size_t size = 0;
    for (size_t at = 0; at < png->stream.size;) {
        size_t piece = big_endian(png->stream.data + at);
        memcpy(stream + size, png->stream.data + at + CHUNK_HEAD, piece);
        size += piece;
        at += CHUNK_HEAD + piece + CHUNK_TAIL;
    }
    z_stream z = {.next_in = stream, .avail_in = size, .next_out = raw, .avail_out = ROOM};
    EXPECT(inflateInit(&z) == Z_OK);
    bool accepts = inflate(&z, Z_FINISH) == Z_STREAM_END && !z.avail_in &&
                   z.total_out == png->height * (png->row_size + 1);
    /* ISA-L alone takes a code table with unassigned codes, if the data uses none of them. */
    bool unassigned = z.msg && strstr(z.msg, " set");
    with_unassigned_codes += unassigned;
    inflateEnd(&z);
    return accepts || unassigned;
}

static bool decodes(const Png *png) {
    Conversion conversion;
    draw_conversion(png, &conversion);
    size_t pixel = conversion.out_size;
    Region all = {0, 0, png->height, png->width},
           part = {below(all.height), below(all.width), 1, 1};
    part.height += below(all.height - part.top);
    part.width += below(all.width - part.left);
    uint8_t *whole = malloc(pixel * all.height * all.width);
    uint8_t *piece = malloc(pixel * part.height * part.width);
    bool sound = decode_region(png, all, &conversion, false, whole) == DECODED;
    /* Even a file that is wrongly taken for sound must stay within its buffers. */
    bool trusting = below(2);
    bool partly = decode_region(png, part, &conversion, trusting, piece) == DECODED;
    EXPECT(partly == sound || (trusting && !sound));
    for (int y = 0; sound && y < part.height; y++)
        EXPECT(!memcmp(piece + pixel * y * part.width,
                       whole + pixel * ((part.top + y) * all.width + part.left),
                       pixel * part.width));
    free(whole);
    free(piece);
    return sound;
}

int main(int count, char **arguments) {
    EXPECT(count == 3);
    seed = atol(arguments[2]);
    for (clock_t end = atol(arguments[1]) * CLOCKS_PER_SEC; clock() < end; files++) {
        int damage = below(IN_STREAM + 4);
        make_file(damage);
        uint8_t *exact = memcpy(malloc(file_size), file, file_size);
        Png png;
        bool sound = read_chunks((Bytes){exact, file_size}, below(4), &png) && decodes(&png);
        EXPECT(sound || damage != SOUND);
        EXPECT(!sound || zlib_accepts(&png));
        decoded += sound;
        free(exact);
    }
    printf("%ld files, of which %ld decoded, %ld of them with unassigned codes\n", files, decoded,
           with_unassigned_codes);
}
