#define _GNU_SOURCE
#include "jpeg_version.h"

#ifdef HAVE_LIBJPEG_TURBO
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

/* The oldest that setup.py builds against, too. */
#define OLDEST_VERSION 2000006

/* No function tells the version, but the library keeps this text, with the number after it, so
 * that its binaries can be identified. */
static const char LABEL[] = "libjpeg-turbo version ";

static int version_in(const char *at, size_t size) {
    for (const char *end = at + size; (at = memmem(at, end - at, LABEL, strlen(LABEL))); at++) {
        int major, minor, patch;
        if (memchr(at, 0, end - at) &&
            sscanf(at + strlen(LABEL), "%3d.%3d.%3d", &major, &minor, &patch) == 3)
            return (major * 1000 + minor) * 1000 + patch;
    }
    return 0;
}

static bool holds(const struct dl_phdr_info *object, uintptr_t address) {
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD && address - object->dlpi_addr - part->p_vaddr < part->p_memsz)
            return true;
    return false;
}

static int search(struct dl_phdr_info *object, size_t size, void *result) {
    (void)size;
    int *version = result;
    if (!holds(object, (uintptr_t)jpeg_skip_scanlines))
        return 0;
    /* A library that is linked into this module is the headers' own. */
    *version = holds(object, (uintptr_t)LABEL) ? LIBJPEG_TURBO_VERSION_NUMBER : 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++)
        if (!*version && part->p_type == PT_LOAD && (part->p_flags & (PF_R | PF_W)) == PF_R)
            *version =
                version_in((const char *)(object->dlpi_addr + part->p_vaddr), part->p_filesz);
    return 1;
}

int turbo_version(void) {
    static int version = -1;
    if (version < 0) {
        version = 0;
        dl_iterate_phdr(search, &version);
    }
    return version >= OLDEST_VERSION ? version : 0;
}

#else

int turbo_version(void) {
    return 0;
}

#endif
