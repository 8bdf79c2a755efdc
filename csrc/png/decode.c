#include "decode.h"

#include <stdlib.h>
#include <string.h>

#include "inflate.h"
#include "unfilter.h"

/* Each call of the inflater copies its window, so it gets this much to do. It still fits L2. */
#define STRIP_BYTES (192 << 10)

typedef struct {
    const Png *png;
    const Conversion *conversion;
    Region region;
    bool known_sound;
    int rows, columns; /* that are read */
    int strip_rows;    /* that are inflated at once: whole bands */
    Inflater *inflater;
    uint8_t *strip, *unpacked, *out;
    Band band;
} Decoder;

static int least(int a, int b) {
    return a < b ? a : b;
}

/* Libraries give different colours to an index beyond the palette. */
static bool fits_palette(const Png *png, const uint8_t *indices) {
    size_t entries = png->palette.size / 3;
    if (!(png->colour_type & HAS_PALETTE) || entries == (size_t)1 << png->depth)
        return true;
    uint8_t largest = 0;
    for (int x = 0; x < png->width; x++)
        largest = indices[x] > largest ? indices[x] : largest;
    return largest < entries;
}

static bool write_row(const Decoder *decoder, int y, const uint8_t *row) {
    const Conversion *conversion = decoder->conversion;
    Region region = decoder->region;
    bool wanted = y >= region.top && y < region.top + region.height;
    if (!wanted && decoder->known_sound)
        return true;
    if (decoder->png->depth < 8) {
        unpack_row(row, decoder->png->depth, decoder->columns, decoder->unpacked);
        row = decoder->unpacked;
    }
    if (wanted)
        convert_row(conversion, row + (size_t)region.left * conversion->in_size, region.width,
                    decoder->out + (size_t)(y - region.top) * region.width * conversion->out_size);
    return decoder->known_sound || fits_palette(decoder->png, row);
}

static bool read_rows(Decoder *decoder) {
    Band *band = &decoder->band;
    for (int y = 0; y < decoder->rows; y += BAND_ROWS) {
        int in_strip = y % decoder->strip_rows, remaining = decoder->rows - y;
        if (in_strip == 0 &&
            !inflater_read(decoder->inflater, decoder->strip,
                           least(decoder->strip_rows, remaining) * band->filtered_stride))
            return false;
        band->filtered = decoder->strip + in_strip * band->filtered_stride;
        band->rows = least(BAND_ROWS, remaining);
        if (!unfilter(band))
            return false;
        for (int row = 0; row < band->rows; row++)
            if (!write_row(decoder, y + row, band->out + row * band->out_stride))
                return false;
        memcpy(band->out - band->out_stride, band->out + (band->rows - 1) * band->out_stride,
               band->length);
    }
    return decoder->known_sound || inflater_ends(decoder->inflater);
}

Outcome decode_region(const Png *png, Region region, const Conversion *conversion, bool known_sound,
                      uint8_t *out) {
    Decoder decoder = {.png = png,
                       .conversion = conversion,
                       .region = region,
                       .known_sound = known_sound,
                       .rows = known_sound ? region.top + region.height : png->height,
                       .columns = known_sound ? region.left + region.width : png->width,
                       .out = out};
    Band *band = &decoder.band;
    int pixel_bits = png->samples * png->depth;
    band->pixel_size = (pixel_bits + 7) / 8;
    band->length = ((size_t)decoder.columns * pixel_bits + 7) / 8;
    band->filtered_stride = png->row_size + 1;
    band->out_stride = band->length + 2 * ROW_MARGIN;
    int bands = least(STRIP_BYTES / band->filtered_stride, decoder.rows) / BAND_ROWS + 1;
    decoder.strip_rows = bands * BAND_ROWS;

    size_t strip_size = decoder.strip_rows * band->filtered_stride + ROW_MARGIN;
    size_t band_size = (1 + BAND_ROWS) * band->out_stride;
    decoder.inflater = malloc(inflater_size() + strip_size + band_size + png->width + ROW_MARGIN);
    if (!decoder.inflater)
        return NO_MEMORY;
    decoder.strip = (uint8_t *)decoder.inflater + inflater_size();
    uint8_t *above_first = memset(decoder.strip + strip_size, 0, band->out_stride);
    band->out = above_first + band->out_stride + ROW_MARGIN;
    decoder.unpacked = above_first + band_size;

    bool sound = inflater_begin(decoder.inflater, png->stream.data, png->compressed,
                                png->height * band->filtered_stride) &&
                 read_rows(&decoder);
    free(decoder.inflater);
    return sound ? DECODED : DAMAGED;
}
