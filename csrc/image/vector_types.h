/* The compiler's vector types at the width of one instruction set, and plain helpers on them.
 * The including file defines VECTOR, a register's size in bytes; KERNEL, a function's prefix;
 * and NARROWER, the kernels for runs that do not fill a register. */
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

#define INLINE KERNEL inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define LANES (VECTOR / 4)

/* A cast between two of one size keeps the bits. A comparison gives all ones or all zeros. */
typedef uint8_t Bytes __attribute__((vector_size(VECTOR)));
typedef uint16_t Shorts __attribute__((vector_size(VECTOR)));
typedef int32_t Ints __attribute__((vector_size(VECTOR)));
typedef uint32_t Words __attribute__((vector_size(VECTOR)));
typedef float Floats __attribute__((vector_size(VECTOR)));
typedef double Doubles __attribute__((vector_size(VECTOR)));

/* Two registers that together hold twice as many lanes. */
typedef struct {
    Shorts half[2];
} ShortsPair;

/* Weighted sums under way. What the two parts mean is up to the instruction set. */
typedef struct {
    Words high, low;
} Sums;

INLINE Bytes load(const void *from) {
    Bytes bytes;
    memcpy(&bytes, from, VECTOR);
    return bytes;
}

INLINE void store(void *to, Bytes bytes) {
    memcpy(to, &bytes, VECTOR);
}

INLINE uint32_t load_word(const uint8_t *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

INLINE Bytes choose(Bytes mask, Bytes yes, Bytes no) {
    return (mask & yes) | (~mask & no);
}

INLINE Floats all(float value) {
    return value - (Floats){0};
}

INLINE Floats to_floats(Ints ints) {
    return __builtin_convertvector(ints, Floats);
}

INLINE Ints truncated(Floats floats) {
    return __builtin_convertvector(floats, Ints);
}
