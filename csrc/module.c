/* The module table. Each function is documented in shmloader/_core.pyi. */
#include "transport/plain.h"

PyTypeObject *mapping_type, *lease_type;

static PyMethodDef functions[] = {
    {"build_plain", build_plain, METH_VARARGS, NULL},
    {"bytes_at", bytes_at, METH_VARARGS, NULL},
    {"memory_at", memory_at, METH_VARARGS, NULL},
    {"copy_in", copy_in, METH_VARARGS, NULL},
    {"copy_out", copy_out, METH_VARARGS, NULL},
    {"count_mappings", count_mappings, METH_NOARGS, NULL},
    {"checksum_ints", checksum_ints, METH_VARARGS, NULL},
    {"digest_batch", digest_batch, METH_VARARGS, NULL},
    {"send_frame", send_frame, METH_VARARGS, NULL},
    {"receive_frames", receive_frames, METH_VARARGS, NULL},
    {"exit_with_trainer", exit_with_trainer, METH_VARARGS, NULL},
    {"fetch_samples", fetch_samples, METH_VARARGS, NULL},
    {"keep_freed_memory", keep_freed_memory, METH_NOARGS, NULL},
    {"leave_slots", leave_slots, METH_O, NULL},
    {"memfd_create", create_memfd, METH_VARARGS, NULL},
    {"pidfd_open", open_pidfd, METH_VARARGS, NULL},
    {"plan_plain", plan_plain, METH_VARARGS, NULL},
    {"random_bytes", random_bytes, METH_VARARGS, NULL},
    {"twister_below", twister_below, METH_VARARGS, NULL},
    {"defer_plain", defer_plain, METH_VARARGS, NULL},
    {"copy_rows", copy_rows, METH_VARARGS, NULL},
    {"pick_ints", pick_ints, METH_VARARGS, NULL},
    {"may_drop_keys", may_drop_keys, METH_VARARGS, NULL},
    {"first_changed", first_changed, METH_VARARGS, NULL},
    {"has_values", has_values, METH_VARARGS, NULL},
    {"globals_holding", globals_holding, METH_VARARGS, NULL},
    {"group_by_member", group_by_member, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "shmloader._core",
    .m_doc = "Mappings, leases, batch copies and the states of random generators.",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    if (mapping_init_module() < 0 || attributes_init_module() < 0)
        return NULL;
    lease_type = (PyTypeObject *)PyType_FromSpec(&lease_spec);
    if (!lease_type)
        return NULL;
    mapping_type = (PyTypeObject *)PyType_FromSpec(&mapping_spec);
    PyObject *states_type = mapping_type ? PyType_FromSpec(&generator_states_spec) : NULL;
    PyObject *module = states_type ? PyModule_Create(&definition) : NULL;
    if (module &&
        (PyModule_AddType(module, mapping_type) < 0 || PyModule_AddType(module, lease_type) < 0 ||
         PyModule_AddType(module, (PyTypeObject *)states_type) < 0 ||
         PyModule_AddIntMacro(module, ALIGNMENT) < 0 ||
         PyModule_AddIntMacro(module, COPY_ALIGNMENT) < 0 ||
         PyModule_AddIntMacro(module, COPY_BELOW) < 0))
        Py_CLEAR(module);
    Py_XDECREF(states_type);
    return module;
}
