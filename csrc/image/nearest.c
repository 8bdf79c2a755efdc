#include "nearest.h"

#include <string.h>

#include "steps.h"

void stepped_indices(int *indices, int count, double origin, double step, int length) {
    double at = origin + step * 0.5;
    for (int index = 0; index < count; index++, at += step)
        indices[index] = at >= 0 && at < length ? (int)at : -1;
}

static void nearest_indices(int *indices, int count, int length, NearestRule rule) {
    if (rule == NEAREST_PILLOW)
        stepped_indices(indices, count, 0, (double)length / count, length);
    float scale = (float)length / count;
    for (int index = 0; index < count; index++) {
        if (rule != NEAREST_PILLOW)
            indices[index] = (int)((index + (rule == NEAREST_TORCH ? 0.0f : 0.5f)) * scale);
        if (indices[index] < 0 || indices[index] >= length)
            indices[index] = length - 1;
    }
}

static inline void pick_sized(uint8_t *to, ptrdiff_t to_stride, const uint8_t *from,
                              ptrdiff_t from_stride, const int *columns, int count, size_t size) {
    for (int x = 0; x < count; x++)
        memcpy(to + x * to_stride, from + columns[x] * from_stride, size);
}

Fault resize_nearest(Canvas *canvas, const Grid *source, const Grid *out, int item_size,
                     NearestRule rule) {
    int width = out->width;
    int *rows = canvas_scratch(canvas, ((size_t)out->height + width) * sizeof *rows);
    if (!rows)
        return NO_MEMORY;
    int *columns = rows + out->height;
    nearest_indices(rows, out->height, source->height, rule);
    nearest_indices(columns, width, source->width, rule);
    ptrdiff_t from_stride = source->item_stride, to_stride = out->item_stride;
    for (int y = 0; y < out->height; y++) {
        const uint8_t *from = source->data + rows[y] * source->row_stride;
        uint8_t *to = out->data + y * out->row_stride;
        /* A constant size turns each memcpy into one load and one store. */
        if (y > 0 && rows[y] == rows[y - 1] && to_stride == item_size)
            memmove(to, to - out->row_stride, (size_t)width * item_size);
        else if (item_size == 1)
            pick_sized(to, to_stride, from, from_stride, columns, width, 1);
        else if (item_size == 2)
            pick_sized(to, to_stride, from, from_stride, columns, width, 2);
        else if (item_size == 4)
            pick_sized(to, to_stride, from, from_stride, columns, width, 4);
        else
            pick_sized(to, to_stride, from, from_stride, columns, width, 8);
    }
    return NULL;
}

Fault step_nearest(Canvas *canvas, const Arguments *arguments) {
    const Pixels *image = &canvas->image;
    Planes result;
    TRY(canvas_prepare(canvas, arguments->nearest.height, arguments->nearest.width, &result));
    for (int channel = 0; channel < image->channels; channel++) {
        Grid source = {(uint8_t *)image->data + channel * image->channel_stride, image->height,
                       image->width, image->row_stride, image->pixel_stride};
        Grid out = {result.plane[channel], result.height, result.width, result.width, 1};
        TRY(resize_nearest(canvas, &source, &out, 1, NEAREST_PILLOW));
    }
    canvas_commit(canvas, &result);
    return NULL;
}
