#include "jpeg.h"

#ifdef HAVE_LIBJPEG_TURBO
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "jpeg_version.h"
#include "scan.h"

/* Chroma upsampling reads a neighbour on each side, and takes another formula for a strip of one
 * or two samples. With this much context the region equals that of a full decode. */
#define CHROMA_CONTEXT 6

typedef struct {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} Decoder;

static void on_error(j_common_ptr info) {
    longjmp(((Decoder *)info)->escape, 1);
}

static void on_message(j_common_ptr info, int level) {
    if (level < 0) /* a warning: the data is damaged */
        on_error(info);
}

static void ignore_message(j_common_ptr info, int level) {
    (void)info, (void)level;
}

static bool read_header(Decoder *decoder, const uint8_t *data, size_t size, bool strict) {
    j_decompress_ptr info = &decoder->info;
    info->err = jpeg_std_error(&decoder->errors);
    decoder->errors.error_exit = on_error;
    decoder->errors.emit_message = strict ? on_message : ignore_message;
    jpeg_create_decompress(info);
    jpeg_mem_src(info, data, size);
    jpeg_read_header(info, TRUE);
    J_COLOR_SPACE space = info->jpeg_color_space;
    return info->data_precision == 8 &&
           (space == JCS_YCbCr || space == JCS_GRAYSCALE || space == JCS_RGB);
}

enum {
    SOF_BASELINE = 0xC0,
    SOF_PROGRESSIVE = 0xC2,
    DHT = 0xC4,
    SOS = 0xDA,
    DQT = 0xDB,
    DRI = 0xDD
};

/* The first marker after a scan's data, or `end`. */
static const uint8_t *end_of_scan(const uint8_t *at, const uint8_t *end) {
    for (; end - at > 1 && (at = memchr(at, 0xFF, end - at - 1)); at++) {
        bool restart = at[1] >= JPEG_RST0 && at[1] <= JPEG_RST0 + 7;
        if (at[1] != 0x00 && at[1] != 0xFF && !restart)
            return at;
    }
    return end;
}

/* Copies a file's segments without the data of its scans, as those of an image of one pixel.
 * Returns the copy's size, or 0 unless ordinary segments lead to the end-of-image marker. */
static size_t make_skeleton(const uint8_t *at, const uint8_t *end, uint8_t *out, Frame *frame) {
    size_t size = 2;
    memcpy(out, at, size);
    for (at += size; end - at >= 2 && at[0] == 0xFF;) {
        int code = at[1];
        if (code == 0xFF) {
            at++;
            continue;
        }
        ptrdiff_t length = code == JPEG_EOI || end - at < 4 ? 2 : 2 + (at[2] << 8 | at[3]);
        if (length > end - at)
            return 0;
        uint8_t *copy = memcpy(out + size, at, length);
        size += length;
        if (code == JPEG_EOI)
            return size;
        bool is_frame = code >= SOF_BASELINE && code <= SOF_PROGRESSIVE;
        bool is_note = (code >= JPEG_APP0 && code <= JPEG_APP0 + 15) || code == JPEG_COM;
        bool is_table = code == DHT || code == DQT || code == DRI;
        if (length < (is_frame ? 10 : 4) || !(is_frame || is_note || is_table || code == SOS))
            return 0;
        if (is_frame) {
            *frame = (Frame){at[5] << 8 | at[6], at[7] << 8 | at[8], at[9]};
            memcpy(copy + 5, "\0\1\0\1", 4);
        }
        at = code == SOS ? end_of_scan(at + length, end) : at + length;
    }
    return 0;
}

/* libjpeg stops only at a fault in a segment, so the skeleton fails where the whole file would.
 * That its scans are empty is a mere warning. */
static bool skeleton_decodes(Decoder *decoder, const uint8_t *data, size_t size) {
    if (setjmp(decoder->escape))
        return false;
    if (!read_header(decoder, data, size, false))
        return false;
    jpeg_start_decompress(&decoder->info);
    JSAMPLE pixel[64], *row = pixel;
    return jpeg_read_scanlines(&decoder->info, &row, 1) == 1 &&
           jpeg_finish_decompress(&decoder->info);
}

/* libjpeg smooths over coefficients that a progressive file never sent, and how it does so depends
 * on its version and on the crop. */
static bool lacks_coefficients(j_decompress_ptr info) {
    for (int component = 0; info->coef_bits && component < info->num_components; component++)
        for (int index = 1; index < DCTSIZE2; index++)
            if (info->coef_bits[component][index] != 0)
                return true;
    return false;
}

static bool lies_inside(int start, int count, JDIMENSION length) {
    return start >= 0 && count > 0 && count <= (int)length - start;
}

/* Before 3.0, libjpeg-turbo leaves chroma uninitialised when it both crops and scales a file that
 * is sampled 4x2 or 2x4. Such files are rare, so they are cropped here under every version. */
static bool read_uncropped(j_decompress_ptr info, Region region, uint8_t *out, size_t stride) {
    size_t size = region.channels;
    JSAMPARRAY row =
        info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE, size * info->output_width, 1);
    for (int y = -region.top; y < region.height; y++) {
        if (jpeg_read_scanlines(info, row, 1) != 1)
            return false;
        if (y >= 0)
            memcpy(out + y * stride, *row + size * region.left, size * region.width);
    }
    return true;
}

