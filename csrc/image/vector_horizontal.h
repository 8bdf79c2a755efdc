/* Resizing along a row, for instruction sets whose shuffles pick among 16 bytes.
 * avx2.c and neon.c include this after vector_kernels.h. */

/* For outputs far apart: reads 16 source pixels of each at a time. */
INLINE void sum_scattered(Sums *sums, const uint8_t *row, const int *first, const int32_t *values,
                          int taps) {
    static const uint32_t word_starts[8] = {0, 4, 8, 12, 0, 4, 8, 12};
    const Words picks = (Words)load(word_starts) * 0x10001 + PICK_FIRST_TWO;
    for (int done = 0; done < taps; done += 16) {
        Words words[4], pair[2];
        gather_runs(words, row + done, first);
        UNROLLED for (int tap = 0; tap < 16; tap += 2) {
            if (done + tap == taps)
                break;
            load_pair(pair, values, done + tap);
            Bytes pixels = shuffle((Bytes)words[tap / 4], (Bytes)(picks + tap % 4 * 0x10001));
            accumulate(sums, (Ints)pixels, pair);
        }
    }
}

INLINE void horizontal_of(uint8_t *const out[3], uint8_t *const rows[3], int channels,
                          const Weights *shared, Spread spread, int taps) {
    /* Copies, since a store of bytes might otherwise change any of them. */
    const Weights weights = *shared;
    const uint8_t *from[3] = {rows[0], rows[1], rows[2]};
    uint8_t *to[3] = {out[0], out[1], out[2]};
    for (size_t x = 0; x < (size_t)weights.count; x += LANES) {
        const int32_t *values = weights_of(&weights, x);
        Sums sums[3] = {sums_from(WEIGHT_HALF), sums_from(WEIGHT_HALF), sums_from(WEIGHT_HALF)};
        if (spread == SPREAD_SCATTERED) {
            UNROLLED for (int channel = 0; channel < channels; channel++) {
                sum_scattered(&sums[channel], from[channel], weights.first + x, values, taps);
            }
        }
        for (int tap = 0; spread != SPREAD_SCATTERED && tap < taps; tap += 2) {
            Words pair[2];
            load_pair(pair, values, tap);
            UNROLLED for (int channel = 0; channel < channels; channel++) {
                Bytes window = load_windows(from[channel] + tap, weights.starts + x / 4,
                                            spread == SPREAD_NARROW);
                accumulate(&sums[channel], (Ints)shuffle(window, load(weights.picks + x)), pair);
            }
        }
        store_sums(to, x, sums, channels);
    }
}

KERNEL void horizontal(uint8_t *const out[3], uint8_t *const rows[3], int channels,
                       const Weights *weights) {
    /* Constant arguments make a loop of its own for each common case. */
    Spread spread = weights->spread;
    int taps = weights->taps;
    if (channels == 1)
        horizontal_of(out, rows, 1, weights, spread, taps);
    else if (spread == SPREAD_SCATTERED)
        horizontal_of(out, rows, 3, weights, SPREAD_SCATTERED, taps);
    else if (spread == SPREAD_WIDE)
        horizontal_of(out, rows, 3, weights, SPREAD_WIDE, taps);
    else if (taps == 2)
        horizontal_of(out, rows, 3, weights, SPREAD_NARROW, 2);
    else if (taps == 4)
        horizontal_of(out, rows, 3, weights, SPREAD_NARROW, 4);
    else
        horizontal_of(out, rows, 3, weights, SPREAD_NARROW, taps);
}
