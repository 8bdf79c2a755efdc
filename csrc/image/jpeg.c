#include "jpeg.h"

#ifdef HAVE_LIBJPEG_TURBO
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#define QUOTE(text) #text
#define QUOTED(macro) QUOTE(macro)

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

static bool read_header(Decoder *decoder, const uint8_t *data, size_t size) {
    j_decompress_ptr info = &decoder->info;
    info->err = jpeg_std_error(&decoder->errors);
    decoder->errors.error_exit = on_error;
    decoder->errors.emit_message = on_message;
    jpeg_create_decompress(info);
    jpeg_mem_src(info, data, size);
    jpeg_read_header(info, TRUE);
    J_COLOR_SPACE space = info->jpeg_color_space;
    return info->data_precision == 8 &&
           (space == JCS_YCbCr || space == JCS_GRAYSCALE || space == JCS_RGB);
}

/* Does the scan run unbroken to the end-of-image marker? A crop above a cut would never notice. */
static bool scan_is_whole(const uint8_t *at, size_t size) {
    const uint8_t *end = at + size;
    while (end - at > 1 && (at = memchr(at, 0xFF, end - at - 1))) {
        uint8_t code = *++at;
        bool restart = code >= JPEG_RST0 && code <= JPEG_RST0 + 7;
        if (code != 0x00 && code != 0xFF && !restart)
            return code == JPEG_EOI;
    }
    return false;
}

static bool probe(Decoder *decoder, const uint8_t *data, size_t size, int *height, int *width) {
    j_decompress_ptr info = &decoder->info;
    if (setjmp(decoder->escape))
        return false;
    if (!read_header(decoder, data, size))
        return false;
    *height = info->image_height;
    *width = info->image_width;
    /* A file of several scans is read to its end for any region, which shows any cut. */
    return jpeg_has_multiple_scans(info) ||
           scan_is_whole(info->src->next_input_byte, info->src->bytes_in_buffer);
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

static bool read_region(j_decompress_ptr info, Region region, uint8_t *out, int *skip) {
    if (!lies_inside(region.top, region.height, info->output_height) ||
        !lies_inside(region.left, region.width, info->output_width))
        return false;
    int context = info->max_h_samp_factor > 1 ? CHROMA_CONTEXT : 0;
    JDIMENSION left = region.left > context ? region.left - context : 0;
    JDIMENSION right = region.left + region.width + context;
    JDIMENSION width = (right < info->output_width ? right : info->output_width) - left;
    jpeg_crop_scanline(info, &left, &width);
    if ((int)width > region.width + REGION_MARGIN)
        return false;
    *skip = region.left - left;
    jpeg_skip_scanlines(info, region.top);
    size_t stride = 3 * ((size_t)region.width + REGION_MARGIN);
    for (int y = 0; y < region.height;) {
        JSAMPROW rows[16];
        int wanted = region.height - y < 16 ? region.height - y : 16;
        for (int row = 0; row < wanted; row++)
            rows[row] = out + (y + row) * stride;
        JDIMENSION read = jpeg_read_scanlines(info, rows, wanted);
        if (read == 0)
            return false;
        y += read;
    }
    return true;
}

static bool decode(Decoder *decoder, const uint8_t *data, size_t size, const Region *region,
                   uint8_t *out, int *skip) {
    j_decompress_ptr info = &decoder->info;
    if (setjmp(decoder->escape))
        return false;
    if (!read_header(decoder, data, size))
        return false;
    info->out_color_space = JCS_EXT_RGB;
    info->scale_num = 1;
    info->scale_denom = region->shrink;
    jpeg_start_decompress(info);
    return !lacks_coefficients(info) && read_region(info, *region, out, skip);
}

const char *turbo_version(void) {
    return QUOTED(LIBJPEG_TURBO_VERSION);
}

bool turbo_probe(const uint8_t *data, size_t size, int *height, int *width) {
    Decoder decoder = {0};
    bool done = probe(&decoder, data, size, height, width);
    jpeg_destroy_decompress(&decoder.info);
    return done;
}

bool turbo_decode(const uint8_t *data, size_t size, Region region, uint8_t *out, int *skip) {
    Decoder decoder = {0};
    bool done = decode(&decoder, data, size, &region, out, skip);
    jpeg_destroy_decompress(&decoder.info);
    return done;
}

#else

const char *turbo_version(void) {
    return NULL;
}

bool turbo_probe(const uint8_t *data, size_t size, int *height, int *width) {
    (void)data, (void)size, (void)height, (void)width;
    return false;
}

bool turbo_decode(const uint8_t *data, size_t size, Region region, uint8_t *out, int *skip) {
    (void)data, (void)size, (void)region, (void)out, (void)skip;
    return false;
}

#endif
