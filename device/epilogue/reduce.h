// The last step of every reduction: combines the slabs' partial results, in a fixed order, so that
// every run gives the same bits.
//
// This file offers REDUCE_KERNEL, which the host launches after the product, for one reduced output
// at a time. It needs a ReduceParams, and the partial results that reduce_slab.h has left.
#ifndef TW_DEVICE_EPILOGUE_REDUCE_H
#define TW_DEVICE_EPILOGUE_REDUCE_H

#include "device/epilogue/reduce_slab.h"

enum { TERMS_AT_ONCE = 8 }; // A thread starts so many loads before it uses any.

// Turns a flat index through the dimensions from `first` up to `end` into an offset in bytes.
DEVICE s64 dims_offset(const ReduceParams *p, u32 index, int first, int end, int in_output) {
    s64 offset = 0;
    NO_UNROLL
    for (int i = first; i < end - 1; i++) {
        const ReduceDim *dim = &p->dims[i];
        offset += take_digit(&index, dim->size) * (in_output ? dim->to_stride : dim->from_stride);
    }
    const ReduceDim *last = &p->dims[greater(end - 1, 0)];
    return offset + (end > first ? index : 0) * (in_output ? last->to_stride : last->from_stride);
}

// Where a thread leaves one of its total's numbers for another thread.
DEVICE u32 thread_number(u32 thread, u32 number) {
    return shared_base() + (number * REDUCE_THREADS + thread) * (u32)sizeof(real);
}

DEVICE void leave_total(int reduction, u32 thread, Total total) {
    shared_store(thread_number(thread, 0), encode(total.value, REAL_DTYPE), sizeof(real));
    if (has_second(reduction))
        shared_store(thread_number(thread, 1), encode(total.second, REAL_DTYPE), sizeof(real));
}

DEVICE Total take_total(int reduction, u32 thread) {
    Total total = {decode(shared_load(thread_number(thread, 0), sizeof(real)), REAL_DTYPE), 0};
    if (has_second(reduction))
        total.second = decode(shared_load(thread_number(thread, 1), sizeof(real)), REAL_DTYPE);
    return total;
}

DEVICE Total load_partial_result(int reduction, const char *from) {
    Total total = {decode(global_load(from, sizeof(real)), REAL_DTYPE), 0};
    if (has_second(reduction))
        total.second = decode(global_load(from + sizeof(real), sizeof(real)), REAL_DTYPE);
    return total;
}

// Combines `total` with this thread's share of the `terms` terms at `from`.
DEVICE Total add_terms(const ReduceParams *p, PortInfo port, const char *from, u32 terms,
                       Total total) {
    const u32 rows = p->threads >> p->width_shift;
    for (u32 first = (u32)thread_index() >> p->width_shift; first < terms;
         first += TERMS_AT_ONCE * rows) {
        Total loaded[TERMS_AT_ONCE];
        UNROLL
        for (u32 i = 0; i < TERMS_AT_ONCE; i++) {
            const u32 term = first + i * rows;
            loaded[i] = total_start(port.reduction);
            if (term < terms)
                loaded[i] = load_partial_result(
                    port.reduction, from + dims_offset(p, term, p->kept_rank, p->rank, 0));
        }
        UNROLL
        for (int i = 0; i < TERMS_AT_ONCE; i++)
            total = total_combine(port.reduction, total, loaded[i]);
    }
    return total;
}

// For a reduction over groups of rows. A group's partial results start where its first row's would
// in a dense product, and one slab further on for each group before it.
DEVICE Total add_groups(const ReduceParams *p, PortInfo port, const char *from, u32 result) {
    enum { SIDE = RAGGED == RAGGED_M ? SLAB_M : SLAB_N };
    const int first = p->group_results > 0 ? (int)(result / p->group_results) : 0;
    const int last = p->group_results > 0 ? first : p->groups - 1;
    int start = first > 0 ? load_group_end(&p->offsets, first - 1, p->ragged_size) : 0;
    Total total = total_start(port.reduction);
    NO_UNROLL
    for (int group = first; group <= last; group++) {
        const int end = greater(load_group_end(&p->offsets, group, p->ragged_size), start);
        total = add_terms(p, port, from + (start / SIDE + group) * p->slab_stride,
                          (u32)((end - start + SIDE - 1) / SIDE) * p->slab_terms, total);
        start = end;
    }
    return total;
}

// Combines the totals of a CTA's rows, and returns them in its first row. The rows of one warp meet
// by shuffles, and the others in shared memory.
DEVICE Total fold_rows(const ReduceParams *p, int reduction, Total total) {
    const u32 thread = (u32)thread_index();
    const int width = 1 << p->width_shift;
    const u32 step = (u32)greater(width, WARP_SIZE);
    NO_UNROLL
    for (int bit = width; bit < WARP_SIZE; bit *= 2)
        total =
            total_combine(reduction, total, shuffle_total(reduction, total, lane_index() ^ bit));
    leave_total(reduction, thread, total);
    sync_block();
    for (u32 other = thread + step; other < p->threads && thread < (u32)width; other += step)
        total = total_combine(reduction, total, take_total(reduction, other));
    return total;
}

// A CTA makes 2^width_shift results. Its threads form rows of that width, and each row takes a
// share of the terms.
DEVICE void reduce_output(const ReduceParams *p, PortInfo port) {
    const u32 thread = (u32)thread_index();
    const u32 width = 1U << p->width_shift;
    const u32 result = (u32)block_index() * width + (thread & (width - 1));
    const char *from = p->from + dims_offset(p, result, 0, p->kept_rank, 0);
    char *to = p->to + dims_offset(p, result, 0, p->kept_rank, 1);
    wait_for_previous_kernel();
    // A row past the last group has no partial results.
    const int is_past = port.axes & RAGGED &&
                        (int)result >= load_group_end(&p->offsets, p->groups - 1, p->ragged_size);
    const int exists = result < p->results && !is_past;
    Total total = total_start(port.reduction);
    if (!(RAGGED & AXES_MN) || port.axes & RAGGED)
        total = add_terms(p, port, from, exists ? p->terms : 0, total);
    else if (exists)
        total = add_groups(p, port, from, result);
    total = fold_rows(p, port.reduction, total);
    if (thread < width && result < p->results && (!is_past || p->clears))
        global_store(to, encode(is_past ? 0 : total_result(port.reduction, total), port.dtype),
                     port.size);
}

// This kernel is so brief that the next one should already be setting itself up.
KERNEL(REDUCE_KERNEL, ReduceParams, REDUCE_THREADS, 1) {
    let_next_kernel_start();
    EACH_OUTPUT(if (port.reduction != REDUCE_NONE && i == params.output)
                    reduce_output(&params, port));
}

#endif
