/* Sixteen bytes at a time: with SSE2, with NEON, or as the compiler sees fit. */
#ifndef SHMLOADER_PNG_VECTOR_H
#define SHMLOADER_PNG_VECTOR_H

#include <stdint.h>
#include <string.h>

#define LANES 16
typedef uint8_t Vector __attribute__((vector_size(LANES)));

#if defined(PORTABLE_VECTORS) /* lets the tests compile the last choice anywhere */
#elif defined(__SSE2__)
#include <immintrin.h>
#define USES_SSE2
#define CHOOSE(sse2, neon, lane) return (Vector)sse2((__m128i)a, (__m128i)b)
#elif defined(__aarch64__)
#include <arm_neon.h>
#define USES_NEON
#define CHOOSE(sse2, neon, lane) return (Vector)neon((uint8x16_t)a, (uint8x16_t)b)
#endif
#ifndef CHOOSE
#define CHOOSE(sse2, neon, lane)                                                                   \
    Vector result;                                                                                 \
    for (int i = 0; i < LANES; i++)                                                                \
        result[i] = (lane);                                                                        \
    return result
#endif

static inline Vector load(const uint8_t *at) {
    Vector vector;
    memcpy(&vector, at, LANES);
    return vector;
}

static inline void store(uint8_t *at, Vector vector) {
    memcpy(at, &vector, LANES);
}

static inline Vector smaller(Vector a, Vector b) {
    CHOOSE(_mm_min_epu8, vminq_u8, a[i] < b[i] ? a[i] : b[i]);
}

static inline Vector larger(Vector a, Vector b) {
    CHOOSE(_mm_max_epu8, vmaxq_u8, a[i] > b[i] ? a[i] : b[i]);
}

/* a - b, but not below zero. */
static inline Vector excess(Vector a, Vector b) {
    CHOOSE(_mm_subs_epu8, vqsubq_u8, a[i] > b[i] ? a[i] - b[i] : 0);
}

static inline Vector mean_rounded_up(Vector a, Vector b) {
    CHOOSE(_mm_avg_epu8, vrhaddq_u8, (a[i] + b[i] + 1) / 2);
}

/* a[0], b[0], a[1], b[1] and so on, from the first halves or the second. */
static inline Vector zip_low(Vector a, Vector b) {
    CHOOSE(_mm_unpacklo_epi8, vzip1q_u8, (i % 2 ? b : a)[i / 2]);
}

static inline Vector zip_high(Vector a, Vector b) {
    CHOOSE(_mm_unpackhi_epi8, vzip2q_u8, (i % 2 ? b : a)[LANES / 2 + i / 2]);
}

/* first, a[0], a[1] and so on. */
static inline Vector shift_in(uint8_t first, Vector a) {
#if defined(USES_SSE2)
    return (Vector)_mm_or_si128(_mm_slli_si128((__m128i)a, 1), _mm_cvtsi32_si128(first));
#elif defined(USES_NEON)
    return (Vector)vextq_u8(vdupq_n_u8(first), (uint8x16_t)a, LANES - 1);
#else
    CHOOSE(, , i ? a[i - 1] : first);
#endif
}

/* a[b[0]], a[b[1]] and so on, with zero where b is 255. It needs more than SSE2, so its callers
 * are marked SHUFFLING and are called only if can_shuffle(). */
#ifdef USES_SSE2
#define SHUFFLING __attribute__((target("ssse3")))
#define can_shuffle() __builtin_cpu_supports("ssse3")
#else
#define SHUFFLING
#define can_shuffle() 1
#endif
SHUFFLING static inline Vector shuffle(Vector a, Vector b) {
    CHOOSE(_mm_shuffle_epi8, vqtbl1q_u8, b[i] < LANES ? a[b[i]] : 0);
}

#endif
