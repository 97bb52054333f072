// Writes what an export's arguments are: a table in its source, and a struct's members in its
// header.
#include "engine/ranges.h"
#include "export/parts.h"

#include <inttypes.h>
#include <stdio.h>

const char *size_member(const Call *call, int size) {
    return size == SIZE_BATCH && call->ragged ? "groups" : SIZE_NAMES[size];
}

static const char *dim_member(Dim dim) {
    static const char *const OTHERS[] = {
        [DIM_SOURCE] = "source_rows", [DIM_TARGET] = "target_rows", [DIM_RANK] = "rank"};
    return dim < DIM_NONE ? SIZE_NAMES[dim] : OTHERS[dim];
}

static bool is_shared(const Call *call, const View *view) {
    const TensorInfo info = view->info;
    // Groups lie end to end along the size that they cut, so what has that size is one tensor.
    const Dim rows = info.rows > DIM_NONE ? DIM_M : info.rows;
    if (call_cuts(call, rows) || call_cuts(call, info.cols))
        return true;
    if (call->batch_rank > 0)
        return distinct_entries(call, view) == 1;
    // An example with no batch says nothing of sharing. Vectors and scalars that are read, such as
    // a bias, then are shared.
    return info.role >= TENSOR_INPUT && info.role != TENSOR_OFFSETS && !tensor_is_matrix(info);
}

static void describe_extent(Dim dim, int shift, Text *text) {
    if (shift == 0 || shift == WHOLE_SHIFT)
        text_add(text, shift == 0 ? dim_member(dim) : "1");
    else
        text_printf(text, "ceil(%s/%" PRId64 ")", dim_member(dim), (int64_t)1 << shift);
}

static void describe_slot(const Domain *domain, const ExportSlot *slot, Text *text) {
    const Call *call = &domain->example->call;
    if (slot->info.dtype == 0) {
        text_add(text, slot->info.role == TENSOR_OUTPUT ? "ignored: the epilogue has no main result"
                                                        : "a scalar, by value");
        return;
    }
    if (slot->info.coding) {
        text_add(text, "a copy of what _pack made, with its strides left 0");
        return;
    }
    const Dim dims[] = {slot->info.rows, slot->info.cols};
    const int shifts[] = {slot->info.row_shift, slot->info.col_shift};
    const bool has_batch = (call->ragged || domain->ranges[SIZE_BATCH].max > 1) && !slot->shared;
    text_printf(text, "%s, stored as [%s", DTYPES[slot->info.dtype].name,
                has_batch ? size_member(call, SIZE_BATCH) : "");
    for (int i = 0, listed = has_batch; i < 2; i++) {
        const int side = slot->by_columns ? !i : i;
        if (dims[side] == DIM_NONE)
            continue;
        text_add(text, listed++ ? ", " : "");
        describe_extent(dims[side], shifts[side], text);
    }
    text_add(text, "]");
}

// A tensor of an export has one stride between its rows and one between its batch entries. Returns
// what the example's has that those cannot say, or NULL.
static const char *misfit(const Call *call, const ExportSlot *slot, const View *view) {
    const Lines lines = lines_of(call, view, slot->by_columns);
    if (slot->info.dtype == 0)
        return NULL;
    if (view->has_parts)
        return "is in parts";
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

tw_status slots_write(const Domain *domain, const char *prefix, Text *source, Text *members,
                      tw_error *error) {
    static const char *const NUMBERED[] = {[TENSOR_OUTPUT] = "output", [TENSOR_INPUT] = "input"};
    const Call *call = &domain->example->call;
    text_add(source, "\nstatic const ExportSlot SLOTS[] = {\n");
    for (int i = 0, number = 0; i < call->tensor_count; i++) {
        const View *view = &call->tensors[i];
        const TensorInfo info = view->info;
        const ExportSlot slot = {.info = info,
                                 .by_columns = lies_by_columns(call, view),
                                 .shared = is_shared(call, view)};
        const char *name = tensor_name(domain->signature, i, info.role);
        const char *reason = misfit(call, &slot, view);
        if (reason)
            return FAIL(
                error, TW_ERROR_UNSUPPORTED,
                "'%s' %s, which an export's arguments cannot describe; export with a dense one",
                name, reason);
        // The epilogue's names could be C's own words, so its tensors go by their order in it.
        const bool is_numbered = view > call_output(call, 0) && info.role < FIRST_EXTRA;
        char numbered[sizeof "output-2147483648"];
        if (is_numbered) {
            number = info.role == view[-1].info.role ? number + 1 : 1;
            snprintf(numbered, sizeof numbered, "%s%d", NUMBERED[info.role], number);
        }
        const char *member = is_numbered ? numbered : name;
        text_printf(source,
                    "    {{%d, %d, %d, %d, %d, %d, %d, %d}, %d, %d, EXPORT_FAULTS(\"%s\")},\n",
                    info.role, info.dtype, info.bits, info.rows, info.cols, info.row_shift,
                    info.col_shift, info.coding, slot.by_columns, slot.shared, member);
        text_printf(members, "    %s_tensor %s; // ", prefix, member);
        if (is_numbered)
            text_printf(members, "the epilogue's %s: ", name);
        describe_slot(domain, &slot, members);
        text_add(members, "\n");
    }
    text_add(source, "};\n");
    for (int i = 0; i < call->tensor_count; i++) {
        const TensorInfo info = call->tensors[i].info;
        if (info.rows > DIM_NONE && !role_is_scale(info.role))
            text_printf(members, "    int64_t %s; // the rows that %s has; it has no default\n",
                        dim_member(info.rows), tensor_name(domain->signature, i, info.role));
    }
    return TW_OK;
}
