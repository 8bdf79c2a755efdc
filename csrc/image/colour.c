/* Steps that change each pixel by itself. Those that treat channels apart become tables, and any
 * number of tables in a row cost one pass. */
#include <math.h>
#include <string.h>

#include "steps.h"

/* Steps that need a pixel's grey level work in pieces of this many, which stay in the cache. */
#define PIECE 4096

static size_t piece_at(size_t done, size_t area) {
    return area - done < PIECE ? area - done : PIECE;
}

/* Appends a table for each stored channel; `stride` is 0 if they share one. */
static void append_tables(Canvas *canvas, const uint8_t *entries, size_t stride) {
    int channels = canvas->image.channels == 1 ? 1 : 3;
    for (int channel = 0; channel < channels; channel++, entries += stride) {
        uint8_t *table = canvas->tables[channel];
        if (canvas->has_tables)
            canvas->kernels->look_up(table, 256, entries);
        else
            memcpy(table, entries, 256);
    }
    canvas->has_tables = true;
}

Fault step_table(Canvas *canvas, const Arguments *arguments) {
    const uint8_t (*entries)[256] = arguments->table.entries;
    bool apart = arguments->table.channels == 3;
    if (apart && canvas->channels == 1)
        return "a grey image takes a table of 256 bytes";
    if (apart && (memcmp(entries[0], entries[1], 256) || memcmp(entries[0], entries[2], 256)))
        canvas_separate(canvas);
    append_tables(canvas, (const uint8_t *)entries, apart ? 256 : 0);
    return NULL;
}

Fault blend_factor(const Arguments *arguments, float *factor) {
    *factor = fmaxf(-1024, fminf(arguments->factor, 1024));
    return isfinite(arguments->factor) ? NULL : "a factor must be finite";
}

static Fault blend_with_level(Canvas *canvas, int level, const Arguments *arguments) {
    float factor;
    TRY(blend_factor(arguments, &factor));
    uint8_t table[256];
    for (int byte = 0; byte < 256; byte++)
        table[byte] = blend_byte(byte, level, factor);
    append_tables(canvas, table, 0);
    return NULL;
}

Fault step_brightness(Canvas *canvas, const Arguments *arguments) {
    return blend_with_level(canvas, 0, arguments);
}

typedef void Luma(uint8_t *out, uint8_t *const planes[3], size_t count);

/* For a settled canvas. */
static uint64_t total_luma(const Canvas *canvas, Luma *kernel) {
    const Planes *planes = &canvas->planes;
    uint64_t total = 0;
    for (size_t done = 0; done < planes->area; done += PIECE) {
        uint8_t *piece[3], luma[PIECE];
        size_t count = piece_at(done, planes->area);
        planes_at(planes, done, piece);
        if (planes->channels == 3)
            kernel(luma, piece, count);
        const uint8_t *levels = planes->channels == 3 ? luma : piece[0];
        uint32_t sum = 0;
        for (size_t x = 0; x < count; x++)
            sum += levels[x];
        total += sum;
    }
    return total;
}

Fault step_contrast(Canvas *canvas, const Arguments *arguments) {
    TRY(canvas_settle(canvas));
    double total = total_luma(canvas, canvas->kernels->grey);
    return blend_with_level(canvas, (int)(total / canvas->planes.area + 0.5), arguments);
}

Fault make_mix(const Arguments *arguments, Mix *mix) {
    double factor = arguments->mix.factor;
    if (!(factor >= 0 && factor <= 1024))
        return "a factor of torch's must be from 0 to 1024";
    *mix = (Mix){.weight = factor, .base_weight = 1 - factor};
    return NULL;
}

Fault step_torch_contrast(Canvas *canvas, const Arguments *arguments) {
    Mix mix;
    TRY(make_mix(arguments, &mix));
    float mean = arguments->mix.mean;
    if (!(mean >= 0 && mean <= 256)) {
        canvas_separate(canvas);
        TRY(canvas_settle(canvas));
        mean = (float)total_luma(canvas, canvas->kernels->torch_grey) / canvas->planes.area;
    }
    uint8_t table[256];
    for (int byte = 0; byte < 256; byte++) {
        table[byte] = mix_byte(byte, mean, &mix);
        /* torch does not fuse for the last few pixels of each run. */
        if (table[byte] != truncate_to_byte(byte * mix.weight + mean * mix.base_weight))
            return AMBIGUOUS;
    }
    append_tables(canvas, table, 0);
    return NULL;
}

/* Pillow's way with `factor`, or torch's if there is a `mix`. */
static Fault saturate(Canvas *canvas, float factor, const Mix *mix) {
    const Kernels *kernels = canvas->kernels;
    if (mix) /* torch's luma of a grey pixel can be a level below it */
        canvas_separate(canvas);
    if (canvas->image.channels == 1)
        return NULL;
    TRY(canvas_settle(canvas));
    for (size_t done = 0; done < canvas->planes.area; done += PIECE) {
        uint8_t *piece[3], luma[PIECE];
        size_t count = piece_at(done, canvas->planes.area);
        planes_at(&canvas->planes, done, piece);
        (mix ? kernels->torch_grey : kernels->grey)(luma, piece, count);
        for (int channel = 0; channel < 3; channel++)
            if (mix)
                kernels->torch_mix(piece[channel], luma, count, mix);
            else
                kernels->blend(piece[channel], luma, count, factor);
    }
    return NULL;
}

Fault step_saturation(Canvas *canvas, const Arguments *arguments) {
    float factor;
    TRY(blend_factor(arguments, &factor));
    return saturate(canvas, factor, NULL);
}

