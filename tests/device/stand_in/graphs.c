// The capture of one CUDA graph at a time, and the calls that invalidate it. Graphs hold nothing.
#include "stand_in.h"

#include <pthread.h>

static struct {
    cudaStream_t stream; // NULL while nothing is captured
    enum cudaStreamCaptureMode mode;
    pthread_t thread;
    unsigned long long id;
    bool invalid;
} capture;

static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool is_capturing(cudaStream_t stream) {
    return stream && stream == capture.stream;
}

// The rule is in the documentation of cudaThreadExchangeStreamCaptureMode.
cudaError_t check_capture(void) {
    if (!capture.stream || capture.mode == cudaStreamCaptureModeRelaxed ||
        thread_mode == cudaStreamCaptureModeRelaxed)
        return cudaSuccess;
    bool both_global =
        capture.mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
    if (!both_global && !pthread_equal(capture.thread, pthread_self()))
        return cudaSuccess;
    capture.invalid = true;
    return fail(cudaErrorStreamCaptureUnsupported);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    enum cudaStreamCaptureMode earlier = thread_mode;
    thread_mode = *mode;
    *mode = earlier;
    return start_context();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    capture.mode = mode;
    capture.thread = pthread_self();
    capture.invalid = false;
    capture.id++;
    capture.stream = stream;
    return start_context();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    capture.stream = NULL;
    *graph = capture.invalid ? NULL : (cudaGraph_t)&capture;
    return capture.invalid ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = !is_capturing(stream) ? cudaStreamCaptureStatusNone
              : capture.invalid     ? cudaStreamCaptureStatusInvalidated
                                    : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edges,
#endif
                                     size_t *dependency_count) {
    if (id)
        *id = capture.id;
    if (graph)
        *graph = (cudaGraph_t)&capture;
    if (dependency_count)
        *dependency_count = 0;
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    *count = 1; // torch warns of an empty graph
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t graph,
                                          unsigned long long flags) {
    *instance = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return cudaSuccess;
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
    return cudaSuccess;
}
