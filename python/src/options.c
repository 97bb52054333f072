// Reads the keywords that say how to compute a product.
#include "options.h"

#include "library.h"

typedef enum {
    OPTION_OUT,
    OPTION_OFFSETS,
    OPTION_ROWS,
    OPTION_OUT_ROWS,
    OPTION_A_UPDATE,
    OPTION_B_UPDATE,
    OPTION_A_SCALE,
    OPTION_B_SCALE,
    OPTION_B_MORE,
    OPTION_A_BLOCK,
    OPTION_B_BLOCK,
    OPTION_OUT_DTYPE,
    OPTION_SCHEDULE,
    OPTION_PRECISION,
    OPTION_BATCH_INVARIANT,
    OPTION_FAST_ACCUM,
    OPTION_WORKSPACE_LIMIT,
    OPTION_MAX_SMS,
    OPTION_MAX_KERNELS,
    OPTION_THREADS,
    OPTION_ALIGN,
    OPTION_DYNAMIC,
    OPTION_ARCH,
    OPTION_FORMAT,
    OPTION_BUDGET,
    OPTION_RETUNE,
    OPTION_COUNT
} Option;

enum { PLANNING = VERB_MATMUL | VERB_COMPILE | VERB_EXPLAIN | VERB_TUNE };

static const struct {
    const char *name;
    int verbs;
} OPTIONS[OPTION_COUNT] = {
    [OPTION_OUT] = {"out", PLANNING | VERB_LAUNCH},
    [OPTION_OFFSETS] = {"offsets", PLANNING | VERB_LAUNCH},
    [OPTION_ROWS] = {"rows", PLANNING | VERB_LAUNCH},
    [OPTION_OUT_ROWS] = {"out_rows", PLANNING | VERB_LAUNCH},
    [OPTION_A_UPDATE] = {"a_update", PLANNING | VERB_LAUNCH},
    [OPTION_B_UPDATE] = {"b_update", PLANNING | VERB_LAUNCH},
    [OPTION_B_MORE] = {"b_more", PLANNING | VERB_LAUNCH},
    [OPTION_A_SCALE] = {"a_scale", PLANNING | VERB_LAUNCH},
    [OPTION_B_SCALE] = {"b_scale", PLANNING | VERB_LAUNCH},
    [OPTION_A_BLOCK] = {"a_block", PLANNING | VERB_LAUNCH},
    [OPTION_B_BLOCK] = {"b_block", PLANNING | VERB_LAUNCH},
    [OPTION_OUT_DTYPE] = {"out_dtype", PLANNING},
    [OPTION_SCHEDULE] = {"schedule", PLANNING},
    [OPTION_PRECISION] = {"precision", PLANNING},
    [OPTION_BATCH_INVARIANT] = {"batch_invariant", PLANNING},
    [OPTION_FAST_ACCUM] = {"fast_accum", PLANNING},
    [OPTION_WORKSPACE_LIMIT] = {"workspace_limit", PLANNING},
    [OPTION_MAX_SMS] = {"max_sms", PLANNING},
    [OPTION_MAX_KERNELS] = {"max_kernels", PLANNING},
    [OPTION_THREADS] = {"threads", PLANNING},
    [OPTION_ALIGN] = {"align", PLANNING},
    [OPTION_DYNAMIC] = {"dynamic", VERB_COMPILE | VERB_EXPLAIN},
    [OPTION_ARCH] = {"arch", VERB_EXPLAIN},
    [OPTION_FORMAT] = {"format", VERB_EXPLAIN},
    [OPTION_BUDGET] = {"budget", VERB_TUNE},
    [OPTION_RETUNE] = {"retune", VERB_TUNE},
};

// Each list is in the order of the values that it names.
static const char *const FORMATS[] = {"text", "json", "ir", "svg", "cuda", "ptx", "cubin", NULL};
static const char *const PRECISIONS[] = {"f32", "tf32", "split", NULL};
static const char *const DIMENSIONS[] = {"m", "n", "k", "batch", NULL};

static PyObject *option_by_name;

