/* What the files of shmloader._core share. All of it is guarded by the GIL. */
#ifndef SHMLOADER_CORE_H
#define SHMLOADER_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Mapping {
    PyObject ob_base;
    char *base;   /* NULL once a forked child has let go of it */
    char *shadow; /* an untouched copy-on-write mapping of the same pages, or NULL */
    Py_ssize_t size;
    Py_ssize_t leases;
    uint64_t forks_at_first_lease;
    bool exposed; /* a fork happened under an earlier lease */
    bool writable;
    struct Mapping *previous, *next; /* the list of this process's slot mappings */
} Mapping;

extern PyType_Spec mapping_spec, lease_spec, generator_states_spec;
extern PyTypeObject *mapping_type, *lease_type;

/* memory/mapping.c */
int mapping_init_module(void);
void mapping_add_lease(Mapping *mapping);
void mapping_drop_lease(Mapping *mapping);
PyObject *count_mappings(PyObject *module, PyObject *unused);
PyObject *leave_slots(PyObject *module, PyObject *kept);

/* memory/lease.c */
PyObject *lease_new(Mapping *mapping, Py_ssize_t offset, Py_ssize_t size);

/* memory/copy.c */
int check_range(Py_ssize_t offset, Py_ssize_t size, Py_ssize_t total);
int to_address(PyObject *number, void *result); /* a converter for PyArg_ParseTuple */
void copy_row(char *to, const char *from, size_t size, size_t batch_size);
void copy_finish(size_t batch_size);
PyObject *copy_in(PyObject *module, PyObject *args);
PyObject *bytes_at(PyObject *module, PyObject *args);
PyObject *memory_at(PyObject *module, PyObject *args);
PyObject *copy_out(PyObject *module, PyObject *args);

/* transport/attributes.c */
typedef enum {
    DTYPE,
    METADATA,
    SHAPE,
    NBYTES,
    IS_CPU,
    REQUIRES_GRAD,
    IS_CONTIGUOUS,
    IS_CONJ,
    IS_NEG,
    DATA_PTR,
    STRIDE,
    COPY,
    WRITE,
    SOURCE,
    ATTRIBUTES
} Attribute;
int attributes_init_module(void);
PyObject *get(PyObject *object, Attribute name);
int set(PyObject *object, Attribute name, PyObject *value);
PyObject *call(PyObject *object, Attribute name);
bool is(PyObject *value, PyObject *expected); /* consumes `value`, which may be NULL */
/* NULL, perhaps with an exception, unless the bytes there are all that there is to the tensor. */
const char *tensor_elements(PyObject *tensor);
int clear_ordinary_error(void); /* -1 if the error is an interrupt, which stays set */

/* transport/plan.c and transport/build.c */
PyObject *plan_plain(PyObject *module, PyObject *args);
PyObject *build_plain(PyObject *module, PyObject *args);

/* transport/defer.c */
PyObject *defer_plain(PyObject *module, PyObject *args);

/* transport/keys.c */
PyObject *may_drop_keys(PyObject *module, PyObject *args);

/* transport/stack.c */
/* The addresses of a tuple of samples of one type, as bytes. NULL, with an exception only if it is
 * an interrupt or for lack of memory, unless all are contiguous and of one dtype and shape. */
PyObject *locate_rows(PyObject *samples, bool are_tensors);
PyObject *copy_rows(PyObject *module, PyObject *args);

/* memory/descriptors.c */
PyObject *create_memfd(PyObject *module, PyObject *args);
PyObject *open_pidfd(PyObject *module, PyObject *args);

/* random/generators.c and random/twister.c */
PyObject *twister_below(PyObject *module, PyObject *args);
PyObject *random_bytes(PyObject *module, PyObject *args);

/* transport/checksum.c, transport/digest.c and transport/frames.c */
PyObject *digest_batch(PyObject *module, PyObject *args);
PyObject *checksum_ints(PyObject *module, PyObject *args);
PyObject *send_frame(PyObject *module, PyObject *args);
PyObject *receive_frames(PyObject *module, PyObject *args);

/* accel/names.c */
PyObject *has_values(PyObject *module, PyObject *args);
PyObject *first_changed(PyObject *module, PyObject *args);
PyObject *globals_holding(PyObject *module, PyObject *args);

/* worker/indices.c */
PyObject *pick_ints(PyObject *module, PyObject *args);
PyObject *group_by_member(PyObject *module, PyObject *args);

/* worker/worker.c */
PyObject *fetch_samples(PyObject *module, PyObject *args);
PyObject *exit_with_trainer(PyObject *module, PyObject *args);
PyObject *keep_freed_memory(PyObject *module, PyObject *unused);

#endif
