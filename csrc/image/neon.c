/* The primitives of vector_kernels.h for NEON, which every 64-bit Arm processor has.
 * avx2.c says what they do. */
#include "kernels.h"

#if defined(__aarch64__) && !defined(__ARM_BIG_ENDIAN)
#include <arm_neon.h>

#define NAME "neon"
#define VECTOR 16
#define NARROWER (&scalar_kernels)
#define KERNEL static
#include "vector_types.h"

INLINE Bytes larger(Bytes a, Bytes b) {
    return vmaxq_u8(a, b);
}

INLINE Bytes smaller(Bytes a, Bytes b) {
    return vminq_u8(a, b);
}

INLINE Bytes shuffle(Bytes bytes, Bytes indices) {
    return vqtbl1q_u8(bytes, indices);
}

INLINE Bytes reversed(Bytes bytes) {
    return shuffle(bytes, (Bytes){15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0});
}

INLINE ShortsPair zip_bytes(Bytes low, Bytes high) {
    return (ShortsPair){{(Shorts)vzip1q_u8(low, high), (Shorts)vzip2q_u8(low, high)}};
}

INLINE void zip_shorts(Ints out[2], Shorts low, Shorts high) {
    out[0] = (Ints)vzip1q_u16(low, high);
    out[1] = (Ints)vzip2q_u16(low, high);
}

INLINE Shorts narrow_ints(Ints a, Ints b) {
    return (Shorts)vqmovn_high_s32(vqmovn_s32(a), b);
}

INLINE Bytes narrow_shorts(Shorts a, Shorts b) {
    return vqmovun_high_s16(vqmovun_s16((int16x8_t)a), (int16x8_t)b);
}

INLINE Bytes in_order(Bytes bytes) {
    return bytes;
}

INLINE void store_quarter(uint8_t *to, Bytes bytes, int quarter) {
    uint32_t four = ((Words)bytes)[quarter];
    memcpy(to, &four, sizeof four);
}

INLINE Bytes load_windows(const uint8_t *row, const int *starts, bool equal) {
    (void)equal;
    return load(row + starts[0]);
}

INLINE Words gather(const uint8_t *row, const int *offsets) {
    return (Words){load_word(row + offsets[0]), load_word(row + offsets[1]),
                   load_word(row + offsets[2]), load_word(row + offsets[3])};
}

INLINE void gather_runs(Words out[4], const uint8_t *row, const int *offsets) {
    uint32x4x2_t even = vzipq_u32((Words)load(row + offsets[0]), (Words)load(row + offsets[2]));
    uint32x4x2_t odd = vzipq_u32((Words)load(row + offsets[1]), (Words)load(row + offsets[3]));
    UNROLLED for (int half = 0; half < 2; half++) {
        out[2 * half] = vzip1q_u32(even.val[half], odd.val[half]);
        out[2 * half + 1] = vzip2q_u32(even.val[half], odd.val[half]);
    }
}

INLINE bool any(Ints mask) {
    return vmaxvq_u32((Words)mask);
}

INLINE Doubles to_doubles(Ints ints, int half) {
    return vcvtq_f64_s64(half ? vmovl_high_s32(ints) : vmovl_s32(vget_low_s32(ints)));
}

INLINE Ints from_doubles(Doubles low, Doubles high) {
    return vmovn_high_s64(vmovn_s64(vcvtq_s64_f64(low)), vcvtq_s64_f64(high));
}

INLINE Floats fused(Floats a, Floats b, Floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE Doubles fused_doubles(Doubles a, Doubles b, Doubles c) {
    return vfmaq_f64(c, a, b);
}

INLINE Floats floors(Floats values) {
    return vrndmq_f32(values);
}

INLINE Doubles rounded_down(Doubles values) {
    return vrndmq_f64(values);
}

/* NEON multiplies and adds 32 bits at once, so weights stay whole. */
INLINE void pack_pair(Words pair[2]) {
    (void)pair;
}

INLINE Sums sums_from(uint32_t start) {
    return (Sums){{0}, (Words){0} + start};
}

INLINE void accumulate(Sums *sums, Ints values, const Words pair[2]) {
    sums->low += ((Words)values & 0xFFFF) * pair[0];
    sums->high += ((Words)values >> 16) * pair[1];
}

INLINE Words total(Sums sums) {
    return sums.high + sums.low;
}

INLINE void load_pixels(Bytes channels[3], const uint8_t *pixels, int size) {
    if (size == 3) {
        uint8x16x3_t three = vld3q_u8(pixels);
        channels[0] = three.val[0], channels[1] = three.val[1], channels[2] = three.val[2];
    } else {
        uint8x16x4_t four = vld4q_u8(pixels);
        channels[0] = four.val[0], channels[1] = four.val[1], channels[2] = four.val[2];
    }
}

INLINE void store_pixels(uint8_t *pixels, const Bytes channels[3], int size) {
    if (size == 3)
        vst3q_u8(pixels, ((uint8x16x3_t){{channels[0], channels[1], channels[2]}}));
    else
        vst4q_u8(pixels, ((uint8x16x4_t){{channels[0], channels[1], channels[2], ~(Bytes){0}}}));
}

KERNEL void look_up(uint8_t *bytes, size_t count, const uint8_t table[256]) {
    uint8x16x4_t rows[4];
    UNROLLED for (int row = 0; row < 4; row++) {
        rows[row] = vld1q_u8_x4(table + 64 * row);
    }
    for (size_t x = 0; x < count; x += VECTOR) {
        Bytes index = load(bytes + x), found = {0};
        UNROLLED for (int row = 0; row < 4; row++, index -= 64) {
            found = vqtbx4q_u8(found, rows[row], index);
        }
        store(bytes + x, found);
    }
}

KERNEL size_t normalize(void *out, int size, const uint8_t *bytes, size_t count,
                        const Formula *formula) {
    float coarse = formula->coarse, fine = formula->fine;
    size_t at = 0;
    for (int phase = 0; at + 4 <= count; at += 4, phase = phase == 20 ? 0 : phase + 4) {
        Floats value = vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vld1_u8(bytes + at)))));
        value = value * coarse + value * fine - (Floats)load(formula->mean + phase);
        value /= (Floats)load(formula->std + phase);
        if (size == 4)
            vst1q_f32((float *)out + at, value);
        else
            vst1_u16((uint16_t *)out + at, vreinterpret_u16_f16(vcvt_f16_f32(value)));
    }
    return at;
}

#include "vector_kernels.h"

#include "vector_horizontal.h"

const Kernels *neon_kernels(void) {
    return &vector_kernels;
}

#else

const Kernels *neon_kernels(void) {
    return NULL;
}

#endif
