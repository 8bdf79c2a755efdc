/* The end of a chain: planes of bytes into the caller's layout and element type. */
#ifndef SHMLOADER_CONVERT_H
#define SHMLOADER_CONVERT_H

#include "steps.h"

/* The last is Pillow's own: four bytes for a colour pixel, one for a grey one. */
typedef enum { LAYOUT_HWC, LAYOUT_CHW, LAYOUT_RGBX, LAYOUTS } Layout;

typedef struct {
    Layout layout;
    size_t item_size; /* 1, 2, 4 or 8 */
    /* 3 x 256 elements: what each byte of each channel becomes. NULL keeps the bytes. */
    const uint8_t *table;
    bool has_formulas;   /* they give exactly that table, and are faster than looking up */
    Formula formulas[4]; /* for each channel's plane, and for interleaved pixels */
} Format;

/* `numbers` are coarse, fine, three means and three deviations. */
void format_set_formula(Format *format, const float numbers[8]);

/* `out` must have exactly the `size` of the result. */
Fault write_image(Canvas *canvas, const Format *format, uint8_t *out, size_t size);
/* Overwrites part of what write_image wrote. `values` are `size` bytes of finished elements: one,
 * one for each channel, or channels x height x width. */
Fault erase(const Canvas *canvas, const Format *format, uint8_t *out, Rectangle area,
            const uint8_t *values, size_t size);

#endif
