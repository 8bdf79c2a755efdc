/* The order of the floating-point operations here decides the last bit of a weight, and with it
 * whether the pixels equal Pillow's. */
#include "weights.h"

#include <stdlib.h>

#include "rounding.h"

#define PI 3.14159265358979323846

static double filter_radius(Filter filter) {
    static const double radii[FILTERS] = {[FILTER_BILINEAR] = 1,
                                          [FILTER_BICUBIC] = 2,
                                          [FILTER_LANCZOS] = 3,
                                          [FILTER_BOX] = 0.5,
                                          [FILTER_HAMMING] = 1};
    return radii[filter];
}

static double sinc(double x) {
    return x == 0.0 ? 1.0 : sin(x * PI) / (x * PI);
}

static double filter_at(Filter filter, double distance) {
    double x = fabs(distance);
    if (filter == FILTER_BOX) /* a pixel on the border of two boxes belongs to the earlier one */
        return x < 0.5 || distance == 0.5;
    if (x >= filter_radius(filter))
        return 0.0;
    if (filter == FILTER_BILINEAR)
        return 1.0 - x;
    if (filter == FILTER_LANCZOS)
        return sinc(x) * sinc(x / 3);
    if (filter == FILTER_HAMMING) /* Pillow's two constants are floats, whose sum is not quite 1 */
        return x == 0.0 ? 1.0 : sinc(x) * mul_add(0.46f, cos(x * PI), 0.54f);
    /* Keys' cubic with a = -1/2. */
    return x < 1.0 ? mul_add(mul_add(1.5, x, -2.5) * x, x, 1.0)
                   : mul_add(mul_add(x - 5.0, x, 8.0), x, -4.0) * -0.5;
}

typedef struct {
    double centre;
    int first, count;
} Footprint;

static Footprint footprint(const Axis *axis, Filter filter, int resized_index) {
    if (axis->scale == 1.0 && axis->shift == 0.0 && resized_index < axis->length)
        return (Footprint){resized_index + 0.5, resized_index, 1};
    double reach = filter_radius(filter) * (axis->scale > 1.0 ? axis->scale : 1.0);
    double centre = axis->shift + (resized_index + 0.5) * axis->scale;
    double low = centre - reach + 0.5, high = centre + reach + 0.5;
    int first = low < 0 ? 0 : low < axis->length ? (int)low : axis->length - 1;
    int end = high < axis->length ? (int)high : axis->length;
    return (Footprint){centre, first, end - first};
}

static void real_weights(const Axis *axis, Filter filter, Footprint at, double *out) {
    double squeeze = axis->scale > 1.0 ? 1.0 / axis->scale : 1.0, total = 0.0;
    for (int tap = 0; tap < at.count; tap++) {
        out[tap] = filter_at(filter, (at.first + tap - at.centre + 0.5) * squeeze);
        total += out[tap];
    }
    for (int tap = 0; tap < at.count && total != 0.0; tap++)
        out[tap] /= total;
}

/* The most fraction bits at which every weight of the axis, cropped away or not, fits an int16. */
static int torch_bits(const Axis *axis, Filter filter, double *scratch) {
    double largest = 0.0;
    for (int index = 0; index < axis->resized; index++) {
        Footprint at = footprint(axis, filter, index);
        real_weights(axis, filter, at, scratch);
        for (int tap = 0; tap < at.count; tap++)
            largest = scratch[tap] > largest ? scratch[tap] : largest;
    }
    int bits = WEIGHT_BITS;
    while (bits > 0 && largest * (1 << bits) + 0.5 >= 32768.0)
        bits--;
    return bits;
}

static void set_output(Weights *weights, const Axis *axis, int output, Footprint at,
                       const double *real, int bits) {
    int first = axis->mirror_source ? axis->length - at.first - at.count : at.first;
    weights->first[output] = axis->offset + first;
    weights->used[output] = at.count;
    for (int tap = 0; tap < at.count; tap++) {
        double scaled = real[axis->mirror_source ? at.count - 1 - tap : tap] * (1 << bits);
        int32_t fixed = (int32_t)(scaled + copysign(0.5, scaled)) * (1 << (WEIGHT_BITS - bits));
        weights_of(weights, output)[(size_t)tap * OUTPUT_GROUP] = fixed;
    }
}

static int lower(int a, int b) {
    return a < b ? a : b;
}

static int higher(int a, int b) {
    return a > b ? a : b;
}

/* Footprints move one way, so of any stretch of outputs the first and last bound them all. */
static void find_windows(Weights *weights, int padded) {
    int *first = weights->first, last = weights->count - 1;
    weights->begin = lower(first[0], first[last]);
    weights->end = higher(first[0] + weights->used[0], first[last] + weights->used[last]);
    for (int output = 0; output < padded; output++)
        first[output] = output <= last ? first[output] - weights->begin : first[last];
    for (const int *group = first; group < first + padded; group += OUTPUT_GROUP)
        weights->group_span = higher(weights->group_span, abs(group[OUTPUT_GROUP - 1] - group[0]));
    int eight = 0, four = 0;
    for (const int *group = first; group < first + padded; group += 8) {
        eight = higher(eight, abs(group[7] - group[0]));
        four = higher(four, higher(abs(group[3] - group[0]), abs(group[7] - group[4])));
    }
    weights->spread = eight < 15 ? SPREAD_NARROW : four < 15 ? SPREAD_WIDE : SPREAD_SCATTERED;
    int others = weights->spread == SPREAD_NARROW ? 7 : 3;
    for (int output = 0; output < padded; output++) {
        int start = lower(first[output & ~others], first[output | others]);
        weights->starts[output / 4] = start;
        weights->picks[output] = (uint32_t)(first[output] - start) * 0x10001 + PICK_FIRST_TWO;
    }
}

bool weights_build(Weights *weights, const Axis *axis, Filter filter, bool like_torch) {
    *weights = (Weights){.count = axis->count, .taps = 1};
    for (int index = 0; index < axis->count; index++)
        weights->taps = higher(weights->taps, footprint(axis, filter, axis->start + index).count);
    weights->taps += weights->taps % 2;
    size_t padded = weights_groups(weights) * OUTPUT_GROUP;
    weights->values = calloc(padded, ((size_t)weights->taps + 4) * sizeof(int32_t));
    double *real = malloc((size_t)axis->length * sizeof(double));
    bool allocated = weights->values && real;
    if (allocated) {
        weights->first = weights->values + padded * weights->taps;
        weights->used = weights->first + padded;
        weights->starts = weights->used + padded;
        weights->picks = (uint32_t *)weights->starts + padded;
        int bits = like_torch ? torch_bits(axis, filter, real) : WEIGHT_BITS;
        for (int index = 0; index < axis->count; index++) {
            Footprint at = footprint(axis, filter, axis->start + index);
            real_weights(axis, filter, at, real);
            int output = axis->mirror_output ? axis->count - 1 - index : index;
            set_output(weights, axis, output, at, real, bits);
        }
        find_windows(weights, (int)padded);
    }
    free(real);
    return allocated;
}

void weights_free(Weights *weights) {
    free(weights->values);
}
