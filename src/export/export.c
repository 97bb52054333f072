// Plans and compiles a set of kernels for each architecture, and puts the two files together.
#include "export/export.h"

#include "engine/builds.h"
#include "engine/ranges.h"
#include "engine/tuned.h"
#include "export/parts.h"
#include "problem/packed.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 64, MOST_TARGETS = 32 };

typedef struct {
    const tw_options *options;
    const char *name;
    Request request;
    Domain domain;
    Gpu gpus[MOST_TARGETS];
    int gpu_count;
    SetPlan set;
    Text summary;
    Text members;
    Text targets;
    Text packing; // the header's part about packed weights
} Exporter;

static tw_status check_name(const char *name, tw_error *error) {
    static const char ALLOWED[] = "_0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const size_t length = strlen(name);
    if (length > 0 && length <= LONGEST_NAME && strspn(name, ALLOWED) == length &&
        !strchr("_0123456789", name[0]))
        return TW_OK;
    return FAIL(error, TW_ERROR_VALUE,
                "the name '%.80s' must be a letter, then up to %d letters, digits and underscores",
                name, LONGEST_NAME - 1);
}

static tw_status read_arches(Exporter *e, tw_error *error) {
    const char *rest = e->options->arch;
    if (!rest && e->request.problem.device == TW_CPU)
        return FAIL(error, TW_ERROR_VALUE, "an export is for a GPU; name an arch, such as sm_90a");
    do {
        char arch[LONGEST_NAME];
        const size_t length = rest ? strcspn(rest, ",") : 0;
        snprintf(arch, sizeof arch, "%.*s", (int)length, rest ? rest : "");
        Gpu gpu;
        TRY(request_gpu(&e->request, rest ? arch : NULL, &gpu, error));
        bool repeated = false;
        for (int i = 0; i < e->gpu_count; i++)
            repeated |= e->gpus[i].capability == gpu.capability;
        if (!repeated && e->gpu_count < MOST_TARGETS)
            e->gpus[e->gpu_count++] = gpu;
        rest = rest && rest[length] ? rest + length + 1 : NULL;
    } while (rest);
    return TW_OK;
}

static tw_status write_target(Exporter *e, const Gpu *gpu, Text *source, tw_error *error) {
    Task task;
    Kernel *kernels[MAX_SET_SIZE];
    TRY(request_task(&e->request, e->options, gpu,
                     workspace_at_hand(NULL, e->options, UNLIMITED_WORKSPACE), &task, error));
    TRY(tuned_set(&e->request, e->options, &task, &e->domain, &e->set, error));
    TRY(builds_of_set(&e->set, e->request.epilogue, gpu->arch, kernels, error));
    target_write(&task, &e->set, kernels, source, &e->targets);
    text_printf(&e->summary,
                "//   %-8s %d kernel%s, with at most %" PRId64 " bytes of workspace on %d SMs\n",
                gpu->arch, e->set.count, e->set.count == 1 ? "" : "s", e->set.workspace, gpu->sms);
    return TW_OK;
}

static void summarise_domain(const Domain *domain, Text *summary) {
    const Call *call = &domain->example->call;
    for (int i = 0; i < SIZE_COUNT; i++) {
        const tw_range range = domain->ranges[i];
        text_printf(summary, "//   %-8s %" PRId64, size_member(call, i), range.min);
        if (range.max > range.min)
            text_printf(summary, " to %" PRId64, range.max);
        if (i == SIZE_BATCH && call->ragged)
            text_printf(summary, ", which cut %s", size_member(call, call_ragged_dim(call)));
        text_add(summary, "\n");
    }
    if (call_extra(call, TENSOR_A_UPDATE))
        text_printf(summary, "//   rank     %" PRId64 "\n", call->rank);
    if (domain->align > 1)
        text_printf(summary,
                    "//   align    %" PRId64 " bytes divide each matrix's address and strides%s\n",
                    domain->align, call_is_scaled(call) ? ", but not a scale's" : "");
}

