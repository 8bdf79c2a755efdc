// Device, pinned and registered memory, and copies between them.
#include "stand_in.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_REGIONS 4096

enum kind { PAGEABLE, PINNED, REGISTERED, ON_DEVICE };

// Touching a device address crashes the host. Its bytes are in a file that IPC can open too.
struct region {
    enum kind kind;
    char *start, *bytes;
    size_t size;
    int device, fd;
};

struct ipc_handle {
    int pid, fd;
    size_t size;
};

static struct region regions[MAX_REGIONS];
static size_t region_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void add(struct region region) {
    pthread_mutex_lock(&lock);
    if (region_count == MAX_REGIONS)
        broken_rule("memory is allocated or registered without end");
    regions[region_count++] = region;
    pthread_mutex_unlock(&lock);
}

static void forget(const void *start) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < region_count; i++)
        if (regions[i].start == start)
            regions[i] = regions[--region_count];
    pthread_mutex_unlock(&lock);
}

// A region that overlaps the range, or else the range itself as pageable memory.
static struct region find(const void *address, size_t size) {
    char *start = (char *)address;
    struct region found = {.start = start, .bytes = start, .size = size};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < region_count; i++)
        if (start < regions[i].start + regions[i].size && regions[i].start < start + size)
            found = regions[i];
    pthread_mutex_unlock(&lock);
    return found;
}

static bool contains(struct region region, const char *start, size_t size) {
    return region.start <= start && start + size <= region.start + region.size;
}

static char *bytes_at(const void *address) {
    struct region region = find(address, 1);
    return region.bytes + ((const char *)address - region.start);
}

static void *map_on_device(int fd, size_t size) {
    char *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    add((struct region){ON_DEVICE, start, bytes, size, current_device(), fd});
    return start;
}

cudaError_t cudaMalloc(void **address, size_t size) {
    TRY(start_context());
    TRY(check_capture());
    int fd = memfd_create("device", MFD_CLOEXEC);
    if (ftruncate(fd, (off_t)size))
        return fail(cudaErrorMemoryAllocation);
    *address = map_on_device(fd, size);
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    TRY(cudaDeviceSynchronize());
    struct region region = find(address, 1);
    if (region.kind == ON_DEVICE) {
        forget(address);
        munmap(region.start, region.size);
        munmap(region.bytes, region.size);
        close(region.fd);
    }
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = *total = 1ul << 34;
    return start_context();
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *address) {
    struct region region = find(address, 1);
    *handle = (cudaIpcMemHandle_t){0};
    memcpy(handle, &(struct ipc_handle){getpid(), region.fd, region.size},
           sizeof(struct ipc_handle));
    return start_context();
}

cudaError_t cudaIpcOpenMemHandle(void **address, cudaIpcMemHandle_t given, unsigned flags) {
    TRY(start_context());
    struct ipc_handle handle;
    char path[64];
    memcpy(&handle, &given, sizeof handle);
    sprintf(path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) // the sender has gone
        return fail(cudaErrorInvalidResourceHandle);
    *address = map_on_device(fd, handle.size);
    return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *address) {
    return cudaFree(address);
}

cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags) {
    TRY(start_context());
    TRY(check_capture());
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    add((struct region){.kind = PINNED, .start = *address, .bytes = *address, .size = size});
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *address) {
    TRY(cudaDeviceSynchronize());
    size_t size = find(address, 1).size;
    forget(address);
    munmap(address, size);
    return cudaSuccess;
}

static bool has_all_its_pages(struct region region) {
    size_t page = (size_t)getpagesize();
    unsigned char present = 1;
    for (size_t at = 0; at < region.size && present & 1; at += page)
        mincore(region.start + at, 1, &present);
    return present & 1;
}

cudaError_t cudaHostRegister(void *address, size_t size, unsigned flags) {
    TRY(start_context());
    TRY(check_capture());
    if (controls.register_error)
        return fail((cudaError_t)controls.register_error);
    if (find(address, size).kind != PAGEABLE)
        return fail(cudaErrorHostMemoryAlreadyRegistered);
    for (size_t at = 0; at < size; at += (size_t)getpagesize())
        (void)((volatile char *)address)[at]; // pinning brings every page in
    madvise(address, size, MADV_DONTFORK);    // as a driver may
    add((struct region){.kind = REGISTERED, .start = address, .bytes = address, .size = size});
    controls.registrations++;
    controls.registered++;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *address) {
    TRY(start_context());
    TRY(check_capture());
    struct region region = find(address, 1);
    if (region.kind != REGISTERED || region.start != address)
        return fail(cudaErrorHostMemoryNotRegistered);
    if (msync(address, region.size, MS_ASYNC))
        broken_rule("memory was unmapped while it was registered");
    if (!has_all_its_pages(region))
        broken_rule("pages were freed while they were registered");
    if (is_being_read(address, region.size))
        broken_rule("memory was unregistered before a copy from it had finished");
    forget(address);
    controls.registered--;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *address) {
    TRY(start_context());
    struct region region = find(address, 1);
    *found = (struct cudaPointerAttributes){.device = region.device};
    if (region.kind != PAGEABLE)
        found->type = region.kind == ON_DEVICE ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    return cudaSuccess;
}

void run_copy(void *target, const void *source, size_t size) {
    if (source)
        memcpy(bytes_at(target), bytes_at(source), size);
    else
        memset(bytes_at(target), 0, size);
}

// Pinned and registered memory is read late, by its address. Pageable memory is read at once.
cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size,
                            enum cudaMemcpyKind direction, cudaStream_t stream) {
    TRY(start_context());
    struct region from = find(source, size), to = find(target, size);
    if (!contains(from, source, size) || !contains(to, target, size))
        return fail(cudaErrorInvalidValue);
    void *snapshot = NULL;
    if (from.kind == REGISTERED) {
        long fault = controls.direct_copies < controls.sound_copies ? WORKS : controls.direct_fault;
        if (fault == FAILS)
            return fail(cudaErrorInvalidValue);
        controls.direct_copies++;
        source = fault == GIVES_ZEROS ? NULL : source;
    } else if (from.kind != ON_DEVICE) {
        controls.staged_copies++;
        if (from.kind == PAGEABLE)
            source = snapshot = memcpy(malloc(size), source, size);
    }
    queue_copy(stream, target, source, size, snapshot);
    return to.kind == PAGEABLE ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t size,
                       enum cudaMemcpyKind direction) {
    TRY(cudaMemcpyAsync(target, source, size, direction, NULL));
    return cudaStreamSynchronize(NULL);
}
