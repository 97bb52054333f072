// Describes the plan of a product on the CPU, for a person or as JSON.
#include "cpu/block.h"
#include "cpu/cpu.h"
#include "cpu/groups.h"
#include "problem/packed.h"

#include <inttypes.h>

static const char *truth(bool value) {
    return value ? "true" : "false";
}

static void explain_json(const Plan *plan, Text *text) {
    text_printf(text, ", \"kernel\": \"%s\", \"transposed\": %s",
                plan->along_k      ? "dot"
                : plan->narrow_row ? "row"
                                   : "register",
                truth(plan->transposed));
    if (plan->words)
        text_printf(text, ", \"instruction\": \"%s\"", plan->words->instruction);
    text_printf(text, ", \"packs_a\": %s, \"packs_b\": %s",
                truth((plan->transposed ? plan->b : plan->a).packed),
                truth((plan->transposed ? plan->a : plan->b).packed));
    text_printf(text, ", \"block\": [%" PRId64 ", %" PRId64 "], \"depth\": %" PRId64,
                plan->block_rows, plan->block_cols, plan->block_k);
    text_printf(text, ", \"tasks\": %" PRId64 ", \"threads\": %d, \"scratch_bytes\": %" PRId64,
                plan_tasks(plan), plan->threads, worker_scratch_bytes(plan));
}

static void explain_text(const Plan *plan, Text *text) {
    static const char *const PACKING[2][2] = {{"none", "B"}, {"A", "A and B"}};
    if (plan->along_k)
        text_add(text, "kernel: dot products along K");
    else if (plan->narrow_row)
        text_add(text, "kernel: one narrow row");
    else
        text_printf(text, "kernel: %dx%d register tile", plan->tile_rows, plan->tile_cols);
    text_printf(text, " %s %s%s\n", plan->words ? "with" : "in",
                plan->words ? plan->words->instruction : DTYPES[plan->kernels->real].name,
                plan->transposed ? ", on the transposed product" : "");
    if (plan->coding) {
        text_add(text, "weights: ");
        coding_describe(coding_from(plan->coding), text);
        text_add(text, "\n");
    }
    text_printf(text, "packing: %s\n",
                plan->transposed ? PACKING[plan->b.packed][plan->a.packed]
                                 : PACKING[plan->a.packed][plan->b.packed]);
    text_printf(text, "blocks: %" PRId64 " of %" PRId64 "x%" PRId64 ", K in ",
                plan->part_k > 0 ? 1 : plan_tasks(plan), plan->block_rows, plan->block_cols);
    if (plan->part_k > 0)
        text_printf(text, "%" PRId64 " parts, and each in ", plan_tasks(plan));
    text_printf(text, "slices of %" PRId64 "\n", plan->block_k);
    text_printf(text, "threads: %d, each with %" PRId64 " KiB of scratch\n", plan->threads,
                ceil_div(worker_scratch_bytes(plan), 1024));
}

void cpu_explain(const Problem *problem, const Program *program, const tw_options *options,
                 bool json, Text *text) {
    text_add(text, json ? "\"device\": \"cpu\"" : "device: cpu\n");
    const Machine *machine = NULL;
    tw_error error;
    Plan plan;
    Problem average;
    if (problem->call.ragged) {
        const int64_t size = ceil_div(call_size(&problem->call, call_ragged_dim(&problem->call)),
                                      call_batches(&problem->call));
        text_printf(text,
                    json ? ", \"group_size\": %" PRId64
                         : "groups: each is planned alone; this is for one of %" PRId64 "\n",
                    size);
        group_problem(problem, 0, 0, size, &average);
        problem = &average;
    }
    tw_status status = machine_find(&machine, &error);
    if (status == TW_OK) {
        text_printf(text, json ? ", \"isa\": \"%s\"" : "instructions: %s\n", machine->isa->name);
        if (call_is_empty(&problem->call)) {
            text_add(text, json ? ", \"tasks\": 0" : "the result is empty\n");
            return;
        }
        status = cpu_plan(problem, program, options, machine, &plan, &error);
    }
    if (status == TW_OK)
        (json ? explain_json : explain_text)(&plan, text);
    else if (!json)
        text_printf(text, "cannot run: %s\n", error.message);
}
