/* Every 64-bit Arm processor has NEON. */
#include "kernels.h"

#if defined(__aarch64__) && !defined(__ARM_BIG_ENDIAN)
#include <arm_neon.h>

static inline int32x4_t widen(uint16x4_t values) {
    return vreinterpretq_s32_u32(vmovl_u16(values));
}

static inline uint8x8_t to_bytes(int32x4_t low, int32x4_t high) {
    uint16x8_t words = vcombine_u16(vqshrun_n_s32(low, 16), vqshrun_n_s32(high, 16));
    return vqshrn_n_u16(words, WEIGHT_BITS - 16);
}

static void horizontal(uint8_t *out, const uint8_t *row, const Weights *weights) {
    static const uint8_t order[8] = {0, 1, 2, 4, 5, 6, 255, 255};
    const uint8x8_t drop_fourth = vld1_u8(order);
    const int32_t *weight = weights->values;
    int count = weights->count, taps = weights->taps;
    for (int x = 0; x < count; x += 2, out += 6) {
        const uint8_t *left = row + 3 * (size_t)weights->first[x];
        const uint8_t *right = row + 3 * (size_t)weights->first[x + 1];
        int32x4_t a = vdupq_n_s32(WEIGHT_HALF), b = a;
        for (int tap = 0; tap < taps; tap++, left += 3, right += 3, weight += 8) {
            a = vmlaq_s32(a, widen(vget_low_u16(vmovl_u8(vld1_u8(left)))), vld1q_s32(weight));
            b = vmlaq_s32(b, widen(vget_low_u16(vmovl_u8(vld1_u8(right)))), vld1q_s32(weight + 4));
        }
        vst1_u8(out, vtbl1_u8(to_bytes(a, b), drop_fourth));
    }
}

static void vertical(uint8_t *out, size_t bytes, const uint8_t *const *rows, const int32_t *weights,
                     int taps) {
    for (size_t at = 0; at < bytes; at += 16) {
        int32x4_t a = vdupq_n_s32(WEIGHT_HALF), b = a, c = a, d = a;
        for (int tap = 0; tap < taps; tap++) {
            int32_t weight = weights[8 * (size_t)tap];
            uint8x16_t row = vld1q_u8(rows[tap] + at);
            uint16x8_t low = vmovl_u8(vget_low_u8(row)), high = vmovl_high_u8(row);
            a = vmlaq_n_s32(a, widen(vget_low_u16(low)), weight);
            b = vmlaq_n_s32(b, widen(vget_high_u16(low)), weight);
            c = vmlaq_n_s32(c, widen(vget_low_u16(high)), weight);
            d = vmlaq_n_s32(d, widen(vget_high_u16(high)), weight);
        }
        vst1q_u8(out + at, vcombine_u8(to_bytes(a, b), to_bytes(c, d)));
    }
}

static void split(uint8_t *const planes[3], const uint8_t *row, size_t pixels) {
    for (size_t x = 0; x < pixels; x += 16) {
        uint8x16x3_t channels = vld3q_u8(row + 3 * x);
        for (int channel = 0; channel < 3; channel++)
            vst1q_u8(planes[channel] + x, channels.val[channel]);
    }
}

static size_t normalize(void *out, int size, const uint8_t *row, size_t count,
                        const Formula *formula) {
    float32x4_t coarse = vdupq_n_f32(formula->coarse);
    float32x4_t fine = vdupq_n_f32(formula->fine);
    size_t at = 0;
    for (int phase = 0; at + 4 <= count; at += 4, phase = phase == 20 ? 0 : phase + 4) {
        float32x4_t bytes = vcvtq_f32_s32(widen(vget_low_u16(vmovl_u8(vld1_u8(row + at)))));
        float32x4_t value = vaddq_f32(vmulq_f32(bytes, coarse), vmulq_f32(bytes, fine));
        value = vsubq_f32(value, vld1q_f32(formula->mean + phase));
        value = vdivq_f32(value, vld1q_f32(formula->std + phase));
        if (size == 4)
            vst1q_f32((float *)out + at, value);
        else
            vst1_u16((uint16_t *)out + at, vreinterpret_u16_f16(vcvt_f16_f32(value)));
    }
    return at;
}

const Kernels *neon_kernels(void) {
    static const Kernels kernels = {"neon", horizontal, vertical, split, normalize};
    return &kernels;
}

#else

const Kernels *neon_kernels(void) {
    return NULL;
}

#endif
