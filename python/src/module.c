// The module tilewright._core: its functions and their docstrings.
#include "arguments.h"
#include "kernels.h"
#include "names.h"
#include "pack.h"
#include "tune.h"

static PyObject *run(Request *request) {
    return request_run(request, NULL);
}

static PyObject *describe(Request *request) {
    const Options *options = &request->options;
    char *text;
    size_t size;
    tw_error error;
    request_release_gil(request);
    tw_status status =
        tw_explain(&request->call, &options->library, options->format, &text, &size, &error);
    request_acquire_gil(request);
    if (!check_status(status, &error))
        return NULL;
    PyObject *result = options->format == TW_FORMAT_CUBIN
                           ? PyBytes_FromStringAndSize(text, (Py_ssize_t)size)
                           : PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, "replace");
    tw_free(text);
    return result;
}

static PyObject *serve(Verb verb, PyObject *(*action)(Request *), PyObject *const *vector,
                       Py_ssize_t count, PyObject *keywords) {
    Arguments arguments;
    arguments_from_vector(&arguments, vector, count, keywords);
    Request request;
    request_begin(&request, verb);
    PyObject *result = request_parse(&request, &arguments) ? action(&request) : NULL;
    request_end(&request);
    return result;
}

static PyObject *core_matmul(PyObject *Py_UNUSED(module), PyObject *const *vector, Py_ssize_t count,
                             PyObject *keywords) {
    return serve(VERB_MATMUL, run, vector, count, keywords);
}

static PyObject *core_compile(PyObject *Py_UNUSED(module), PyObject *const *vector,
                              Py_ssize_t count, PyObject *keywords) {
    return serve(VERB_COMPILE, kernels_compile, vector, count, keywords);
}

static PyObject *core_explain(PyObject *Py_UNUSED(module), PyObject *const *vector,
                              Py_ssize_t count, PyObject *keywords) {
    return serve(VERB_EXPLAIN, describe, vector, count, keywords);
}

static PyObject *core_tune(PyObject *Py_UNUSED(module), PyObject *const *vector, Py_ssize_t count,
                           PyObject *keywords) {
    return serve(VERB_TUNE, tune_request, vector, count, keywords);
}

static PyObject *core_stats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    long long compiles = tw_stat("compiles");
    long long cache_hits = tw_stat("cache_hits");
    long long launches = tw_stat("launches");
    return Py_BuildValue("{sLsLsL}", "compiles", compiles, "cache_hits", cache_hits, "launches",
                         launches);
}

static const char MATMUL_DOC[] =
    "matmul(a, b, /, epilogue=None, **keywords)\n--\n\n"
    "Return epilogue(a @ b), broadcast as numpy.matmul does, as an array of a's kind.\n\n"
    "b may be a pair, whose products the epilogue reads as acc and acc2. A keyword that the\n"
    "epilogue names is an operand, or the buffer of a stored output. Stored outputs follow the\n"
    "result in a tuple.\n\n"
    "offsets holds the ends of groups, of a's rows if b is (G, K, N), and of K if b is (K, N).\n"
    "Row i reads a[rows[i]], and goes to out[out_rows[i]].\n\n"
    "a_scale and b_scale multiply blocks of a and b, whose sides a_block and b_block may state.\n"
    "b_more holds further columns of b, and a_update @ b_update is added to the product.\n"
    "b may also be quantised weights from tilewright.pack.\n\n"
    "The other options are out, out_dtype, precision, schedule, batch_invariant,\n"
    "fast_accum, workspace_limit, max_sms, max_kernels, align and threads.";

static const char COMPILE_DOC[] =
    "compile(a, b, /, epilogue=None, **keywords)\n--\n\n"
    "Compile for these dtypes and layouts, and return a callable that never compiles.\n\n"
    "Takes matmul's arguments, and ranges of sizes such as dynamic={'m': (1, 8192)}.";

static const char EXPLAIN_DOC[] =
    "explain(a, b, /, epilogue=None, **keywords)\n--\n\n"
    "Return what matmul would do and why, without running it.\n\n"
    "Takes compile's arguments, arch (such as 'sm_90a', which needs no GPU) and format: 'text',\n"
    "'json', 'ir', 'svg', 'cuda', 'ptx' or 'cubin'. A cubin is bytes, and the rest are str.";

static const char TUNE_DOC[] =
    "tune(a, b, /, epilogue=None, **keywords)\n--\n\n"
    "Race the planner's best candidates, and record the winner for later calls of this problem.\n\n"
    "Takes matmul's arguments, whose arrays it leaves alone, budget (seconds) and retune. Returns\n"
    "a dict with schedule, tuned_us, planned_us, raced and rejected; or None on the CPU, for an\n"
    "empty result, or if the budget was too short.";

enum { VECTOR_CALL = METH_FASTCALL | METH_KEYWORDS };

static PyMethodDef functions[] = {
    {"matmul", (PyCFunction)(void (*)(void))core_matmul, VECTOR_CALL, MATMUL_DOC},
    {"compile", (PyCFunction)(void (*)(void))core_compile, VECTOR_CALL, COMPILE_DOC},
    {"explain", (PyCFunction)(void (*)(void))core_explain, VECTOR_CALL, EXPLAIN_DOC},
    {"tune", (PyCFunction)(void (*)(void))core_tune, VECTOR_CALL, TUNE_DOC},
    {"pack", core_pack, METH_VARARGS, NULL},
    {"unpack", core_unpack, METH_VARARGS, NULL},
    {"names", core_names, METH_O, NULL},
    {"gradient", core_gradient, METH_VARARGS, NULL},
    {"stats", core_stats, METH_NOARGS,
     "stats()\n--\n\nCounts of compiles, cache_hits and launches since the process began."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tilewright._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    bool ok = module && errors_init() && library_init() && array_init() && options_init() &&
              names_init() && kernels_init(module) &&
              PyModule_AddStringConstant(module, "__version__", tw_version()) == 0;
    if (!ok)
        Py_CLEAR(module);
    return module;
}
