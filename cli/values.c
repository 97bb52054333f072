// Reads the flags' values.
#include "cli/values.h"

#include "cli/number.h"
#include "cli/request.h"
#include "cli/status.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// Returns what follows the digits, or NULL.
static const char *read_digits(const char *text, int64_t *value) {
    if (!isdigit((unsigned char)*text))
        return NULL;
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return errno == 0 ? end : NULL;
}

static bool read_integer(const char *text, int64_t least, int64_t most, int64_t *value) {
    const char *end = read_digits(text, value);
    return end && !*end && *value >= least && *value <= most;
}

// The index of `text` among `words`, in any case, or -1.
static int find_word(const char *text, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (words[i] && strcasecmp(text, words[i]) == 0)
            return (int)i;
    }
    return -1;
}

bool value_read_number(const char *text, double *number) {
    char *end = NULL;
    *number = strtod(text, &end);
    return end != text && !*end;
}

static bool read_switch(const char *text, void *field) {
    *(bool *)field = true;
    return !text;
}

static bool read_option_on(const char *text, void *field) {
    *(int32_t *)field = 1;
    return !text;
}

static bool read_text(const char *text, void *field) {
    *(const char **)field = text;
    return true;
}

static bool read_size(const char *text, void *field) {
    tw_range *range = field;
    const char *end = read_digits(text, &range->min);
    if (!end)
        return false;
    range->max = range->min;
    return !*end || (strncmp(end, "..", 2) == 0 &&
                     read_integer(end + 2, range->min, INT64_MAX, &range->max));
}

static bool read_count(const char *text, void *field) {
    int64_t count = 0;
    bool valid = read_integer(text, 1, INT32_MAX, &count);
    *(int32_t *)field = (int32_t)count;
    return valid;
}

static bool read_whole(const char *text, void *field) {
    return read_integer(text, 0, INT64_MAX, field);
}

static bool read_limit(const char *text, void *field) {
    static const char *const UNITS[] = {"", "K", "M", "G", "B", "KiB", "MiB", "GiB"};
    enum { SCALES = 4, BITS_PER_SCALE = 10 };
    int64_t count = 0;
    const char *end = read_digits(text, &count);
    int unit = end ? find_word(end, UNITS, COUNT(UNITS)) : -1;
    if (unit < 0)
        return false;
    int shift = unit % SCALES * BITS_PER_SCALE;
    *(size_t *)field = count == 0 ? TW_NO_WORKSPACE : (size_t)count << shift;
    return count <= INT64_MAX >> shift;
}

static bool read_alignment(const char *text, void *field) {
    int64_t *bytes = field;
    return read_integer(text, 1, INT32_MAX, bytes) && (*bytes & (*bytes - 1)) == 0;
}

static bool read_dtype(const char *text, void *field) {
    tw_dtype *dtype = field;
    *dtype = number_type_find(text, strlen(text));
    return *dtype != TW_DTYPE_DEFAULT;
}

static bool read_dtypes(const char *text, void *field) {
    Request *request = field;
    tw_dtype *dtypes = request->dtypes;
    if (strcasecmp(text, "tf32") == 0) {
        request->options.precision = TW_PRECISION_TF32;
        text = "f32";
    }
    size_t length = strcspn(text, ",");
    dtypes[0] = number_type_find(text, length);
    return read_dtype(text[length] ? text + length + 1 : text, &dtypes[1]) &&
           dtypes[0] != TW_DTYPE_DEFAULT;
}

static bool read_sides(const char *text, int32_t *sides, int count) {
    for (int i = 0; i < count; i++) {
        int64_t side = 0;
        text = read_digits(text, &side);
        if (!text || side < 1 || side > INT32_MAX || *text++ != (i + 1 < count ? 'x' : '\0'))
            return false;
        sides[i] = (int32_t)side;
    }
    return true;
}

static bool read_tile(const char *text, void *field) {
    return read_sides(text, field, 3);
}

static bool read_grid(const char *text, void *field) {
    if (strcmp(text, "rows") != 0)
        return read_sides(text, field, 2);
    int32_t *grid = field;
    grid[0] = 0;
    grid[1] = 1;
    return true;
}

static bool read_instruction(const char *text, void *field) {
    static const char *const INSTRUCTIONS[] = {"mma", [TW_INSTRUCTION_WGMMA] = "wgmma"};
    int32_t *instruction = field;
    *instruction = find_word(text, INSTRUCTIONS, COUNT(INSTRUCTIONS));
    return *instruction >= 0;
}

// The library judges the sides. It takes its largest to mean the whole of any size.
static bool read_block(const char *text, void *field) {
    static const char WHOLE[] = "all";
    static const int64_t LARGEST_SIDE = INT64_C(1) << 61;
    Block *block = field;
    block->text = text;
    for (int i = 0; i < 2; i++) {
        int64_t *side = &block->sides[i];
        *side = LARGEST_SIDE;
        text = strncmp(text, WHOLE, strlen(WHOLE)) == 0 ? text + strlen(WHOLE)
                                                        : read_digits(text, side);
        if (!text || *side < 1 || *text++ != (i == 0 ? 'x' : '\0'))
            return false;
    }
    return true;
}

static bool read_layout(const char *text, void *field) {
    static const char *const LAYOUTS[] = {"nn", "nt", "tn", "tt"};
    // Not in capitals, which cuBLAS uses for other layouts.
    int index = find_word(text, LAYOUTS, COUNT(LAYOUTS));
    return index >= 0 && strcmp(text, LAYOUTS[index]) == 0 && read_text(text, field);
}

