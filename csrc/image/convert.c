#include "convert.h"

#include <string.h>

/* In place of a channel's number. */
#define INTERLEAVED 3

void format_set_formula(Format *format, const float numbers[8]) {
    format->has_formulas = true;
    for (int run = 0; run <= INTERLEAVED; run++) {
        Formula *formula = &format->formulas[run];
        formula->coarse = numbers[0];
        formula->fine = numbers[1];
        for (int lane = 0; lane < FORMULA_PERIOD; lane++) {
            int channel = run == INTERLEAVED ? lane % 3 : run;
            formula->mean[lane] = numbers[2 + channel];
            formula->std[lane] = numbers[5 + channel];
        }
    }
}

static inline void look_up_sized(uint8_t *out, size_t size, const uint8_t *bytes, size_t at,
                                 size_t count, const uint8_t *table, bool interleaved) {
    if (interleaved)
        for (size_t channel = at % 3; at < count; at++, channel = channel == 2 ? 0 : channel + 1)
            memcpy(out + at * size, table + (channel * 256 + bytes[at]) * size, size);
    else
        for (; at < count; at++)
            memcpy(out + at * size, table + bytes[at] * size, size);
}

/* A constant size turns each memcpy into one load and one store. */
static void look_up(uint8_t *out, size_t size, const uint8_t *bytes, size_t at, size_t count,
                    const uint8_t *table, bool interleaved) {
    if (size == 1)
        look_up_sized(out, 1, bytes, at, count, table, interleaved);
    else if (size == 2)
        look_up_sized(out, 2, bytes, at, count, table, interleaved);
    else if (size == 4)
        look_up_sized(out, 4, bytes, at, count, table, interleaved);
    else
        look_up_sized(out, 8, bytes, at, count, table, interleaved);
}

static void write_run(const Kernels *kernels, const Format *format, uint8_t *out,
                      const uint8_t *bytes, size_t count, int channel) {
    size_t size = format->item_size, done = 0;
    if (!format->table) {
        memcpy(out, bytes, count);
        return;
    }
    if (format->has_formulas && kernels->normalize)
        done = kernels->normalize(out, size, bytes, count, &format->formulas[channel]);
    look_up(out, size, bytes, done, count, format->table + channel % INTERLEAVED * 256 * size,
            channel == INTERLEAVED);
}

static void write_interleaved(const Kernels *kernels, const Format *format, uint8_t *out,
                              const Planes *planes) {
    enum { PIECE = 1024 };
    uint8_t pixels[3 * PIECE + SLACK], *piece[3];
    for (size_t done = 0; done < planes->area; done += PIECE) {
        size_t count = planes->area - done < PIECE ? planes->area - done : PIECE;
        planes_at(planes, done, piece);
        kernels->merge(pixels, piece, count, 3);
        write_run(kernels, format, out + 3 * done * format->item_size, pixels, 3 * count,
                  INTERLEAVED);
    }
}

static size_t items_per_pixel(const Canvas *canvas, const Format *format) {
    return format->layout == LAYOUT_RGBX && canvas->channels == 3 ? 4 : canvas->channels;
}

Fault write_image(Canvas *canvas, const Format *format, uint8_t *out, size_t size) {
    TRY(canvas_settle(canvas));
    const Planes *planes = &canvas->planes;
    size_t plane_size = planes->area * format->item_size, items = items_per_pixel(canvas, format);
    if (size != items * plane_size)
        return "the output does not have the size of the result";
    if (format->layout == LAYOUT_CHW || items == 1)
        for (int channel = 0; channel < canvas->channels; channel++)
            write_run(canvas->kernels, format, out + channel * plane_size, planes->plane[channel],
                      planes->area, channel);
    else if (format->table)
        write_interleaved(canvas->kernels, format, out, planes);
    else
        canvas->kernels->merge(out, planes->plane, planes->area, items);
    return NULL;
}

static inline void copy_sized(uint8_t *to, size_t to_stride, const uint8_t *from,
                              size_t from_stride, size_t count, size_t size) {
    for (size_t x = 0; x < count; x++)
        memcpy(to + x * to_stride, from + x * from_stride, size);
}

Fault erase(const Canvas *canvas, const Format *format, uint8_t *out, Rectangle area,
            const uint8_t *values, size_t size) {
    const Planes *planes = &canvas->planes;
    if (area.top < 0 || area.left < 0 || area.height < 0 || area.width < 0 ||
        area.height > planes->height - area.top || area.width > planes->width - area.left)
        return "the erased box leaves the image";
    size_t item = format->item_size, channels = canvas->channels, width = area.width;
    size_t box_size = area.height * width * item;
    bool each_pixel = size == channels * box_size, planar = format->layout == LAYOUT_CHW;
    if (!each_pixel && size != item && size != channels * item)
        return "erasing takes one value, one for each channel, or one for each element";
    size_t from_stride = each_pixel ? item : 0;
    size_t to_stride = planar ? item : items_per_pixel(canvas, format) * item;
    for (size_t channel = 0; box_size && channel < channels; channel++) {
        const uint8_t *from = values + (size == item ? 0 : channel * (size / channels));
        uint8_t *to = out + channel * (planar ? planes->area : 1) * item +
                      ((size_t)area.top * planes->width + area.left) * to_stride;
        for (size_t y = 0; y < (size_t)area.height; y++) {
            uint8_t *row = to + y * planes->width * to_stride;
            if (item == sizeof(float)) /* the common case, with a constant size */
                copy_sized(row, to_stride, from, from_stride, width, sizeof(float));
            else
                copy_sized(row, to_stride, from, from_stride, width, item);
            from += width * from_stride;
        }
    }
    return NULL;
}
