// A stand-in for NVIDIA's runtime, driver and management libraries, preloaded under a CUDA build of
// torch. It follows their documented rules; it is no GPU. Kernels take time and compute nothing.
#pragma once
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>

#define GPUS 4

enum direct_fault { WORKS, GIVES_ZEROS, FAILS };

// What a test may set and read. __init__.py has the same fields.
struct controls {
    long driver_too_old; // CUDA cannot start, though NVML lists the GPUs
    long register_error; // what cudaHostRegister returns
    long direct_fault;   // of copies from registered memory,
    long sound_copies;   // once this many have worked
    long copy_delay;     // microseconds
    long started;        // the process that started CUDA, or 0
    long registrations;  // ever
    long registered;     // now
    long direct_copies;  // to a device, from registered memory
    long staged_copies;  // to a device, from other host memory
};
extern struct controls controls;

// devices.c
cudaError_t fail(cudaError_t error); // also keeps it as the thread's last error
cudaError_t start(void);
cudaError_t start_context(void); // on the thread's current device
int current_device(void);
_Noreturn void broken_rule(const char *rule); // for what a GPU punishes silently, or only at times

// memory.c
void run_copy(void *target, const void *source, size_t size);

// streams.c
void queue_copy(cudaStream_t stream, void *target, const void *source, size_t size, void *to_free);
bool is_being_read(const char *start, size_t size);

// graphs.c
bool is_capturing(cudaStream_t stream);
cudaError_t check_capture(void); // for a call that is unsafe while a graph is captured

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cudaError_t error_ = (call);                                                               \
        if (error_)                                                                                \
            return error_;                                                                         \
    } while (0)
