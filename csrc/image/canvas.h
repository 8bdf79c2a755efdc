/* An image on its way through a chain of steps.
 *
 * Steps work on planes, one for each channel, so every vector lane is used and grey is no special
 * case. What can wait does: crops and flips only change strides, tables are composed, and a grey
 * image that became RGB keeps one plane. */
#ifndef SHMLOADER_CANVAS_H
#define SHMLOADER_CANVAS_H

#include "kernels.h"

/* Keeps the sum of a few coordinates inside an int. */
#define LONGEST_SIDE (1 << 28)

/* NULL for success, or why the arguments are refused, or NO_MEMORY. */
typedef const char *Fault;
extern const char NO_MEMORY[];
/* The library's own bytes depend on more than the pixels and the arguments. */
extern const char AMBIGUOUS[];

#define TRY(call)                                                                                  \
    do {                                                                                           \
        Fault fault_ = (call);                                                                     \
        if (fault_)                                                                                \
            return fault_;                                                                         \
    } while (0)

/* Bytes with any strides. Nothing outside them is read. */
typedef struct {
    const uint8_t *data;
    int height, width, channels;
    ptrdiff_t row_stride, pixel_stride, channel_stride;
} Pixels;

/* Rows follow each other without a gap, and each plane is followed by SLACK bytes.
 * With one channel, all three pointers are equal. */
typedef struct {
    uint8_t *plane[3];
    int height, width, channels;
    size_t area;
} Planes;

typedef struct {
    uint8_t *data;
    size_t size;
} Buffer;

/* Starts zeroed but for `kernels`. Its buffers serve one image after another. */
typedef struct {
    const Kernels *kernels;
    Pixels image;
    int channels; /* 3 while image.channels is 1 means three equal ones */
    bool dense;   /* `image` is exactly `planes` */
    Planes planes;
    bool has_tables; /* every byte has yet to go through its channel's table */
    uint8_t tables[3][256];
    Buffer current, next, scratch;
} Canvas;

void canvas_begin(Canvas *canvas, const Pixels *source);
size_t canvas_memory(const Canvas *canvas);
void canvas_free(Canvas *canvas);

/* Bring `planes` up to date, so that a step may read or change them. The first leaves the tables.
 */
Fault canvas_gather(Canvas *canvas);
Fault canvas_settle(Canvas *canvas);
/* Gives three equal channels a plane each, before a step that tells them apart. */
void canvas_separate(Canvas *canvas);
/* The same, if `colour` is not grey. */
void canvas_admit(Canvas *canvas, const uint8_t colour[3]);

/* Room for a step's result, with the image's channels. Committing makes it the image. */
Fault canvas_prepare(Canvas *canvas, int height, int width, Planes *result);
void canvas_commit(Canvas *canvas, const Planes *result);
/* At least `size` + SLACK bytes, until the next call. NULL when out of memory. */
void *canvas_scratch(Canvas *canvas, size_t size);

/* Copies `count` pixels of row `y`, from column `left` on, to a run for each channel. */
void read_row(const Kernels *kernels, const Pixels *image, int y, int left, size_t count,
              uint8_t *const out[3]);

static inline void planes_at(const Planes *planes, size_t offset, uint8_t *out[3]) {
    for (int channel = 0; channel < 3; channel++)
        out[channel] = planes->plane[channel] + offset;
}

/* Rounds a run up to whole cache lines, with slack after it. */
static inline size_t with_slack(size_t count) {
    return (count + 2 * SLACK - 1) / SLACK * SLACK;
}

#endif
