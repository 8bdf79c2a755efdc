/* A byte is predicted from the pixels to its left, above, and above left, so no vector can run
 * along a row. Here each lane takes a row of its own, one pixel behind the lane before it. All
 * three neighbours are then results of earlier steps, whatever the filters and the pixel's size. */
#include "unfilter.h"

#include "vector.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

enum { NONE, SUB, UP, AVERAGE, PAETH };
enum { LARGEST_PIXEL = 8 };

/* All ones in the lanes whose filter uses that term. */
typedef struct {
    Vector left, above, corner, mean;
} Terms;

INLINE void transpose(Vector block[LANES]) {
    UNROLLED for (int round = 0; round < 4; round++) {
        Vector zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = zip_low(block[i], block[i + LANES / 2]);
            zipped[2 * i + 1] = zip_high(block[i], block[i + LANES / 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) block[i] = zipped[i];
    }
}

/* Whichever of the three is nearest to left + above - corner, without leaving eight bits. That
 * estimate lies `down` under the larger of left and above, and `up` over the smaller. One of them
 * wins if its distance is at most half the other's, and otherwise the corner does. */
INLINE Vector paeth(Vector left, Vector above, Vector corner) {
    Vector down = excess(corner, smaller(left, above)), up = excess(larger(left, above), corner);
    Vector takes_larger = (Vector)(excess(down, excess(up, down)) == 0);
    Vector takes_smaller = (Vector)(excess(up, excess(down, up)) == 0);
    return corner + (up & takes_larger) - (down & takes_smaller);
}

/* With the other terms zero, Paeth's predictor gives the remaining one. */
INLINE Vector predict(const Terms *terms, Vector left, Vector above, Vector corner) {
    Vector mean = mean_rounded_up(left, above) - ((left ^ above) & 1);
    return paeth(left & terms->left, above & terms->above, corner & terms->corner) +
           (mean & terms->mean);
}

INLINE void unfilter_skewed(const Band *band, Vector filters, int pixel) {
    Vector is_paeth = (Vector)(filters == PAETH);
    Terms terms = {(Vector)(filters == SUB) | is_paeth, (Vector)(filters == UP) | is_paeth,
                   is_paeth, (Vector)(filters == AVERAGE)};
    Vector lags = (Vector){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * (uint8_t)pixel;
    size_t in_step = band->filtered_stride - pixel, out_step = band->out_stride - pixel;
    size_t lag = (size_t)(band->rows - 1) * pixel, end = band->length + lag;
    const uint8_t *in = band->filtered + 1, *first_above = band->out - band->out_stride;
    uint8_t *out = band->out;
    Vector lefts[LARGEST_PIXEL] = {{0}}, corners[LARGEST_PIXEL] = {{0}};

    for (size_t at = 0; at < end; at += LANES) {
        Vector block[LANES], aboves[LANES];
        UNROLLED for (int row = 0; row < LANES; row++) block[row] = load(in + at + row * in_step);
        transpose(block);
        if (at < lag) /* a lane gives zeros until it reaches its row */
            UNROLLED for (int i = 0; i < LANES; i++) block[i] &=
                (Vector)(lags <= (uint8_t)(at + i));
        UNROLLED for (int i = 0; i < LANES; i++) {
            Vector left = i < pixel ? lefts[i] : block[i - pixel];
            Vector corner = i < pixel ? corners[i] : aboves[i - pixel];
            aboves[i] = shift_in(first_above[at + i], left);
            block[i] += predict(&terms, left, aboves[i], corner);
        }
        UNROLLED for (int i = 0; i < pixel; i++) {
            lefts[i] = block[LANES - pixel + i];
            corners[i] = aboves[LANES - pixel + i];
        }
        transpose(block);
        UNROLLED for (int row = 0; row < LANES; row++) store(out + at + row * out_step, block[row]);
    }
}

/* Masks and palette images often use no filter that looks left. */
static void unfilter_straight(const Band *band, Vector filters) {
    for (int row = 0; row < band->rows; row++) {
        const uint8_t *in = band->filtered + row * band->filtered_stride + 1;
        uint8_t *out = band->out + row * band->out_stride, *above = out - band->out_stride;
        uint8_t mask = filters[row] == UP ? 255 : 0;
        for (size_t at = 0, length = band->length; at < length; at += LANES)
            store(out + at, load(in + at) + (load(above + at) & mask));
    }
}

bool unfilter(const Band *band) {
    Vector filters = {0};
    bool looks_left = false;
    for (int row = 0; row < band->rows; row++) {
        uint8_t filter = filters[row] = band->filtered[row * band->filtered_stride];
        if (filter > PAETH)
            return false;
        looks_left |= filter != NONE && filter != UP;
    }
    /* A constant size lets the compiler keep the neighbours in registers. */
    switch (looks_left ? band->pixel_size : 0) {
    case 0:
        unfilter_straight(band, filters);
        break;
    case 1:
        unfilter_skewed(band, filters, 1);
        break;
    case 2:
        unfilter_skewed(band, filters, 2);
        break;
    case 3:
        unfilter_skewed(band, filters, 3);
        break;
    case 4:
        unfilter_skewed(band, filters, 4);
        break;
    case 6:
        unfilter_skewed(band, filters, 6);
        break;
    default:
        unfilter_skewed(band, filters, 8);
    }
    return true;
}
