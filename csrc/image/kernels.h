/* The inner loops. Each works on runs of bytes of one channel, and every set gives the same bytes.
 * Unless its comment says "exact", a kernel may read and write up to SLACK bytes past a run. */
#ifndef SHMLOADER_KERNELS_H
#define SHMLOADER_KERNELS_H

#include "rounding.h"
#include "weights.h"

#define SLACK 64
/* Three channels and 16 lanes line up again after this many elements. */
#define FORMULA_PERIOD 48
/* Pillow's box blur has weights with this many fraction bits. */
#define BOX_BITS 24
/* The sum of a box up to this wide fits an int16. */
#define WIDEST_BOX 127

/* Element i becomes (byte * coarse + byte * fine - mean[i % 48]) / std[i % 48] in float32.
 * Two products can round exactly as a division by 255 does, at a fraction of its cost. */
typedef struct {
    float coarse, fine;
    float mean[FORMULA_PERIOD], std[FORMULA_PERIOD];
} Formula;

/* A mean of 2 * radius + 1 pixels, and with less weight of the two beyond them. */
typedef struct {
    int radius;
    uint32_t inner_weight, outer_weight;
} Box;

/* An affine map from output to source coordinates, over planes whose edge pixels are repeated
 * WARP_MARGIN times on every side. */
#define WARP_MARGIN 2
typedef struct {
    const uint8_t *planes[3]; /* each at its pixel (0, 0) */
    int channels, height, width, stride;
    double matrix[6];
    bool bicubic;
    uint8_t fill[3];
} Warp;

/* A byte becomes (base - subtracted * byte) * base_weight + byte * weight, where only the first
 * product is not rounded. `subtracted` is 0 or 1. */
typedef struct {
    float weight, base_weight, subtracted;
} Mix;

/* The same kind of map as torchvision computes it, in float32: from the output's centre to
 * coordinates that run from -1 to 1 over the source. The planes have WARP_MARGIN zeros around them.
 */
typedef struct {
    const uint8_t *planes[3];
    int channels, height, width, stride;
    float matrix[6];
    bool fused; /* whether torch's matrix product rounds its first two terms once */
    bool bilinear, filled;
    float fill[3];
} Sampling;

typedef struct {
    const char *name;
    /* Exact. Pixels of `size` 3 or 4 bytes to three runs, and back. A fourth byte becomes 255. */
    void (*split)(uint8_t *const planes[3], const uint8_t *pixels, size_t count, int size);
    void (*merge)(uint8_t *pixels, uint8_t *const planes[3], size_t count, int size);
    /* Exact. */
    void (*reverse)(uint8_t *out, const uint8_t *bytes, size_t count);

    /* Puts `taps` x OUTPUT_GROUP weights into the form that the next two take. */
    void (*pack_weights)(int32_t *values, size_t taps);
    /* Resizes a row of each channel. The rows also have room for `taps` more pixels. */
    void (*horizontal)(uint8_t *const out[3], uint8_t *const rows[3], int channels,
                       const Weights *weights);
    /* The weighted sum of an even number of runs, each from `offset` on.
     * Consecutive taps' weights lie OUTPUT_GROUP apart. */
    void (*vertical)(uint8_t *out, size_t count, const uint8_t *const *rows, size_t offset,
                     const int32_t *weights, int taps);

    void (*look_up)(uint8_t *bytes, size_t count, const uint8_t table[256]);
    void (*grey)(uint8_t *out, uint8_t *const planes[3], size_t count);
    /* Each byte becomes base + factor * (byte - base). */
    void (*blend)(uint8_t *bytes, const uint8_t *base, size_t count, float factor);
    void (*shift_hue)(uint8_t *const planes[3], size_t count, int shift);
    /* Pillow's SMOOTH filter. Reads the eight neighbours of each pixel. */
    void (*smooth)(uint8_t *out, const uint8_t *centre, ptrdiff_t stride, size_t count);
    /* `rows` are the 2 * radius + 3 runs under a box that is at most WIDEST_BOX wide. */
    void (*box)(uint8_t *out, size_t count, const uint8_t *const *rows, const Box *box);
    /* Writes row `y` of each channel. */
    void (*warp)(uint8_t *const out[3], int count, int y, const Warp *warp);

    /* Writes float32 (`size` 4) or float16 (2), never past `count`. Returns how many it wrote:
     * the caller looks the rest up in a table. NULL in the scalar set. */
    size_t (*normalize)(void *out, int size, const uint8_t *bytes, size_t count,
                        const Formula *formula);
    /* Exact. Uses only the formula's means and deviations. `out` may be `values`. */
    void (*standardize)(float *out, const float *values, size_t count, const Formula *formula);

    /* These round as torchvision does on uint8 tensors, on processors that fuse multiply-adds. */
    void (*torch_grey)(uint8_t *out, uint8_t *const planes[3], size_t count);
    void (*torch_mix)(uint8_t *bytes, const uint8_t *base, size_t count, const Mix *mix);
    void (*torch_hue)(uint8_t *const planes[3], size_t count, float turn);
    /* Writes the row that lies `y` below the output's centre. */
    void (*torch_sample)(uint8_t *const out[3], int count, float y, const Sampling *sampling);
} Kernels;

