/* Finds the centre and the spread of each channel over spans of rows, in memory that does not grow
 * with the length of a span. Missing values are read as NaN, and count for nothing. */
#include "functions.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Sums are kept in at least this many lanes, so that they vectorise for few channels too. */
#define MIN_LANES 16
#define CHUNK_VALUES 2048
/* A quantile is picked from memory once no more than this many values can be it. */
#define MAX_CANDIDATES (1 << 20)
#define DIGIT_BITS 16

typedef enum { STANDARD, MINMAX, ROBUST, MEAN } Method;

typedef struct {
    int64_t block, first, stop;
} Span;

typedef double Pair __attribute__((vector_size(16), aligned(8), may_alias));
typedef int64_t Flags __attribute__((vector_size(16)));

typedef struct {
    Source source;
    Span span;
    Py_ssize_t channels, lanes; /* `lanes` is an even multiple of `channels` */
    Py_ssize_t chunk_values;    /* a multiple of `lanes` */
    double *chunk;
    double *totals; /* four rows of `lanes` */
    double *candidates;
    int64_t *histogram;
} Measure;

/* Reads from `*row` on, advances it, and returns the number of values. */
static Py_ssize_t read_chunk(Measure *job, int64_t *row) {
    const Source *source = &job->source;
    const int64_t room = job->chunk_values / source->out_channels, left = job->span.stop - *row;
    const int64_t rows = left < room ? left : room, count = rows * source->out_channels;
    read_rows(source, (char *)job->chunk, *row, rows, NAN);
    if (source->limit <= FLT_MAX && source->type != F32) /* as a float32 batch will hold them */
        for (Py_ssize_t i = 0; i < count; i++)
            job->chunk[i] = (float)job->chunk[i];
    *row += rows;
    return count;
}

/* The same, filled up with NaN to a whole number of lanes. */
static Py_ssize_t read_lanes(Measure *job, int64_t *row) {
    Py_ssize_t count = read_chunk(job, row);
    for (Py_ssize_t extra = (job->lanes - count % job->lanes) % job->lanes; extra; extra--)
        job->chunk[count++] = NAN;
    return count;
}

/* Written in pairs, because compilers do not vectorise arithmetic that follows a test for NaN. */
static void add_moments(const double *values, const double *shift, double *count, double *sum,
                        double *squares, Py_ssize_t lanes) {
    const Pair ones = {1, 1};
    for (Py_ssize_t lane = 0; lane < lanes; lane += 2) {
        const Pair distance = *(const Pair *)(values + lane) - *(const Pair *)(shift + lane);
        const Flags present = (Flags)(distance == distance);
        const Pair term = (Pair)((Flags)distance & present);
        *(Pair *)(count + lane) += (Pair)((Flags)ones & present);
        *(Pair *)(sum + lane) += term;
        *(Pair *)(squares + lane) += term * term;
    }
}

/* Sums the distances from each channel's first value: sums of the values would lose a small
 * deviation beside a large mean. */
static void mean_and_deviation(Measure *job, double *centre, double *spread) {
    const Py_ssize_t lanes = job->lanes, channels = job->channels;
    double *shift = job->totals, *count = shift + lanes, *sum = count + lanes,
           *squares = sum + lanes;
    for (Py_ssize_t lane = 0; lane < lanes; lane++)
        shift[lane] = NAN, count[lane] = sum[lane] = squares[lane] = 0;
    for (int64_t row = job->span.first; row < job->span.stop;) {
        const Py_ssize_t size = read_lanes(job, &row);
        for (Py_ssize_t channel = 0; channel < channels; channel++)
            for (Py_ssize_t i = channel; i < size && isnan(shift[channel]); i += channels)
                shift[channel] = job->chunk[i];
        for (Py_ssize_t lane = channels; lane < lanes; lane++)
            shift[lane] = shift[lane - channels];
        for (Py_ssize_t i = 0; i < size; i += lanes)
            add_moments(job->chunk + i, shift, count, sum, squares, lanes);
    }
    for (Py_ssize_t lane = lanes - 1; lane >= channels; lane--) {
        count[lane - channels] += count[lane];
        sum[lane - channels] += sum[lane];
        squares[lane - channels] += squares[lane];
    }
    for (Py_ssize_t channel = 0; channel < channels; channel++) {
        const double mean = sum[channel] / count[channel];
        const double variance = squares[channel] / count[channel] - mean * mean;
        centre[channel] = shift[channel] + mean;
        spread[channel] = sqrt(variance < 0 ? 0 : variance);
    }
}

/* In pairs, for the same reason as `add_moments`. */
static void add_magnitudes(const double *values, double *count, double *sum, Py_ssize_t lanes) {
    const Pair ones = {1, 1};
    const Flags without_sign = {INT64_MAX, INT64_MAX};
    for (Py_ssize_t lane = 0; lane < lanes; lane += 2) {
        const Pair value = *(const Pair *)(values + lane);
        const Flags present = (Flags)(value == value);
        *(Pair *)(count + lane) += (Pair)((Flags)ones & present);
        *(Pair *)(sum + lane) += (Pair)((Flags)value & without_sign & present);
    }
}

