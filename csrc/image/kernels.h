/* The inner loops, each over one row of RGB bytes. Every set of kernels gives the same bytes. */
#ifndef SHMLOADER_KERNELS_H
#define SHMLOADER_KERNELS_H

#include "weights.h"

/* Kernels may read and write this many bytes past the end of a scratch row. */
#define ROW_SLACK 64
/* Three channels and eight lanes line up again after this many elements. */
#define FORMULA_PERIOD 24

/* Element i becomes (byte * coarse + byte * fine - mean[i % 24]) / std[i % 24] in float32.
 * Two products can round exactly as a division by 255 does, at a fraction of its cost. */
typedef struct {
    float coarse, fine;
    float mean[FORMULA_PERIOD], std[FORMULA_PERIOD];
} Formula;

typedef struct {
    const char *name;
    /* Resize a scratch row that also has room for `taps` more pixels. */
    void (*horizontal)(uint8_t *out, const uint8_t *row, const Weights *weights);
    /* Blend `taps` scratch rows. Consecutive taps' weights lie 8 apart. */
    void (*vertical)(uint8_t *out, size_t bytes, const uint8_t *const *rows, const int32_t *weights,
                     int taps);
    /* RGBRGB... to three scratch rows. */
    void (*split)(uint8_t *const planes[3], const uint8_t *row, size_t pixels);
    /* Write float32 (`size` 4) or float16 (2), never past `count`. Returns how many it wrote:
     * the caller looks the rest up in a table. NULL in the scalar set. */
    size_t (*normalize)(void *out, int size, const uint8_t *row, size_t count,
                        const Formula *formula);
} Kernels;

extern const Kernels scalar_kernels;
/* NULL where the processor lacks the instructions. */
const Kernels *avx2_kernels(void);
const Kernels *neon_kernels(void);

static inline const Kernels *best_kernels(void) {
    return avx2_kernels() ? avx2_kernels() : neon_kernels() ? neon_kernels() : &scalar_kernels;
}

#endif
