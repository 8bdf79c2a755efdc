/* Prints a digest of what the vector code makes of random rows, to compare instruction sets. */
#include <stdio.h>

#include "draws.h"
#include "unfilter.h"

enum { WIDEST = 100, STRIDE = 8 * WIDEST + 2 * ROW_MARGIN };

int main(void) {
    static uint8_t filtered[BAND_ROWS * STRIDE], rows[(1 + BAND_ROWS) * STRIDE], palette[768];
    static uint8_t unpacked[STRIDE], out[STRIDE];
    uint64_t digest = 0;
    for (int round = 0; round < 600; round++) {
        const int *kind = draw_kind();
        Png png = {.depth = kind[0], .colour_type = kind[1], .samples = kind[2]};
        png.palette = (Bytes){palette, png.depth < 8 ? 3u << png.depth : sizeof palette};
        int width = 1 + below(WIDEST), bits = png.depth * png.samples;
        size_t length = (width * bits + 7) / 8;
        Band band = {filtered,      rows + STRIDE + ROW_MARGIN, length + 1,
                     STRIDE,        1 + below(BAND_ROWS),       length,
                     (bits + 7) / 8};
        for (size_t at = 0; at < sizeof palette; at++)
            palette[at] = below(256);
        for (size_t at = 0; at < BAND_ROWS * (length + 1); at++)
            filtered[at] = at % (length + 1) ? below(256) : round % 8 ? below(5) : 2 * below(2);
        for (size_t at = 0; at < length; at++)
            rows[ROW_MARGIN + at] = below(256);
        Conversion conversion;
        draw_conversion(&png, &conversion);
        if (!unfilter(&band))
            return 1;
        for (int y = 0; y < band.rows; y++) {
            const uint8_t *row = band.out + y * STRIDE;
            if (png.depth < 8)
                unpack_row(row, png.depth, width, unpacked);
            convert_row(&conversion, png.depth < 8 ? unpacked : row, width, out);
            for (int at = 0; at < width * conversion.out_size; at++)
                digest = digest * 1099511628211u + out[at];
        }
    }
    printf("%016llx\n", (unsigned long long)digest);
}
