/* The reference that the vector kernels must equal. All of these are exact in their extent. */
#include "kernels.h"

#include <math.h>

static void split(uint8_t *const planes[3], const uint8_t *pixels, size_t count, int size) {
    for (size_t x = 0; x < count; x++, pixels += size)
        for (int channel = 0; channel < 3; channel++)
            planes[channel][x] = pixels[channel];
}

static void merge(uint8_t *pixels, uint8_t *const planes[3], size_t count, int size) {
    for (size_t x = 0; x < count; x++, pixels += size) {
        pixels[size - 1] = 255;
        for (int channel = 0; channel < 3; channel++)
            pixels[channel] = planes[channel][x];
    }
}

static void reverse(uint8_t *out, const uint8_t *bytes, size_t count) {
    for (size_t x = 0; x < count; x++)
        out[x] = bytes[count - 1 - x];
}

static void pack_weights(int32_t *values, size_t taps) {
    (void)values, (void)taps;
}

static uint8_t to_byte(int32_t sum) {
    return sum < 0 ? 0 : sum >> WEIGHT_BITS > 255 ? 255 : (uint8_t)(sum >> WEIGHT_BITS);
}

static void horizontal(uint8_t *const out[3], uint8_t *const rows[3], int channels,
                       const Weights *weights) {
    for (int channel = 0; channel < channels; channel++) {
        for (int x = 0; x < weights->count; x++) {
            const uint8_t *pixels = rows[channel] + weights->first[x];
            const int32_t *values = weights_of(weights, x);
            int32_t sum = WEIGHT_HALF;
            for (size_t tap = 0; tap < (size_t)weights->used[x]; tap++)
                sum += pixels[tap] * values[tap * OUTPUT_GROUP];
            out[channel][x] = to_byte(sum);
        }
    }
}

static void vertical(uint8_t *out, size_t count, const uint8_t *const *rows, size_t offset,
                     const int32_t *weights, int taps) {
    for (size_t x = 0; x < count; x++) {
        int32_t sum = WEIGHT_HALF;
        for (size_t tap = 0; tap < (size_t)taps; tap++)
            sum += rows[tap][offset + x] * weights[tap * OUTPUT_GROUP];
        out[x] = to_byte(sum);
    }
}

static void look_up(uint8_t *bytes, size_t count, const uint8_t table[256]) {
    for (size_t x = 0; x < count; x++)
        bytes[x] = table[bytes[x]];
}

static void grey(uint8_t *out, uint8_t *const planes[3], size_t count) {
    for (size_t x = 0; x < count; x++)
        out[x] = LUMA(planes[0][x], planes[1][x], planes[2][x]);
}

static void blend(uint8_t *bytes, const uint8_t *base, size_t count, float factor) {
    for (size_t x = 0; x < count; x++)
        bytes[x] = blend_byte(bytes[x], base[x], factor);
}

/* For each sixth of the colour circle, the channels from the highest to the lowest. */
static const int SECTORS[6][3] = {{0, 1, 2}, {1, 0, 2}, {1, 2, 0}, {2, 1, 0}, {2, 0, 1}, {0, 2, 1}};

/* A hue that is a whole number of 255ths comes out one lower in Pillow if float32 rounds it down,
 * so these steps keep its roundings. The last sector counts from -1, not from 5. */
static int hue_of(int sector, int high, int middle, int low) {
    float fall = (float)(high - middle) / (high - low);
    float sixths = sector % 2 ? (sector == 5 ? -1 : sector) + fall : sector + 1 - fall;
    return (int)((sixths / 6 + (sixths < 0)) * 255);
}

/* The way back from HSV never meets a tie, so integers give Pillow's bytes. */
static void shift_hue(uint8_t *const planes[3], size_t count, int shift) {
    for (size_t x = 0; x < count; x++) {
        int sector = -1, high, middle, low;
        do {
            const int *order = SECTORS[++sector];
            high = planes[order[0]][x], middle = planes[order[1]][x], low = planes[order[2]][x];
        } while (high < middle || middle < low);
        if (high == low)
            continue;
        int saturation = 255 * (high - low) / high;
        int position = (hue_of(sector, high, middle, low) + shift) % 256 * 6;
        sector = position / 255 % 6;
        int fall = sector % 2 ? position % 255 : 255 - position % 255;
        planes[SECTORS[sector][0]][x] = high;
        planes[SECTORS[sector][1]][x] = high - (high * saturation * fall + 32512) / 65025;
        planes[SECTORS[sector][2]][x] = high - (high * saturation + 127) / 255;
    }
}

/* A thirteenth is never near a half, so integers round as Pillow's floats do. */
static void smooth(uint8_t *out, const uint8_t *centre, ptrdiff_t stride, size_t count) {
    for (size_t x = 0; x < count; x++, centre++) {
        int sum = 4 * *centre + 6;
        for (ptrdiff_t row = -stride; row <= stride; row += stride)
            sum += centre[row - 1] + centre[row] + centre[row + 1];
        out[x] = sum / 13;
    }
}

static void box(uint8_t *out, size_t count, const uint8_t *const *rows, const Box *box) {
    int last = 2 * box->radius + 2;
    for (size_t x = 0; x < count; x++) {
        uint32_t inner = 0;
        for (int tap = 1; tap < last; tap++)
            inner += rows[tap][x];
        out[x] = box_mean(box, inner, rows[0][x] + rows[last][x]);
    }
}

