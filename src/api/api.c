// The public functions. They check what C cannot, and leave the work to the engine.
#include "cache/cache.h"
#include "cache/record.h"
#include "emit/micro.h"
#include "engine/engine.h"
#include "engine/epilogues.h"
#include "engine/stats.h"
#include "export/export.h"
#include "problem/packed.h"
#include "tune/tune.h"

#include <stdlib.h>
#include <string.h>

// Copies a struct from a program built against any release. What an older one lacks is zero, and
// what a newer one adds must be.
static inline tw_status read_struct(const char *name, const void *given, void *full, size_t known,
                                    tw_error *error) {
    enum { LARGEST_STRUCT = 1 << 16 };
    size_t size = 0;
    memcpy(&size, given, sizeof size);
    if (size == known) {
        memcpy(full, given, known);
        return TW_OK;
    }
    if (size < sizeof size || size > LARGEST_STRUCT || size % sizeof size != 0)
        return FAIL(error, TW_ERROR_VALUE, "%s->size is %zu; set it to sizeof(tw_%s)", name, size,
                    name);
    for (size_t i = known; i < size; i++)
        if (((const char *)given)[i] != 0)
            return FAIL(error, TW_ERROR_UNSUPPORTED,
                        "%s sets a field that tilewright " TW_VERSION " does not know", name);
    memset(full, 0, known);
    memcpy(full, given, size < known ? size : known);
    return TW_OK;
}

static tw_status require(const void *pointer, const char *name, tw_error *error) {
    return pointer ? TW_OK : FAIL(error, TW_ERROR_VALUE, "'%s' is NULL", name);
}

static tw_status read_call(const tw_call *given, tw_call *call, tw_error *error) {
    TRY(require(given, "call", error));
    return read_struct("call", given, call, sizeof *call, error);
}

static tw_status read_options(const tw_options *given, tw_options *options, tw_error *error) {
    if (!given) {
        *options = (tw_options){.size = sizeof *options};
        return TW_OK;
    }
    TRY(read_struct("options", given, options, sizeof *options, error));
    if (options->precision < 0 || options->precision > TW_PRECISION_SPLIT)
        return FAIL(error, TW_ERROR_VALUE,
                    "precision must be 0, TW_PRECISION_TF32 or TW_PRECISION_SPLIT");
    if ((options->batch_invariant | options->fast_accum) & ~1)
        return FAIL(error, TW_ERROR_VALUE, "%s must be 0 or 1",
                    options->fast_accum & ~1 ? "fast_accum" : "batch_invariant");
    if (options->align < 0 || (options->align & (options->align - 1)) != 0)
        return FAIL(error, TW_ERROR_VALUE, "align must be a power of two");
    const char *negative = options->max_sms < 0       ? "max_sms"
                           : options->threads < 0     ? "threads"
                           : options->max_kernels < 0 ? "max_kernels"
                                                      : NULL;
    return negative ? FAIL(error, TW_ERROR_VALUE, "%s must not be negative", negative) : TW_OK;
}

// Gives the caller the text, if `status` and the text itself say that all went well.
static tw_status hand_over(tw_status status, Text *made, char **text, size_t *size,
                           tw_error *error) {
    if (status == TW_OK)
        status = text_check(made, error);
    if (status != TW_OK)
        text_free(made);
    *text = made->data;
    if (size)
        *size = made->size;
    return status;
}

tw_status tw_matmul(const tw_call *call, const tw_options *options, tw_error *error) {
    tw_call full_call;
    tw_options full_options;
    TRY(read_call(call, &full_call, error));
    TRY(read_options(options, &full_options, error));
    return engine_matmul(&full_call, &full_options, error);
}

tw_status tw_pack(const tw_weights *weights, tw_tensor *packed, tw_error *error) {
    tw_weights full_weights;
    TRY(require(weights, "weights", error));
    TRY(require(packed, "packed", error));
    TRY(read_struct("weights", weights, &full_weights, sizeof full_weights, error));
    return engine_pack(&full_weights, packed, error);
}

size_t tw_packed_size(const tw_tensor *packed) {
    PackedBytes bytes;
    if (!packed || packed_as_bytes(packed, "packed", &bytes, NULL) != TW_OK)
        return 0;
    return bytes.extent.end - bytes.extent.start;
}

tw_status tw_unpack(const tw_tensor *packed, int32_t part, const tw_tensor *out, void *stream,
                    tw_error *error) {
    TRY(require(packed, "packed", error));
    TRY(require(out, "out", error));
    return engine_unpack(packed, part, out, stream, error);
}

tw_status tw_compile(const tw_call *example, const tw_options *options, tw_kernels **kernels,
                     tw_error *error) {
    tw_call full_call;
    tw_options full_options;
    TRY(require(kernels, "kernels", error));
    *kernels = NULL;
    TRY(read_call(example, &full_call, error));
    TRY(read_options(options, &full_options, error));
    return engine_compile(&full_call, &full_options, kernels, error);
}

tw_status tw_workspace_size(const tw_kernels *kernels, const tw_call *call, size_t *bytes,
                            tw_error *error) {
    tw_call full_call;
    TRY(require(kernels, "kernels", error));
    TRY(require(bytes, "bytes", error));
    if (call)
        TRY(read_call(call, &full_call, error));
    return engine_workspace(kernels, call ? &full_call : NULL, bytes, error);
}

tw_status tw_launch(const tw_kernels *kernels, const tw_call *call, tw_error *error) {
    tw_call full_call;
    TRY(require(kernels, "kernels", error));
    TRY(read_call(call, &full_call, error));
    return engine_launch(kernels, &full_call, error);
}

