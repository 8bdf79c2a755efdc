// Streams, events and kernels. Each stream is a thread that works through its steps, late.
#include "stand_in.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define KERNEL_MICROSECONDS 15000
#define MAX_STREAMS 1024

// A point in a stream, which is reached once that many of its steps are done.
struct CUevent_st {
    cudaStream_t stream;
    long steps;
};

struct step {
    struct CUevent_st wait_for;
    long delay;
    void *target, *to_free;
    const char *source;
    size_t size;
    struct step *next;
};

struct CUstream_st {
    int device;
    long queued, done;
    struct step *first, *last;
};

// The first ones are each device's default stream.
static struct CUstream_st streams[MAX_STREAMS];
static int stream_count = GPUS;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static cudaStream_t or_default(cudaStream_t stream) {
    return stream ? stream : &streams[current_device()];
}

static struct CUevent_st end_of(cudaStream_t stream) {
    return (struct CUevent_st){or_default(stream), or_default(stream)->queued};
}

static bool is_reached(struct CUevent_st point) {
    return !point.stream || point.stream->done >= point.steps;
}

static void wait_for(struct CUevent_st point) {
    pthread_mutex_lock(&lock);
    while (!is_reached(point))
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static void *work(void *argument) {
    cudaStream_t stream = argument;
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!stream->first)
            pthread_cond_wait(&changed, &lock);
        struct step *step = stream->first;
        pthread_mutex_unlock(&lock);

        wait_for(step->wait_for);
        usleep((useconds_t)step->delay);
        if (step->target)
            run_copy(step->target, step->source, step->size);

        pthread_mutex_lock(&lock);
        stream->first = step->next;
        stream->done++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
        free(step->to_free);
        free(step);
    }
    return NULL;
}

static void queue(cudaStream_t stream, struct step given) {
    if (is_capturing(stream))
        return; // it goes into the graph, and does not run now
    stream = or_default(stream);
    struct step *step = malloc(sizeof *step);
    *step = given;
    pthread_mutex_lock(&lock);
    *(stream->first ? &stream->last->next : &stream->first) = step;
    stream->last = step;
    if (!stream->queued++)
        pthread_create(&(pthread_t){0}, NULL, work, stream);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void queue_copy(cudaStream_t stream, void *target, const void *source, size_t size, void *to_free) {
    // Only side streams lag, so that work which fails to wait for them overtakes them.
    long delay = stream ? controls.copy_delay : 0;
    queue(
        stream,
        (struct step){
            .delay = delay, .target = target, .source = source, .size = size, .to_free = to_free});
}

bool is_being_read(const char *start, size_t size) {
    bool found = false;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < stream_count; i++)
        for (struct step *step = streams[i].first; step; step = step->next)
            found |= start <= step->source && step->source < start + size;
    pthread_mutex_unlock(&lock);
    return found;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return start_context();
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    TRY(start_context());
    pthread_mutex_lock(&lock);
    *stream = &streams[stream_count++];
    (*stream)->device = current_device();
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    TRY(start_context());
    queue(stream, (struct step){.wait_for = *event});
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    TRY(start_context());
    TRY(check_capture());
    return is_reached(end_of(stream)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    TRY(start_context());
    TRY(check_capture());
    wait_for(end_of(stream));
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    TRY(cudaStreamSynchronize(NULL));
    for (int i = GPUS; i < stream_count; i++)
        if (streams[i].device == current_device())
            wait_for(end_of(&streams[i]));
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    TRY(start_context());
    *event = calloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return start();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    TRY(start_context());
    *event = end_of(stream);
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    TRY(start());
    TRY(check_capture());
    return is_reached(*event) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    TRY(start());
    TRY(check_capture());
    wait_for(*event);
    return cudaSuccess;
}

// Another process cannot watch a stream here, so an event is reached before it is shared.
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
    *handle = (cudaIpcEventHandle_t){0};
    return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle) {
    return cudaEventCreateWithFlags(event, 0);
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
    TRY(start_context());
    queue(stream, (struct step){.delay = KERNEL_MICROSECONDS});
    return cudaSuccess;
}

// What the compiler makes of `kernel<<<...>>>(...)`.

static _Thread_local cudaStream_t configured_stream;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configured_stream = stream;
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                       cudaStream_t *stream) {
    *stream = configured_stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
    *kernel = function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
