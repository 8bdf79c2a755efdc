/* Kernels that write `(value - centre) * factor`, with a centre and a factor for each channel. */
#ifndef SHMLOADER_SCALE_H
#define SHMLOADER_SCALE_H

#include "steps.h"

/* The centres, then the factors, each repeated until a whole cache line of them can be loaded from
 * any channel on. That lets one kernel serve any number of channels. */
typedef struct {
    char *numbers;
    ptrdiff_t channels, itemsize;
} Pattern;

size_t pattern_bytes(ptrdiff_t channels, ptrdiff_t itemsize);

/* Fills the pattern from an array of (2, channels): the centres and the factors. */
void set_pattern(Pattern *pattern, const char *scales);

/* Scales `count` floats or doubles, from channel 0 on; `in` may be `out`. Unless `complete`, NaN
 * and infinities become 0, and the result is whether there was any. `cold` asks for streaming
 * stores. */
bool scale_values(const Pattern *pattern, char *out, const char *in, ptrdiff_t count, bool complete,
                  bool cold);

#endif