bool options_init(void) {
    option_by_name = PyDict_New();
    bool ok = option_by_name != NULL;
    for (int option = 0; ok && option < OPTION_COUNT; option++) {
        PyObject *number = PyLong_FromLong(option);
        ok = number && PyDict_SetItemString(option_by_name, OPTIONS[option].name, number) == 0;
        Py_XDECREF(number);
    }
    return ok;
}

bool read_text(PyObject *value, const char *name, const char **text) {
    if (!PyUnicode_Check(value))
        return raise_error(TW_ERROR_TYPE, "'%s' must be a str, not %R", name, Py_TYPE(value));
    Py_ssize_t size;
    *text = PyUnicode_AsUTF8AndSize(value, &size);
    if (!*text)
        return raise_error(TW_ERROR_VALUE, "'%s' is not valid text", name);
    if (strlen(*text) != (size_t)size)
        return raise_error(TW_ERROR_VALUE, "'%s' contains a NUL character", name);
    return true;
}

static bool read_choice(PyObject *value, const char *name, const char *const *choices,
                        int32_t *choice) {
    for (*choice = 0; PyUnicode_Check(value) && choices[*choice]; ++*choice)
        if (PyUnicode_CompareWithASCIIString(value, choices[*choice]) == 0)
            return true;
    char list[64] = "";
    for (int i = 0; choices[i]; i++) {
        size_t used = strlen(list);
        PyOS_snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "", choices[i]);
    }
    return raise_error(TW_ERROR_VALUE, "'%s' takes one of %s, not %R", name, list, value);
}

static bool read_count(PyObject *value, const char *name, int64_t max, int64_t *count) {
    int overflow;
    *count = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (PyErr_Occurred())
        return raise_error(TW_ERROR_TYPE, "'%s' must be an integer", name);
    if (overflow || *count < 0 || *count > max)
        return raise_error(TW_ERROR_VALUE, "'%s' must be from 0 to %lld, not %R", name,
                           (long long)max, value);
    return true;
}

static bool read_small_count(PyObject *value, const char *name, int32_t *count) {
    int64_t wide;
    if (!read_count(value, name, INT32_MAX, &wide))
        return false;
    *count = (int32_t)wide;
    return true;
}

// Only what can be an index is taken, so that the string "false" is not true.
static bool read_flag(PyObject *value, const char *name, int32_t *flag) {
    if (!PyIndex_Check(value))
        return raise_error(TW_ERROR_TYPE, "'%s' must be a bool, not %R", name, value);
    *flag = PyObject_IsTrue(value);
    return *flag >= 0;
}

static bool read_workspace_limit(PyObject *value, const char *name, size_t *limit) {
    int64_t bytes;
    if (!read_count(value, name, INT64_MAX, &bytes))
        return false;
    *limit = bytes ? (size_t)bytes : TW_NO_WORKSPACE;
    return true;
}

static bool is_pair(PyObject *value) {
    return (PyTuple_Check(value) || PyList_Check(value)) && PySequence_Size(value) == 2;
}

static bool read_counts(PyObject *value, const char *name, int64_t *first, int64_t *second) {
    PyObject *pair = PySequence_Tuple(value);
    bool ok = pair && read_count(PyTuple_GetItem(pair, 0), name, INT64_MAX, first) &&
              read_count(PyTuple_GetItem(pair, 1), name, INT64_MAX, second);
    Py_XDECREF(pair);
    return ok;
}

bool read_block(PyObject *value, const char *name, int64_t *sides) {
    if (!is_pair(value))
        return raise_error(TW_ERROR_TYPE, "'%s' must be a pair such as (128, 128), not %R", name,
                           value);
    return read_counts(value, name, &sides[0], &sides[1]);
}

static bool read_range(PyObject *value, const char *dimension, tw_range *range) {
    if (!is_pair(value))
        return raise_error(TW_ERROR_TYPE, "'dynamic' needs a pair (min, max) for '%s', not %R",
                           dimension, value);
    bool ok = read_counts(value, "dynamic", &range->min, &range->max);
    if (ok && (range->max == 0 || range->min > range->max))
        return raise_error(TW_ERROR_VALUE, "'dynamic' has an empty range for '%s': %R", dimension,
                           value);
    return ok;
}

