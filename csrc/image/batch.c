#include "batch.h"

static Pixels image_at(const Batch *batch, size_t sample) {
    int64_t index = batch->indices[sample];
    Pixels image = batch->first;
    image.data += (index < 0 ? index + batch->available : index) * batch->stride;
    return image;
}

/* Shuffled images lie far apart, and are too short for the processor to read ahead by itself. */
static void prefetch(const Pixels *image) {
    ptrdiff_t size = image->height * image->row_stride;
    for (ptrdiff_t at = 0; at < size && at < 4096; at += 64)
        __builtin_prefetch(image->data + at);
}

static Fault place(Canvas *canvas, const Batch *batch, Placement placement) {
    Arguments arguments; /* not zeroed: it is large, and a step reads only its own member */
    arguments.window.area = (Rectangle){placement.top, placement.left, batch->height, batch->width};
    arguments.window.padding = batch->padding;
    TRY(step_window(canvas, &arguments));
    for (arguments.horizontal = 0; arguments.horizontal < 2; arguments.horizontal++)
        if (arguments.horizontal ? placement.flip_horizontal : placement.flip_vertical)
            TRY(step_flip(canvas, &arguments));
    return NULL;
}

Fault render_batch(Canvas *canvas, const Batch *batch, const Format *format, uint8_t *out,
                   size_t row_size) {
    for (size_t sample = 0; sample < batch->count; sample++, out += row_size) {
        Pixels image = image_at(batch, sample);
        canvas_begin(canvas, &image);
        if (sample + 1 < batch->count) {
            image = image_at(batch, sample + 1);
            prefetch(&image);
        }
        if (batch->placements)
            TRY(place(canvas, batch, batch->placements[sample]));
        TRY(write_image(canvas, format, out, row_size));
        if (batch->erased)
            TRY(erase(canvas, format, out, batch->erased[sample], batch->values,
                      batch->values_size));
    }
    return NULL;
}
