/* Steps that mix each pixel with its neighbours. */
#include <math.h>
#include <string.h>

#include "steps.h"

/* Pillow approximates a Gaussian by this many box blurs along each axis. */
#define BOX_PASSES 3

/* Pillow's way with `factor`, or torch's if there is a `mix`. */
static Fault sharpen(Canvas *canvas, float factor, const Mix *mix) {
    TRY(canvas_settle(canvas));
    const Planes *planes = &canvas->planes;
    size_t width = planes->width, area = planes->area;
    if (width < 3 || planes->height < 3)
        return NULL;
    uint8_t *smoothed = canvas_scratch(canvas, area);
    if (!smoothed)
        return NO_MEMORY;
    for (int channel = 0; channel < planes->channels; channel++) {
        uint8_t *plane = planes->plane[channel];
        canvas->kernels->smooth(smoothed + width + 1, plane + width + 1, width,
                                area - 2 * width - 2);
        /* The border is not smoothed. */
        memcpy(smoothed, plane, width);
        memcpy(smoothed + area - width, plane + area - width, width);
        for (size_t row = width; row < area; row += width)
            memcpy(smoothed + row - 1, plane + row - 1, 2);
        if (mix)
            canvas->kernels->torch_mix(plane, smoothed, area, mix);
        else
            canvas->kernels->blend(plane, smoothed, area, factor);
    }
    return NULL;
}

Fault step_sharpness(Canvas *canvas, const Arguments *arguments) {
    float factor;
    TRY(blend_factor(arguments, &factor));
    return sharpen(canvas, factor, NULL);
}

Fault step_torch_sharpness(Canvas *canvas, const Arguments *arguments) {
    Mix mix;
    TRY(make_mix(arguments, &mix));
    mix.weight = mix.subtracted = 1;
    return sharpen(canvas, 0, &mix);
}

/* The radius of the box whose passes have the variance of the Gaussian, by Gwosdek and others'
 * "Theoretical foundations of Gaussian convolution by extended box filtering". The mix of float and
 * double is Pillow's, and decides the last bit of the weights. */
static float box_radius(float sigma) {
    float variance = sigma * sigma / BOX_PASSES;
    float whole = floor(((float)sqrt(12.0 * variance + 1.0) - 1.0) / 2.0);
    float excess = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    return whole + excess / (6 * (variance - (whole + 1) * (whole + 1)));
}

static Box make_box(float radius) {
    Box box = {(int)radius, (uint32_t)((1 << BOX_BITS) / (radius * 2 + 1)), 0};
    box.outer_weight = ((1 << BOX_BITS) - (2 * box.radius + 1) * box.inner_weight) / 2;
    return box;
}

static ptrdiff_t nearest_inside(int index, int length) {
    return index < 0 ? 0 : index < length ? index : length - 1;
}

/* A running sum, whose cost does not grow with the box. */
static void slide_box(uint8_t *out, const uint8_t *line, int length, ptrdiff_t stride,
                      const Box *box) {
    int radius = box->radius;
    uint32_t inner = 0;
    for (int index = -radius; index <= radius; index++)
        inner += line[nearest_inside(index, length) * stride];
    for (int index = 0; index < length; index++) {
        uint8_t before = line[nearest_inside(index - radius - 1, length) * stride];
        uint8_t after = line[nearest_inside(index + radius + 1, length) * stride];
        out[index * stride] = box_mean(box, inner, before + after);
        inner += after - line[nearest_inside(index - radius, length) * stride];
    }
}

/* `padded` has room for the plane with radius + 1 more pixels at both ends of each row. */
static void box_across(const Kernels *kernels, uint8_t *out, const uint8_t *plane, int height,
                       size_t width, const Box *box, uint8_t *padded) {
    size_t reach = box->radius + 1, stride = width + 2 * reach;
    for (int y = 0; y < height; y++, plane += width) {
        uint8_t *row = padded + y * stride;
        memcpy(row + reach, plane, width);
        for (size_t x = 0; x < reach; x++)
            row[x] = plane[0], row[reach + width + x] = plane[width - 1];
    }
    const uint8_t *rows[WIDEST_BOX + 2];
    for (int y = 0; y < height; y++) {
        for (size_t tap = 0; tap <= 2 * reach; tap++)
            rows[tap] = padded + y * stride + tap;
        kernels->box(out + y * width, width, rows, box);
    }
}

static void box_down(const Kernels *kernels, uint8_t *out, const uint8_t *plane, int height,
                     size_t width, const Box *box) {
    int reach = box->radius + 1;
    const uint8_t *rows[WIDEST_BOX + 2];
    for (int y = 0, count; y < height; y += count) {
        /* The rows that reach no edge are one run. */
        count = y == reach && height > 2 * reach ? height - 2 * reach : 1;
        for (int tap = 0; tap <= 2 * reach; tap++)
            rows[tap] = plane + nearest_inside(y - reach + tap, height) * width;
        kernels->box(out + y * width, count * width, rows, box);
    }
}

