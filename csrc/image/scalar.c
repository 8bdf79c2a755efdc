/* The reference that the vector kernels must equal. */
#include "kernels.h"

static uint8_t to_byte(int32_t sum) {
    return sum < 0 ? 0 : sum >> WEIGHT_BITS > 255 ? 255 : (uint8_t)(sum >> WEIGHT_BITS);
}

static void horizontal(uint8_t *out, const uint8_t *row, const Weights *weights) {
    for (int x = 0; x < weights->count; x++) {
        const uint8_t *pixel = row + 3 * (size_t)weights->first[x];
        const int32_t *weight = weights->values + weight_index(weights, x, 0);
        int32_t sums[3] = {WEIGHT_HALF, WEIGHT_HALF, WEIGHT_HALF};
        for (int tap = 0; tap < weights->used[x]; tap++, pixel += 3, weight += 8)
            for (int channel = 0; channel < 3; channel++)
                sums[channel] += pixel[channel] * *weight;
        for (int channel = 0; channel < 3; channel++)
            *out++ = to_byte(sums[channel]);
    }
}

static void vertical(uint8_t *out, size_t bytes, const uint8_t *const *rows, const int32_t *weights,
                     int taps) {
    for (size_t at = 0; at < bytes; at++) {
        int32_t sum = WEIGHT_HALF;
        for (int tap = 0; tap < taps; tap++)
            sum += rows[tap][at] * weights[8 * (size_t)tap];
        out[at] = to_byte(sum);
    }
}

static void split(uint8_t *const planes[3], const uint8_t *row, size_t pixels) {
    for (int channel = 0; channel < 3; channel++)
        for (size_t x = 0; x < pixels; x++)
            planes[channel][x] = row[3 * x + channel];
}

const Kernels scalar_kernels = {"scalar", horizontal, vertical, split, NULL};
