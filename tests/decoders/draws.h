/* Seeded random choices, the same on every processor. */
#ifndef SHMLOADER_TESTS_DRAWS_H
#define SHMLOADER_TESTS_DRAWS_H

#include "channels.h"

static uint64_t seed = 1;

static inline uint32_t below(uint32_t limit) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 33) % limit;
}

/* Depth, colour type, and samples in a pixel. */
static inline const int *draw_kind(void) {
    static const int kinds[][3] = {{1, 0, 1}, {2, 0, 1},  {4, 0, 1},  {8, 0, 1}, {16, 0, 1},
                                   {8, 2, 3}, {16, 2, 3}, {1, 3, 1},  {2, 3, 1}, {4, 3, 1},
                                   {8, 3, 1}, {8, 4, 2},  {16, 4, 2}, {8, 6, 4}, {16, 6, 4}};
    return kinds[below(sizeof kinds / sizeof *kinds)];
}

static inline void draw_conversion(const Png *png, Conversion *conversion) {
    static const char *letters[] = {"L", "LA", "P", "RGB", "BGR", "RGBA", "BGRA", "RGBX", "AP"};
    for (;;) {
        Channels channels = {letters[below(sizeof letters / sizeof *letters)], 1, 9797, 19234};
        channels.item_size += below(2);
        if (plan_conversion(png, channels, conversion))
            return;
    }
}

#endif
