/* Copies one strided block of memory for each row of a batch, and converts its elements. */
#include "functions.h"

#include "../streaming.h"

#include <fenv.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_TERMS 8
#define MAX_THREADS 8
#define ROWS_AHEAD 16
#define PREFETCHED_BYTES 512
#define RELEASE_GIL_BYTES (64 << 10)
#define STREAMED_BYTES (4 << 20)

/* In the order of DTYPE_NAMES in shmloader/_transport/plain.py. */
enum { BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, C64, C128, DTYPES };
static const int64_t item_sizes[DTYPES] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 8, 16};

/* Writes `count` elements end to end, from elements that are `stride` bytes apart. */
typedef void Run(char *restrict to, const char *restrict from, int64_t count, int64_t stride);

#define LOOP(From, To, step)                                                                       \
    for (int64_t i = 0; i < count; i++) {                                                          \
        From value;                                                                                \
        memcpy(&value, from + i * (step), sizeof value);                                           \
        To result = value;                                                                         \
        memcpy(to + i * sizeof result, &result, sizeof result);                                    \
    }
/* The loop is written twice, so that the compiler vectorises the contiguous case. */
#define RUN(From, To)                                                                              \
    static void From##_to_##To(char *restrict to, const char *restrict from, int64_t count,        \
                               int64_t stride) {                                                   \
        if (stride == sizeof(From))                                                                \
            LOOP(From, To, sizeof(From))                                                           \
        else                                                                                       \
            LOOP(From, To, stride)                                                                 \
    }
#define WIDENINGS(From) RUN(From, int64_t) RUN(From, float) RUN(From, double)
#define WIDENED(From) {[I64] = From##_to_int64_t, [F32] = From##_to_float, [F64] = From##_to_double}

typedef struct {
    uint64_t halves[2];
} Pair;

/* clang-format off */
WIDENINGS(int8_t) WIDENINGS(int16_t) WIDENINGS(int32_t)
WIDENINGS(uint8_t) WIDENINGS(uint16_t) WIDENINGS(uint32_t)
RUN(float, double) RUN(double, float)
RUN(uint8_t, uint8_t) RUN(uint16_t, uint16_t) RUN(uint32_t, uint32_t) RUN(uint64_t, uint64_t)
RUN(Pair, Pair)

static Run *const conversions[DTYPES][DTYPES] = {
    [I8] = WIDENED(int8_t), [I16] = WIDENED(int16_t), [I32] = WIDENED(int32_t),
    [U8] = WIDENED(uint8_t), [U16] = WIDENED(uint16_t), [U32] = WIDENED(uint32_t),
    [F32] = {[F64] = float_to_double}, [F64] = {[F32] = double_to_float},
};
static Run *const copies_by_size[] = {
    [1] = uint8_t_to_uint8_t, [2] = uint16_t_to_uint16_t, [4] = uint32_t_to_uint32_t,
    [8] = uint64_t_to_uint64_t, [16] = Pair_to_Pair,
};
/* clang-format on */

/* What `Block.layout` in shmloader/_batched/block.py packs. */
typedef struct {
    int64_t from, to, offset, terms, dimensions;
    int64_t numbers[]; /* the stride of each term, the shape, and its strides */
} Layout;

typedef struct {
    const Layout *layout;
    const int64_t *shape, *strides;
    Run *run;
    uintptr_t base;
    const int64_t *indices[MAX_TERMS];
    bool varies[MAX_TERMS], contiguous, streams;
    char *out;
    int64_t row_bytes, first, end;
    int raised; /* floating-point exceptions */
} Work;

static inline const char *start_of(const Work *work, int64_t row) {
    uintptr_t address = work->base;
    for (int64_t term = 0; term < work->layout->terms; term++)
        address += work->indices[term][work->varies[term] ? row : 0] * work->layout->numbers[term];
    return (const char *)address;
}

