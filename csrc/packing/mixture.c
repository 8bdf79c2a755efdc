/* An endless order of weighted sources that can be read anywhere.
 *
 * The sources are the leaves of a binary tree. Each fork deals the places that reach it to its two
 * children: it cuts them into stretches that each hold one place of the lighter child. */
#include "functions.h"
#include "shuffle.h"

enum { TOLERANCE_UNIT = 1024 };

/* A child is the number of a fork, or ~number of a source. */
typedef struct {
    int64_t light_weight, weight, tolerance, light, heavy;
} Fork;

typedef struct {
    int64_t first_index, length, taken;
} Source;

/* The fork's places up to which the lighter child's share is so many units, rounded down. */
static int64_t places_for(const Fork *fork, Wide units) {
    return (int64_t)(units * fork->weight / ((Wide)fork->light_weight * TOLERANCE_UNIT));
}

/* Where the lighter child has its place in a stretch. That is drawn, since a regular pattern
 * would give some ranks one source alone, among the places that keep it within the tolerance. */
static int64_t light_place(const Fork *fork, uint64_t key, int64_t stretch) {
    Wide start = (Wide)stretch * TOLERANCE_UNIT, end = start + TOLERANCE_UNIT;
    int64_t first = places_for(fork, end - fork->tolerance);
    int64_t last = places_for(fork, start + fork->tolerance), next = places_for(fork, end);
    return first + draw_below(key, stretch, (last < next ? last + 1 : next) - first);
}

/* How many places before `place` go to the lighter child, and whether this one does. */
static int64_t light_before(const Fork *forks, int64_t number, uint64_t key, int64_t place,
                            int *is_light) {
    const Fork *fork = &forks[number];
    int64_t stretch = (int64_t)(((Wide)(place + 1) * fork->light_weight - 1) / fork->weight);
    int64_t chosen = light_place(fork, draw(key, ~number), stretch);
    *is_light = chosen == place;
    return stretch + (chosen < place);
}

static int64_t index_at(const Fork *forks, int64_t node, const Source *sources, uint64_t key,
                        int64_t place) {
    while (node >= 0) {
        int is_light;
        int64_t before = light_before(forks, node, key, place, &is_light);
        place = is_light ? before : place - before;
        node = is_light ? forks[node].light : forks[node].heavy;
    }
    const Source *source = &sources[~node];
    int64_t number = source->taken + place;
    uint64_t pass_key = draw(draw(key, ~node), number / source->length);
    return source->first_index + permuted(pass_key, source->length, number % source->length);
}

static void add_counts(const Fork *forks, int64_t node, uint64_t key, int64_t places,
                       int64_t *counts) {
    if (node < 0) {
        counts[~node] += places;
        return;
    }
    int is_light;
    int64_t light = light_before(forks, node, key, places, &is_light);
    add_counts(forks, forks[node].light, key, light, counts);
    add_counts(forks, forks[node].heavy, key, places - light, counts);
}

PyObject *mixed_indices(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer forks, sources, buffer;
    long long root;
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*LKy*w*", &forks, &root, &key, &sources, &buffer)) {
        return NULL;
    }
    int64_t *places = buffer.buf;
    for (size_t at = 0; at < buffer.len / sizeof *places; at++) {
        places[at] = index_at(forks.buf, root, sources.buf, key, places[at]);
    }
    PyBuffer_Release(&forks);
    PyBuffer_Release(&sources);
    PyBuffer_Release(&buffer);
    Py_RETURN_NONE;
}

PyObject *mixed_counts(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer forks, counts;
    long long root, places;
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*LKLw*", &forks, &root, &key, &places, &counts)) {
        return NULL;
    }
    add_counts(forks.buf, root, key, places, counts.buf);
    PyBuffer_Release(&forks);
    PyBuffer_Release(&counts);
    Py_RETURN_NONE;
}
