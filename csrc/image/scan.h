/* Puts huffman.c in the place of libjpeg's own entropy decoder. The coefficients are the same, and
 * libjpeg still does everything after them. */
#ifndef SHMLOADER_SCAN_H
#define SHMLOADER_SCAN_H

#include <stdio.h>

#include <jpeglib.h>

/* Call it after jpeg_start_decompress. Only columns `left` to `right` of the output, the latter
 * excluded, get their coefficients. It leaves files of several scans alone. Damaged data ends in
 * the error handler. */
void take_over_scan(j_decompress_ptr info, JDIMENSION left, JDIMENSION right);

#endif
