#include "convert.h"

#include <string.h>

void converter_init(Converter *converter, const Kernels *kernels, const Target *target,
                    size_t height, size_t width, uint8_t *scratch) {
    *converter =
        (Converter){.kernels = kernels, .target = target, .height = height, .width = width};
    for (int plane = 0; plane < 3; plane++) {
        converter->planes[plane] = scratch + plane * (width + ROW_SLACK);
        if (!target->formula)
            continue;
        Formula *formula = &converter->formulas[plane];
        formula->coarse = target->formula[0];
        formula->fine = target->formula[1];
        for (int lane = 0; lane < FORMULA_PERIOD; lane++) {
            int channel = target->planar ? plane : lane % 3;
            formula->mean[lane] = target->formula[2 + channel];
            formula->std[lane] = target->formula[5 + channel];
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

static void write_run(const Converter *converter, size_t position, const uint8_t *bytes,
                      size_t count, int plane) {
    const Target *target = converter->target;
    size_t size = target->item_size, done = 0;
    uint8_t *out = target->data + position * size;
    if (!target->table) {
        memcpy(out, bytes, count);
        return;
    }
    if (target->formula && converter->kernels->normalize)
        done = converter->kernels->normalize(out, size, bytes, count, &converter->formulas[plane]);
    look_up(out, size, bytes, done, count, target->table + plane * 256 * size, !target->planar);
}

void convert_row(const Converter *converter, size_t y, const uint8_t *row) {
    size_t width = converter->width;
    if (!converter->target->planar) {
        write_run(converter, y * width * 3, row, width * 3, 0);
        return;
    }
    converter->kernels->split(converter->planes, row, width);
    for (int plane = 0; plane < 3; plane++)
        write_run(converter, (plane * converter->height + y) * width, converter->planes[plane],
                  width, plane);
}
