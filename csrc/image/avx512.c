/* The primitives of vector_kernels.h for AVX-512, with the byte permutes (VBMI) and dot products
 * (VNNI) of Ice Lake, Zen 4 and later. Earlier processors with AVX-512 lower their clock for it.
 * Compiled function by function, so the module still loads on processors without it. */
#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define NAME "avx512"
#define VECTOR 64
#define NARROWER avx2_set
#define KERNEL static __attribute__((target("avx512f,avx512bw,avx512dq,avx512vbmi,avx512vnni")))
#include "vector_types.h"
#include "x86_sums.h"

static const Kernels *avx2_set;

#define EIGHT_FROM(n) n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7
#define HALF_FROM(n) EIGHT_FROM(n), EIGHT_FROM(n + 8), EIGHT_FROM(n + 16), EIGHT_FROM(n + 24)
#define POSITIONS ((Bytes){HALF_FROM(0), HALF_FROM(32)})

INLINE Bytes larger(Bytes a, Bytes b) {
    return (Bytes)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

INLINE Bytes smaller(Bytes a, Bytes b) {
    return (Bytes)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

/* Picks among 64 bytes, and among 128. Higher bits of an index are ignored. */
INLINE Bytes pick(Bytes bytes, Bytes indices) {
    return (Bytes)_mm512_permutexvar_epi8((__m512i)indices, (__m512i)bytes);
}

INLINE Bytes pick_of_two(Bytes low, Bytes high, Bytes indices) {
    return (Bytes)_mm512_permutex2var_epi8((__m512i)low, (__m512i)indices, (__m512i)high);
}

INLINE Bytes by_top_bit(Bytes bits, Bytes set, Bytes clear) {
    return (Bytes)_mm512_mask_mov_epi8((__m512i)clear, _mm512_movepi8_mask((__m512i)bits),
                                       (__m512i)set);
}

INLINE Bytes reversed(Bytes bytes) {
    return pick(bytes, 63 - POSITIONS);
}

/* These four work on each 16 bytes of a register apart. */
INLINE ShortsPair zip_bytes(Bytes low, Bytes high) {
    return (ShortsPair){{(Shorts)_mm512_unpacklo_epi8((__m512i)low, (__m512i)high),
                         (Shorts)_mm512_unpackhi_epi8((__m512i)low, (__m512i)high)}};
}

INLINE void zip_shorts(Ints out[2], Shorts low, Shorts high) {
    out[0] = (Ints)_mm512_unpacklo_epi16((__m512i)low, (__m512i)high);
    out[1] = (Ints)_mm512_unpackhi_epi16((__m512i)low, (__m512i)high);
}

INLINE Shorts narrow_ints(Ints a, Ints b) {
    return (Shorts)_mm512_packs_epi32((__m512i)a, (__m512i)b);
}

INLINE Bytes narrow_shorts(Shorts a, Shorts b) {
    return (Bytes)_mm512_packus_epi16((__m512i)a, (__m512i)b);
}

/* After narrowing four vectors that no widening made, gives each its own quarter. */
INLINE Bytes in_order(Bytes bytes) {
    const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (Bytes)_mm512_permutexvar_epi32((__m512i)order, (__m512i)bytes);
}

INLINE void store_quarter(uint8_t *to, Bytes bytes, int quarter) {
    __m512i all = (__m512i)bytes;
    _mm_storeu_si128((__m128i *)to, quarter == 0   ? _mm512_castsi512_si128(all)
                                    : quarter == 1 ? _mm512_extracti32x4_epi32(all, 1)
                                                   : _mm512_extracti32x4_epi32(all, 2));
}

/* The gather instruction is slower than this on AMD's processors, and on Intel's patched ones. */
INLINE Words gather(const uint8_t *row, const int *offsets) {
    __m512i words = _mm512_set1_epi32(load_word(row + offsets[0]));
    UNROLLED for (int lane = 1; lane < LANES; lane++) {
        words = _mm512_mask_set1_epi32(words, 1 << lane, load_word(row + offsets[lane]));
    }
    return (Words)words;
}

INLINE bool any(Ints mask) {
    return _mm512_movepi32_mask((__m512i)mask);
}

INLINE Doubles to_doubles(Ints ints, int half) {
    __m512i both = (__m512i)ints;
    return _mm512_cvtepi32_pd(half ? _mm512_extracti64x4_epi64(both, 1)
                                   : _mm512_castsi512_si256(both));
}

INLINE Ints from_doubles(Doubles low, Doubles high) {
    return (Ints)_mm512_inserti64x4(_mm512_castsi256_si512(_mm512_cvttpd_epi32(low)),
                                    _mm512_cvttpd_epi32(high), 1);
}

INLINE Floats fused(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Doubles fused_doubles(Doubles a, Doubles b, Doubles c) {
    return _mm512_fmadd_pd(a, b, c);
}

INLINE Floats floors(Floats values) {
    return _mm512_floor_ps(values);
}

INLINE Doubles rounded_down(Doubles values) {
    return _mm512_floor_pd(values);
}

/* Each lane of `values` holds two numbers of 16 bits, one for each tap of the packed pair. */
INLINE void accumulate(Sums *sums, Ints values, const Words pair[2]) {
    sums->high = (Words)_mm512_dpwssd_epi32((__m512i)sums->high, (__m512i)values, (__m512i)pair[0]);
    sums->low = (Words)_mm512_dpwssd_epi32((__m512i)sums->low, (__m512i)values, (__m512i)pair[1]);
}

/* Picks among up to 256 bytes. */
INLINE Bytes pick_of_four(const Bytes parts[4], Bytes indices) {
    return by_top_bit(indices, pick_of_two(parts[2], parts[3], indices),
                      pick_of_two(parts[0], parts[1], indices));
}

INLINE void load_pixels(Bytes channels[3], const uint8_t *pixels, int size) {
    const Bytes parts[4] = {load(pixels), load(pixels + VECTOR), load(pixels + 2 * VECTOR),
                            load(pixels + (size - 1) * VECTOR)};
    UNROLLED for (uint8_t channel = 0; channel < 3; channel++) {
        channels[channel] = pick_of_four(parts, POSITIONS * (uint8_t)size + channel);
    }
}

INLINE void store_sized_pixels(uint8_t *pixels, const Bytes channels[3], uint8_t size) {
    const Bytes parts[4] = {channels[0], channels[1], channels[2], ~(Bytes){0}};
    UNROLLED for (int part = 0; part < size; part++) {
        Bytes at = POSITIONS + (uint8_t)(VECTOR * part);
        store(pixels + VECTOR * part, pick_of_four(parts, at % size * VECTOR + at / size));
    }
}

INLINE void store_pixels(uint8_t *pixels, const Bytes channels[3], int size) {
    if (size == 3)
        store_sized_pixels(pixels, channels, 3);
    else
        store_sized_pixels(pixels, channels, 4);
}

KERNEL void look_up(uint8_t *bytes, size_t count, const uint8_t table[256]) {
    const Bytes parts[4] = {load(table), load(table + 64), load(table + 128), load(table + 192)};
    for (size_t x = 0; x < count; x += VECTOR)
        store(bytes + x, pick_of_four(parts, load(bytes + x)));
}

KERNEL size_t normalize(void *out, int size, const uint8_t *bytes, size_t count,
                        const Formula *formula) {
    float coarse = formula->coarse, fine = formula->fine;
    size_t at = 0;
    for (int phase = 0; at + LANES <= count; at += LANES, phase = phase == 32 ? 0 : phase + 16) {
        __m128i sixteen = _mm_loadu_si128((const __m128i *)(bytes + at));
        Floats value = to_floats((Ints)_mm512_cvtepu8_epi32(sixteen));
        value = value * coarse + value * fine - (Floats)load(formula->mean + phase);
        value /= (Floats)load(formula->std + phase);
        if (size == 4)
            _mm512_storeu_ps((float *)out + at, value);
        else
            _mm256_storeu_si256((__m256i *)((uint16_t *)out + at),
                                _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    }
    return at;
}

#include "vector_kernels.h"

/* All source pixels of 16 outputs lie within so many `registers`, one or two. */
INLINE void horizontal_of(uint8_t *const out[3], uint8_t *const rows[3], int channels,
                          const Weights *shared, int registers, int taps) {
    /* Copies, since a store of bytes might otherwise change any of them. */
    const Weights weights = *shared;
    const uint8_t *from[3] = {rows[0], rows[1], rows[2]};
    uint8_t *to[3] = {out[0], out[1], out[2]};
    const __mmask64 low_bytes = 0x5555555555555555;
    for (size_t x = 0; x < (size_t)weights.count; x += LANES) {
        const int *first = weights.first + x;
        int start = first[0] < first[LANES - 1] ? first[0] : first[LANES - 1];
        Words picks = (Words)((Ints)load(first) - start);
        picks += (picks + 1) << 16;
        /* The second is read only where a pixel lies in it, or it could end past the slack. */
        int second = abs(first[LANES - 1] - first[0]) + taps > VECTOR ? VECTOR : 0;
        Sums sums[3] = {sums_from(WEIGHT_HALF), sums_from(WEIGHT_HALF), sums_from(WEIGHT_HALF)};
        for (int tap = 0; tap < taps; tap += 2, picks += 0x20002) {
            Words pair[2];
            load_pair(pair, weights_of(&weights, x), tap);
            UNROLLED for (int channel = 0; channel < channels; channel++) {
                const uint8_t *window = from[channel] + start;
                __m512i low = (__m512i)load(window), high = (__m512i)load(window + second);
                __m512i pixels =
                    registers == 1
                        ? _mm512_maskz_permutexvar_epi8(low_bytes, (__m512i)picks, low)
                        : _mm512_maskz_permutex2var_epi8(low_bytes, low, (__m512i)picks, high);
                accumulate(&sums[channel], (Ints)pixels, pair);
            }
        }
        store_sums(to, x, sums, channels);
    }
}

KERNEL void horizontal(uint8_t *const out[3], uint8_t *const rows[3], int channels,
                       const Weights *weights) {
    /* Constant arguments make a loop of its own for each common case. */
    int taps = weights->taps, window = weights->group_span + taps;
    if (window > 2 * VECTOR)
        NARROWER->horizontal(out, rows, channels, weights);
    else if (channels == 1)
        horizontal_of(out, rows, 1, weights, 2, taps);
    else if (window > VECTOR)
        horizontal_of(out, rows, 3, weights, 2, taps);
    else if (taps == 2)
        horizontal_of(out, rows, 3, weights, 1, 2);
    else if (taps == 4)
        horizontal_of(out, rows, 3, weights, 1, 4);
    else
        horizontal_of(out, rows, 3, weights, 1, taps);
}

const Kernels *avx512_kernels(void) {
    avx2_set = avx2_kernels();
    bool usable = avx2_set && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vbmi") &&
                  __builtin_cpu_supports("avx512vnni");
    return usable ? &vector_kernels : NULL;
}

#else

const Kernels *avx512_kernels(void) {
    return NULL;
}

#endif
