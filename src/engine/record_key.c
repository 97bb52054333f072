// What tuning tells one problem from another by: a record's key, and a row of a shapes file.
#include "engine/record_key.h"

#include "cache/record.h"
#include "problem/packed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MATRIX_A, MATRIX_B, MATRIX_OUT, MATRIX_COUNT };

// How a matrix lies, as far as that matters to speed.
typedef struct {
    char letter;     // as in a layout
    int alignment;   // of its lines, in bytes: L2_LINE_BYTES, VECTOR_BYTES or 1
    int64_t pitch;   // that gives a matrix like it, or 0 if any would
    bool is_shifted; // it is unaligned, and has one line, so that no pitch can make one like it
} Storage;

static int alignment_of(int64_t bytes) {
    return bytes % L2_LINE_BYTES == 0  ? L2_LINE_BYTES
           : bytes % VECTOR_BYTES == 0 ? VECTOR_BYTES
                                       : 1;
}

static Storage storage_of(const Call *call, int matrix) {
    if (matrix == MATRIX_OUT ? !call_has_result(call) : call_factor(call, matrix)->info.coding != 0)
        return (Storage){'n', L2_LINE_BYTES, 0, false};
    const View *view = matrix == MATRIX_OUT ? call_output(call, 0) : call_factor(call, matrix);
    const bool by_columns = lies_by_columns(call, view);
    const Lines lines = lines_of(call, view, by_columns);
    const int size = lines.size;
    // A Call holds B transposed.
    Storage storage = {by_columns != (matrix == MATRIX_B) ? 't' : 'n', 1, 0, false};
    if (tma_can_read(call, &lines))
        storage.alignment = alignment_of(lines.line_stride * size);
    if (lines.count > 1)
        storage.pitch = max64(lines.line_stride, lines.length);
    // What is unaligned by its address or its other strides runs like one with an odd pitch.
    if (lines.count > 1 && storage.alignment == 1 && alignment_of(storage.pitch * size) > 1)
        storage.pitch++;
    storage.is_shifted = lines.count <= 1 && storage.alignment == 1;
    // A single line's pitch still parts it from the next batch entry's.
    if (lines.count == 1 && !storage.is_shifted && call->batch_rank > 0)
        storage.pitch = round_up(max64(lines.length, 1), VECTOR_BYTES / size);
    return storage;
}

// The groups of a grouped product are counted apart from the batch.
static int64_t batch_of(const Call *call) {
    return call->ragged ? 1 : call_batches(call);
}

static char ragged_letter(const Call *call) {
    return call->ragged == RAGGED_K ? 'k' : 'm';
}

// Groups share out A, and along K they share out B too, so there a stride of 0 says nothing.
static bool is_shared(const Call *call, const View *view) {
    const bool is_cut = call->ragged == RAGGED_K || (call->ragged && view == call_factor(call, 0));
    return !is_cut && call->batch_rank > 0 && distinct_entries(call, view) == 1;
}

static const char *shared_text(const Call *call) {
    static const char *const TEXTS[] = {"", "a", "b", "ab"};
    return TEXTS[is_shared(call, call_factor(call, 0)) + 2 * is_shared(call, call_factor(call, 1))];
}

static bool factors_differ(const Call *call) {
    return factor_dtype(call, 0) != factor_dtype(call, 1);
}

static void add_dtypes(const Call *call, Text *text) {
    text_add(text, DTYPES[call_factor(call, 0)->info.dtype].name);
    if (factors_differ(call))
        text_printf(text, ",%s", DTYPES[call_factor(call, 1)->info.dtype].name);
}

// As --a-block and --b-block take it, in the caller's order. A Call holds B transposed.
static void add_block(TensorInfo scale, Text *text) {
    const int shifts[] = {scale.row_shift, scale.col_shift};
    for (int side = 0; side < 2; side++) {
        const int shift = shifts[scale.role == TENSOR_A_SCALE ? side : !side];
        text_add(text, side > 0 ? "x" : "");
        if (shift == WHOLE_SHIFT)
            text_add(text, "all");
        else
            text_printf(text, "%" PRId64, (int64_t)1 << shift);
    }
}

// A packed weight's scales are told as a b_scale's would be.
static TensorInfo scale_info(const Call *call, TensorRole role) {
    const View *scale = call_extra(call, role);
    const Coding c = coding_from(call_coding(call));
    if (call_coding(call) && role == TENSOR_B_SCALE)
        return (TensorInfo){role, (uint8_t)c.scale_dtype, .row_shift = (uint8_t)c.n_shift,
                            .col_shift = (uint8_t)c.k_shift};
    return scale ? scale->info : (TensorInfo){0};
}

