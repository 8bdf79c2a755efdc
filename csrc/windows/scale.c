#include "scale.h"

#include "../streaming.h"

#define VECTOR_BYTES 16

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

static inline void store_vector(char *to, const void *vector, bool cold) {
#ifdef __SSE2__
    if (cold) {
        _mm_stream_si128((__m128i *)to, _mm_loadu_si128(vector));
        return;
    }
#endif
    (void)cold;
    memcpy(to, vector, VECTOR_BYTES);
}

/* Single values up to the first whole cache line of `out`, then lines, then single values again.
 * `value - value` is 0 for a finite value alone. */
#define KERNEL(name, Real, Bits)                                                                   \
    static inline __attribute__((always_inline)) bool name(const Pattern *pattern, char *out,      \
                                                           const char *in, ptrdiff_t count,        \
                                                           bool complete, bool cold) {             \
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
                    store_vector(out + at, &scaled, cold);                                         \
                }                                                                                  \
                phase += phase + advance < row ? advance : advance - row;                          \
            }                                                                                      \
        }                                                                                          \
        for (ptrdiff_t lane = 0; lane < VECTOR_BYTES / size; lane++)                               \
            missing |= absent[lane] != 0;                                                          \
        return missing;                                                                            \
    }

KERNEL(scale_floats, float, int32_t)
KERNEL(scale_doubles, double, int64_t)

/* Constant flags give each case a loop of its own, without a test inside. */
#define SPECIALISED(kernel)                                                                        \
    (complete ? (cold ? kernel(pattern, out, in, count, true, true)                                \
                      : kernel(pattern, out, in, count, true, false))                              \
              : (cold ? kernel(pattern, out, in, count, false, true)                               \
                      : kernel(pattern, out, in, count, false, false)))

bool scale_values(const Pattern *pattern, char *out, const char *in, ptrdiff_t count, bool complete,
                  bool cold) {
    cold = cold && in != out && count * pattern->itemsize >= MIN_STREAMED_BYTES;
    return pattern->itemsize == sizeof(float) ? SPECIALISED(scale_floats)
                                              : SPECIALISED(scale_doubles);
}
