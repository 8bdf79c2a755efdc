#include "scale.h"

#include "../streaming.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

static size_t half_bytes(ptrdiff_t channels, ptrdiff_t itemsize) {
    return channels * itemsize + CACHE_LINE;
}

size_t pattern_bytes(ptrdiff_t channels, ptrdiff_t itemsize) {
    return 2 * half_bytes(channels, itemsize);
}

void set_pattern(Pattern *pattern, const char *scales) {
    const size_t row = pattern->channels * pattern->itemsize;
    const size_t size = half_bytes(pattern->channels, pattern->itemsize);
    for (int half = 0; half < 2; half++) {
        char *to = pattern->numbers + half * size;
        memcpy(to, scales + half * row, row);
        for (size_t done = row; done < size; done *= 2)
            memcpy(to + done, to, done < size - done ? done : size - done);
    }
}

/* Single values up to the first whole cache line of `out`, then lines, then single values again.
 * `value - value` is 0 for a finite value alone. */
#define KERNEL(name, Real, Bits, VECTOR_BYTES, stream, TARGET)                                     \
    TARGET static inline __attribute__((always_inline)) bool name##_loop(                          \
        const Pattern *pattern, char *out, const char *in, ptrdiff_t count, bool complete,         \
        bool cold) {                                                                               \
        typedef Real Reals __attribute__((vector_size(VECTOR_BYTES)));                             \
        typedef Bits Flags __attribute__((vector_size(VECTOR_BYTES)));                             \
        const ptrdiff_t size = sizeof(Real), row = pattern->channels * size;                       \
        const ptrdiff_t advance = CACHE_LINE % row;                                                \
        const char *centres = pattern->numbers, *end = out + count * size;                         \
        const char *factors = centres + half_bytes(pattern->channels, size);                       \
        Flags absent = {0};                                                                        \
        bool missing = false;                                                                      \
        for (ptrdiff_t phase = 0; out < end;) {                                                    \
            if ((uintptr_t)out % CACHE_LINE || end - out < CACHE_LINE) {                           \
                Real value, centre, factor;                                                        \
                memcpy(&value, in, size);                                                          \
                memcpy(&centre, centres + phase, size);                                            \
                memcpy(&factor, factors + phase, size);                                            \
                const bool present = complete || value - value == 0;                               \
                missing |= !present;                                                               \
                value = present ? (value - centre) * factor : 0;                                   \
                memcpy(out, &value, size);                                                         \
                in += size, out += size, phase = phase + size == row ? 0 : phase + size;           \
                continue;                                                                          \
            }                                                                                      \
            for (; end - out >= CACHE_LINE; in += CACHE_LINE, out += CACHE_LINE) {                 \
                for (int at = 0; at < CACHE_LINE; at += VECTOR_BYTES) {                            \
                    Reals value, centre, factor;                                                   \
                    memcpy(&value, in + at, VECTOR_BYTES);                                         \
                    memcpy(&centre, centres + phase + at, VECTOR_BYTES);                           \
                    memcpy(&factor, factors + phase + at, VECTOR_BYTES);                           \
                    Reals scaled = (value - centre) * factor;                                      \
                    if (!complete) {                                                               \
                        const Flags bad = (Flags)(value - value != 0);                             \
                        absent |= bad;                                                             \
                        scaled = (Reals)((Flags)scaled & ~bad);                                    \
                    }                                                                              \
                    if (cold)                                                                      \
                        stream(out + at, scaled);                                                  \
                    else                                                                           \
                        memcpy(out + at, &scaled, VECTOR_BYTES);                                   \
                }                                                                                  \
                phase += phase + advance < row ? advance : advance - row;                          \
            }                                                                                      \
        }                                                                                          \
        for (ptrdiff_t lane = 0; lane < VECTOR_BYTES / size; lane++)                               \
            missing |= absent[lane] != 0;                                                          \
        return missing;                                                                            \
    }                                                                                              \
    /* Constant flags give each case a loop of its own, without a test inside. */                  \
    TARGET static bool name(const Pattern *pattern, char *out, const char *in, ptrdiff_t count,    \
                            bool complete, bool cold) {                                            \
        if (complete)                                                                              \
            return cold ? name##_loop(pattern, out, in, count, true, true)                         \
                        : name##_loop(pattern, out, in, count, true, false);                       \
        return cold ? name##_loop(pattern, out, in, count, false, true)                            \
                    : name##_loop(pattern, out, in, count, false, false);                          \
    }

#ifdef __x86_64__
#define STREAM_16(to, vector) _mm_stream_si128((__m128i *)(to), (__m128i)(vector))
#define STREAM_32(to, vector) _mm256_stream_si256((__m256i *)(to), (__m256i)(vector))
#define AVX2 __attribute__((target("avx2")))
KERNEL(scale_floats_avx2, float, int32_t, 32, STREAM_32, AVX2)
KERNEL(scale_doubles_avx2, double, int64_t, 32, STREAM_32, AVX2)
#else
#define STREAM_16(to, vector) memcpy(to, &(vector), 16)
#endif
KERNEL(scale_floats, float, int32_t, 16, STREAM_16, )
KERNEL(scale_doubles, double, int64_t, 16, STREAM_16, )

bool scale_values(const Pattern *pattern, char *out, const char *in, ptrdiff_t count, bool complete,
                  bool cold) {
    const bool floats = pattern->itemsize == sizeof(float);
    cold = cold && in != out && count * pattern->itemsize >= MIN_STREAMED_BYTES;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return (floats ? scale_floats_avx2 : scale_doubles_avx2)(pattern, out, in, count, complete,
                                                                 cold);
#endif
    return (floats ? scale_floats : scale_doubles)(pattern, out, in, count, complete, cold);
}