static Fault box_blur(Canvas *canvas, const Box *box, bool across) {
    Planes source = canvas->planes, result;
    int height = source.height, width = source.width;
    bool wide = 2 * box->radius + 1 > WIDEST_BOX;
    TRY(canvas_prepare(canvas, height, width, &result));
    uint8_t *padded = canvas_scratch(canvas, height * ((size_t)width + WIDEST_BOX + 1));
    if (!padded)
        return NO_MEMORY;
    for (int channel = 0; channel < source.channels; channel++) {
        uint8_t *out = result.plane[channel], *plane = source.plane[channel];
        if (wide && across)
            for (size_t row = 0; row < source.area; row += width)
                slide_box(out + row, plane + row, width, 1, box);
        else if (wide)
            for (int x = 0; x < width; x++)
                slide_box(out + x, plane + x, height, width, box);
        else if (across)
            box_across(canvas->kernels, out, plane, height, width, box, padded);
        else
            box_down(canvas->kernels, out, plane, height, width, box);
    }
    canvas_commit(canvas, &result);
    return NULL;
}

Fault step_blur(Canvas *canvas, const Arguments *arguments) {
    TRY(canvas_settle(canvas));
    for (int axis = 0; axis < 2; axis++) {
        if (!(fabsf(arguments->radius[axis]) <= 1000))
            return "a blur's radius must be at most 1000";
        float radius = box_radius(arguments->radius[axis]);
        Box box = make_box(radius);
        for (int pass = 0; radius != 0 && pass < BOX_PASSES; pass++)
            TRY(box_blur(canvas, &box, axis == 0));
    }
    return NULL;
}

static double bell(int distance, double sigma) {
    return exp(-0.5 * (distance / sigma) * (distance / sigma));
}

/* Rounding after each axis leaves a pixel within 1 of the true value and torchvision's is within
 * 1/2, so two whole numbers differ by at most 1. That leaves room to drop a negligible tail. */
static Fault gaussian_along(Canvas *canvas, int size, double sigma, bool across) {
    int reach = (int)fmin(size / 2, ceil(4 * sigma)), taps = 2 * reach + 2;
    int height = canvas->image.height, width = canvas->image.width;
    if (size < 1 || size % 2 == 0 || !(sigma > 0) || size / 2 >= (across ? width : height))
        return "a Gaussian needs a positive sigma, and an odd size below twice the image's";
    if (reach == 0)
        return NULL;
    Rectangle around = across ? (Rectangle){0, -reach, height, width + 2 * reach}
                              : (Rectangle){-reach, 0, height + 2 * reach, width};
    TRY(step_window(canvas, &(Arguments){.window = {around, {.mode = PAD_REFLECT}}}));
    Planes source = canvas->planes, result;
    TRY(canvas_prepare(canvas, height, width, &result));
    size_t weights_size = (size_t)taps * OUTPUT_GROUP * sizeof(int32_t);
    int32_t *weights = canvas_scratch(canvas, weights_size + taps * sizeof(uint8_t *));
    if (!weights)
        return NO_MEMORY;
    const uint8_t **rows = (const uint8_t **)(weights + (size_t)taps * OUTPUT_GROUP);
    double total = 0;
    for (int distance = -reach; distance <= reach; distance++)
        total += bell(distance, sigma);
    memset(weights, 0, weights_size);
    for (size_t tap = 0; tap < (size_t)taps - 1; tap++)
        weights[tap * OUTPUT_GROUP] =
            lround(bell((int)tap - reach, sigma) / total * (1 << WEIGHT_BITS));
    canvas->kernels->pack_weights(weights, taps);
    for (int channel = 0; channel < source.channels; channel++) {
        for (size_t tap = 0; tap < (size_t)taps; tap++) /* the last weighs zero */
            rows[tap] = source.plane[channel] + tap % (taps - 1) * (across ? 1 : width);
        for (size_t y = 0; y < (size_t)height; y++)
            canvas->kernels->vertical(result.plane[channel] + y * width, width, rows,
                                      y * source.width, weights, taps);
    }
    canvas_commit(canvas, &result);
    return NULL;
}

Fault step_gaussian(Canvas *canvas, const Arguments *arguments) {
    for (int axis = 0; axis < 2; axis++)
        TRY(gaussian_along(canvas, arguments->gaussian.size[axis], arguments->gaussian.sigma[axis],
                           axis == 0));
    return NULL;
}