void tw_release(tw_kernels *kernels) {
    engine_release(kernels);
}

tw_status tw_tune(const tw_call *call, const tw_options *options, tw_tuning *tuning,
                  tw_error *error) {
    tw_call full_call;
    tw_options full_options;
    tw_tuning full_tuning = {0};
    TRY(read_call(call, &full_call, error));
    TRY(read_options(options, &full_options, error));
    if (tuning)
        TRY(read_struct("tuning", tuning, &full_tuning, sizeof full_tuning, error));
    const tw_status status = tune_call(&full_call, &full_options, &full_tuning, error);
    if (tuning)
        memcpy(tuning, &full_tuning, tuning->size < sizeof *tuning ? tuning->size : sizeof *tuning);
    return status;
}

tw_status tw_export(const tw_call *example, const tw_options *options, const char *name,
                    char **header, char **source, tw_error *error) {
    tw_call full_call;
    tw_options full_options;
    TRY(require(header, "header", error));
    TRY(require(source, "source", error));
    *header = *source = NULL;
    TRY(require(name, "name", error));
    TRY(read_call(example, &full_call, error));
    TRY(read_options(options, &full_options, error));
    Text header_text = {0};
    Text source_text = {0};
    const tw_status status =
        export_write(&full_call, &full_options, name, &header_text, &source_text, error);
    hand_over(status, &header_text, header, NULL, error);
    return hand_over(status, &source_text, source, NULL, error);
}

tw_status tw_explain(const tw_call *call, const tw_options *options, tw_format format, char **text,
                     size_t *size, tw_error *error) {
    tw_call full_call;
    tw_options full_options;
    TRY(require(text, "text", error));
    *text = NULL;
    TRY(read_call(call, &full_call, error));
    TRY(read_options(options, &full_options, error));
    if ((unsigned)format > TW_FORMAT_CUBIN)
        return FAIL(error, TW_ERROR_VALUE, "'format' is %d, which is no tw_format", format);
    Text made = {0};
    const tw_status status = engine_explain(&full_call, &full_options, format, &made, error);
    return hand_over(status, &made, text, size, error);
}

tw_status tw_micro(const tw_micro_spec *spec, tw_format format, char **text, size_t *size,
                   tw_error *error) {
    tw_micro_spec full_spec;
    MicroPlan plan;
    TRY(require(text, "text", error));
    *text = NULL;
    TRY(require(spec, "spec", error));
    TRY(read_struct("micro_spec", spec, &full_spec, sizeof full_spec, error));
    TRY(plan_micro(&full_spec, &plan, error));
    Text made = {0};
    if (format == TW_FORMAT_CUDA)
        emit_micro_header(&plan, &made);
    else if (format == TW_FORMAT_JSON)
        emit_micro_json(&plan, &made);
    else if (format == TW_FORMAT_TEXT)
        text_printf(&made, "%s%s", plan.warning.message, *plan.warning.message ? "\n" : "");
    else
        return FAIL(error, TW_ERROR_VALUE, "a micro-kernel's 'format' is CUDA, JSON or TEXT");
    return hand_over(TW_OK, &made, text, size, error);
}

void tw_free(void *text) {
    free(text);
}

static int32_t visible_axes(const Port *port) {
    return (int32_t)port->axes | port->shift << 2;
}

tw_status tw_epilogue_names(const char *epilogue, tw_name_visitor *visit, void *context,
                            tw_error *error) {
    if (!visit)
        return FAIL(error, TW_ERROR_VALUE, "'visit' is NULL");
    const Epilogue *compiled = NULL;
    TRY(epilogue_get(epilogue, TW_F32, &compiled, error));
    const Signature *signature = &compiled->programs[0]->signature;
    if (signature->b_count > 1)
        visit(context, "acc2", AXES_MN, false);
    for (int i = 0; i < signature->input_count; i++)
        visit(context, signature->inputs[i].name, visible_axes(&signature->inputs[i]), false);
    for (int i = 1; i < signature->output_count; i++)
        visit(context, signature->outputs[i].name, visible_axes(&signature->outputs[i]), true);
    epilogue_release(compiled);
    return TW_OK;
}

tw_status tw_epilogue_gradient(const char *epilogue, tw_dtype dtype, const char *given,
                               const char *wanted, char **statements, tw_error *error) {
    TRY(require(statements, "statements", error));
    *statements = NULL;
    TRY(require(given, "given", error));
    TRY(require(wanted, "wanted", error));
    const Epilogue *compiled = NULL;
    TRY(epilogue_get(epilogue, dtype_arithmetic(dtype), &compiled, error));
    Text made = {0};
    const tw_status status = expr_derive(compiled->programs[0], given, wanted, &made, error);
    epilogue_release(compiled);
    return hand_over(status, &made, statements, NULL, error);
}

tw_status tw_cache(int32_t action, char **report, tw_error *error) {
    TRY(require(report, "report", error));
    *report = NULL;
    if (action != TW_CACHE_LIST && action != TW_CACHE_CLEAR)
        return FAIL(error, TW_ERROR_VALUE, "'action' must be TW_CACHE_LIST or TW_CACHE_CLEAR");
    Text made = {0};
    tw_status status =
        action == TW_CACHE_LIST ? cache_list(&made, error) : cache_clear(&made, error);
    if (status == TW_OK && action == TW_CACHE_LIST)
        status = records_list(&made, error);
    return hand_over(status, &made, report, NULL, error);
}

int64_t tw_stat(const char *name) {
    return name ? stat_read(name) : -1;
}

const char *tw_version(void) {
    return TW_VERSION;
}
