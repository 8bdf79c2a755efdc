/* Compiled for AVX2 function by function, so the module still loads on processors without it. */
#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#define AVX2 static __attribute__((target("avx2,f16c")))
#define AVX2_INLINE AVX2 inline __attribute__((always_inline))

AVX2_INLINE __m256i load_halves(const uint8_t *low, const uint8_t *high) {
    return _mm256_loadu2_m128i((const __m128i *)high, (const __m128i *)low);
}

AVX2_INLINE __m256i load_eight(const uint8_t *bytes) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes));
}

/* Scale, clamp and pack. Each 128-bit half gets its own half of a, b, c and d, in that order. */
AVX2_INLINE __m256i to_bytes(__m256i a, __m256i b, __m256i c, __m256i d) {
    a = _mm256_packs_epi32(_mm256_srai_epi32(a, WEIGHT_BITS), _mm256_srai_epi32(b, WEIGHT_BITS));
    c = _mm256_packs_epi32(_mm256_srai_epi32(c, WEIGHT_BITS), _mm256_srai_epi32(d, WEIGHT_BITS));
    return _mm256_packus_epi16(a, c);
}

AVX2_INLINE __m256i interleave_halves(__m256i words) {
    return _mm256_permutevar8x32_epi32(words, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* The sums of two neighbouring outputs, as RGB_ RGB_. One load serves five taps. */
AVX2_INLINE __m256i sum_pair(const uint8_t *row, const int *first, const int32_t *weights,
                             int taps) {
    const uint8_t *left = row + 3 * (size_t)first[0], *right = row + 3 * (size_t)first[1];
    __m256i sum = _mm256_set1_epi32(WEIGHT_HALF);
    for (int done = 0; done < taps; done += 5, left += 15, right += 15) {
        __m256i pixels = load_halves(left, right);
#pragma GCC unroll 5
        for (int tap = 0; tap < 5; tap++, weights += 8) {
            if (done + tap == taps)
                break;
            int red = 3 * tap - 256; /* a byte index, under three bytes that select zero */
            __m256i widen = _mm256_setr_epi32(red, red + 1, red + 2, -1, red, red + 1, red + 2, -1);
            __m256i weight = _mm256_loadu_si256((const __m256i *)weights);
            __m256i pixel = _mm256_shuffle_epi8(pixels, widen);
            sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(pixel, weight));
        }
    }
    return sum;
}

AVX2_INLINE void horizontal_of(uint8_t *out, const uint8_t *row, const Weights *weights, int taps) {
    const __m256i drop_fourth = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    const int *first = weights->first, *end = first + weights->count;
    const int32_t *values = weights->values;
    size_t pair = 8 * (size_t)taps;
    for (; first < end; first += 8, values += 4 * pair, out += 24) {
        __m256i pixels = to_bytes(sum_pair(row, first, values, taps),
                                  sum_pair(row, first + 2, values + pair, taps),
                                  sum_pair(row, first + 4, values + 2 * pair, taps),
                                  sum_pair(row, first + 6, values + 3 * pair, taps));
        pixels = _mm256_shuffle_epi8(interleave_halves(pixels), drop_fourth);
        _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(pixels));
        _mm_storeu_si128((__m128i *)(out + 12), _mm256_extracti128_si256(pixels, 1));
    }
}

AVX2 void horizontal(uint8_t *out, const uint8_t *row, const Weights *weights) {
    /* A constant count unrolls the taps away; these cover shrinking by up to 2.5. */
    if (weights->taps == 2)
        horizontal_of(out, row, weights, 2);
    else if (weights->taps == 3)
        horizontal_of(out, row, weights, 3);
    else if (weights->taps == 4)
        horizontal_of(out, row, weights, 4);
    else if (weights->taps == 5)
        horizontal_of(out, row, weights, 5);
    else
        horizontal_of(out, row, weights, weights->taps);
}

AVX2 void vertical(uint8_t *out, size_t bytes, const uint8_t *const *rows, const int32_t *weights,
                   int taps) {
    for (size_t at = 0; at < bytes; at += 32) {
        __m256i a = _mm256_set1_epi32(WEIGHT_HALF), b = a, c = a, d = a;
        for (int tap = 0; tap < taps; tap++) {
            __m256i weight = _mm256_set1_epi32(weights[8 * (size_t)tap]);
            const uint8_t *row = rows[tap] + at;
            a = _mm256_add_epi32(a, _mm256_mullo_epi32(load_eight(row), weight));
            b = _mm256_add_epi32(b, _mm256_mullo_epi32(load_eight(row + 8), weight));
            c = _mm256_add_epi32(c, _mm256_mullo_epi32(load_eight(row + 16), weight));
            d = _mm256_add_epi32(d, _mm256_mullo_epi32(load_eight(row + 24), weight));
        }
        _mm256_storeu_si256((__m256i *)(out + at), interleave_halves(to_bytes(a, b, c, d)));
    }
}

AVX2 void split(uint8_t *const planes[3], const uint8_t *row, size_t pixels) {
    const __m256i by_channel = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11, -1, -1, -1, -1));
    uint8_t *red = planes[0], *green = planes[1], *blue = planes[2];
    for (size_t x = 0; x < pixels; x += 8, row += 24) {
        __m256i sorted = _mm256_shuffle_epi8(load_halves(row, row + 12), by_channel);
        sorted = interleave_halves(sorted);
        __m128i red_green = _mm256_castsi256_si128(sorted);
        _mm_storel_epi64((__m128i *)(red + x), red_green);
        _mm_storel_epi64((__m128i *)(green + x), _mm_unpackhi_epi64(red_green, red_green));
        _mm_storel_epi64((__m128i *)(blue + x), _mm256_extracti128_si256(sorted, 1));
    }
}

AVX2 size_t normalize(void *out, int size, const uint8_t *row, size_t count,
                      const Formula *formula) {
    __m256 coarse = _mm256_set1_ps(formula->coarse);
    __m256 fine = _mm256_set1_ps(formula->fine);
    size_t at = 0;
    for (int phase = 0; at + 8 <= count; at += 8, phase = phase == 16 ? 0 : phase + 8) {
        __m256 bytes = _mm256_cvtepi32_ps(load_eight(row + at));
        __m256 value = _mm256_add_ps(_mm256_mul_ps(bytes, coarse), _mm256_mul_ps(bytes, fine));
        value = _mm256_sub_ps(value, _mm256_loadu_ps(formula->mean + phase));
        value = _mm256_div_ps(value, _mm256_loadu_ps(formula->std + phase));
        if (size == 4)
            _mm256_storeu_ps((float *)out + at, value);
        else
            _mm_storeu_si128((__m128i *)((uint16_t *)out + at),
                             _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    }
    return at;
}

const Kernels *avx2_kernels(void) {
    static const Kernels kernels = {"avx2", horizontal, vertical, split, normalize};
    unsigned eax, ebx, ecx, edx;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    return f16c && __builtin_cpu_supports("avx2") ? &kernels : NULL;
}

#else

const Kernels *avx2_kernels(void) {
    return NULL;
}

#endif