static void zero_and_mean_magnitude(Measure *job, double *centre, double *spread) {
    const Py_ssize_t lanes = job->lanes, channels = job->channels;
    double *count = job->totals, *sum = count + lanes;
    for (Py_ssize_t lane = 0; lane < lanes; lane++)
        count[lane] = sum[lane] = 0;
    for (int64_t row = job->span.first; row < job->span.stop;)
        for (Py_ssize_t i = 0, size = read_lanes(job, &row); i < size; i += lanes)
            add_magnitudes(job->chunk + i, count, sum, lanes);
    for (Py_ssize_t lane = lanes - 1; lane >= channels; lane--) {
        count[lane - channels] += count[lane];
        sum[lane - channels] += sum[lane];
    }
    for (Py_ssize_t channel = 0; channel < channels; channel++) {
        centre[channel] = count[channel] ? 0 : NAN;
        spread[channel] = sum[channel] / count[channel];
    }
}

static void add_extremes(const double *lows, const double *highs, double *restrict low,
                         double *restrict high, Py_ssize_t lanes) {
    for (Py_ssize_t lane = 0; lane < lanes; lane++) {
        low[lane] = lows[lane] < low[lane] ? lows[lane] : low[lane];
        high[lane] = highs[lane] > high[lane] ? highs[lane] : high[lane];
    }
}

static void minimum_and_range(Measure *job, double *centre, double *spread) {
    const Py_ssize_t lanes = job->lanes, channels = job->channels;
    double *low = job->totals, *high = low + lanes;
    for (Py_ssize_t lane = 0; lane < lanes; lane++)
        low[lane] = INFINITY, high[lane] = -INFINITY;
    for (int64_t row = job->span.first; row < job->span.stop;)
        for (Py_ssize_t i = 0, size = read_lanes(job, &row); i < size; i += lanes)
            add_extremes(job->chunk + i, job->chunk + i, low, high, lanes);
    for (Py_ssize_t lane = channels; lane < lanes; lane += channels)
        add_extremes(low + lane, high + lane, low, high, channels);
    for (Py_ssize_t channel = 0; channel < channels; channel++) {
        centre[channel] = isinf(low[channel]) ? NAN : low[channel];
        spread[channel] = high[channel] - centre[channel];
    }
}

/* An integer that sorts like the value. */
static uint64_t key_of(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 63 ? ~bits : bits | (uint64_t)1 << 63;
}

/* Counts the values whose keys have `prefix` in the bits of `known`, and keeps as many as fit as
 * candidates. With a `shift` of 0 or more, also counts them by the digit at that bit. */
static int64_t collect(Measure *job, uint64_t prefix, uint64_t known, int shift) {
    int64_t count = 0;
    if (shift >= 0)
        memset(job->histogram, 0, sizeof(int64_t) << DIGIT_BITS);
    for (int64_t row = job->span.first; row < job->span.stop;)
        for (Py_ssize_t i = 0, size = read_chunk(job, &row); i < size; i++) {
            const uint64_t key = key_of(job->chunk[i]);
            if (isnan(job->chunk[i]) || (key & known) != prefix)
                continue;
            if (count < MAX_CANDIDATES)
                job->candidates[count] = job->chunk[i];
            if (shift >= 0)
                job->histogram[key >> shift & ((1 << DIGIT_BITS) - 1)]++;
            count++;
        }
    return count;
}

/* Moves the values below `bound` (or up to it) to the front, without a branch to mispredict. */
static int64_t partition(double *values, int64_t count, double bound, bool inclusive) {
    int64_t front = 0;
    for (int64_t i = 0; i < count; i++) {
        const double value = values[i];
        values[i] = values[front];
        values[front] = value;
        front += inclusive ? value <= bound : value < bound;
    }
    return front;
}

/* Puts the value of `rank` in its sorted place, with none larger before it or smaller after it. */
static double select_rank(double *values, int64_t count, int64_t rank) {
    for (uint64_t draw = 1;;) {
        draw = draw * 6364136223846793005u + 1; /* a fixed place could keep step with a season */
        const double pivot = values[(draw >> 32) * count >> 32];
        int64_t below = partition(values, count, pivot, false);
        if (rank < below) {
            count = below;
            continue;
        }
        if (!below && rank < (below = partition(values, count, pivot, true)))
            return pivot;
        values += below, count -= below, rank -= below;
    }
}

