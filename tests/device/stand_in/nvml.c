// The management library. It sees every GPU, whatever CUDA_VISIBLE_DEVICES says.
#include "stand_in.h"

#include <stdio.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3 };

// GPU 1 does not tell, like one that is partitioned.
static const unsigned long long free_gib[GPUS] = {5, 0, 1, 9};

struct memory {
    unsigned long long total, free, used;
};

int nvmlInit(void) {
    return SUCCESS;
}
int nvmlInitWithFlags(unsigned flags) {
    return SUCCESS;
}
int nvmlShutdown(void) {
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = GPUS;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned long long **handle) {
    *handle = &free_gib[index];
    return SUCCESS;
}

int nvmlDeviceGetName(const unsigned long long *handle, char *name, unsigned size) {
    snprintf(name, size, "Stand-in %td", handle - free_gib);
    return SUCCESS;
}

int nvmlDeviceGetUUID(const unsigned long long *handle, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012td", handle - free_gib);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(const unsigned long long *handle, struct memory *memory) {
    *memory = (struct memory){16ull << 30, *handle << 30, (16 - *handle) << 30};
    return *handle ? SUCCESS : NOT_SUPPORTED;
}