static char *copy_block(const Work *work, char *to, const char *from, int64_t axis) {
    int64_t count = work->shape[axis], stride = work->strides[axis];
    if (axis + 1 < work->layout->dimensions) {
        for (int64_t i = 0; i < count; i++)
            to = copy_block(work, to, from + i * stride, axis + 1);
        return to;
    }
    int64_t size = count * item_sizes[work->layout->to];
    if (!work->contiguous)
        work->run(to, from, count, stride);
    else if (work->streams)
        stream_bytes(to, from, size);
    else
        memcpy(to, from, size);
    return to + size;
}

/* Labels and narrow rows of one array, for which the general loop would be most of the time. */
static void copy_short_rows(const Work *work) {
    const int64_t *indices = work->indices[0], stride = work->layout->numbers[0];
    int64_t size = work->row_bytes;
    char *to = work->out + work->first * size;
    for (int64_t row = work->first; row < work->end; row++, to += size) {
        const char *from = (const char *)(work->base + indices[row] * stride);
        if (size == 8)
            memcpy(to, from, 8);
        else if (size == 4)
            memcpy(to, from, 4);
        else
            memcpy(to, from, size);
    }
}

static void *copy_rows(void *argument) {
    Work *work = argument;
    const Layout *layout = work->layout;
    if (work->contiguous && layout->dimensions == 1 && layout->terms == 1 && work->varies[0] &&
        work->row_bytes <= 32) {
        copy_short_rows(work);
        return NULL;
    }
    bool narrows = layout->from == F64 && layout->to == F32;
    int64_t last = layout->dimensions - 1;
    int64_t ahead = work->strides[last] == item_sizes[layout->from]
                        ? work->shape[last] * work->strides[last]
                        : 1;
    ahead = ahead < PREFETCHED_BYTES ? ahead : PREFETCHED_BYTES;
    if (narrows)
        feclearexcept(FE_ALL_EXCEPT);
    for (int64_t row = work->first; row < work->end; row++) {
        if (row + ROWS_AHEAD < work->end) {
            const char *later = start_of(work, row + ROWS_AHEAD);
            for (int64_t line = 0; line < ahead; line += CACHE_LINE)
                __builtin_prefetch(later + line);
            __builtin_prefetch(later + ahead - 1);
        }
        copy_block(work, work->out + row * work->row_bytes, start_of(work, row), 0);
    }
    if (narrows)
        work->raised = fetestexcept(FE_OVERFLOW | FE_INVALID | FE_UNDERFLOW);
    if (work->streams)
        finish_streaming();
    return NULL;
}

static void copy_on_threads(Work *whole, long threads) {
    Work parts[MAX_THREADS];
    pthread_t ids[MAX_THREADS];
    bool started[MAX_THREADS];
    threads = threads < MAX_THREADS ? threads : MAX_THREADS;
    for (long i = threads - 1; i >= 0; i--) {
        parts[i] = *whole;
        parts[i].first = whole->end * i / threads;
        parts[i].end = whole->end * (i + 1) / threads;
        started[i] = i && pthread_create(&ids[i], NULL, copy_rows, &parts[i]) == 0;
        if (!started[i])
            copy_rows(&parts[i]);
    }
    for (long i = 0; i < threads; i++) {
        if (started[i])
            pthread_join(ids[i], NULL);
        whole->raised |= parts[i].raised;
    }
}

