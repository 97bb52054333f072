// Launches the kernel that repacks factors: it copies those that the main kernel cannot read to the
// workspace, with each line contiguous and aligned.
#include "runtime/launch.h"

#include <stdlib.h>

// Describes the copy, and turns *view into a view of it.
static Repack plan_copy(const Variant *v, const Call *call, const Lines *lines, bool mn_major,
                        char *to, View *view) {
    const int size = lines->size;
    const bool transposes =
        lines->line_stride != 0 && llabs(lines->line_stride) < llabs(lines->element_stride);
    // A run is the vectors of a line that neighbouring threads copy. See repack_vector.
    const int64_t vectors =
        ceil_div(repacked_length(v, lines) / variant_growth(v) * size, VECTOR_BYTES);
    const int64_t run = transposes && vectors >= 8 * size ? 2 * size : transposes ? 1 : vectors;
    const int64_t runs = ceil_div(vectors, run);
    Repack copy = {
        .from = view->data,
        .to = to,
        .line_stride = lines->line_stride * size,
        .element_stride = lines->element_stride * size,
        .pitch = repacked_pitch(v, lines),
        .lines = divisor_of(lines->count),
        .run = divisor_of(run),
        .runs = divisor_of(runs),
        .length = (u32)lines->length,
        .threads = (u32)(distinct_entries(call, view) * lines->count * runs * run),
    };
    const int64_t pitch = copy.pitch / size;
    view->data = to;
    view->row = mn_major ? 1 : pitch;
    view->col = mn_major ? pitch : 1;
    int64_t entry_stride = lines->count * pitch;
    for (int i = 0; i < BATCH_DIMS; i++) {
        // A matrix that the batch shares is copied once, and stays shared.
        const bool varies = i < call->batch_rank && view->batch[i] != 0;
        copy.batch[i] = divisor_of(varies ? call->batch[i] : 1);
        copy.batch_stride[i] = varies ? view->batch[i] * size : 0;
        view->batch[i] = varies ? entry_stride : 0;
        entry_stride *= copy.batch[i].value;
    }
    return copy;
}

int launch_repack(const Launch *launch, const Call *call, const Workload *work, char *const *to,
                  View *factors) {
    const Variant *v = launch->variant;
    RepackParams params = {0};
    Grid grid = {.role = KERNEL_REPACK, .threads = COPY_THREADS, .cluster = 1};
    Repack *copy = params.copies;
    for (int i = 0; i <= call->b_count; i++) {
        if (work->repacked[i] == 0)
            continue;
        const bool mn_major = factor_is_mn_major(v, i);
        const Lines lines = factor_lines(call, i, mn_major);
        *copy = plan_copy(v, call, &lines, mn_major, to[i], &factors[i]);
        grid.blocks += ceil_div(copy->threads, COPY_THREADS);
        copy->end_block = (u32)grid.blocks;
        copy++;
    }
    return grid.blocks > 0 ? launch_kernel(launch, &grid, &params) : 0;
}