// As --b-zero takes it: a dtype, or a number. Every number that is no code is packed alike.
static void add_zero(Coding c, Text *text) {
    if (c.zero_dtype)
        text_add(text, c.zero ? "0.5" : DTYPES[c.zero_dtype].name);
    else
        text_printf(text, "%d", c.zero - code_bias(c));
}

// It is empty where the option changes nothing.
static const char *precision_name(const Request *request, const tw_options *options) {
    static const char *const NAMES[] = {
        "", [TW_PRECISION_TF32] = "tf32", [TW_PRECISION_SPLIT] = "split"};
    const bool is_f32 = call_factor(&request->problem.call, 0)->info.dtype == TW_F32;
    return NAMES[is_f32 ? options->precision : 0];
}

static bool uses_fast_accum(const Request *request, const tw_options *options) {
    return options->fast_accum && dtype_is_fp8(call_factor(&request->problem.call, 0)->info.dtype);
}

static size_t workspace_limit(const tw_options *options) {
    return options->workspace_limit == TW_NO_WORKSPACE ? 0 : options->workspace_limit;
}

// ---- The key ----

// On one line, and the same however it was spaced.
static void add_epilogue(const char *epilogue, Text *key) {
    for (const char *c = epilogue; *c; c++) {
        if (*c == '\n')
            text_add(key, "\\n");
        else if (!strchr(" \t\r", *c))
            text_add_bytes(key, c, 1);
    }
}

static void add_options(const Request *request, const tw_options *options, Text *key) {
    const size_t start = key->size;
    const char *precision = precision_name(request, options);
    text_printf(key, "%s%s", precision, *precision ? " " : "");
    text_add(key, options->batch_invariant ? "batch_invariant " : "");
    text_add(key, uses_fast_accum(request, options) ? "fast_accum " : "");
    if (options->max_sms > 0)
        text_printf(key, "max_sms=%d ", options->max_sms);
    if (options->workspace_limit > 0)
        text_printf(key, "workspace_limit=%zu ", workspace_limit(options));
    if (key->size == start || key->failed)
        text_add(key, "none\n");
    else
        key->data[key->size - 1] = '\n';
}

// A plain product adds nothing here, so the records of older versions still match.
static void add_routing(const Call *call, Text *key) {
    if (call->ragged)
        text_printf(key, " groups=%" PRId64 " ragged=%c", call_batches(call), ragged_letter(call));
    if (call_extra(call, TENSOR_ROWS))
        text_printf(key, " gather=%" PRId64, call->source_rows);
    if (call_extra(call, TENSOR_OUT_ROWS))
        text_printf(key, " scatter=%" PRId64, call->target_rows);
    for (int i = 0; i < LATER_PARTS && call->part_starts[i] > 0; i++)
        text_printf(key, " part=%" PRId64, call->part_starts[i]);
    if (call_extra(call, TENSOR_A_UPDATE))
        text_printf(key, " update=%" PRId64, call->rank);
}

static void add_scales(const Call *call, Text *key) {
    for (TensorRole role = TENSOR_A_SCALE; role_is_scale(role); role++) {
        const TensorInfo scale = scale_info(call, role);
        if (scale.dtype && role != TENSOR_B2_SCALE) {
            text_printf(key, " %c_block=", role == TENSOR_A_SCALE ? 'a' : 'b');
            add_block(scale, key);
        }
        if (scale.dtype)
            text_printf(key, " %s=%s", extra_name(role), DTYPES[scale.dtype].name);
    }
    if (call_coding(call)) {
        const Coding coding = coding_from(call_coding(call));
        text_printf(key, " packed=%s b_zero=", CODE_FORMAT_NAMES[coding.format]);
        add_zero(coding, key);
    }
}

static const char *result_dtype(const Call *call) {
    return call_has_result(call) ? DTYPES[call_output(call, 0)->info.dtype].name : "";
}

void record_key(const Request *request, const tw_options *options, const Gpu *gpu, Text *key) {
    const Call *call = &request->problem.call;
    const Storage a = storage_of(call, MATRIX_A);
    const Storage b = storage_of(call, MATRIX_B);
    const Storage out = storage_of(call, MATRIX_OUT);
    record_add_name("gpu", key);
    text_printf(key, "%s, %s, %d SMs\n", gpu->name, gpu->arch, gpu->sms);
    record_add_name("problem", key);
    text_printf(key, "m=%" PRId64 " n=%" PRId64 " k=%" PRId64 " batch=%" PRId64 "%s%s", call->m,
                call->n, call->k, batch_of(call), *shared_text(call) ? " shared=" : "",
                shared_text(call));
    add_routing(call, key);
    add_scales(call, key);
    text_add(key, " dtype=");
    add_dtypes(call, key);
    text_printf(key, " out=%s layout=%c%c out_layout=%c\n", result_dtype(call), a.letter, b.letter,
                out.letter);
    record_add_name("alignment", key);
    text_printf(key, "a=%d b=%d out=%d\n", a.alignment, b.alignment, out.alignment);
    record_add_name("epilogue", key);
    add_epilogue(request->epilogue->text, key);
    text_add(key, "\n");
    record_add_name("options", key);
    add_options(request, options, key);
}