/* The value of `rank` among too many to hold: each pass finds one more digit of its key. */
static double search_rank(Measure *job, int64_t rank) {
    uint64_t prefix = 0, known = 0;
    for (int shift = 64 - DIGIT_BITS;; shift -= DIGIT_BITS) {
        const int64_t count = collect(job, prefix, known, shift);
        if (count <= MAX_CANDIDATES)
            return rank < count ? select_rank(job->candidates, count, rank) : NAN;
        if (shift < 0)
            return job->candidates[0]; /* all are equal */
        uint64_t digit = 0;
        for (; digit + 1 < 1 << DIGIT_BITS && rank >= job->histogram[digit]; digit++)
            rank -= job->histogram[digit];
        prefix |= digit << shift;
        known = ~(uint64_t)0 << shift;
    }
}

/* Quartiles lie on the line between the two nearest values, as numpy's do. */
static void find_quartiles(Measure *job, double quartiles[3]) {
    const int64_t count = collect(job, 0, 0, -1);
    double *values = job->candidates;
    int64_t placed = 0; /* no value before this place is larger than any from it on */
    for (int quarter = 1; quarter <= 3; quarter++) {
        const int64_t rank = (count - 1) * quarter / 4, rest = (count - 1) * quarter % 4;
        double low = NAN, high = NAN;
        if (count > MAX_CANDIDATES) {
            low = search_rank(job, rank);
            high = rest ? search_rank(job, rank + 1) : low;
        } else if (count) {
            low = select_rank(values + placed, count - placed, rank - placed);
            placed = rank;
            high = rest ? INFINITY : low;
            for (int64_t i = rank + 1; rest && i < count; i++)
                high = values[i] < high ? values[i] : high;
        }
        quartiles[quarter - 1] = low + (high - low) * rest / 4;
    }
}

static void median_and_quartile_range(Measure *job, double *centre, double *spread) {
    int64_t channel;
    job->source.picked = &channel, job->source.out_channels = 1;
    for (channel = 0; channel < job->channels; channel++) {
        double quartiles[3];
        find_quartiles(job, quartiles);
        centre[channel] = quartiles[1];
        spread[channel] = quartiles[2] - quartiles[0];
    }
    job->source.picked = NULL, job->source.out_channels = job->channels;
}

static int measure_spans(Measure *job, Method method, const Span *spans, Py_ssize_t count,
                         double *out) {
    for (Py_ssize_t number = 0; number < count; number++, out += 2 * job->channels) {
        const Span span = job->span = spans[number];
        if (open_rows(&job->source, span.block, span.first, span.stop) < 0 ||
            PyErr_CheckSignals() < 0)
            return -1;
        if (method == STANDARD)
            mean_and_deviation(job, out, out + job->channels);
        else if (method == MINMAX)
            minimum_and_range(job, out, out + job->channels);
        else if (method == MEAN)
            zero_and_mean_magnitude(job, out, out + job->channels);
        else
            median_and_quartile_range(job, out, out + job->channels);
    }
    return 0;
}

/* One allocation holds all the working memory, and begins at `chunk`. */
static int allocate(Measure *job, Method method, const Span *spans, Py_ssize_t count) {
    job->lanes = (MIN_LANES / 2 + job->channels - 1) / job->channels * job->channels * 2;
    job->chunk_values = (CHUNK_VALUES + job->lanes - 1) / job->lanes * job->lanes;
    int64_t longest = 0;
    for (Py_ssize_t number = 0; method == ROBUST && number < count; number++)
        if (spans[number].stop - spans[number].first > longest)
            longest = spans[number].stop - spans[number].first;
    const size_t candidates = longest < MAX_CANDIDATES ? longest : MAX_CANDIDATES;
    const size_t digits = longest > MAX_CANDIDATES ? 1 << DIGIT_BITS : 0;
    job->chunk =
        PyMem_Malloc((job->chunk_values + 4 * job->lanes + candidates + digits) * sizeof(double));
    if (!job->chunk) {
        PyErr_NoMemory();
        return -1;
    }
    job->totals = job->chunk + job->chunk_values;
    job->candidates = job->totals + 4 * job->lanes;
    job->histogram = (int64_t *)(job->candidates + candidates);
    return 0;
}

PyObject *measure(PyObject *Py_UNUSED(module), PyObject *args) {
    Measure job = {.source = {.open_block = -1, .out_type = F64, .out_itemsize = sizeof(double)}};
    Py_buffer out, spans;
    int method, status = -1;
    if (!PyArg_ParseTuple(args, "w*O!y*nid", &out, &PyTuple_Type, &job.source.blocks, &spans,
                          &job.channels, &method, &job.source.limit))
        return NULL;
    job.source.out_channels = job.channels;
    const Py_ssize_t count = spans.len / (Py_ssize_t)sizeof(Span);
    if (job.channels < 1 || out.len != count * 2 * job.channels * (Py_ssize_t)sizeof(double))
        PyErr_SetString(PyExc_ValueError, "the statistics must be (spans, 2, channels)");
    else if (allocate(&job, method, spans.buf, count) == 0)
        status = measure_spans(&job, method, spans.buf, count, out.buf);
    PyMem_Free(job.chunk);
    close_source(&job.source);
    PyBuffer_Release(&out);
    PyBuffer_Release(&spans);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}