static bool read_rows(j_decompress_ptr info, uint8_t *out, int height, size_t stride) {
    for (int y = 0; y < height;) {
        JSAMPROW rows[16];
        int wanted = height - y < 16 ? height - y : 16;
        for (int row = 0; row < wanted; row++)
            rows[row] = out + (y + row) * stride;
        JDIMENSION read = jpeg_read_scanlines(info, rows, wanted);
        if (read == 0)
            return false;
        y += read;
    }
    return true;
}

static bool read_region(j_decompress_ptr info, Region region, uint8_t *out, int *skip) {
    if (!lies_inside(region.top, region.height, info->output_height) ||
        !lies_inside(region.left, region.width, info->output_width))
        return false;
    size_t stride = region.channels * ((size_t)region.width + REGION_MARGIN);
    *skip = 0;
    if (region.shrink > 1 && info->max_h_samp_factor * info->max_v_samp_factor > 4)
        return read_uncropped(info, region, out, stride);
    int context = info->max_h_samp_factor > 1 ? CHROMA_CONTEXT : 0;
    JDIMENSION left = region.left > context ? region.left - context : 0;
    JDIMENSION right = region.left + region.width + context;
    JDIMENSION width = (right < info->output_width ? right : info->output_width) - left;
    jpeg_crop_scanline(info, &left, &width);
    if ((int)width > region.width + REGION_MARGIN)
        return false;
    *skip = region.left - left;
    if (!region.library_only)
        take_over_scan(info, left, left + width);
    jpeg_skip_scanlines(info, region.top);
    return read_rows(info, out, region.height, stride);
}

static bool decode(Decoder *decoder, const uint8_t *data, size_t size, const Region *region,
                   uint8_t *out, int *skip) {
    j_decompress_ptr info = &decoder->info;
    if (setjmp(decoder->escape))
        return false;
    if (!read_header(decoder, data, size, true) || region->channels < info->num_components)
        return false;
    info->out_color_space = region->channels == 1 ? JCS_GRAYSCALE : JCS_EXT_RGB;
    info->scale_num = 1;
    info->scale_denom = region->shrink;
    jpeg_start_decompress(info);
    return !lacks_coefficients(info) && read_region(info, *region, out, skip);
}

static bool decode_whole(Decoder *decoder, const uint8_t *data, size_t size, const Whole *whole) {
    j_decompress_ptr info = &decoder->info;
    if (setjmp(decoder->escape))
        return false;
    if (!read_header(decoder, data, size, true))
        return false;
    info->scale_num = 1;
    info->scale_denom = whole->shrink;
    jpeg_calc_output_dimensions(info);
    size_t area = (size_t)info->output_height * info->output_width;
    bool grey = whole->size == area;
    if (grey ? info->jpeg_color_space == JCS_RGB : whole->size != 3 * area)
        return false;
    info->out_color_space = grey ? JCS_GRAYSCALE : whole->bgr ? JCS_EXT_BGR : JCS_EXT_RGB;
    jpeg_start_decompress(info);
    if (lacks_coefficients(info))
        return false;
    take_over_scan(info, 0, info->output_width);
    return read_rows(info, whole->out, info->output_height, whole->size / info->output_height);
}

bool turbo_inspect(const uint8_t *data, size_t size, Frame *frame) {
    bool readable = turbo_version() && size > 2 && data[0] == 0xFF && data[1] == 0xD8;
    uint8_t *skeleton = readable ? malloc(size) : NULL;
    if (!skeleton)
        return false;
    *frame = (Frame){0};
    size = make_skeleton(data, data + size, skeleton, frame);
    Decoder decoder = {0};
    bool sound = size && frame->height > 0 && frame->height <= JPEG_MAX_DIMENSION &&
                 frame->width > 0 && frame->width <= JPEG_MAX_DIMENSION &&
                 skeleton_decodes(&decoder, skeleton, size);
    jpeg_destroy_decompress(&decoder.info);
    free(skeleton);
    return sound;
}

bool turbo_decode(const uint8_t *data, size_t size, Region region, uint8_t *out, int *skip) {
    Decoder decoder = {0};
    bool done = turbo_version() && decode(&decoder, data, size, &region, out, skip);
    jpeg_destroy_decompress(&decoder.info);
    return done;
}

bool turbo_decode_whole(const uint8_t *data, size_t size, const Whole *whole) {
    Decoder decoder = {0};
    bool done = turbo_version() && decode_whole(&decoder, data, size, whole);
    jpeg_destroy_decompress(&decoder.info);
    return done;
}

#else

bool turbo_decode_whole(const uint8_t *data, size_t size, const Whole *whole) {
    (void)data, (void)size, (void)whole;
    return false;
}

bool turbo_inspect(const uint8_t *data, size_t size, Frame *frame) {
    (void)data, (void)size, (void)frame;
    return false;
}

bool turbo_decode(const uint8_t *data, size_t size, Region region, uint8_t *out, int *skip) {
    (void)data, (void)size, (void)region, (void)out, (void)skip;
    return false;
}

#endif
