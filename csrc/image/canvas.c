#include "canvas.h"

#include <stdlib.h>
#include <string.h>

const char NO_MEMORY[] = "out of memory";
const char AMBIGUOUS[] = "the library rounds this in two ways";

static uint8_t *reserve(Buffer *buffer, size_t size) {
    if (buffer->size < size) {
        free(buffer->data);
        buffer->data = aligned_alloc(SLACK, size);
        buffer->size = buffer->data ? size : 0;
    }
    return buffer->data;
}

void canvas_begin(Canvas *canvas, const Pixels *source) {
    canvas->image = *source;
    canvas->channels = source->channels;
    canvas->dense = canvas->has_tables = false;
}

size_t canvas_memory(const Canvas *canvas) {
    return canvas->current.size + canvas->next.size + canvas->scratch.size;
}

void canvas_free(Canvas *canvas) {
    free(canvas->current.data);
    free(canvas->next.data);
    free(canvas->scratch.data);
    canvas->current = canvas->next = canvas->scratch = (Buffer){0};
}

void *canvas_scratch(Canvas *canvas, size_t size) {
    return reserve(&canvas->scratch, with_slack(size));
}

Fault canvas_prepare(Canvas *canvas, int height, int width, Planes *result) {
    if (height < 1 || width < 1 || height > LONGEST_SIDE || width > LONGEST_SIDE ||
        (int64_t)height * width > INT32_MAX)
        return "an image must have at least one pixel, and fewer than 2^31";
    int channels = canvas->image.channels;
    size_t area = (size_t)height * width, stride = with_slack(area);
    uint8_t *data = reserve(&canvas->next, channels * stride);
    if (!data)
        return NO_MEMORY;
    stride *= channels == 3;
    *result = (Planes){{data, data + stride, data + 2 * stride}, height, width, channels, area};
    return NULL;
}

void canvas_commit(Canvas *canvas, const Planes *result) {
    Buffer old = canvas->current;
    canvas->current = canvas->next;
    canvas->next = old;
    canvas->planes = *result;
    canvas->image = (Pixels){.data = result->plane[0],
                             .height = result->height,
                             .width = result->width,
                             .channels = result->channels,
                             .row_stride = result->width,
                             .pixel_stride = 1,
                             .channel_stride = result->plane[1] - result->plane[0]};
    canvas->dense = true;
}

static void split_reversed(const Kernels *kernels, uint8_t *const out[3], const uint8_t *row,
                           size_t count, int size) {
    uint8_t forward[3][1024];
    for (size_t done = 0, part; done < count; done += part) {
        part = count - done < sizeof *forward ? count - done : sizeof *forward;
        kernels->split((uint8_t *[]){forward[0], forward[1], forward[2]},
                       row - (done + part - 1) * size, part, size);
        for (int channel = 0; channel < 3; channel++)
            kernels->reverse(out[channel] + done, forward[channel], part);
    }
}

/* Pixels that lie apart are brought together first: that is one move for each, and not three. */
static void split_scattered(const Kernels *kernels, uint8_t *const out[3], const uint8_t *row,
                            size_t count, ptrdiff_t step) {
    uint8_t together[256][4];
    for (size_t done = 0, part; done < count; done += part) {
        part = count - done < 256 ? count - done : 256;
        for (size_t x = 0; x < part; x++)
            memcpy(together[x], row + (ptrdiff_t)(done + x) * step, 3);
        kernels->split((uint8_t *[]){out[0] + done, out[1] + done, out[2] + done}, *together, part,
                       4);
    }
}

void read_row(const Kernels *kernels, const Pixels *image, int y, int left, size_t count,
              uint8_t *const out[3]) {
    ptrdiff_t step = image->pixel_stride, size = step < 0 ? -step : step;
    const uint8_t *row = image->data + y * image->row_stride + left * step;
    if (image->channels == 3 && image->channel_stride == 1) {
        if (size != 3 && size != 4)
            split_scattered(kernels, out, row, count, step);
        else if (step > 0)
            kernels->split(out, row, count, size);
        else
            split_reversed(kernels, out, row, count, size);
        return;
    }
    for (int channel = 0; channel < image->channels; channel++) {
        const uint8_t *from = row + channel * image->channel_stride;
        uint8_t *to = out[channel];
        if (step == 1)
            memcpy(to, from, count);
        else if (step == -1)
            kernels->reverse(to, from - (count - 1), count);
        else
            for (ptrdiff_t x = 0; x < (ptrdiff_t)count; x++)
                to[x] = from[x * step];
    }
}

Fault canvas_gather(Canvas *canvas) {
    if (canvas->dense)
        return NULL;
    const Pixels *image = &canvas->image;
    Planes result;
    TRY(canvas_prepare(canvas, image->height, image->width, &result));
    bool gapless = image->row_stride == image->width * image->pixel_stride;
    size_t width = gapless ? result.area : (size_t)result.width;
    /* In a transposed image each pixel of a row has its own cache line, so few are read at once. */
    size_t strip = !gapless && labs(image->pixel_stride) > labs(image->row_stride) ? 64 : width;
    for (size_t left = 0; left < width; left += strip)
        for (int y = 0; y < (gapless ? 1 : image->height); y++) {
            uint8_t *rows[3];
            planes_at(&result, (size_t)y * result.width + left, rows);
            read_row(canvas->kernels, image, y, left, width - left < strip ? width - left : strip,
                     rows);
        }
    canvas_commit(canvas, &result);
    return NULL;
}

Fault canvas_settle(Canvas *canvas) {
    TRY(canvas_gather(canvas));
    const Planes *planes = &canvas->planes;
    for (int channel = 0; canvas->has_tables && channel < planes->channels; channel++)
        canvas->kernels->look_up(planes->plane[channel], planes->area, canvas->tables[channel]);
    canvas->has_tables = false;
    return NULL;
}

void canvas_separate(Canvas *canvas) {
    if (canvas->image.channels == canvas->channels)
        return;
    canvas->image.channels = 3;
    canvas->image.channel_stride = 0;
    canvas->dense = false;
    memcpy(canvas->tables[1], canvas->tables[0], 256);
    memcpy(canvas->tables[2], canvas->tables[0], 256);
}

void canvas_admit(Canvas *canvas, const uint8_t colour[3]) {
    if (colour[0] != colour[1] || colour[0] != colour[2])
        canvas_separate(canvas);
}
