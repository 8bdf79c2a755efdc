/* Crop, resize and flip in one pass. A ring keeps the rows that the next output rows blend, so the
 * work stays in the nearest cache. Rows are resized on their way into the ring or after blending.
 */
#include <string.h>

#include "steps.h"

typedef struct {
    const Kernels *kernels;
    Pixels source;
    Weights rows, columns;
    int width;                        /* of the source columns that are read */
    bool resize_before, resize_after; /* neither, if the columns are only cropped */
    uint8_t *spare[3];                /* a row before its resize */
    uint8_t *ring;                    /* `places` rows of three channels */
    size_t places, ring_stride;       /* a power of two; from one channel to the next */
    int *held;                        /* which source row each place of the ring holds */
    const uint8_t **taps;             /* the rows under one output row */
} Pass;

static bool axis_is_sound(const Axis *axis) {
    const int limit = LONGEST_SIDE;
    return axis->length > 0 && axis->length <= limit && axis->offset >= -limit &&
           axis->offset <= limit && axis->start >= 0 && axis->count > 0 && axis->resized > 0 &&
           axis->resized <= limit && axis->count <= axis->resized - axis->start &&
           axis->shift >= 0 && axis->shift < 1 && axis->scale > 0 &&
           axis->shift + axis->scale * axis->resized <= axis->length + 1e-3;
}

static const uint8_t *ring_row(const Pass *pass, int y) {
    size_t place = y & (pass->places - 1), stride = pass->ring_stride;
    uint8_t *row = pass->ring + 3 * place * stride;
    if (pass->held[place] != y) {
        uint8_t *channels[3] = {row, row + stride, row + 2 * stride};
        pass->held[place] = y;
        read_row(pass->kernels, &pass->source, pass->rows.begin + y, pass->columns.begin,
                 pass->width, pass->resize_before ? pass->spare : channels);
        if (pass->resize_before)
            pass->kernels->horizontal(channels, pass->spare, pass->source.channels, &pass->columns);
    }
    return row;
}

static void run(const Pass *pass, const Planes *result) {
    const Weights *rows = &pass->rows;
    size_t ring_width = pass->resize_before ? result->width : pass->width;
    for (int y = 0; y < rows->count; y++) {
        int used = rows->used[y];
        for (int tap = 0; tap < used; tap++)
            pass->taps[tap] = ring_row(pass, rows->first[y] + tap);
        pass->taps[used] = pass->taps[0]; /* weighs zero, and makes the count even */
        uint8_t *out[3];
        planes_at(result, (size_t)y * result->width, out);
        for (int channel = 0; channel < result->channels; channel++) {
            uint8_t *blended = pass->resize_after ? pass->spare[channel] : out[channel];
            size_t offset = channel * pass->ring_stride;
            if (used == 1)
                memcpy(blended, pass->taps[0] + offset, ring_width);
            else
                pass->kernels->vertical(blended, ring_width, pass->taps, offset,
                                        weights_of(rows, y), used + used % 2);
        }
        if (pass->resize_after)
            pass->kernels->horizontal(out, pass->spare, result->channels, &pass->columns);
    }
}

static Fault lay_out_scratch(Pass *pass, Canvas *canvas) {
    size_t source_row = with_slack((size_t)pass->width + pass->columns.taps);
    pass->ring_stride = pass->resize_before ? with_slack(pass->columns.count) : source_row;
    pass->places = 2;
    while (pass->places < (size_t)pass->rows.taps)
        pass->places *= 2;
    size_t ring = 3 * pass->places * pass->ring_stride;
    size_t lists = (pass->places + 1) * (sizeof *pass->taps + sizeof *pass->held);
    pass->ring = canvas_scratch(canvas, ring + 3 * source_row + lists);
    if (!pass->ring)
        return NO_MEMORY;
    for (int channel = 0; channel < 3; channel++)
        pass->spare[channel] = pass->ring + ring + channel * source_row;
    pass->taps = (const uint8_t **)(pass->spare[2] + source_row);
    pass->held = (int *)(pass->taps + pass->places + 1);
    memset(pass->held, -1, pass->places * sizeof *pass->held);
    return NULL;
}

static Fault resize(Pass *pass, Canvas *canvas, const Arguments *arguments) {
    static const char outside[] = "the crop leaves the pixels";
    const Axis *down = &arguments->resize.rows, *across = &arguments->resize.columns;
    Weights *rows = &pass->rows, *columns = &pass->columns;
    Filter filter = arguments->resize.filter;
    if ((unsigned)filter >= FILTERS)
        return "unknown resampling filter";
    if (!axis_is_sound(down) || !axis_is_sound(across))
        return outside;
    Planes result;
    TRY(canvas_prepare(canvas, down->count, across->count, &result));
    if (!weights_build(rows, down, filter, arguments->resize.like_torch) ||
        !weights_build(columns, across, filter, arguments->resize.like_torch))
        return NO_MEMORY;
    if (rows->begin < 0 || rows->end > pass->source.height || columns->begin < 0 ||
        columns->end > pass->source.width)
        return outside;
    pass->kernels->pack_weights(rows->values, weights_groups(rows) * rows->taps);
    pass->kernels->pack_weights(columns->values, weights_groups(columns) * columns->taps);
    pass->width = columns->end - columns->begin;
    bool only_cropped = across->scale == 1.0 && across->shift == 0.0 &&
                        across->mirror_source == across->mirror_output;
    pass->resize_before = !only_cropped && !arguments->resize.vertical_first;
    pass->resize_after = !only_cropped && arguments->resize.vertical_first;
    TRY(lay_out_scratch(pass, canvas));
    run(pass, &result);
    canvas_commit(canvas, &result);
    return NULL;
}

Fault step_resize(Canvas *canvas, const Arguments *arguments) {
    if (canvas->has_tables)
        TRY(canvas_settle(canvas));
    Pass pass = {.kernels = canvas->kernels, .source = canvas->image};
    Fault fault = resize(&pass, canvas, arguments);
    weights_free(&pass.rows);
    weights_free(&pass.columns);
    return fault;
}
