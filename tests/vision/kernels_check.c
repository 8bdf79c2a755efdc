/* Random geometries through the vector and the scalar kernels, without Python, so that it can run
 * under qemu. Buffers have their exact size, for the sanitizers. The digest at the end must be the
 * same on every processor. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "render.h"

static uint32_t below(uint32_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

static Axis random_axis(void) {
    Axis axis = {0};
    axis.length = 1 + below(below(2) ? 12 : 160);
    axis.resized = below(5) ? 1 + (int)below(below(2) ? 12 : 160) : axis.length;
    axis.shift = below(4) ? 0 : below(8) / 8.0;
    axis.scale = (axis.length - axis.shift) / axis.resized;
    axis.start = below(2) ? 0 : below(axis.resized);
    axis.count = axis.resized - axis.start;
    axis.count -= below(axis.count);
    axis.mirror_source = below(2);
    axis.mirror_output = below(2);
    return axis;
}

static void random_values(float formula[8], uint8_t *table, int item_size) {
    formula[0] = 1.0f / 256;
    formula[1] = below(2) / 65280.0f;
    for (int index = 2; index < 8; index++)
        formula[index] = (1 + below(1000)) / 1000.0f;
    for (int entry = 0; entry < 3 * 256; entry++) {
        int channel = entry / 256;
        float scaled = entry % 256 * formula[0] + entry % 256 * formula[1];
        float value = (scaled - formula[2 + channel]) / formula[5 + channel];
        __extension__ _Float16 half = value;
        memcpy(table + entry * item_size, item_size == 4 ? (void *)&value : &half, item_size);
    }
}

static bool check_one(const Kernels *kernels, uint32_t *digest) {
    Geometry geometry;
    geometry.rows = random_axis();
    geometry.columns = random_axis();
    geometry.filter = below(2);
    geometry.like_torch = below(2);
    geometry.vertical_first = below(2);

    int height = geometry.rows.length, width = geometry.columns.length;
    uint8_t *bytes = malloc(3 * height * width);
    for (int index = 0; index < 3 * height * width; index++)
        bytes[index] = below(2) ? below(256) : 255 * below(2);
    Pixels source = {bytes, height, width, 3 * width, 3, 1};

    float formula[8];
    uint8_t table[3 * 256 * 4];
    Target target = {.item_size = 1 << below(3)};
    target.planar = below(2);
    if (target.item_size > 1) {
        random_values(formula, table, target.item_size);
        target.table = table;
        target.formula = formula;
    }
    size_t size = 3 * geometry.rows.count * geometry.columns.count * target.item_size;
    uint8_t *expected = malloc(size), *actual = malloc(size);
    target.data = expected;
    bool same = render(&scalar_kernels, &source, &geometry, &target) == RENDER_DONE;
    target.data = actual;
    same = same && render(kernels, &source, &geometry, &target) == RENDER_DONE &&
           memcmp(expected, actual, size) == 0;
    for (size_t index = 0; same && index < size; index++)
        *digest = *digest * 31 + actual[index];
    free(bytes);
    free(expected);
    free(actual);
    return same;
}

int main(void) {
    const Kernels *kernels = best_kernels();
    uint32_t digest = 0;
    for (int round = 0; round < 5000; round++) {
        if (!check_one(kernels, &digest)) {
            fprintf(stderr, "%s differs from scalar in round %d\n", kernels->name, round);
            return 1;
        }
    }
    printf("%s %08x\n", kernels->name, digest);
    return 0;
}