extern const Kernels scalar_kernels;
/* NULL where the processor lacks the instructions. */
const Kernels *avx512_kernels(void);
const Kernels *avx2_kernels(void);
const Kernels *neon_kernels(void);

/* The sets that this processor runs, from rank 0, the fastest, to the scalar one. Then NULL. */
static inline const Kernels *ranked_kernels(int rank) {
    const Kernels *sets[] = {avx512_kernels(), avx2_kernels(), neon_kernels(), &scalar_kernels};
    for (size_t index = 0; index < sizeof sets / sizeof *sets; index++)
        if (sets[index] && rank-- == 0)
            return sets[index];
    return NULL;
}

/* Pillow truncates where it turns a real number into a pixel. */
static inline uint8_t truncate_to_byte(double value) {
    return value <= 0 ? 0 : value >= 255 ? 255 : (uint8_t)value;
}

static inline uint8_t blend_byte(int byte, int base, float factor) {
    return truncate_to_byte(mul_add_float(factor, byte - base, base));
}

static inline uint8_t mix_byte(float byte, float base, const Mix *mix) {
    return truncate_to_byte(
        fmaf(base - mix->subtracted * byte, mix->base_weight, byte * mix->weight));
}

static inline uint8_t box_mean(const Box *box, uint32_t inner, uint32_t outer) {
    uint32_t sum = inner * box->inner_weight + outer * box->outer_weight;
    return (sum + (1 << (BOX_BITS - 1))) >> BOX_BITS;
}

/* ITU-R 601 luma, in Pillow's fixed point. Takes integers or vectors of them. */
#define LUMA(red, green, blue) (((red) * 19595 + (green) * 38470 + (blue) * 7471 + 32768) >> 16)

/* torchvision's luma, from floats or vectors of them, and their fused multiply-add. */
#define TORCH_LUMA(step, spread, red, green, blue)                                                 \
    step(blue, spread(0.114f), step(green, spread(0.587f), (red) * 0.2989f))
/* torchvision multiplies by these on its way from bytes to [0, 1], and back. */
#define TO_UNIT ((float)(1.0 / 255))
#define FROM_UNIT 255.999f

/* The value at `t` in [0, 1) between the middle samples. Pillow's order of operations decides on
 * which side of a whole number the result falls. They take doubles or vectors of them, and the
 * function that multiplies and adds those. */
#define LINEAR(step, a, b, t) step((b) - (a), t, a)
#define CUBIC(step, a, b, c, d, t)                                                                 \
    step(step(step((b) - (a) - (c) + (d), t, 2 * ((a) - (b)) + (c) - (d)), t, (c) - (a)), t, b)

#endif