static bool read_number(const char *key, const char *name, int64_t *number) {
    const char *found = strstr(key, name);
    if (found)
        *number = strtoll(found + strlen(name), NULL, 10);
    return found;
}

bool record_key_read(const char *key, Text *gpu_name, int64_t *sizes) {
    const char *name = key + strcspn(key, " ");
    name += strspn(name, " ");
    text_add_bytes(gpu_name, name, strcspn(name, ",\n"));
    const char *problem = strstr(key, "\nproblem ");
    return problem && !gpu_name->failed && read_number(problem, " m=", &sizes[SIZE_M]) &&
           read_number(problem, " n=", &sizes[SIZE_N]) &&
           read_number(problem, " k=", &sizes[SIZE_K]) &&
           (read_number(problem, " groups=", &sizes[SIZE_BATCH]) ||
            read_number(problem, " batch=", &sizes[SIZE_BATCH]));
}

// ---- The row ----

// An empty cell is the default.
static void add_count(int64_t count, Text *row) {
    text_add(row, ",");
    if (count > 0)
        text_printf(row, "%" PRId64, count);
}

static void add_routing_cells(const Call *call, Text *row) {
    add_count(call->ragged ? call_batches(call) : 0, row);
    text_add(row, ",");
    if (call->ragged)
        text_printf(row, "%c", ragged_letter(call));
    text_add(row, ",");
    if (call_extra(call, TENSOR_ROWS))
        text_printf(row, "%" PRId64, call->source_rows);
    text_add(row, ",");
    if (call_extra(call, TENSOR_OUT_ROWS))
        text_printf(row, "%" PRId64, call->target_rows);
}

static void add_scale_cells(const Call *call, Text *row) {
    for (TensorRole role = TENSOR_A_SCALE; role <= TENSOR_B_SCALE; role++) {
        text_add(row, ",");
        if (scale_info(call, role).dtype)
            add_block(scale_info(call, role), row);
    }
    for (TensorRole role = TENSOR_A_SCALE; role_is_scale(role); role++) {
        const tw_dtype dtype = scale_info(call, role).dtype;
        text_printf(row, ",%s", dtype ? DTYPES[dtype].name : "");
    }
}

static void add_packing_cells(const Call *call, Text *row) {
    const Coding coding = coding_from(call_coding(call));
    text_printf(row, ",%s,", call_coding(call) ? CODE_FORMAT_NAMES[coding.format] : "");
    if (call_coding(call))
        add_zero(coding, row);
}

bool record_row(const Request *request, const tw_options *options, Text *row) {
    const Call *call = &request->problem.call;
    Storage storages[MATRIX_COUNT];
    for (int i = 0; i < MATRIX_COUNT; i++)
        storages[i] = storage_of(call, i);
    const char *quote = factors_differ(call) ? "\"" : "";
    text_printf(row, "%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%s", batch_of(call), call->m,
                call->n, call->k, quote);
    add_dtypes(call, row);
    text_printf(row, "%s,%s,%c%c,\"", quote, result_dtype(call), storages[MATRIX_A].letter,
                storages[MATRIX_B].letter);
    for (const char *c = request->epilogue->text; *c; c++)
        text_printf(row, *c == '"' ? "\"%c" : "%c", *c);
    text_printf(row, "\",%c", storages[MATRIX_OUT].letter);
    for (int i = 0; i < MATRIX_COUNT; i++)
        add_count(storages[i].pitch, row);
    text_printf(row, ",%s,%s", shared_text(call), precision_name(request, options));
    add_count(options->batch_invariant, row);
    add_count(uses_fast_accum(request, options), row);
    add_count(options->max_sms, row);
    text_add(row, ",");
    if (options->workspace_limit > 0)
        text_printf(row, "%zu", workspace_limit(options));
    const size_t plain_size = row->size;
    add_routing_cells(call, row);
    add_scale_cells(call, row);
    text_add(row, ",");
    for (int i = 0; i < MATRIX_COUNT; i++)
        if (storages[i].is_shifted)
            text_printf(row, "%c", "abd"[i]);
    add_packing_cells(call, row);
    text_add(row, "\n");
    return !row->failed && row->data[plain_size + strspn(row->data + plain_size, ",")] == '\n';
}
