// Starting CUDA, errors, devices and their contexts.
#include "stand_in.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct controls controls = {.copy_delay = 5000};

static _Thread_local cudaError_t last_error;
static _Thread_local int current;
static int visible[GPUS], visible_count;
static bool has_context[GPUS];

cudaError_t fail(cudaError_t error) {
    return last_error = error;
}

int current_device(void) {
    return current;
}

void broken_rule(const char *rule) {
    fprintf(stderr, "CUDA stand-in: %s\n", rule);
    abort();
}

// CUDA_VISIBLE_DEVICES is read once, and a child that is forked afterwards cannot use CUDA.
cudaError_t start(void) {
    if (controls.driver_too_old)
        return fail(cudaErrorInsufficientDriver);
    if (!controls.started) {
        const char *list = getenv("CUDA_VISIBLE_DEVICES");
        for (list = list ? list : "0,1,2,3"; *list && visible_count < GPUS; list++)
            if (*list != ',')
                visible[visible_count++] = *list - '0';
        controls.started = getpid();
    }
    if (controls.started != getpid())
        return fail(cudaErrorInitializationError);
    return visible_count ? cudaSuccess : fail(cudaErrorNoDevice);
}

cudaError_t start_context(void) {
    TRY(start());
    has_context[current] = true;
    return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = controls.driver_too_old ? 9000 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    TRY(start());
    *count = visible_count;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    TRY(start());
    *device = current;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    TRY(start());
    if (device < 0 || device >= visible_count)
        return fail(cudaErrorInvalidDevice);
    current = device;
    return start_context();
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    TRY(start());
    *properties = (struct cudaDeviceProp){
        .major = 9,
        .totalGlobalMem = 1ul << 34,
        .multiProcessorCount = 16,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {65535, 65535, 65535},
    };
    sprintf(properties->name, "Stand-in %d", visible[device]);
    properties->uuid.bytes[15] = (char)visible[device];
    return cudaSuccess;
}

// torch asks only whether optional features exist.
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    *value = 0;
    return start();
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    *can = false;
    return start();
}

// The driver's own functions. torch looks them up by name.

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *flags = 0;
    *active = has_context[device];
    return 0;
}

int cuCtxGetCurrent(void **context) {
    *context = has_context[current] ? &has_context[current] : NULL;
    return 0;
}

static int not_supported(void) {
    return cudaErrorNotSupported;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
    void *found = dlsym(RTLD_DEFAULT, name);
    *function = found ? found : (void *)not_supported;
    if (result)
        *result = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}