/* Fills in what follows from the layout and the size of the output. False if they do not fit. */
static bool describe(Work *work, PyObject *packed, int64_t terms, int64_t out_bytes) {
    Py_ssize_t size = PyBytes_Check(packed) ? PyBytes_Size(packed) : 0;
    if (size < (Py_ssize_t)sizeof(Layout))
        return false;
    const Layout *layout = work->layout = (const Layout *)PyBytes_AsString(packed);
    if (layout->terms != terms || layout->dimensions < 1 || (uint64_t)layout->from >= DTYPES ||
        (uint64_t)layout->to >= DTYPES ||
        (size_t)size != sizeof *layout + (terms + 2 * layout->dimensions) * sizeof(int64_t))
        return false;
    work->shape = layout->numbers + terms;
    work->strides = work->shape + layout->dimensions;
    int64_t item = work->row_bytes = item_sizes[layout->to];
    for (int64_t axis = 0; axis < layout->dimensions; axis++)
        work->row_bytes *= work->shape[axis];
    bool same = layout->from == layout->to;
    work->run = same ? copies_by_size[item] : conversions[layout->from][layout->to];
    work->contiguous = same && work->strides[layout->dimensions - 1] == item;
    work->streams = out_bytes >= STREAMED_BYTES;
    work->end = work->row_bytes > 0 ? out_bytes / work->row_bytes : 0;
    return work->run && work->end && work->end * work->row_bytes == out_bytes;
}

enum { OWNER, ADDRESS, LAYOUT, THREADS, OUT, FIRST_INDEX };

/* `views` gets each buffer that is borrowed, which the caller gives back. */
static PyObject *borrow_and_copy(PyObject *const *args, int64_t terms, Py_buffer *views,
                                 int *held) {
    Work work = {0};
    if (PyObject_GetBuffer(args[OUT], &views[0], PyBUF_WRITABLE) < 0)
        return NULL;
    ++*held;
    work.out = views[0].buf;
    if (!describe(&work, args[LAYOUT], terms, views[0].len))
        return PyErr_Format(PyExc_ValueError, "the layout does not fit the output");
    if (args[ADDRESS] != Py_None)
        work.base = PyLong_AsUnsignedLongLong(args[ADDRESS]);
    else if (PyObject_GetBuffer(args[OWNER], &views[*held], PyBUF_STRIDES) == 0)
        work.base = (uintptr_t)views[(*held)++].buf;
    long threads = PyErr_Occurred() ? 0 : PyLong_AsLong(args[THREADS]);
    if (PyErr_Occurred())
        return NULL;
    work.base += work.layout->offset;
    for (int64_t term = 0; term < terms; term++) {
        Py_ssize_t count = borrow_integers(args[FIRST_INDEX + term], &views[*held]);
        if (count < 0)
            return NULL;
        work.indices[term] = views[(*held)++].buf;
        work.varies[term] = count > 1;
        if (count != 1 && count != work.end)
            return PyErr_Format(PyExc_ValueError, "there must be one index, or one for each row");
    }
    PyThreadState *state = views[0].len >= RELEASE_GIL_BYTES ? PyEval_SaveThread() : NULL;
    if (threads > 1)
        copy_on_threads(&work, threads);
    else
        copy_rows(&work);
    if (state)
        PyEval_RestoreThread(state);
    return PyLong_FromLong(work.raised & ~FE_UNDERFLOW ? 2 : work.raised != 0);
}

PyObject *gather(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count < FIRST_INDEX || count > FIRST_INDEX + MAX_TERMS)
        return PyErr_Format(PyExc_TypeError, "expected five arguments and at most %d indices",
                            MAX_TERMS);
    Py_buffer views[2 + MAX_TERMS];
    int held = 0;
    PyObject *result = borrow_and_copy(args, count - FIRST_INDEX, views, &held);
    while (held--)
        PyBuffer_Release(&views[held]);
    return result;
}

PyObject *memory_at(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long address;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "Kn", &address, &size))
        return NULL;
#ifdef MADV_HUGEPAGE
    /* As numpy does and torch does not. Faults on a new batch can cost a tenth of its decoding. */
    if (size >= 4 << 20) {
        uintptr_t skipped = -(uintptr_t)address % (uintptr_t)sysconf(_SC_PAGESIZE);
        madvise((char *)(uintptr_t)address + skipped, (size_t)size - skipped, MADV_HUGEPAGE);
    }
#endif
    return PyMemoryView_FromMemory((char *)(uintptr_t)address, size, PyBUF_WRITE);
}