static bool read_ragged(const char *text, void *field) {
    static const char *const SIZES[] = {[RAGGED_M] = "m", [RAGGED_K] = "k"};
    const int ragged = find_word(text, SIZES, COUNT(SIZES));
    *(Ragged *)field = ragged < 0 ? RAGGED_NONE : (Ragged)ragged;
    return ragged >= 0;
}

static bool read_precision(const char *text, void *field) {
    static const char *const PRECISIONS[] = {
        "f32", [TW_PRECISION_TF32] = "tf32", [TW_PRECISION_SPLIT] = "split"};
    int32_t *precision = field;
    *precision = find_word(text, PRECISIONS, COUNT(PRECISIONS));
    return *precision >= 0;
}

static bool read_device(const char *text, void *field) {
    static const char *const DEVICES[] = {[TW_CPU] = "cpu", [TW_CUDA(0)] = "cuda"};
    static const char prefix[] = "cuda:";
    int *device = field;
    int64_t index = 0;
    if (strncasecmp(text, prefix, strlen(prefix)) == 0 &&
        read_integer(text + strlen(prefix), 0, INT32_MAX - 1, &index))
        *device = TW_CUDA((int)index);
    else
        *device = find_word(text, DEVICES, COUNT(DEVICES));
    return *device >= 0;
}

static bool read_format(const char *text, void *field) {
    static const char *const FORMATS[] = {
        [TW_FORMAT_CUDA] = "cuda", [TW_FORMAT_PTX] = "ptx", [TW_FORMAT_CUBIN] = "cubin"};
    int format = find_word(text, FORMATS, COUNT(FORMATS));
    *(tw_format *)field = (tw_format)format;
    return format >= 0;
}

static bool read_seconds(const char *text, void *field) {
    return value_read_number(text, field) && *(double *)field > 0;
}

static bool read_arch(const char *text, void *field) {
    Request *request = field;
    const size_t used = strlen(request->arches);
    const size_t room = sizeof request->arches - used;
    request->options.arch = text;
    return (size_t)snprintf(request->arches + used, room, used ? ",%s" : "%s", text) < room;
}

static bool read_assignment(const char *text, void *field) {
    Request *request = field;
    const char *equals = strchr(text, '=');
    if (!equals || equals == text || !equals[1] || request->assignment_count == MAX_ASSIGNMENTS)
        return false;
    request->assignments[request->assignment_count++] =
        (Assignment){text, (int)(equals - text), equals + 1, false};
    return true;
}

static bool read_any_dtype(const char *text, void *field) {
    Request *request = field;
    const char *equals = strchr(text, '=');
    if (!equals)
        return read_dtypes(text, request);
    tw_dtype dtype = TW_DTYPE_DEFAULT;
    if (!read_dtype(equals + 1, &dtype) || !read_assignment(text, request))
        return false;
    request->assignments[request->assignment_count - 1].is_dtype = true;
    return true;
}

const ValueKind VALUE_SWITCH = {read_switch, NULL};
const ValueKind VALUE_OPTION_ON = {read_option_on, NULL};
const ValueKind VALUE_TEXT = {read_text, "a value"};
const ValueKind VALUE_SIZE = {read_size, "a size such as 4096, or a rising range such as 1..8192"};
const ValueKind VALUE_ROWS = {read_whole, "a number of rows such as 4096"};
const ValueKind VALUE_RAGGED = {read_ragged, "m or k"};
const ValueKind VALUE_COUNT = {read_count, "a whole number, 1 or more"};
const ValueKind VALUE_SEED = {read_whole, "a whole number, 0 or more"};
const ValueKind VALUE_LIMIT = {read_limit, "a number of bytes such as 0, 65536 or 32M"};
const ValueKind VALUE_ALIGNMENT = {read_alignment, "a power of two such as 16"};
const ValueKind VALUE_DTYPE = {read_dtype, "a dtype such as f32, f16, bf16, e4m3 or s32"};
const ValueKind VALUE_DTYPES = {read_dtypes, "a dtype such as bf16, or a pair such as e4m3,e5m2"};
const ValueKind VALUE_ANY_DTYPE = {
    read_any_dtype, "a dtype such as bf16, a pair such as e4m3,e5m2, or an operand's (" DTYPE_NAMES(
                        "or") "), as in c=f32"};
const ValueKind VALUE_TILE = {read_tile, "rows, columns and depth, such as 128x64x32"};
const ValueKind VALUE_GRID = {read_grid, "rows and columns, such as 2x2, or the word rows"};
const ValueKind VALUE_INSTRUCTION = {read_instruction, "mma or wgmma"};
const ValueKind VALUE_BLOCK = {read_block, "a block's rows and columns, such as 1x128 or 1xall"};
const ValueKind VALUE_LAYOUT = {read_layout, "nn, nt, tn or tt (cuBLAS's TN is nt)"};
const ValueKind VALUE_PRECISION = {read_precision, "f32, tf32 or split"};
const ValueKind VALUE_DEVICE = {read_device, "cpu, cuda or cuda:N"};
const ValueKind VALUE_FORMAT = {read_format, "cuda, ptx or cubin"};
const ValueKind VALUE_SECONDS = {read_seconds, "a number of seconds above 0"};
const ValueKind VALUE_ARCH = {read_arch, "an architecture such as sm_90a"};
const ValueKind VALUE_ASSIGNMENT = {read_assignment, "NAME=NUMBER or NAME=FILE"};
