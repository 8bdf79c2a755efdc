#include "huffman.h"

#ifdef HAVE_LIBJPEG_TURBO
#include "jpeg_version.h"
#include "scan.h"

/* How libjpeg's private structure has begun since 1998. Not every system installs its header. */
struct jpeg_entropy_decoder {
    void (*start_pass)(j_decompress_ptr info);
    boolean (*decode_mcu)(j_decompress_ptr info, JBLOCKROW *blocks);
};
#define NEWEST_KNOWN_MAJOR_VERSION 3

/* An MCU is the blocks of all components over one patch of the image. */
typedef struct {
    BitReader reader;
    uint8_t *data;                                /* of the stretch between two restart markers */
    const uint8_t *marker, *end;                  /* what follows that stretch in the file */
    unsigned restarts, until_restart;             /* markers so far, and MCUs to the next */
    JDIMENSION column, first_column, last_column; /* in MCUs */
    uint16_t means[MAX_COMPS_IN_SCAN];
    BlockCoding codings[D_MAX_BLOCKS_IN_MCU];
    HuffmanTable *tables[2][NUM_HUFF_TBLS]; /* AC, then DC */
} Scan;

static bool restart(Scan *scan) {
    const uint8_t *at = scan->marker;
    while (at < scan->end && *at == 0xFF)
        at++;
    if (at == scan->end || *at != JPEG_RST0 + scan->restarts++ % 8)
        return false;
    scan->marker = huffman_start(&scan->reader, at + 1, scan->end, scan->data);
    for (int component = 0; component < MAX_COMPS_IN_SCAN; component++)
        scan->means[component] = 0;
    return true;
}

/* libjpeg calls this for every MCU in order, without blocks in the rows that it skips. */
static boolean decode_mcu(j_decompress_ptr info, JBLOCKROW *blocks) {
    Scan *scan = info->client_data;
    bool wanted = scan->column >= scan->first_column && scan->column <= scan->last_column;
    if (++scan->column == info->MCUs_per_row)
        scan->column = 0;
    bool sound = true;
    if (info->restart_interval && scan->until_restart-- == 0) {
        scan->until_restart = info->restart_interval - 1;
        sound = restart(scan);
    }
    if (!sound ||
        !huffman_read(&scan->reader, scan->codings, info->blocks_in_MCU, wanted ? blocks : NULL))
        info->err->error_exit((j_common_ptr)info);
    return TRUE;
}

static void *allocate(j_decompress_ptr info, size_t size) {
    return info->mem->alloc_large((j_common_ptr)info, JPOOL_IMAGE, size);
}

/* jpeg_start_decompress has checked that the table exists. */
static const HuffmanTable *table_of(j_decompress_ptr info, Scan *scan, int number, bool is_dc) {
    HuffmanTable **table = &scan->tables[is_dc][number];
    if (*table)
        return *table;
    const JHUFF_TBL *given = (is_dc ? info->dc_huff_tbl_ptrs : info->ac_huff_tbl_ptrs)[number];
    *table = allocate(info, sizeof **table);
    return huffman_build(*table, given->bits, given->huffval, is_dc) ? *table : NULL;
}

void take_over_scan(j_decompress_ptr info, JDIMENSION left, JDIMENSION right) {
    if (turbo_version() / 1000000 > NEWEST_KNOWN_MAJOR_VERSION || info->arith_code ||
        jpeg_has_multiple_scans(info))
        return;
    JDIMENSION blocks_across = info->comps_in_scan == 1 ? 1 : info->max_h_samp_factor;
    JDIMENSION width = blocks_across * DCTSIZE * info->scale_num / info->scale_denom;
    const uint8_t *start = info->src->next_input_byte;
    Scan *scan = allocate(info, sizeof *scan);
    *scan = (Scan){.end = start + info->src->bytes_in_buffer,
                   .until_restart = info->restart_interval,
                   .first_column = left / width,
                   .last_column = (right - 1) / width};
    for (int block = 0; block < info->blocks_in_MCU; block++) {
        int member = info->MCU_membership[block];
        const jpeg_component_info *component = info->cur_comp_info[member];
        BlockCoding coding = {table_of(info, scan, component->dc_tbl_no, true),
                              table_of(info, scan, component->ac_tbl_no, false),
                              &scan->means[member]};
        if (!coding.dc || !coding.ac)
            return;
        scan->codings[block] = coding;
    }
    scan->data = allocate(info, info->src->bytes_in_buffer + HUFFMAN_SLACK);
    scan->marker = huffman_start(&scan->reader, start, scan->end, scan->data);
    info->client_data = scan;
    info->entropy->decode_mcu = decode_mcu;
}

#endif
