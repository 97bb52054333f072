// Writes what an export's arguments are: a table in its source, and a struct's members in its
// header.
#include "export/parts.h"

#include <stdio.h>

typedef struct {
    const Domain *domain;
    const char *name;
    Text *source;
    Text *members;
    tw_error *error;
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

// A tensor of an export has one stride between its rows and one between its batch entries. Returns
// what the example's has that those cannot say, or NULL.
static const char *misfit(const Call *call, const ExportSlot *slot, const View *view) {
    const int64_t sizes[] = {call->m, call->n, call->k};
    const Lines lines = lines_of(view, slot->size, slot->rows < 0 ? 1 : sizes[slot->rows],
                                 slot->cols < 0 ? 1 : sizes[slot->cols], slot->by_columns);
    if (slot->size == 0)
        return NULL;
    if (call->batch_rank > 1 && view->batch[1] != view->batch[0] * call->batch[0])
        return "has batch dimensions that no single stride steps through, as when it is broadcast "
               "along only some";
    if (lines.count == 0 || lines.length == 0)
        return NULL;
    if ((lines.count > 1 && lines.line_stride == 0) ||
        (lines.length > 1 && lines.element_stride == 0))
        return "is broadcast along its rows or its columns";
    if (!lines_are_contiguous(&lines))
        return "has neither contiguous rows nor contiguous columns";
    if ((lines.count > 1 && lines.line_stride < lines.length) ||
        (call->batch_rank > 0 && view->batch[0] < 0))
        return "has a negative stride, or rows that overlap";
    return NULL;
}

// The header gives the name that the epilogue has for a member, if it has one, only in a comment.
static tw_status write_slot(const SlotWriter *w, ExportSlot slot, tw_dtype dtype, const View *view,
                            const char *member, const char *name, bool is_input) {
    slot.size = dtype ? DTYPES[dtype].size : 0;
    slot = lay_out(w->domain, slot, view, is_input);
    const char *reason = misfit(&w->domain->example->call, &slot, view);
    if (reason)
        return FAIL(w->error, TW_ERROR_UNSUPPORTED,
                    "'%s' %s, which an export's arguments cannot describe; export with a dense one",
                    name ? name : member, reason);
    text_printf(w->source, "    {%d, %d, %d, %d, %d, EXPORT_FAULTS(\"%s\")},\n", slot.size,
                slot.rows, slot.cols, slot.by_columns, slot.shared, member);
    text_printf(w->members, "    %s_tensor %s; // ", w->name, member);
    if (name)
        text_printf(w->members, "the epilogue's %s: ", name);
    describe_slot(&slot, dtype, w->domain->ranges[SIZE_BATCH].max > 1, w->members);
    text_add(w->members, "\n");
    return TW_OK;
}

// The epilogue's names could be C's own words, so its tensors go by their order in it.
static tw_status write_port(const SlotWriter *w, const Port *port, tw_dtype dtype, const View *view,
                            bool is_input, int index) {
    const ExportSlot slot = {.rows = port->axes & AXES_M ? SIZE_M : -1,
                             .cols = port->axes & AXES_N ? SIZE_N : -1};
    if (index == 0)
        return write_slot(w, slot, dtype, view, "out", NULL, false);
    char member[sizeof "output-2147483648"];
    snprintf(member, sizeof member, is_input ? "input%d" : "output%d", index);
    return write_slot(w, slot, dtype, view, member, port->name, is_input);
}

tw_status slots_write(const Domain *domain, const char *name, Text *source, Text *members,
                      tw_error *error) {
    const SlotWriter w = {domain, name, source, members, error};
    const Call *call = &domain->example->call;
    const Dtypes *dtypes = &domain->example->dtypes;
    const Signature *signature = domain->signature;
    text_add(source, "\nstatic const ExportSlot SLOTS[] = {\n");
    TRY(write_slot(&w, (ExportSlot){.rows = SIZE_M, .cols = SIZE_K}, dtypes->a, &call->a, "a", NULL,
                   true));
    for (int i = 0; i < call->b_count; i++)
        TRY(write_slot(&w, (ExportSlot){.rows = SIZE_N, .cols = SIZE_K}, dtypes->b, &call->b[i],
                       i == 0 ? "b" : "b2", NULL, true));
    for (int i = 0; i < call->output_count; i++)
        TRY(write_port(&w, &signature->outputs[i], dtypes->outputs[i], &call->outputs[i], false,
                       i));
    for (int i = 0; i < call->input_count; i++)
        TRY(write_port(&w, &signature->inputs[i], dtypes->inputs[i], &call->inputs[i], true,
                       i + 1));
    text_add(source, "};\n");
    return TW_OK;
}
