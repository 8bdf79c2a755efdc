/* Weighted sums, as avx2.c and avx512.c both keep them. Include it after vector_types.h. */

/* Weights are too long for the instruction that multiplies pairs of 16 bits and adds them, so two
 * taps' weights are cut into a pair of high parts and a pair of low ones. */
#define LOW_BITS 11

INLINE void pack_pair(Words pair[2]) {
    Words first = pair[0], second = pair[1];
    pair[0] = (first >> LOW_BITS & 0xFFFF) | second >> LOW_BITS << 16;
    pair[1] = (first & ((1 << LOW_BITS) - 1)) | (second & ((1 << LOW_BITS) - 1)) << 16;
}

INLINE Sums sums_from(uint32_t start) {
    return (Sums){{0}, (Words){0} + start};
}

INLINE Words total(Sums sums) {
    return (sums.high << LOW_BITS) + sums.low;
}
