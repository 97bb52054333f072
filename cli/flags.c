// Turns the command line into a Request, from one table of flags that also gives the help.
#include "cli/request.h"

#include "cli/number.h"
#include "cli/status.h"
#include "cli/values.h"

#include <string.h>

enum {
    RUN = FORM_RUN_RANDOM | FORM_RUN_FILES,
    TUNE = FORM_TUNE_SIZES | FORM_TUNE_FILE,
    DESCRIBE = FORM_EXPLAIN | FORM_EMIT | FORM_EXPORT,
    SIZED = FORM_RUN_RANDOM | FORM_TUNE_SIZES | DESCRIBE,
    ALL = RUN | TUNE | DESCRIBE,
    WITH_FILES = FORM_RUN_FILES | FORM_TUNE_FILE | FORM_CACHE,
    // The rest of ALL take such a flag too, so that one command line serves them all.
    TOLERATED = 1 << 16,
};

typedef struct {
    const char *name;
    const char *placeholder;
    unsigned forms; // that have a use for it
    const ValueKind *kind;
    size_t offset; // of its field in a Request
    const char *help;
} Flag;

#define FIELD(member) offsetof(Request, member)

static const Flag FLAGS[] = {
    {"-m", "M", SIZED, &VALUE_SIZE, FIELD(m), "rows of the result; a size may be a range, 1..8192"},
    {"-n", "N", SIZED, &VALUE_SIZE, FIELD(n), "columns of the result"},
    {"-k", "K", SIZED, &VALUE_SIZE, FIELD(k), "length of each dot product"},
    {"--batch", "B", SIZED, &VALUE_SIZE, FIELD(batch), "number of products"},
    {"--groups", "G", SIZED, &VALUE_SIZE, FIELD(groups),
     "cut the rows into G groups, each with its own B"},
    {"--ragged", "SIZE", SIZED, &VALUE_RAGGED, FIELD(ragged),
     "what the groups cut: m (default), or k for G results"},
    {"--gather", "R", SIZED, &VALUE_ROWS, FIELD(gather), "pick the M rows from an A of R rows"},
    {"--scatter", "R", SIZED | FORM_RUN_FILES, &VALUE_ROWS, FIELD(scatter),
     "spread the M rows over a result of R rows"},
    {"--offsets", "FILE", FORM_RUN_FILES, &VALUE_TEXT, FIELD(extra_files[EXTRA_OFFSETS]),
     "the end of each group"},
    {"--rows", "FILE", FORM_RUN_FILES, &VALUE_TEXT, FIELD(extra_files[EXTRA_ROWS]),
     "the row of A that each row reads"},
    {"--out-rows", "FILE", FORM_RUN_FILES, &VALUE_TEXT, FIELD(extra_files[EXTRA_OUT_ROWS]),
     "the row of the result that each row goes to"},
    {"--a-block", "MxK", ALL, &VALUE_BLOCK, FIELD(blocks[0]),
     "A has a scale for each such block, such as 1x128 or 1xall"},
    {"--b-block", "KxN", ALL, &VALUE_BLOCK, FIELD(blocks[1]), "likewise B, such as 128x128"},
    {"--a-scale", "FILE", FORM_RUN_FILES, &VALUE_TEXT, FIELD(extra_files[EXTRA_A_SCALE]),
     "the scale of each block of A"},
    {"--b-scale", "FILE", FORM_RUN_FILES, &VALUE_TEXT, FIELD(extra_files[EXTRA_B_SCALE]),
     "likewise B"},
    {"--b2-scale", "FILE", FORM_RUN_FILES, &VALUE_TEXT, FIELD(extra_files[EXTRA_B2_SCALE]),
     "likewise the second B"},
    {"--packed", "F", ALL, &VALUE_TEXT, FIELD(packed),
     "B is codes of u4, e2m1, s8 or e4m3, scaled by --b-block"},
    {"--b-zero", "Z", ALL, &VALUE_TEXT, FIELD(zeros[0]),
     "their zero point; or for one in each block, a dtype or a file"},
    {"--b2-zero", "FILE", FORM_RUN_FILES, &VALUE_TEXT, FIELD(zeros[1]), "likewise the second B"},
    {"--dtype", "T", ALL | FORM_MICRO, &VALUE_ANY_DTYPE, 0,
     "of A and B: f64 f32 tf32 f16 bf16 (default) e4m3 e5m2 s8"},
    // The row above reads this one too.
    {"--dtype", "NAME=T", ALL, &VALUE_ANY_DTYPE, 0,
     "of another operand, such as c=f32, rows=s64 or a_scale=e8m0"},
    {"--out-dtype", "T", ALL, &VALUE_DTYPE, FIELD(out_dtype), "of the result: those, or s32"},
    {"--layout", "L", SIZED | TUNE | FORM_MICRO, &VALUE_LAYOUT, FIELD(layout),
     "nn (default) nt tn tt; nt is a[m,k] times w[n,k].T"},
    {"--epilogue", "E", ALL, &VALUE_TEXT, FIELD(epilogue), "such as 'gelu(acc + bias[n])'"},
    {"--arg", "NAME=V", RUN | TOLERATED, &VALUE_ASSIGNMENT, 0,
     "a scalar's value; with files, also a file"},
    {"--schedule", "S", ALL, &VALUE_TEXT, FIELD(options.schedule),
     "such as tile=128x256,cluster=2,split=stream-k"},
    {"--device", "D", ALL, &VALUE_DEVICE, FIELD(device),
     "cpu, cuda or cuda:N (default: the GPU if it can be used)"},
    {"--arch", "A", DESCRIBE | FORM_MICRO, &VALUE_ARCH, 0, "such as sm_90a; needs no GPU"},
    {"--precision", "P", ALL | FORM_MICRO, &VALUE_PRECISION, FIELD(options.precision),
     "tf32 lets a GPU round f32 inputs; split, multiply them in parts"},
    {"--batch-invariant", "", ALL, &VALUE_OPTION_ON, FIELD(options.batch_invariant),
     "a row's bits depend on neither M, batch nor alignment"},
    {"--fast-accum", "", ALL, &VALUE_OPTION_ON, FIELD(options.fast_accum),
     "fp8 sums may stay in the short accumulator"},
    {"--workspace-limit", "BYTES", ALL, &VALUE_LIMIT, FIELD(options.workspace_limit),
     "such as 32M; 0 for none"},
    {"--max-sms", "N", ALL, &VALUE_COUNT, FIELD(options.max_sms), "use at most this many SMs"},
    {"--max-kernels", "N", RUN | DESCRIBE | TOLERATED, &VALUE_COUNT, FIELD(options.max_kernels),
     "cover the ranges with at most this many kernels"},
    {"--align", "BYTES", ALL | FORM_MICRO, &VALUE_ALIGNMENT, FIELD(options.align),
     "promise that this divides every pointer and stride"},
    {"--threads", "N", RUN | FORM_EXPLAIN | TOLERATED, &VALUE_COUNT, FIELD(options.threads),
     "on the CPU"},
    {"--seed", "N", FORM_RUN_RANDOM, &VALUE_SEED, FIELD(seed), "of the random inputs"},
    {"--tile", "MxNxK", FORM_MICRO, &VALUE_TILE, FIELD(tile), "such as 128x64x32"},
    {"--warps", "MxN", FORM_MICRO, &VALUE_GRID, FIELD(warps),
     "or rows, to keep each row in one warp; default: a grid that does not spill"},
    {"--instruction", "I", FORM_MICRO, &VALUE_INSTRUCTION, FIELD(instruction),
     "mma (default), or Hopper's wgmma"},
    {"--name", "NAME", FORM_MICRO | FORM_EXPORT, &VALUE_TEXT, FIELD(name),
     "the prefix of the header's names"},
    {"--json", "", RUN | FORM_EXPLAIN | FORM_MICRO, &VALUE_SWITCH, FIELD(json),
     "print one JSON object"},
    {"--ir", "", FORM_EXPLAIN, &VALUE_SWITCH, FIELD(ir), "add the epilogue as it is compiled"},
    {"--svg", "FILE", FORM_EXPLAIN, &VALUE_TEXT, FIELD(svg), "draw SMs against time"},
    {"--format", "F", FORM_EMIT, &VALUE_FORMAT, FIELD(format), "cuda (default), ptx or cubin"},
    {"-o", "FILE", FORM_RUN_FILES | FORM_EMIT | FORM_MICRO | FORM_EXPORT, &VALUE_TEXT,
     FIELD(output), "where to write: - is standard output; for export, a folder"},
    {"--budget", "SECONDS", TUNE, &VALUE_SECONDS, FIELD(budget), "for all rows together"},
    {"--retune", "", TUNE, &VALUE_SWITCH, FIELD(retune), "also the rows that have a record"},
    {"--help", "", ALL | FORM_MICRO | FORM_CACHE, &VALUE_SWITCH, FIELD(help), "print this"},
};

