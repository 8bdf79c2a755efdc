#include "huffman.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define END_OF_BLOCK 64

/* Where each coefficient of the zigzag order lies in a block. Like libjpeg, a run that overshoots
 * lands on the last. */
#define EIGHT(x) x, x, x, x, x, x, x, x
/* clang-format off */
static const uint8_t PLACES[64 + 16 + END_OF_BLOCK] = {
     0,  1,  8, 16,  9,  2,  3, 10, 17, 24, 32, 25, 18, 11,  4,  5,
    12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13,  6,  7, 14, 21, 28,
    35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
    58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
    EIGHT(63), EIGHT(63), EIGHT(EIGHT(63))};
/* clang-format on */

/* A symbol is a run of zeros and the size of the value that follows its code. A value whose first
 * bit is clear is negative. */
static Entry single_entry(unsigned symbol, unsigned code, int length, bool negative) {
    unsigned run = symbol >> 4, size = symbol & 15;
    return (Entry){.bits = length + size,
                   .advance = size || run == 15 ? run + 1 : END_OF_BLOCK,
                   .first_advance = 1,
                   .bias = (negative ? 1 - (1u << size) : 0) - (code << size)};
}

/* `needed` gets how many bits of its index settle each entry. */
static bool fill_singles(HuffmanTable *table, const uint8_t counts[17], int window, Entry *entries,
                         uint8_t *needed) {
    unsigned code = 0, index = 0, filled = 0;
    for (int length = 1; length <= 16; length++, code *= 2) {
        if (code + counts[length] > 1u << length || index + counts[length] > 256)
            return false;
        table->offsets[length] = (int32_t)index - (int32_t)code;
        table->limits[length] = code + counts[length];
        for (; code < (unsigned)table->limits[length]; code++) {
            unsigned symbol = table->symbols[index++];
            if (table->is_dc ? symbol > 11 : (symbol & 15) > 10)
                return false;
            if (length > window)
                continue;
            unsigned span = 1 << (window - length), settled = length + (symbol % 16 > 0);
            Entry negative = single_entry(symbol, code, length, true);
            Entry positive = single_entry(symbol, code, length, false);
            for (unsigned rest = 0; rest < span; rest++)
                entries[filled + rest] = rest < span / 2 ? negative : positive;
            if (settled > (unsigned)window)
                entries[filled] = (Entry){0};
            memset(needed + filled, settled, span);
            filled += span;
        }
    }
    memset(entries + filled, 0, ((1 << window) - filled) * sizeof *entries);
    memset(needed + filled, window + 1, (1 << window) - filled);
    return true;
}

bool huffman_build(HuffmanTable *table, const uint8_t counts[17], const uint8_t symbols[256],
                   bool is_dc) {
    Entry singles[1 << AC_WINDOW];
    uint8_t needed[1 << AC_WINDOW];
    table->is_dc = is_dc;
    memcpy(table->symbols, symbols, 256);
    if (is_dc)
        return fill_singles(table, counts, DC_WINDOW, table->entries, needed);
    if (!fill_singles(table, counts, AC_WINDOW, singles, needed))
        return false;
    for (unsigned index = 0; index < 1 << AC_WINDOW; index++) {
        Entry first = table->entries[index] = singles[index];
        unsigned rest = (index << first.bits) % (1 << AC_WINDOW);
        if (first.advance == END_OF_BLOCK || first.bits + needed[rest] > AC_WINDOW)
            continue;
        Entry last = singles[rest];
        unsigned prefix = index >> (AC_WINDOW - first.bits);
        table->entries[index] = (Entry){.bits = first.bits + last.bits,
                                        .advance = first.advance + last.advance,
                                        .first_bits = first.bits,
                                        .first_advance = first.advance,
                                        .first_value = (int16_t)(prefix + first.bias),
                                        .bias = last.bias - (prefix << last.bits)};
    }
    return true;
}

