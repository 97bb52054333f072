// The last step of every reduction: combines the slabs' partial results, in a fixed order, so that
// every run gives the same bits.
//
// This file offers REDUCE_KERNEL, which the host launches after the product, for one reduced output
// at a time. It needs a ReduceParams, and the partial results that reduce_slab.h has left.
#ifndef TW_DEVICE_EPILOGUE_REDUCE_H
#define TW_DEVICE_EPILOGUE_REDUCE_H

#include "device/epilogue/slab.h"
#include "device/epilogue/total.h"

enum { TERMS_AT_ONCE = 8 }; // A thread starts so many loads before it uses any.

// Turns a flat index through the dimensions from `first` up to `end` into an offset in bytes.
DEVICE s64 dims_offset(const ReduceParams *p, u32 index, int first, int end, int in_output) {
    s64 offset = 0;
    NO_UNROLL
    for (int i = first; i < end; i++) {
        const ReduceDim *dim = &p->dims[i];
        offset += take_digit(&index, dim->size) * (in_output ? dim->to_stride : dim->from_stride);
    }
    return offset;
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
    const u32 rows = REDUCE_THREADS / p->width;
    for (u32 first = (u32)thread_index() / p->width; first < terms; first += TERMS_AT_ONCE * rows) {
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

// A CTA makes `width` results. Its threads form rows of that width, and each row takes a share of
// the terms. Then the lower half of the rows is folded into the upper, until one row is left.
DEVICE void reduce_output(const ReduceParams *p, PortInfo port) {
    const u32 thread = (u32)thread_index();
    const u32 result = (u32)block_index() * p->width + thread % p->width;
    const char *from = p->from + dims_offset(p, result, 0, p->kept_rank, 0);
    // A row past the last group has no partial results.
    const int is_past = port.axes & RAGGED &&
                        (int)result >= load_group_end(&p->offsets, p->groups - 1, p->ragged_size);
    const int exists = result < p->results && !is_past;
    Total total = total_start(port.reduction);
    if (!(RAGGED & AXES_MN) || port.axes & RAGGED)
        total = add_terms(p, port, from, exists ? p->terms : 0, total);
    else if (exists)
        total = add_groups(p, port, from, result);
    for (u32 half = REDUCE_THREADS / 2; half >= p->width; half /= 2) {
        if (thread >= half && thread < 2 * half)
            leave_total(port.reduction, thread, total);
        sync_block();
        if (thread < half)
            total = total_combine(port.reduction, total, take_total(port.reduction, thread + half));
    }
    if (thread < p->width && result < p->results && (!is_past || p->clears))
        global_store(p->to + dims_offset(p, result, 0, p->kept_rank, 1),
                     encode(is_past ? 0 : total_result(port.reduction, total), port.dtype),
                     port.size);
}

KERNEL(REDUCE_KERNEL, ReduceParams, REDUCE_THREADS, 1) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    EACH_OUTPUT(if (port.reduction != REDUCE_NONE && i == params.output)
                    reduce_output(&params, port));
}

#endif