void request_print_flags(unsigned forms) {
    enum { HELP_COLUMN = 27 };
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT(FLAGS); flag++) {
        if (flag->forms & forms) {
            int used = printf("  %s %s", flag->name, flag->placeholder);
            printf("%*s%s\n", HELP_COLUMN - used, "", flag->help);
        }
    }
}

// Also takes --max_sms, as Python spells it. Returns what follows the name, or NULL.
static const char *after_name(const char *word, const char *name) {
    for (; *name; name++, word++) {
        if (*word != *name && !(*word == '_' && *name == '-'))
            return NULL;
    }
    return word;
}

// A value may be joined on, as in --dtype=f32, -m=64 and -m64. If not, *value is NULL.
static const Flag *find_flag(const char *word, const char **value) {
    if (strcmp(word, "-h") == 0)
        word = "--help";
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT(FLAGS); flag++) {
        const char *rest = after_name(word, flag->name);
        bool sized = flag->kind == &VALUE_SIZE && flag->name[1] != '-';
        if (rest && (!*rest || *rest == '=' || sized)) {
            *value = *rest ? rest + (*rest == '=') : NULL;
            return flag;
        }
    }
    return NULL;
}

// Reads the flag at *cursor, and leaves *cursor at the last word that it used.
static tw_status read_flag(char ***cursor, Request *request, bool given[], tw_error *error) {
    const char *value = NULL;
    const Flag *flag = find_flag(**cursor, &value);
    if (!flag)
        return WRONG_CALL(error, "unknown option '%s'; --help lists them", **cursor);
    const char *wanted = flag->kind->wanted;
    if (wanted && !value) {
        if (!(*cursor)[1])
            return WRONG_CALL(error, "%s needs %s", flag->name, wanted);
        value = *++*cursor;
    }
    if (!flag->kind->read(value, (char *)request + flag->offset))
        return WRONG_CALL(error, "%s takes %s, not '%s'", flag->name, wanted ? wanted : "no value",
                          value);
    given[flag - FLAGS] = true;
    return TW_OK;
}