static uint8_t interpolate(const Warp *warp, int channel, double x, double y) {
    ptrdiff_t stride = warp->stride, left = (ptrdiff_t)floor(x), top = (ptrdiff_t)floor(y);
    const uint8_t *at = warp->planes[channel] + (top - 1) * stride + left;
    double across = x - left, down = y - top, rows[4];
    for (int row = 0; row < 4; row++, at += stride)
        rows[row] = warp->bicubic ? CUBIC(mul_add, at[-1], at[0], at[1], at[2], across)
                                  : LINEAR(mul_add, at[0], at[1], across);
    return truncate_to_byte(warp->bicubic ? CUBIC(mul_add, rows[0], rows[1], rows[2], rows[3], down)
                                          : LINEAR(mul_add, rows[1], rows[2], down));
}

static void warp(uint8_t *const out[3], int count, int y, const Warp *warp) {
    const double *matrix = warp->matrix;
    for (int x = 0; x < count; x++) {
        double u = mul_add(matrix[0], x + 0.5, matrix[1] * (y + 0.5)) + matrix[2];
        double v = mul_add(matrix[3], x + 0.5, matrix[4] * (y + 0.5)) + matrix[5];
        bool inside = u >= 0 && u < warp->width && v >= 0 && v < warp->height;
        for (int channel = 0; channel < warp->channels; channel++)
            out[channel][x] =
                inside ? interpolate(warp, channel, u - 0.5, v - 0.5) : warp->fill[channel];
    }
}

static void standardize(float *out, const float *values, size_t count, const Formula *formula) {
    for (size_t x = 0; x < count; x++)
        out[x] = (values[x] - formula->mean[x % 3]) / formula->std[x % 3];
}

static void torch_grey(uint8_t *out, uint8_t *const planes[3], size_t count) {
    for (size_t x = 0; x < count; x++)
        out[x] = TORCH_LUMA(fmaf, , planes[0][x], planes[1][x], planes[2][x]);
}

static void torch_mix(uint8_t *bytes, const uint8_t *base, size_t count, const Mix *mix) {
    for (size_t x = 0; x < count; x++)
        bytes[x] = mix_byte(bytes[x], base[x], mix);
}

/* Each operation is one of torchvision's passes over the image, and rounds to float32. */
static void torch_hue(uint8_t *const planes[3], size_t count, float turn) {
    for (size_t x = 0; x < count; x++) {
        float rgb[3] = {planes[0][x] * TO_UNIT, planes[1][x] * TO_UNIT, planes[2][x] * TO_UNIT};
        float high = fmaxf(fmaxf(rgb[0], rgb[1]), rgb[2]);
        float range = high - fminf(fminf(rgb[0], rgb[1]), rgb[2]);
        if (range == 0)
            continue;
        int top = rgb[0] == high ? 0 : rgb[1] == high ? 1 : 2;
        float sixths =
            (high - rgb[(top + 2) % 3]) / range + 2 * top - (high - rgb[(top + 1) % 3]) / range;
        float hue = sixths * (float)(1.0 / 6) + 1;
        hue = hue - floorf(hue) + turn;
        sixths = (hue - floorf(hue)) * 6;
        int sector = (int)sixths % 6;
        float saturation = range / high, past = saturation * (sixths - floorf(sixths));
        float middle = sector % 2 ? 1 - past : past + (1 - saturation);
        planes[SECTORS[sector][0]][x] = truncate_to_byte(high * FROM_UNIT);
        planes[SECTORS[sector][1]][x] = truncate_to_byte(middle * high * FROM_UNIT);
        planes[SECTORS[sector][2]][x] = truncate_to_byte((1 - saturation) * high * FROM_UNIT);
    }
}

/* In pixels. Whatever lies far outside the source is brought into its margin. */
static float source_position(const Sampling *sampling, const float *matrix, float x, float y,
                             int length) {
    float sum = sampling->fused ? fmaf(y, matrix[1], x * matrix[0]) : y * matrix[1] + x * matrix[0];
    float at = fmaf(sum + matrix[2] + 1, length * 0.5f, -0.5f);
    at = fmaxf(-WARP_MARGIN, fminf(at, length));
    return sampling->bilinear ? at : rintf(at);
}

static void torch_sample(uint8_t *const out[3], int count, float y, const Sampling *sampling) {
    for (int x = 0; x < count; x++) {
        float centred = x + (1 - count) * 0.5f;
        float u = source_position(sampling, sampling->matrix, centred, y, sampling->width);
        float v = source_position(sampling, sampling->matrix + 3, centred, y, sampling->height);
        int left = floorf(u), top = floorf(v);
        float across[2] = {1 - (u - left), u - left}, down[2] = {1 - (v - top), v - top};
        float values[3] = {0}, covered = 0;
        for (int corner = 0; corner < 4; corner++) {
            int column = left + corner % 2, row = top + corner / 2;
            if (column < 0 || column >= sampling->width || row < 0 || row >= sampling->height)
                continue;
            float weight = down[corner / 2] * across[corner % 2];
            covered += weight;
            for (int channel = 0; channel < sampling->channels; channel++)
                values[channel] = fmaf(sampling->planes[channel][row * sampling->stride + column],
                                       weight, values[channel]);
        }
        for (int channel = 0; channel < sampling->channels; channel++) {
            float fill = sampling->fill[channel], value = values[channel];
            if (sampling->filled)
                value = (value - fill) * covered + fill;
            out[channel][x] = truncate_to_byte(rintf(value));
        }
    }
}

const Kernels scalar_kernels = {
    "scalar", split,       merge,      reverse,   pack_weights, horizontal,   vertical,
    look_up,  grey,        blend,      shift_hue, smooth,       box,          warp,
    NULL,     standardize, torch_grey, torch_mix, torch_hue,    torch_sample,
};