const uint8_t *huffman_start(BitReader *reader, const uint8_t *at, const uint8_t *end,
                             uint8_t *out) {
    *reader = (BitReader){.next = out};
    for (;;) {
        const uint8_t *found = memchr(at, 0xFF, end - at);
        bool stuffed = found && end - found > 1 && found[1] == 0;
        size_t count = (found ? found : end) - at + stuffed;
        memcpy(out, at, count);
        out += count, at += count + stuffed;
        if (!stuffed)
            break;
    }
    memset(out, 0, 16);
    reader->end = out;
    return at;
}

/* Leaves at least 56 bits, which is enough for two entries. */
INLINE void refill(BitReader *reader) {
    uint64_t more;
    memcpy(&more, reader->next, sizeof more);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    more = __builtin_bswap64(more);
#endif
    reader->bits |= more >> reader->count;
    reader->next += (63 - reader->count) / 8;
    reader->count |= 56;
}

INLINE void consume(BitReader *reader, unsigned bits) {
    reader->bits <<= bits;
    reader->count -= bits;
}

/* For a code longer than the window. The entry has no bits if there is no such code. */
static __attribute__((noinline)) Entry long_entry(const HuffmanTable *table, uint64_t bits,
                                                  int window) {
    for (int length = window; length <= 16; length++) {
        int32_t code = bits >> (64 - length);
        if (code < table->limits[length])
            return single_entry(table->symbols[code + table->offsets[length]], code, length,
                                !(bits << length >> 63));
    }
    return (Entry){0};
}

/* NULL for an unknown code. */
INLINE const Entry *next_entry(const HuffmanTable *table, uint64_t bits, int window, Entry *spare) {
    const Entry *entry = &table->entries[bits >> (64 - window)];
    if (__builtin_expect(entry->bits, 1))
        return entry;
    *spare = long_entry(table, bits, window);
    return spare->bits ? spare : NULL;
}

INLINE uint16_t last_value(const Entry *entry, uint64_t bits) {
    return (bits >> (64 - entry->bits)) + entry->bias;
}

INLINE bool read_block(BitReader *reader, const BlockCoding *coding, int16_t *block, bool wanted) {
    const HuffmanTable *table = coding->ac;
    Entry spare;
    refill(reader);
    const Entry *entry = next_entry(coding->dc, reader->bits, DC_WINDOW, &spare);
    if (!entry)
        return false;
    *coding->mean += last_value(entry, reader->bits);
    if (wanted)
        block[0] = (int16_t)*coding->mean;
    consume(reader, entry->bits);
    for (size_t at = 0;;) { /* the last coefficient so far */
#pragma GCC unroll 2
        for (int turn = 0; turn < 2; turn++) {
            if (turn == 1)
                refill(reader);
            if (!(entry = next_entry(table, reader->bits, AC_WINDOW, &spare)))
                return false;
            unsigned bits = entry->bits;
            size_t first = at + entry->first_advance;
            at += entry->advance;
            if (wanted) {
                uint16_t value = last_value(entry, reader->bits);
                block[PLACES[first]] = entry->first_value;
                block[PLACES[at]] = (int16_t)value;
            }
            if (at >= 63) {
                /* If the first filled the block, what followed it belongs to the next. */
                bool overshot = (first >= 63) & (entry->first_bits != 0);
                if (wanted && overshot)
                    block[63] = entry->first_value;
                consume(reader, overshot ? entry->first_bits : bits);
                return true;
            }
            consume(reader, bits);
        }
    }
}

bool huffman_read(BitReader *shared, const BlockCoding *codings, int count,
                  int16_t (**blocks)[64]) {
    BitReader reader = *shared;
    const BlockCoding *end = codings + count;
    if (blocks) {
        for (; codings < end; codings++)
            if (!read_block(&reader, codings, **blocks++, true))
                return false;
    } else {
        for (; codings < end; codings++)
            if (!read_block(&reader, codings, NULL, false))
                return false;
    }
    *shared = reader;
    return 8 * (reader.next - reader.end) <= (ptrdiff_t)reader.count;
}