static void write_index(const Exporter *e, Text *source) {
    const Call *call = &e->request.problem.call;
    text_printf(source, "\nstatic const ExportTarget TARGETS[] = {\n%s};\n", e->targets.data);
    text_printf(source,
                "\nstatic const Export TABLES = {TARGETS, %d, SLOTS, %d, %d, %d, %d, %" PRId64
                ", %" PRId64 ", %d, {",
                e->gpu_count, call->tensor_count, call->b_count, call->output_count,
                call->input_count, e->domain.align, call->rank, call->ragged);
    for (int i = 0; i < SIZE_COUNT; i++) {
        const tw_range range = e->domain.ranges[i];
        text_printf(source,
                    "\n    {%" PRId64 ", %" PRId64 ", \"%s is outside the exported range, %" PRId64
                    " to %" PRId64 "\"},",
                    range.min, range.max, size_member(call, i), range.min, range.max);
    }
    text_add(source, "}};\n");
}

static void write_packing(Exporter *e, Text *source) {
    Text coding = {0};
    coding_describe(coding_from(call_coding(&e->request.problem.call)), &coding);
    const char *const words[][2] = {
        {"@NAME@", e->name}, {"@CODING@", coding.failed ? "" : coding.data}, {NULL, NULL}};
    text_add(source, "\n");
    text_add_template("pack_functions.in", words, source);
    text_add_template("pack_header.in", words, &e->packing);
    e->packing.failed |= coding.failed;
    text_free(&coding);
}

static tw_status write_files(Exporter *e, const tw_call *example, Text *header, Text *source,
                             tw_error *error) {
    TRY(check_name(e->name, error));
    TRY(request_bind(example, NULL, BIND_TO_DESCRIBE, e->options->align, &e->request, error));
    TRY(read_arches(e, error));
    // Whatever the example's device, the limits on sizes are a GPU's.
    e->request.problem.device = TW_CUDA(0);
    TRY(request_domain(&e->request, e->options, &e->domain, error));
    const Call *call = &e->request.problem.call;
    // A grouped product has a group at least, whatever its range says.
    if (call->ragged)
        e->domain.ranges[SIZE_BATCH].min = max64(e->domain.ranges[SIZE_BATCH].min, 1);
    summarise_domain(&e->domain, &e->summary);

    text_printf(source,
                "// Exported by tilewright " TW_VERSION ", whose launcher this includes under the "
                "Apache License 2.0.\n#include \"%s.h\"\n",
                e->name);
    text_add_launcher(source);
    TRY(slots_write(&e->domain, e->name, source, &e->members, error));
    for (int i = 0; i < e->gpu_count; i++)
        TRY(write_target(e, &e->gpus[i], source, error));
    if (call_coding(call))
        write_packing(e, source);
    if (e->summary.failed || e->members.failed || e->targets.failed || e->packing.failed)
        return FAIL_MEMORY(error);
    write_index(e, source);

    const char *const words[][2] = {
        {"@NAME@", e->name},
        {"@VERSION@", TW_VERSION},
        {"@SUMMARY@\n", e->summary.data},
        {"@BATCH@", size_member(call, SIZE_BATCH)},
        {"@MEMBERS@", e->members.data},
        {"@PACKING@", call_coding(call) ? e->packing.data : ""},
        {"@SOURCE_ROWS@", call_extra(call, TENSOR_ROWS) ? "args->source_rows" : "0"},
        {"@TARGET_ROWS@", call_extra(call, TENSOR_OUT_ROWS) ? "args->target_rows" : "0"},
        {NULL, NULL},
    };
    text_add_template("functions.in", words, source);
    text_add_template("header.in", words, header);
    return header->failed || source->failed ? FAIL_MEMORY(error) : TW_OK;
}

tw_status export_write(const tw_call *example, const tw_options *options, const char *name,
                       Text *header, Text *source, tw_error *error) {
    Exporter *e = calloc(1, sizeof *e);
    if (!e)
        return FAIL_MEMORY(error);
    e->options = options;
    e->name = name;
    const tw_status status = write_files(e, example, header, source, error);
    epilogue_release(e->request.epilogue);
    text_free(&e->summary);
    text_free(&e->members);
    text_free(&e->targets);
    text_free(&e->packing);
    free(e);
    return status;
}
