/* Where Pillow's C code multiplies and then adds, its builds for 64-bit Arm fuse the two and round
 * once. Those for x86 round twice. The sums that can change a byte go through these functions. */
#ifndef SHMLOADER_ROUNDING_H
#define SHMLOADER_ROUNDING_H

#include <math.h>

/* A test sets it, to compare the two processors' kernels. */
#ifndef PILLOW_FUSES
#ifdef __aarch64__
#define PILLOW_FUSES 1
#else
#define PILLOW_FUSES 0
#endif
#endif

static inline float mul_add_float(float a, float b, float c) {
    return PILLOW_FUSES ? fmaf(a, b, c) : a * b + c;
}

static inline double mul_add(double a, double b, double c) {
    return PILLOW_FUSES ? fma(a, b, c) : a * b + c;
}

#endif
