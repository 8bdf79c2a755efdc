/* Reads the Huffman-coded blocks of a sequential JPEG scan.
 *
 * This is most of the time that a region takes, since every block before it must be read too. One
 * look-up here mostly reads two coefficients, without a branch, and unwanted ones are not stored.
 */
#ifndef SHMLOADER_HUFFMAN_H
#define SHMLOADER_HUFFMAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How many bits index each kind of table. */
#define DC_WINDOW 8
#define AC_WINDOW 10
/* How far past its data a reader may look before it notices: ten blocks of 64
 * coefficients of under 4 bytes, and what it reads ahead. */
#define HUFFMAN_SLACK (10 * 64 * 4 + 32)

/* What the next bits hold: a last coefficient, and often another before it. */
typedef struct {
    uint8_t bits;                      /* of both; 0 if the code is longer than the window */
    uint8_t advance;                   /* through the block, by both; 64 or more at its end */
    uint8_t first_bits, first_advance; /* 0 and 1 where there is no first */
    int16_t first_value;
    uint16_t bias; /* added to all `bits`, read as a number, it gives the last one's value */
} Entry;

typedef struct {
    Entry entries[1 << AC_WINDOW];
    bool is_dc;
    uint8_t symbols[256];
    /* By length: the code after the last one, and what turns a code into its symbol's index. */
    int32_t limits[17], offsets[17];
} HuffmanTable;

typedef struct {
    const uint8_t *next, *end;
    uint64_t bits; /* the highest comes first */
    unsigned count;
} BitReader;

/* `counts[n]` codes have n bits. False for a table that no 8-bit file needs. */
bool huffman_build(HuffmanTable *table, const uint8_t counts[17], const uint8_t symbols[256],
                   bool is_dc);

/* Copies scan data to `out` up to the next marker, without the zeros that follow each 0xFF, and
 * starts reading there. `out` needs HUFFMAN_SLACK more bytes. Returns the marker, or `end`. */
const uint8_t *huffman_start(BitReader *reader, const uint8_t *at, const uint8_t *end,
                             uint8_t *out);

typedef struct {
    const HuffmanTable *dc, *ac;
    uint16_t *mean; /* its component's last DC coefficient */
} BlockCoding;

/* Reads `count` blocks into zeroed ones, or past them if `blocks` is NULL.
 * False for an unknown code, or if the data ends first. */
bool huffman_read(BitReader *reader, const BlockCoding *codings, int count, int16_t (**blocks)[64]);

#endif
