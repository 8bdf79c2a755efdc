/* Random choices that are functions of a key, so that any process can make any of them alone.
 * Stored sampler states depend on these exact values, so they must never change. */
#ifndef SHMLOADER_PACKING_SHUFFLE_H
#define SHMLOADER_PACKING_SHUFFLE_H

#include <stdint.h>

typedef unsigned __int128 Wide;

/* Output `number` of SplitMix64 from the state `key`. It also serves as a further key. */
static inline uint64_t draw(uint64_t key, uint64_t number) {
    uint64_t bits = key + (number + 1) * 0x9E3779B97F4A7C15u;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
    return bits ^ (bits >> 31);
}

static inline int64_t draw_below(uint64_t key, uint64_t number, int64_t limit) {
    return (int64_t)((Wide)draw(key, number) * (uint64_t)limit >> 64);
}

/* What stands at `place` in the key's permutation of 0 to length - 1. */
int64_t permuted(uint64_t key, int64_t length, int64_t place);

#endif