static const char *form_name(Form form) {
    switch (form) {
    case FORM_RUN_RANDOM:
        return "run without .npy files";
    case FORM_RUN_FILES:
        return "run with .npy files";
    case FORM_EXPLAIN:
        return "explain";
    case FORM_TUNE_SIZES:
        return "tune";
    case FORM_TUNE_FILE:
        return "tune with a shapes file";
    case FORM_EXPORT:
        return "export";
    case FORM_CACHE:
        return "cache";
    case FORM_MICRO:
        return "micro";
    default:
        return "emit";
    }
}

static tw_status check_sizes(const Request *request, tw_error *error) {
    const char *missing = request->m.min == UNSET   ? "-m"
                          : request->n.min == UNSET ? "-n"
                          : request->k.min == UNSET ? "-k"
                                                    : NULL;
    if (missing)
        return WRONG_CALL(error, "%s is missing; a problem needs -m M -n N -k K%s", missing,
                          request->form & TUNE ? ", or a shapes file" : "");
    return TW_OK;
}

static tw_status check_form(const Request *request, const bool given[], tw_error *error) {
    if (!(request->form & WITH_FILES) && request->file_count > 0)
        return WRONG_CALL(error, "%s takes no files, so '%s' is out of place",
                          form_name(request->form), request->files[0]);
    for (size_t i = 0; i < COUNT(FLAGS); i++) {
        const unsigned takers = FLAGS[i].forms & TOLERATED ? ALL : FLAGS[i].forms;
        if (given[i] && !(takers & request->form))
            return WRONG_CALL(error, "%s does not apply to %s%s%s", FLAGS[i].name,
                              form_name(request->form), request->file_count ? ", such as " : "",
                              request->file_count ? request->files[0] : "");
    }
    if (request->form == FORM_MICRO && request->assignment_count > 0)
        return WRONG_CALL(error, "micro has no epilogue, so --dtype takes no NAME=");
    if (request->options.arch && request->device == TW_CPU)
        return WRONG_CALL(error, "--arch names a GPU, so it cannot go with --device cpu");
    if (request->form == FORM_RUN_FILES &&
        !request->extra_files[EXTRA_OUT_ROWS] != (request->scatter == UNSET))
        return WRONG_CALL(error, "a scatter needs both --out-rows FILE, which says where each row "
                                 "goes, and --scatter R, the number of rows of the result");
    return request->form & SIZED ? check_sizes(request, error) : TW_OK;
}

// The library takes {0, 0} for a size that is fixed.
static tw_range if_varying(tw_range range) {
    return range.min < range.max ? range : (tw_range){0, 0};
}

tw_status request_parse(char **words, unsigned forms, Request *request, tw_error *error) {
    *request = request_defaults();
    bool given[COUNT(FLAGS)] = {false};
    bool only_files = false;
    for (; *words && !request->help; words++) {
        if (!only_files && strcmp(*words, "--") == 0)
            only_files = true;
        else if (!only_files && (*words)[0] == '-' && (*words)[1])
            TRY(read_flag(&words, request, given, error));
        else if (request->file_count < MAX_FILES)
            request->files[request->file_count++] = *words;
        else
            return WRONG_CALL(error, "too many files at '%s'; give operands with --arg", *words);
    }
    if (forms == RUN || forms == TUNE)
        forms &= request->file_count > 0 ? WITH_FILES : SIZED;
    request->form = (Form)forms;
    request->options.m = if_varying(request->m);
    request->options.n = if_varying(request->n);
    request->options.k = if_varying(request->k);
    request->options.batch = if_varying(request_batch(request));
    return request->help ? TW_OK : check_form(request, given, error);
}
