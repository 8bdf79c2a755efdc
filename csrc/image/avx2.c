/* The primitives of vector_kernels.h for AVX2. Most work on the two halves of a register apart.
 * Compiled function by function, so the module still loads on processors without AVX2. */
#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#define NAME "avx2"
#define VECTOR 32
#define NARROWER (&scalar_kernels)
#define KERNEL static __attribute__((target("avx2,f16c,fma")))
#include "vector_types.h"
#include "x86_sums.h"

#define IN_BOTH_HALVES(...) ((Bytes){__VA_ARGS__, __VA_ARGS__})

INLINE Bytes larger(Bytes a, Bytes b) {
    return (Bytes)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

INLINE Bytes smaller(Bytes a, Bytes b) {
    return (Bytes)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

/* Picks among 16 bytes. An index of 128 or more gives zero. */
INLINE Bytes shuffle(Bytes bytes, Bytes indices) {
    return (Bytes)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)indices);
}

INLINE Bytes reversed(Bytes bytes) {
    bytes = shuffle(bytes, IN_BOTH_HALVES(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
    return (Bytes)_mm256_permute4x64_epi64((__m256i)bytes, 0x4E);
}

INLINE ShortsPair zip_bytes(Bytes low, Bytes high) {
    return (ShortsPair){{(Shorts)_mm256_unpacklo_epi8((__m256i)low, (__m256i)high),
                         (Shorts)_mm256_unpackhi_epi8((__m256i)low, (__m256i)high)}};
}

INLINE void zip_shorts(Ints out[2], Shorts low, Shorts high) {
    out[0] = (Ints)_mm256_unpacklo_epi16((__m256i)low, (__m256i)high);
    out[1] = (Ints)_mm256_unpackhi_epi16((__m256i)low, (__m256i)high);
}

/* Both take signed lanes and saturate, the first to int16 and the second to uint8. */
INLINE Shorts narrow_ints(Ints a, Ints b) {
    return (Shorts)_mm256_packs_epi32((__m256i)a, (__m256i)b);
}

INLINE Bytes narrow_shorts(Shorts a, Shorts b) {
    return (Bytes)_mm256_packus_epi16((__m256i)a, (__m256i)b);
}

/* After narrowing four vectors that no widening made, gives each its own quarter. */
INLINE Bytes in_order(Bytes bytes) {
    return (Bytes)_mm256_permutevar8x32_epi32((__m256i)bytes,
                                              _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE void store_quarter(uint8_t *to, Bytes bytes, int quarter) {
    long long eight = ((__m256i)bytes)[quarter];
    memcpy(to, &eight, sizeof eight);
}

INLINE Bytes load_halves(const uint8_t *low, const uint8_t *high) {
    return (Bytes)_mm256_loadu2_m128i((const __m128i *)high, (const __m128i *)low);
}

INLINE Bytes load_twice(const uint8_t *from) {
    return (Bytes)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from));
}

/* For each four lanes, the 16 bytes from their start on. */
INLINE Bytes load_windows(const uint8_t *row, const int *starts, bool equal) {
    return equal ? load_twice(row + starts[0]) : load_halves(row + starts[0], row + starts[1]);
}

/* The gather instruction is slower than this on AMD's processors, and on Intel's patched ones. */
INLINE Words gather(const uint8_t *row, const int *offsets) {
#define WORD(lane) _mm256_set1_epi32(load_word(row + offsets[lane]))
#define TWO(lane) _mm256_blend_epi32(WORD(lane), WORD(lane + 1), 0xAA)
#define FOUR(lane) _mm256_blend_epi32(TWO(lane), TWO(lane + 2), 0xCC)
    return (Words)_mm256_blend_epi32(FOUR(0), FOUR(4), 0xF0);
}

/* Transposes the 4 x 4 words in each half of four registers. */
INLINE void transpose(Words out[4], const Bytes rows[4]) {
    UNROLLED for (int half = 0; half < 2; half++) {
        __m256i a = (__m256i)rows[0], b = (__m256i)rows[1], c = (__m256i)rows[2],
                d = (__m256i)rows[3];
        __m256i front = half ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b);
        __m256i back = half ? _mm256_unpackhi_epi32(c, d) : _mm256_unpacklo_epi32(c, d);
        out[2 * half] = (Words)_mm256_unpacklo_epi64(front, back);
        out[2 * half + 1] = (Words)_mm256_unpackhi_epi64(front, back);
    }
}

/* Gathers four words in a row from each offset. */
INLINE void gather_runs(Words out[4], const uint8_t *row, const int *offsets) {
    Bytes runs[4];
    UNROLLED for (int lane = 0; lane < 4; lane++) {
        runs[lane] = load_halves(row + offsets[lane], row + offsets[lane + 4]);
    }
    transpose(out, runs);
}

INLINE bool any(Ints mask) {
    return _mm256_movemask_epi8((__m256i)mask);
}

INLINE Doubles to_doubles(Ints ints, int half) {
    __m256i both = (__m256i)ints;
    return _mm256_cvtepi32_pd(half ? _mm256_extracti128_si256(both, 1)
                                   : _mm256_castsi256_si128(both));
}

INLINE Ints from_doubles(Doubles low, Doubles high) {
    return (Ints)_mm256_setr_m128i(_mm256_cvttpd_epi32(low), _mm256_cvttpd_epi32(high));
}

/* a * b + c, rounded once. */
INLINE Floats fused(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Doubles fused_doubles(Doubles a, Doubles b, Doubles c) {
    return _mm256_fmadd_pd(a, b, c);
}

INLINE Floats floors(Floats values) {
    return _mm256_floor_ps(values);
}

INLINE Doubles rounded_down(Doubles values) {
    return _mm256_floor_pd(values);
}

/* Each lane of `values` holds two numbers of 16 bits, one for each tap of the packed pair. */
INLINE void accumulate(Sums *sums, Ints values, const Words pair[2]) {
    sums->high += (Words)_mm256_madd_epi16((__m256i)values, (__m256i)pair[0]);
    sums->low += (Words)_mm256_madd_epi16((__m256i)values, (__m256i)pair[1]);
}

/* Of three registers of RGBRGB..., each byte position holds every channel exactly once. This takes
 * from `a` at positions 0, 3, 6..., from `b` at 1, 4, 7... and from `c` at the rest. */
INLINE Bytes by_thirds(Bytes a, Bytes b, Bytes c) {
    const Bytes third = IN_BOTH_HALVES(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0);
    __m256i both = _mm256_blendv_epi8((__m256i)a, (__m256i)b, (__m256i)(third == 1));
    return (Bytes)_mm256_blendv_epi8(both, (__m256i)c, (__m256i)(third == 2));
}

#define EVERY_THIRD IN_BOTH_HALVES(0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13)
#define EVERY_THIRD_UNDONE IN_BOTH_HALVES(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5)

INLINE void load_pixels(Bytes channels[3], const uint8_t *pixels, int size) {
    if (size == 3) {
        Bytes a = load_halves(pixels, pixels + 48), b = load_halves(pixels + 16, pixels + 64);
        Bytes c = load_halves(pixels + 32, pixels + 80);
        channels[0] = shuffle(by_thirds(a, c, b), EVERY_THIRD);
        channels[1] = shuffle(by_thirds(b, a, c), (EVERY_THIRD + 1) & 15);
        channels[2] = shuffle(by_thirds(c, b, a), (EVERY_THIRD + 2) & 15);
        return;
    }
    const Bytes sort = IN_BOTH_HALVES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    Bytes sorted[4];
    UNROLLED for (int part = 0; part < 4; part++) {
        sorted[part] = shuffle(load(pixels + 32 * part), sort);
    }
    Words planes[4];
    transpose(planes, sorted);
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        channels[channel] = in_order((Bytes)planes[channel]);
    }
}

INLINE void store_halves(uint8_t *low, uint8_t *high, Bytes bytes) {
    _mm256_storeu2_m128i((__m128i *)high, (__m128i *)low, (__m256i)bytes);
}

INLINE void store_pixels(uint8_t *pixels, const Bytes channels[3], int size) {
    if (size == 3) {
        Bytes red = shuffle(channels[0], EVERY_THIRD_UNDONE);
        Bytes green = shuffle(channels[1], (EVERY_THIRD_UNDONE + 5) & 15);
        Bytes blue = shuffle(channels[2], (EVERY_THIRD_UNDONE + 10) & 15);
        store_halves(pixels, pixels + 48, by_thirds(red, green, blue));
        store_halves(pixels + 16, pixels + 64, by_thirds(green, blue, red));
        store_halves(pixels + 32, pixels + 80, by_thirds(blue, red, green));
        return;
    }
    ShortsPair front = zip_bytes(channels[0], channels[1]);
    ShortsPair back = zip_bytes(channels[2], ~(Bytes){0});
    Ints whole[4];
    zip_shorts(whole, front.half[0], back.half[0]);
    zip_shorts(whole + 2, front.half[1], back.half[1]);
    UNROLLED for (int part = 0; part < 4; part++) {
        store_halves(pixels + 16 * part, pixels + 64 + 16 * part, (Bytes)whole[part]);
    }
}

/* A shuffle looks up 16 entries. Counting the index down by 16, it gives zero once the index is
 * negative, so rows that hold differences add up to the entry. Each half of the table goes apart.
 */
KERNEL void look_up(uint8_t *bytes, size_t count, const uint8_t table[256]) {
    Bytes rows[16];
    for (int row = 0; row < 16; row++)
        rows[row] = load_twice(table + 16 * row) ^
                    (row % 8 ? load_twice(table + 16 * (row - 1)) : (Bytes){0});
    for (size_t x = 0; x < count; x += VECTOR) {
        Bytes whole = load(bytes + x), index = whole & 127, low = {0}, high = {0};
        UNROLLED for (int row = 0; row < 8; row++, index -= 16) {
            low ^= shuffle(rows[row], index);
            high ^= shuffle(rows[8 + row], index);
        }
        store(bytes + x, (Bytes)_mm256_blendv_epi8((__m256i)low, (__m256i)high, (__m256i)whole));
    }
}

KERNEL size_t normalize(void *out, int size, const uint8_t *bytes, size_t count,
                        const Formula *formula) {
    float coarse = formula->coarse, fine = formula->fine;
    size_t at = 0;
    for (int phase = 0; at + 8 <= count; at += 8, phase = phase == 16 ? 0 : phase + 8) {
        __m128i eight = _mm_loadl_epi64((const __m128i *)(bytes + at));
        Floats value = to_floats((Ints)_mm256_cvtepu8_epi32(eight));
        value = value * coarse + value * fine - (Floats)load(formula->mean + phase);
        value /= (Floats)load(formula->std + phase);
        if (size == 4)
            _mm256_storeu_ps((float *)out + at, value);
        else
            _mm_storeu_si128((__m128i *)((uint16_t *)out + at),
                             _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    }
    return at;
}

#include "vector_kernels.h"

#include "vector_horizontal.h"

const Kernels *avx2_kernels(void) {
    unsigned eax, ebx, ecx, edx;
    bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    bool usable = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return usable ? &vector_kernels : NULL;
}

#else

const Kernels *avx2_kernels(void) {
    return NULL;
}

#endif
