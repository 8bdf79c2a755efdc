/* Random chains of steps through the vector and the scalar kernels, without Python, so that it can
 * run under qemu. Buffers have their exact size, for the sanitizers. The digests must be the
 * same for every instruction set. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convert.h"

static uint64_t state;

static uint32_t below(uint32_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

static int random_side(void) {
    return 1 + below(below(3) ? 160 : 12);
}

static double between(double low, double high) {
    return low + (high - low) * below(1000) / 1000;
}

static void randomize(uint8_t *bytes, size_t count) {
    while (count--)
        *bytes++ = below(2) ? below(256) : 255 * below(2);
}

static Axis random_axis(int length) {
    Axis axis = {.length = length};
    axis.resized = below(5) ? random_side() : length;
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

/* One statement for each draw, since C leaves the order of a call's arguments open. */
static Step *random_step(const Canvas *canvas, Arguments *to) {
    Step *blends[] = {step_brightness, step_contrast, step_saturation, step_sharpness};
    Step *plain[] = {step_grey, step_rgb, step_autocontrast, step_equalize};
    int height = random_side(), width = random_side();
    Step *mixes[] = {step_torch_contrast, step_torch_saturation, step_torch_sharpness,
                     step_torch_grey, step_torch_autocontrast};
    switch (below(15)) {
    case 0:
    case 1:
        to->resize.rows = random_axis(canvas->image.height);
        to->resize.columns = random_axis(canvas->image.width);
        to->resize.filter = below(FILTERS);
        to->resize.like_torch = below(2);
        to->resize.vertical_first = below(2);
        return step_resize;
    case 2:
        to->window.area = (Rectangle){height % 9 - 4, width % 9 - 4, height, width};
        to->window.padding.mode = below(PAD_MODES);
        randomize(to->window.padding.fill, 3);
        return step_window;
    case 3:
        to->affine.height = height, to->affine.width = width;
        for (int index = 0; index < 6; index++)
            to->affine.matrix[index] =
                below(3) ? between(-1, 1.5) * (index % 3 == 2 ? 40 : 1) : index % 4 == 0;
        to->affine.resample = below(3) ? RESAMPLE_BILINEAR + below(2) : RESAMPLE_NEAREST;
        randomize(to->affine.fill, 3);
        return step_affine;
    case 4:
        to->horizontal = below(2);
        return step_flip;
    case 5:
        to->factor = between(-0.5, 2.5);
        return blends[below(4)];
    case 6:
        to->shift = below(256);
        return step_hue;
    case 7:
        to->table.channels = canvas->channels;
        randomize((uint8_t *)to->table.entries, sizeof to->table.entries);
        return step_table;
    case 8:
        to->radius[0] = between(0, 3);
        to->radius[1] = between(0, height % 8 ? 3 : 80);
        return step_blur;
    case 9:
        to->gaussian.size[0] = 1 + 2 * (width % 12 % canvas->image.width);
        to->gaussian.size[1] = 1 + 2 * (height % 12 % canvas->image.height);
        to->gaussian.sigma[0] = to->gaussian.sigma[1] = between(0.1, 3);
        return step_gaussian;
    case 10:
        to->nearest.height = height, to->nearest.width = width;
        return step_nearest;
    case 11:
        to->mix.factor = between(0, 2.5);
        to->mix.mean = between(-255, 255);
        return mixes[below(5)];
    case 12:
        to->factor = between(-0.5, 0.5);
        return step_torch_hue;
    case 13:
        to->sampling.height = height, to->sampling.width = width;
        for (int index = 0; index < 6; index++)
            to->sampling.matrix[index] = between(-1, 1) / (index % 3 == 2 ? 1 : 40);
        to->sampling.fused = below(2);
        to->sampling.bilinear = below(2);
        to->sampling.filled = below(2);
        randomize(to->sampling.fill, 3);
        return step_torch_affine;
    default:
        return plain[below(4)];
    }
}

/* Runs both canvases through the same steps and into the same format. */
static Fault compare(Canvas canvases[2], uint32_t *digest) {
    for (int steps = below(4); steps > 0; steps--) {
        Arguments arguments;
        Step *step = random_step(&canvases[0], &arguments);
        for (int which = 0; which < 2; which++) {
            Fault refusal = step(&canvases[which], &arguments);
            TRY(refusal == AMBIGUOUS ? NULL : refusal);
        }
    }
    float formula[8];
    uint8_t table[3 * 256 * 4];
    Format format = {.layout = below(LAYOUTS)};
    format.item_size = format.layout == LAYOUT_RGBX ? 1 : 1 << below(3);
    if (format.item_size > 1) {
        random_values(formula, table, format.item_size);
        format.table = table;
        format_set_formula(&format, formula);
    }
    int channels = canvases->channels + (canvases->channels == 3 && format.layout == LAYOUT_RGBX);
    size_t size =
        (size_t)channels * canvases->image.height * canvases->image.width * format.item_size;
    uint8_t *expected = malloc(size), *actual = malloc(size);
    bool same = !write_image(&canvases[0], &format, expected, size) &&
                !write_image(&canvases[1], &format, actual, size) &&
                memcmp(expected, actual, size) == 0;
    for (size_t index = 0; same && index < size; index++)
        *digest = *digest * 31 + actual[index];
    free(expected);
    free(actual);
    return same ? NULL : "the vector kernels differ from the scalar ones";
}

static Fault check_one(const Kernels *kernels, uint32_t *digest) {
    int height = random_side(), width = random_side(), channels = below(4) ? 3 : 1;
    int stride = channels + below(2), size = (height * width - 1) * stride + channels;
    uint8_t *bytes = malloc(size);
    randomize(bytes, size);
    Pixels source = {bytes, height, width, channels, stride * width, stride, 1};
    Canvas canvases[2] = {{.kernels = &scalar_kernels}, {.kernels = kernels}};
    canvas_begin(&canvases[0], &source);
    canvas_begin(&canvases[1], &source);
    Fault fault = compare(canvases, digest);
    canvas_free(&canvases[0]);
    canvas_free(&canvases[1]);
    free(bytes);
    return fault;
}

/* Prints a digest of the results for each vector set, the fastest last. */
int main(void) {
    int sets = 0;
    while (ranked_kernels(sets) != &scalar_kernels)
        sets++;
    for (int rank = sets - 1; rank >= 0; rank--) {
        const Kernels *kernels = ranked_kernels(rank);
        uint32_t digest = 0;
        state = 1;
        for (int round = 0; round < 10000; round++) {
            Fault fault = check_one(kernels, &digest);
            if (fault) {
                fprintf(stderr, "%s, round %d: %s\n", kernels->name, round, fault);
                return 1;
            }
        }
        printf("%s %08x\n", kernels->name, digest);
    }
    return 0;
}
