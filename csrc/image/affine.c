/* Affine transforms, and with them rotations. The matrix maps output to source coordinates. */
#include <math.h>

#include "nearest.h"
#include "steps.h"

static Fault interpolated(Canvas *canvas, const Arguments *arguments) {
    int height = canvas->image.height, width = canvas->image.width, margin = WARP_MARGIN;
    Rectangle around = {-margin, -margin, height + 2 * margin, width + 2 * margin};
    TRY(step_window(canvas, &(Arguments){.window = {around, {.mode = PAD_EDGE}}}));
    Planes result;
    TRY(canvas_prepare(canvas, arguments->affine.height, arguments->affine.width, &result));
    Warp warp = {.channels = result.channels,
                 .height = height,
                 .width = width,
                 .stride = around.width,
                 .bicubic = arguments->affine.resample == RESAMPLE_BICUBIC};
    for (int index = 0; index < 6; index++)
        warp.matrix[index] = arguments->affine.matrix[index];
    for (int channel = 0; channel < 3; channel++) {
        warp.planes[channel] = canvas->planes.plane[channel] + margin * warp.stride + margin;
        warp.fill[channel] = arguments->affine.fill[channel];
    }
    for (int y = 0; y < result.height; y++) {
        uint8_t *rows[3];
        planes_at(&result, (size_t)y * result.width, rows);
        canvas->kernels->warp(rows, result.width, y, &warp);
    }
    canvas_commit(canvas, &result);
    return NULL;
}

/* Pillow finds nearest pixels in three ways, which round differently: along each axis apart if the
 * matrix only scales and shifts, else in 16.16 fixed point if that fits, else in doubles. The two
 * functions below write a row's offsets in the source, or `outside`. */

static bool fits_fixed_point(const double *matrix, int height, int width) {
    for (int corner = 0; corner < 4; corner++)
        for (const double *row = matrix; row < matrix + 6; row += 3)
            if (!(fabs(corner % 2 * width * row[0] + corner / 2 * height * row[1] + row[2]) <
                  32768))
                return false;
    return true;
}

static uint32_t to_fixed(double value) {
    return (uint32_t)(int64_t)floor(value * 65536 + 0.5);
}

static void fixed_offsets(int *offsets, int count, int y, const double *matrix,
                          const Planes *source) {
    uint32_t u = to_fixed(matrix[2] + matrix[0] * 0.5 + matrix[1] * 0.5) + y * to_fixed(matrix[1]);
    uint32_t v = to_fixed(matrix[5] + matrix[3] * 0.5 + matrix[4] * 0.5) + y * to_fixed(matrix[4]);
    uint32_t u_step = to_fixed(matrix[0]), v_step = to_fixed(matrix[3]);
    uint32_t height = source->height, width = source->width, outside = source->area;
    for (int x = 0; x < count; x++, u += u_step, v += v_step) {
        uint32_t column = (int32_t)u >> 16, row = (int32_t)v >> 16;
        offsets[x] = ((column < width) & (row < height)) ? row * width + column : outside;
    }
}

static void real_offsets(int *offsets, int count, double u, double v, const double *matrix,
                         const Planes *source) {
    for (int x = 0; x < count; x++, u += matrix[0], v += matrix[3]) {
        bool inside = u >= 0 && u < source->width && v >= 0 && v < source->height;
        offsets[x] = inside ? (int)v * source->width + (int)u : (int)source->area;
    }
}

