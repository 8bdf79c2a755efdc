/* Which libjpeg-turbo this process has loaded. It need not be the one whose headers were used:
 * a system upgrade or a conda environment puts another under the same name. */
#ifndef SHMLOADER_JPEG_VERSION_H
#define SHMLOADER_JPEG_VERSION_H

/* 2001005 for 2.1.5. Zero if built without the library, or if it is too old to decode regions.
 * The first call must not race with another. */
int turbo_version(void);

#endif
