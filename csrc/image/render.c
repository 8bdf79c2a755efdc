/* A ring keeps the rows that the next output rows blend, so the work stays in the nearest cache.
 * Rows are resized either on their way into the ring or after blending. */
#include "render.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Kernels *kernels;
    const Pixels *source;
    Weights rows, columns;
    int left, width;                  /* the source columns that are read */
    bool resize_before, resize_after; /* neither, if the columns are only cropped */
    uint8_t *spare; /* a row before it enters the ring, or after its last resize */
    uint8_t *ring;  /* rows.taps rows */
    size_t ring_stride;
    int *held;            /* which source row each place of the ring holds */
    const uint8_t **taps; /* the rows under one output row */
    uint8_t *blended, *planes;
} Pass;

static bool axis_is_sound(const Axis *axis) {
    const int limit = 1 << 30; /* keeps sums of two indices inside an int */
    return axis->length > 0 && axis->length < limit && axis->offset > -limit &&
           axis->offset < limit && axis->start >= 0 && axis->count > 0 && axis->resized > 0 &&
           axis->resized < limit && axis->count <= axis->resized - axis->start &&
           axis->shift >= 0 && axis->shift < 1 && axis->scale > 0 &&
           axis->shift + axis->scale * axis->resized <= axis->length + 1e-3;
}

/* Footprints move one way, so the first and last outputs bound them all. */
static bool find_span(const Weights *weights, int available, int *first, int *count) {
    int last = weights->count - 1;
    int low = weights->first[0], high = low + weights->used[0];
    int other_low = weights->first[last], other_high = other_low + weights->used[last];
    *first = low < other_low ? low : other_low;
    *count = (high > other_high ? high : other_high) - *first;
    return *first >= 0 && *count <= available - *first;
}

static void pack_row(const Pass *pass, int y, uint8_t *out) {
    Pixels source = *pass->source;
    const uint8_t *row = source.data + y * source.row_stride + pass->left * source.pixel_stride;
    ptrdiff_t width = pass->width;
    if (source.pixel_stride == 3 && source.channel_stride == 1) {
        memcpy(out, row, 3 * width);
        return;
    }
    for (ptrdiff_t x = 0; x < width; x++)
        for (int channel = 0; channel < 3; channel++)
            *out++ = row[x * source.pixel_stride + channel * source.channel_stride];
}

static const uint8_t *ring_row(const Pass *pass, int y) {
    int place = y % pass->rows.taps;
    uint8_t *row = pass->ring + place * pass->ring_stride;
    if (pass->held[place] != y) {
        pass->held[place] = y;
        pack_row(pass, y, pass->resize_before ? pass->spare : row);
        if (pass->resize_before)
            pass->kernels->horizontal(row, pass->spare, &pass->columns);
    }
    return row;
}

static void run(const Pass *pass, const Target *target) {
    const Weights *rows = &pass->rows;
    size_t width = pass->columns.count;
    size_t ring_width = pass->resize_before ? width : (size_t)pass->width;
    Converter converter;
    converter_init(&converter, pass->kernels, target, rows->count, width, pass->planes);
    for (int y = 0; y < rows->count; y++) {
        int used = rows->used[y];
        for (int tap = 0; tap < used; tap++)
            pass->taps[tap] = ring_row(pass, rows->first[y] + tap);
        if (used > 1)
            pass->kernels->vertical(pass->blended, 3 * ring_width, pass->taps,
                                    rows->values + weight_index(rows, y, 0), used);
        const uint8_t *row = used > 1 ? pass->blended : pass->taps[0];
        if (pass->resize_after)
            pass->kernels->horizontal(pass->spare, row, &pass->columns);
        convert_row(&converter, y, pass->resize_after ? pass->spare : row);
    }
}

static RenderStatus prepare(Pass *pass, const Geometry *geometry) {
    Weights *rows = &pass->rows, *columns = &pass->columns;
    const Axis *across = &geometry->columns;
    if (!axis_is_sound(&geometry->rows) || !axis_is_sound(across))
        return RENDER_OUT_OF_BOUNDS;
    if (!weights_build(rows, &geometry->rows, geometry->filter, geometry->like_torch) ||
        !weights_build(columns, across, geometry->filter, geometry->like_torch))
        return RENDER_NO_MEMORY;
    int top, height;
    if (!find_span(rows, pass->source->height, &top, &height) ||
        !find_span(columns, pass->source->width, &pass->left, &pass->width))
        return RENDER_OUT_OF_BOUNDS;
    for (int x = 0; x < columns->count; x++)
        columns->first[x] -= pass->left;
    bool only_cropped = across->scale == 1.0 && across->shift == 0.0 &&
                        across->mirror_source == across->mirror_output;
    pass->resize_before = !only_cropped && !geometry->vertical_first;
    pass->resize_after = !only_cropped && geometry->vertical_first;

    size_t source_row = 3 * ((size_t)pass->width + columns->taps) + ROW_SLACK;
    size_t output_row = 3 * (size_t)columns->count + ROW_SLACK;
    pass->ring_stride = pass->resize_before ? output_row : source_row;
    pass->spare = calloc(1, pass->resize_before ? source_row : output_row);
    pass->ring = calloc(rows->taps, pass->ring_stride);
    pass->blended = calloc(1, pass->ring_stride);
    pass->planes = calloc(3, (size_t)columns->count + ROW_SLACK);
    pass->held = calloc(rows->taps, sizeof *pass->held);
    pass->taps = calloc(rows->taps, sizeof *pass->taps);
    if (!pass->spare || !pass->ring || !pass->blended || !pass->planes || !pass->held ||
        !pass->taps)
        return RENDER_NO_MEMORY;
    for (int place = 0; place < rows->taps; place++)
        pass->held[place] = -1;
    return RENDER_DONE;
}

RenderStatus render(const Kernels *kernels, const Pixels *source, const Geometry *geometry,
                    const Target *target) {
    Pass pass = {.kernels = kernels, .source = source};
    RenderStatus status = prepare(&pass, geometry);
    if (status == RENDER_DONE)
        run(&pass, target);
    weights_free(&pass.rows);
    weights_free(&pass.columns);
    free(pass.spare);
    free(pass.ring);
    free(pass.blended);
    free(pass.planes);
    free(pass.held);
    free(pass.taps);
    return status;
}
