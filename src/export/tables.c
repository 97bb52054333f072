// Writes an export's tables: what its arguments are, and the kernels of each architecture.
#include "export/parts.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

// ---- The arguments ----

typedef struct {
    const Domain *domain;
    const char *name;
    Text *source;
    Text *members;
} SlotWriter;

// An example with no batch says nothing of sharing. Vectors and scalars, such as a bias, then are.
static ExportSlot lay_out(const Domain *domain, ExportSlot slot, const View *view, bool is_input) {
    const Call *call = &domain->example->call;
    const int64_t sizes[] = {call->m, call->n, call->k};
    const bool is_matrix = slot.rows >= 0 && slot.cols >= 0;
    slot.by_columns = is_matrix && view->row == 1 && view->col != 1 && sizes[slot.cols] > 1;
    slot.shared = call->batch_rank > 0 ? distinct_entries(call, view) == 1 : is_input && !is_matrix;
    return slot;
}

static void describe_slot(const ExportSlot *slot, tw_dtype dtype, bool batched, Text *text) {
    static const char SIZES[] = "mnk";
    if (slot->size == 0) {
        text_add(text, "a scalar, by value");
        return;
    }
    const int outer = slot->by_columns ? slot->cols : slot->rows;
    const int inner = slot->by_columns ? slot->rows : slot->cols;
    const bool has_batch = batched && !slot->shared;
    text_printf(text, "%s, stored as [%s", DTYPES[dtype].name, has_batch ? "batch" : "");
    if (outer >= 0)
        text_printf(text, "%s%c", has_batch ? ", " : "", SIZES[outer]);
    if (inner >= 0)
        text_printf(text, "%s%c", has_batch || outer >= 0 ? ", " : "", SIZES[inner]);
    text_add(text, "]");
}

static void write_slot(const SlotWriter *w, ExportSlot slot, tw_dtype dtype, const View *view,
                       const char *member, bool is_input) {
    slot.size = dtype ? DTYPES[dtype].size : 0;
    slot = lay_out(w->domain, slot, view, is_input);
    text_printf(w->source, "    {%d, %d, %d, %d, %d},\n", slot.size, slot.rows, slot.cols,
                slot.by_columns, slot.shared);
    text_printf(w->members, "    %s_tensor %s; // ", w->name, member);
    describe_slot(&slot, dtype, w->domain->ranges[SIZE_BATCH].max > 1, w->members);
    text_add(w->members, "\n");
}

// The epilogue's names never reach generated source, so its tensors go by their order in it.
static void write_port(const SlotWriter *w, const Port *port, tw_dtype dtype, const View *view,
                       bool is_input, int index) {
    const ExportSlot slot = {.rows = port->axes & AXES_M ? SIZE_M : -1,
                             .cols = port->axes & AXES_N ? SIZE_N : -1};
    char member[sizeof "output-2147483648"];
    snprintf(member, sizeof member, is_input ? "input%d" : "output%d", index);
    write_slot(w, slot, dtype, view, index == 0 ? "out" : member, is_input);
}

void slots_write(const Domain *domain, const char *name, Text *source, Text *members) {
    const SlotWriter w = {domain, name, source, members};
    const Call *call = &domain->example->call;
    const Dtypes *dtypes = &domain->example->dtypes;
    const Signature *signature = domain->signature;
    text_add(source, "\nstatic const ExportSlot SLOTS[] = {\n");
    write_slot(&w, (ExportSlot){.rows = SIZE_M, .cols = SIZE_K}, dtypes->a, &call->a, "a", true);
    for (int i = 0; i < call->b_count; i++)
        write_slot(&w, (ExportSlot){.rows = SIZE_N, .cols = SIZE_K}, dtypes->b, &call->b[i],
                   i == 0 ? "b" : "b2", true);
    for (int i = 0; i < call->output_count; i++)
        write_port(&w, &signature->outputs[i], dtypes->outputs[i], &call->outputs[i], false, i);
    for (int i = 0; i < call->input_count; i++)
        write_port(&w, &signature->inputs[i], dtypes->inputs[i], &call->inputs[i], true, i + 1);
    text_add(source, "};\n");
}

// ---- The kernels ----

// As 64-bit words, which a compiler reads far sooner than bytes, and which align a cubin.
static void write_bytes(const char *arch, const char *what, int index, const void *bytes,
                        size_t size, Text *source) {
    enum { WORDS_PER_LINE = 5 };
    text_printf(source, "static const uint64_t %s_%s%d[] = {", arch, what, index);
    for (size_t i = 0; i * sizeof(uint64_t) < size; i++) {
        const size_t offset = i * sizeof(uint64_t);
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + offset, min64(sizeof word, (int64_t)(size - offset)));
        text_printf(source, "%s%#" PRIx64 ",", i % WORDS_PER_LINE == 0 ? "\n" : "", word);
    }
    text_add(source, "\n};\n");
}

// The export has the same declaration of the struct, so its bytes mean the same there.
#define WRITE_STRUCT(arch, Type, index, value, source)                                             \
    do {                                                                                           \
        text_printf(source, "_Static_assert(sizeof(" #Type ") == %zu, \"needs a 64-bit ABI\");\n", \
                    sizeof(Type));                                                                 \
        write_bytes(arch, #Type, index, (const Type *){value}, sizeof(Type), source);              \
    } while (0)

static void write_kernel_row(const char *arch, int index, const Kernel *kernel, Text *source) {
    int shared_bytes[KERNEL_COUNT] = {0};
    text_printf(source, "    {%s_Variant%d, %s_cubin%d, {", arch, index, arch, index);
    for (int role = 0; role < KERNEL_COUNT; role++) {
        Text name = {0};
        if (kernel_function_name(kernel, (KernelRole)role, &name, &shared_bytes[role]))
            text_printf(source, "\n     \"%s\",", name.failed ? "" : name.data);
        else
            text_add(source, " NULL,");
        source->failed |= name.failed;
        text_free(&name);
    }
    text_add(source, "}, {");
    for (int role = 0; role < KERNEL_COUNT; role++)
        text_printf(source, "%d,", shared_bytes[role]);
    text_add(source, "}},\n");
}

void target_write(const Task *task, const SetPlan *set, Kernel *const *kernels, Text *source,
                  Text *row) {
    const char *arch = task->gpu->arch;
    Gpu gpu = *task->gpu;
    gpu.name = gpu.arch = NULL;
    gpu.rates = NULL;
    text_printf(source, "\n// ==== The kernels for %s ====\n\n", arch);
    WRITE_STRUCT(arch, Gpu, 0, &gpu, source);
    WRITE_STRUCT(arch, Rates, 0, task->gpu->rates, source);
    WRITE_STRUCT(arch, Limits, 0, &task->schedule.limits, source);
    for (int i = 0; i < set->count; i++) {
        const Text *cubin = kernel_cubin(kernels[i]);
        text_add(source, "\n// ");
        schedule_print(kernel_variant(kernels[i]), NULL, source);
        text_add(source, "\n");
        WRITE_STRUCT(arch, Variant, i, kernel_variant(kernels[i]), source);
        write_bytes(arch, "cubin", i, cubin->data, cubin->size, source);
    }
    text_printf(source, "\nstatic const ExportKernel %s_binaries[] = {\n", arch);
    for (int i = 0; i < set->count; i++)
        write_kernel_row(arch, i, kernels[i], source);
    text_add(source, "};\n");
    text_printf(row, "    {%s_Gpu0, %s_Rates0, %s_Limits0, %s_binaries, %d, %d, %" PRId64 "},\n",
                arch, arch, arch, arch, set->count, set->scheduled, set->workspace);
}