static Fault nearest(Canvas *canvas, const Arguments *arguments) {
    const double *matrix = arguments->affine.matrix;
    TRY(canvas_settle(canvas));
    Planes source = canvas->planes, result;
    TRY(canvas_prepare(canvas, arguments->affine.height, arguments->affine.width, &result));
    int height = result.height, width = result.width;
    int *offsets = canvas_scratch(canvas, (2 * (size_t)width + height) * sizeof *offsets);
    if (!offsets)
        return NO_MEMORY;
    /* The byte after each plane stands for everything outside it. */
    for (int channel = 0; channel < source.channels; channel++)
        source.plane[channel][source.area] = arguments->affine.fill[channel];

    bool upright = matrix[1] == 0 && matrix[3] == 0,
         fixed = fits_fixed_point(matrix, height, width);
    int *columns = offsets + width, *rows = columns + width;
    stepped_indices(columns, width, matrix[2], matrix[0], source.width);
    stepped_indices(rows, height, matrix[5], matrix[4], source.height);
    double u = matrix[2] + matrix[1] * 0.5 + matrix[0] * 0.5;
    double v = matrix[5] + matrix[4] * 0.5 + matrix[3] * 0.5;
    for (int y = 0; y < height; y++, u += matrix[1], v += matrix[4]) {
        if (upright)
            for (int x = 0, start = rows[y] * source.width; x < width; x++)
                offsets[x] = (start | columns[x]) < 0 ? (int)source.area : start + columns[x];
        else if (fixed)
            fixed_offsets(offsets, width, y, matrix, &source);
        else
            real_offsets(offsets, width, u, v, matrix, &source);
        for (int channel = 0; channel < source.channels; channel++) {
            const uint8_t *from = source.plane[channel];
            uint8_t *to = result.plane[channel] + (size_t)y * width;
            for (int x = 0; x < width; x++)
                to[x] = from[offsets[x]];
        }
    }
    canvas_commit(canvas, &result);
    return NULL;
}

Fault step_affine(Canvas *canvas, const Arguments *arguments) {
    for (int index = 0; index < 6; index++)
        if (!(fabs(arguments->affine.matrix[index]) < 1e12))
            return "an affine matrix must hold finite numbers below 1e12";
    canvas_admit(canvas, arguments->affine.fill);
    int resample = arguments->affine.resample;
    if (resample == RESAMPLE_BILINEAR || resample == RESAMPLE_BICUBIC)
        return interpolated(canvas, arguments);
    return resample == RESAMPLE_NEAREST ? nearest(canvas, arguments) : "unknown resampling filter";
}

Fault step_torch_affine(Canvas *canvas, const Arguments *arguments) {
    int height = canvas->image.height, width = canvas->image.width, margin = WARP_MARGIN;
    Sampling sampling = {.height = height,
                         .width = width,
                         .stride = width + 2 * margin,
                         .fused = arguments->sampling.fused,
                         .bilinear = arguments->sampling.bilinear,
                         .filled = arguments->sampling.filled};
    for (int index = 0; index < 6; index++)
        if (!(fabsf(sampling.matrix[index] = arguments->sampling.matrix[index]) < 1e12))
            return "an affine matrix must hold finite numbers below 1e12";
    /* Beyond that, float32 no longer holds the half of every coordinate. */
    if ((height | width | arguments->sampling.height | arguments->sampling.width) >> 22)
        return "the sides of torch's affine map must be from 1 to 2^22";
    canvas_admit(canvas, arguments->sampling.fill);
    Rectangle around = {-margin, -margin, height + 2 * margin, sampling.stride};
    TRY(step_window(canvas, &(Arguments){.window = {around, {.mode = PAD_CONSTANT}}}));
    Planes result;
    TRY(canvas_prepare(canvas, arguments->sampling.height, arguments->sampling.width, &result));
    sampling.channels = result.channels;
    for (int channel = 0; channel < 3; channel++) {
        sampling.planes[channel] =
            canvas->planes.plane[channel] + margin * sampling.stride + margin;
        sampling.fill[channel] = arguments->sampling.fill[channel];
    }
    for (int y = 0; y < result.height; y++) {
        uint8_t *rows[3];
        planes_at(&result, (size_t)y * result.width, rows);
        canvas->kernels->torch_sample(rows, result.width, y + (1 - result.height) * 0.5f,
                                      &sampling);
    }
    canvas_commit(canvas, &result);
    return NULL;
}