Fault step_torch_saturation(Canvas *canvas, const Arguments *arguments) {
    Mix mix;
    TRY(make_mix(arguments, &mix));
    return saturate(canvas, 0, &mix);
}

Fault step_hue(Canvas *canvas, const Arguments *arguments) {
    if (canvas->image.channels == 1)
        return NULL;
    TRY(canvas_settle(canvas));
    canvas->kernels->shift_hue(canvas->planes.plane, canvas->planes.area, arguments->shift);
    return NULL;
}

Fault step_torch_hue(Canvas *canvas, const Arguments *arguments) {
    if (!(fabsf(arguments->factor) <= 0.5f))
        return "a hue turns by at most half a circle";
    if (canvas->image.channels == 1)
        return NULL;
    TRY(canvas_settle(canvas));
    canvas->kernels->torch_hue(canvas->planes.plane, canvas->planes.area, arguments->factor);
    return NULL;
}

static Fault make_grey(Canvas *canvas, Luma *kernel) {
    if (canvas->image.channels == 3) {
        TRY(canvas_settle(canvas));
        Planes *planes = &canvas->planes;
        kernel(planes->plane[0], planes->plane, planes->area);
        planes->plane[1] = planes->plane[2] = planes->plane[0];
        planes->channels = canvas->image.channels = 1;
    }
    canvas->channels = 1;
    return NULL;
}

Fault step_grey(Canvas *canvas, const Arguments *arguments) {
    (void)arguments;
    return make_grey(canvas, canvas->kernels->grey);
}

Fault step_torch_grey(Canvas *canvas, const Arguments *arguments) {
    (void)arguments;
    canvas_separate(canvas);
    return make_grey(canvas, canvas->kernels->torch_grey);
}

Fault step_rgb(Canvas *canvas, const Arguments *arguments) {
    (void)arguments;
    canvas->channels = 3;
    return NULL;
}

Fault step_permute(Canvas *canvas, const Arguments *arguments) {
    const int *order = arguments->order;
    if (canvas->channels != 3 || (unsigned)order[0] > 2 || (unsigned)order[1] > 2 ||
        (unsigned)order[2] > 2)
        return "only channels 0, 1 and 2 of a colour image can be permuted";
    if (canvas->image.channels == 1)
        return NULL;
    TRY(canvas_settle(canvas));
    Planes source = canvas->planes, result;
    TRY(canvas_prepare(canvas, source.height, source.width, &result));
    for (int channel = 0; channel < 3; channel++)
        memcpy(result.plane[channel], source.plane[order[channel]], source.area);
    canvas_commit(canvas, &result);
    return NULL;
}

Fault count_levels(Canvas *canvas, uint32_t counts[3][256]) {
    TRY(canvas_gather(canvas));
    const Planes *planes = &canvas->planes;
    memset(counts, 0, 3 * sizeof *counts);
    for (int channel = 0; channel < planes->channels; channel++) {
        /* Neighbours are often equal, and would wait for each other at one counter. */
        uint32_t parts[4][256] = {{0}};
        const uint8_t *bytes = planes->plane[channel], *end = bytes + planes->area;
        for (; end - bytes >= 4; bytes += 4)
            parts[0][bytes[0]]++, parts[1][bytes[1]]++, parts[2][bytes[2]]++, parts[3][bytes[3]]++;
        while (bytes < end)
            parts[0][*bytes++]++;
        for (int byte = 0; byte < 256; byte++)
            counts[channel][canvas->has_tables ? canvas->tables[channel][byte] : byte] +=
                parts[0][byte] + parts[1][byte] + parts[2][byte] + parts[3][byte];
    }
    for (int channel = planes->channels; channel < canvas->channels; channel++)
        memcpy(counts[channel], counts[0], sizeof *counts);
    return NULL;
}

static Fault autocontrast(Canvas *canvas, bool like_torch) {
    TRY(canvas_settle(canvas));
    const Planes *planes = &canvas->planes;
    uint8_t tables[3][256];
    for (int channel = 0; channel < planes->channels; channel++) {
        uint8_t low = 255, high = 0;
        for (size_t x = 0; x < planes->area; x++) {
            uint8_t byte = planes->plane[channel][x];
            low = byte < low ? byte : low;
            high = byte > high ? byte : high;
        }
        double scale = high > low ? 255.0 / (high - low) : 1,
               offset = high > low ? -low * scale : 0;
        bool divides = like_torch && high > low;
        for (int byte = 0; byte < 256; byte++)
            tables[channel][byte] = truncate_to_byte(
                divides ? (byte - low) / ((high - low) * TO_UNIT) : byte * scale + offset);
    }
    append_tables(canvas, (const uint8_t *)tables, 256);
    return NULL;
}

Fault step_autocontrast(Canvas *canvas, const Arguments *arguments) {
    (void)arguments;
    return autocontrast(canvas, false);
}

Fault step_torch_autocontrast(Canvas *canvas, const Arguments *arguments) {
    (void)arguments;
    return autocontrast(canvas, true);
}

Fault step_equalize(Canvas *canvas, const Arguments *arguments) {
    (void)arguments;
    uint32_t counts[3][256];
    TRY(count_levels(canvas, counts));
    uint8_t tables[3][256];
    for (int channel = 0; channel < canvas->image.channels; channel++) {
        int brightest = 255;
        while (!counts[channel][brightest])
            brightest--;
        uint32_t per_level = (canvas->planes.area - counts[channel][brightest]) / 255;
        uint32_t darker = per_level / 2;
        for (int byte = 0; byte < 256; darker += counts[channel][byte++])
            tables[channel][byte] = per_level ? truncate_to_byte(darker / per_level) : byte;
    }
    append_tables(canvas, (const uint8_t *)tables, 256);
    return NULL;
}
