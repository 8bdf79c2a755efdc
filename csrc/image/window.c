/* Cropping, padding and flipping. */
#include <stdlib.h>
#include <string.h>

#include "steps.h"

Fault step_flip(Canvas *canvas, const Arguments *arguments) {
    Pixels *image = &canvas->image;
    ptrdiff_t *stride = arguments->horizontal ? &image->pixel_stride : &image->row_stride;
    image->data += ((arguments->horizontal ? image->width : image->height) - 1) * *stride;
    *stride = -*stride;
    canvas->dense = false;
    return NULL;
}

/* Which pixel shows at `index`, or -1 for the fill colour. */
static int padded_index(int index, int length, PadMode mode) {
    if (index >= 0 && index < length)
        return index;
    if (mode == PAD_CONSTANT)
        return -1;
    if (mode == PAD_EDGE || length == 1)
        return index < 0 ? 0 : length - 1;
    int repeats_edge = mode == PAD_SYMMETRIC, period = 2 * (length - 1 + repeats_edge);
    index = (index < 0 ? -index - repeats_edge : index) % period;
    return index < length ? index : period - repeats_edge - index;
}

static int clamp(int value, int low, int high) {
    return value < low ? low : value > high ? high : value;
}

static Fault pad(Canvas *canvas, Rectangle area, Padding padding) {
    if (padding.mode == PAD_CONSTANT)
        canvas_admit(canvas, padding.fill);
    TRY(canvas_settle(canvas));
    Planes source = canvas->planes, result;
    TRY(canvas_prepare(canvas, area.height, area.width, &result));
    int *columns = canvas_scratch(canvas, area.width * sizeof *columns);
    if (!columns)
        return NO_MEMORY;
    for (int x = 0; padding.mode != PAD_CONSTANT && x < area.width; x++)
        columns[x] = padded_index(area.left + x, source.width, padding.mode);
    for (int channel = 0; padding.mode == PAD_CONSTANT && channel < result.channels; channel++)
        memset(result.plane[channel], padding.fill[channel], result.area);
    /* These columns of the result lie inside the source. */
    int begin = clamp(-area.left, 0, area.width);
    int end = clamp(source.width - area.left, 0, area.width);
    for (int y = 0; y < area.height; y++) {
        int source_y = padded_index(area.top + y, source.height, padding.mode);
        for (int channel = 0; source_y >= 0 && channel < result.channels; channel++) {
            const uint8_t *from = source.plane[channel] + (size_t)source_y * source.width;
            uint8_t *to = result.plane[channel] + (size_t)y * area.width;
            if (begin < end)
                memcpy(to + begin, from + (area.left + begin), end - begin);
            if (padding.mode == PAD_CONSTANT)
                continue;
            for (int x = 0; x < begin; x++)
                to[x] = from[columns[x]];
            for (int x = end; x < area.width; x++)
                to[x] = from[columns[x]];
        }
    }
    canvas_commit(canvas, &result);
    return NULL;
}

Fault step_window(Canvas *canvas, const Arguments *arguments) {
    Rectangle area = arguments->window.area;
    Padding padding = arguments->window.padding;
    Pixels *image = &canvas->image;
    if (padding.mode < 0 || padding.mode >= PAD_MODES)
        return "unknown padding mode";
    if (area.height < 1 || area.width < 1 || area.height > LONGEST_SIDE ||
        area.width > LONGEST_SIDE || llabs(area.top) > LONGEST_SIDE ||
        llabs(area.left) > LONGEST_SIDE)
        return "a window must have at least one pixel, and coordinates within 2^28";
    if (area.top < 0 || area.left < 0 || area.top + area.height > image->height ||
        area.left + area.width > image->width)
        return pad(canvas, area, padding);
    image->data += area.top * image->row_stride + area.left * image->pixel_stride;
    canvas->dense &= area.height == image->height && area.width == image->width;
    image->height = area.height;
    image->width = area.width;
    return NULL;
}