static bool read_dynamic(PyObject *value, tw_options *options) {
    if (!PyDict_Check(value))
        return raise_error(TW_ERROR_TYPE, "'dynamic' must be a dict such as {'m': (1, 8192)}");
    tw_range *ranges[] = {&options->m, &options->n, &options->k, &options->batch};
    PyObject *key;
    PyObject *range;
    for (Py_ssize_t position = 0; PyDict_Next(value, &position, &key, &range);) {
        int32_t dimension;
        if (!read_choice(key, "dynamic", DIMENSIONS, &dimension) ||
            !read_range(range, DIMENSIONS[dimension], ranges[dimension]))
            return false;
    }
    return true;
}

static bool read_option(Options *options, Option option, PyObject *value) {
    const char *name = OPTIONS[option].name;
    tw_options *library = &options->library;
    switch (option) {
    case OPTION_OUT:
        options->out = value;
        return true;
    case OPTION_OFFSETS:
    case OPTION_ROWS:
    case OPTION_OUT_ROWS:
    case OPTION_A_UPDATE:
    case OPTION_B_UPDATE:
    case OPTION_A_SCALE:
    case OPTION_B_SCALE:
        options->extras[option - OPTION_OFFSETS] = value;
        return true;
    case OPTION_B_MORE:
        options->b_more = value;
        return (PyTuple_Check(value) && PyTuple_Size(value) <= 2) ||
               raise_error(TW_ERROR_TYPE, "'b_more' must be a tuple of up to two arrays");
    case OPTION_A_BLOCK:
    case OPTION_B_BLOCK:
        return read_block(value, name, options->blocks[option - OPTION_A_BLOCK]);
    case OPTION_OUT_DTYPE:
        return dtype_from_object(value, name, &options->out_dtype);
    case OPTION_SCHEDULE:
        return read_text(value, name, &library->schedule);
    case OPTION_PRECISION:
        return read_choice(value, name, PRECISIONS, &library->precision);
    case OPTION_BATCH_INVARIANT:
        return read_flag(value, name, &library->batch_invariant);
    case OPTION_FAST_ACCUM:
        return read_flag(value, name, &library->fast_accum);
    case OPTION_WORKSPACE_LIMIT:
        return read_workspace_limit(value, name, &library->workspace_limit);
    case OPTION_MAX_SMS:
        return read_small_count(value, name, &library->max_sms);
    case OPTION_MAX_KERNELS:
        return read_small_count(value, name, &library->max_kernels);
    case OPTION_THREADS:
        return read_small_count(value, name, &library->threads);
    case OPTION_ALIGN:
        return read_count(value, name, INT64_MAX, &library->align);
    case OPTION_DYNAMIC:
        return read_dynamic(value, library);
    case OPTION_ARCH:
        return read_text(value, name, &library->arch);
    case OPTION_BUDGET:
        options->budget = PyFloat_AsDouble(value);
        return !PyErr_Occurred() ||
               raise_error(TW_ERROR_TYPE, "'budget' must be a number of seconds");
    case OPTION_RETUNE:
        return read_flag(value, name, &options->retune);
    default: {
        int32_t format;
        bool ok = read_choice(value, name, FORMATS, &format);
        options->format = (tw_format)format;
        return ok;
    }
    }
}

bool options_set(Options *options, Verb verb, PyObject *keyword, PyObject *value) {
    PyObject *number = PyDict_GetItemWithError(option_by_name, keyword);
    if (!number)
        return raise_error(TW_ERROR_TYPE,
                           "%R is unused: it is not an option, and the epilogue does not name it",
                           keyword);
    Option option = (Option)PyLong_AsLong(number);
    if (OPTIONS[option].verbs & verb)
        return value == Py_None || read_option(options, option, value);
    int verbs = OPTIONS[option].verbs;
    return raise_error(TW_ERROR_TYPE, "%R belongs to tilewright.%s, not to this call", keyword,
                       verbs & VERB_COMPILE ? "compile"
                       : verbs & VERB_TUNE  ? "tune"
                                            : "explain");
}
