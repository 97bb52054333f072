// The loops of BLIS, inside one thread's block: slices of k, then groups of B's columns that fit in
// L2, then strips of rows. The epilogue takes each strip as soon as its last slice is added.
#include "cpu/block.h"

#include "cpu/bricks.h"
#include "cpu/indices.h"
#include "cpu/scales.h"

// Passing a Matrix to a real call costs as much as a tiny product does.
#define ALWAYS_INLINE inline __attribute__((always_inline))

// Rows of B that are read side by side while packing. The hardware prefetches only so many streams.
enum { PACKING_ROWS = 8 };

// Whole cache lines, and an odd number of them so that rows do not crowd into a few cache sets.
static int64_t row_length(const Plan *plan, int64_t count) {
    int64_t size = real_size(plan);
    count = plan->coding ? round_up(count, BRICK_K) : count;
    int64_t lines = ceil_div(count * size, CACHE_LINE) | 1;
    return lines * CACHE_LINE >> __builtin_ctzll((uint64_t)size); // dividing would be slow
}

static int64_t panel_width(const Plan *plan) {
    return min64(plan->tile_cols, plan->l2_cols);
}

static int64_t packed_b_count(const Plan *plan) {
    if (plan->along_k)
        return plan->l2_cols * row_length(plan, plan->block_k);
    return round_up(plan->l2_cols, panel_width(plan)) * kernel_depth(plan, plan->block_k);
}

void worker_place(Worker *worker, const Plan *plan, Arena *arena) {
    const Call *call = &plan->problem->call;
    tw_dtype real = plan->kernels->real;
    int64_t size = dtype_size(real);
    worker->plan = plan;
    worker->a = (Packed){0};
    worker->b = (Packed){0};
    worker->slice = NULL;
    const int64_t a_rows = max64(plan->block_rows, plan->coding ? MOST_BRICK_ROWS : 0);
    if (plan->a.packed)
        worker->a.data =
            arena_take(arena, a_rows * row_length(plan, kernel_depth(plan, plan->block_k)), size);
    if (plan->coding && plan->b.packed)
        worker->spare = arena_take(arena, panel_width(plan) * BRICK_K, size);
    if (plan->b.packed)
        worker->b.data = arena_take(arena, packed_b_count(plan), size);
    worker->keeps_sums =
        plan->direct || plan->part_k > 0 || call->k > plan->block_k || call->b_count > 1;
    if (plan->direct)
        return;

    int64_t rows = worker->keeps_sums ? plan->block_rows : plan->strip_rows;
    int64_t length = row_length(plan, worker->keeps_sums ? plan->block_cols : plan->l2_cols);
    for (int set = 0; set < call->b_count; set++) {
        char *data = arena_take(arena, rows * length, size);
        worker->sums[set] = (Matrix){data, length, 1, plan->integers ? TW_S32 : real};
    }
    if (plan->integers && !plan->words)
        worker->slice = arena_take(arena, plan->strip_rows * length, size);
    epilogue_place(&worker->epilogue, plan, arena);
}

int64_t worker_scratch_bytes(const Plan *plan) {
    Worker worker;
    Arena arena = {0};
    worker_place(&worker, plan, &arena);
    return arena.used;
}

// Notes what is about to be packed, and says whether that is not there already.
static ALWAYS_INLINE bool needs_packing(Packed *packed, Matrix source, int64_t count,
                                        int64_t depth) {
    bool same = packed->source.data == source.data && packed->source.row == source.row &&
                packed->source.col == source.col && packed->count == count &&
                packed->depth == depth;
    packed->source.data = source.data;
    packed->source.row = source.row;
    packed->source.col = source.col;
    packed->count = count;
    packed->depth = depth;
    return !same;
}

static ALWAYS_INLINE void pack_rows(const Plan *plan, void *to, int64_t length,
                                    const Matrix *source, int64_t count, int64_t depth) {
    if (plan->words)
        plan->words->pack(to, length, source, count, depth, false);
    else
        plan->kernels->load(to, length, source, count, depth);
}

// Gives `count` rows of k as the kernel takes them, converted if the plan packs them.
static ALWAYS_INLINE Matrix take_rows(const Plan *plan, Packed *packed, Matrix source,
                                      int64_t count, int64_t depth) {
    if (!packed->data && plan->words)
        return (Matrix){source.data, source.row * dtype_size(source.dtype) / WORD_BYTES, 1, TW_S32};
    if (!packed->data)
        return source;
    int64_t length = row_length(plan, kernel_depth(plan, depth));
    if (needs_packing(packed, source, count, depth))
        pack_rows(plan, packed->data, length, &source, count, depth);
    return (Matrix){packed->data, length, 1, plan->kernels->real};
}

// A panel is a tile's width of columns, stored one k after another, as the kernel will read them.
static ALWAYS_INLINE void pack_panels(const Plan *plan, char *to, Matrix source, int64_t cols,
                                      int64_t depth) {
    int64_t width = panel_width(plan);
    if (plan->words) {
        plan->words->pack(to, width, &source, cols, depth, true);
        return;
    }
    int64_t size = real_size(plan);
    int64_t step = source.row == 1 && cols > width ? PACKING_ROWS : depth;
    for (int64_t k = 0; k < depth; k += step) {
        for (int64_t col = 0; col < cols; col += width) {
            Matrix from = matrix_transposed(matrix_from(source, col, k));
            plan->kernels->load(to + (col * depth + k * width) * size, width, &from,
                                min64(step, depth - k), min64(width, cols - col));
        }
    }
}

static ALWAYS_INLINE void take_a(Worker *worker, Matrix source, Product *product) {
    Matrix a = take_rows(worker->plan, &worker->a, source, product->rows, product->depth);
    product->a = a.data;
    product->a_row = a.row;
    product->a_step = a.col;
}

static ALWAYS_INLINE void take_b(Worker *worker, Matrix source, Product *product) {
    const Plan *plan = worker->plan;
    product->b_dtype = plan->b.packed && !plan->words ? plan->kernels->real : plan->b.dtype;
    if (plan->along_k) {
        Matrix b = take_rows(plan, &worker->b, source, product->cols, product->depth);
        product->b = b.data;
        product->b_panel = b.row;
        product->b_step = 1;
        // From the plan and not the block, since it decides the order of the sums.
        product->dense_columns = plan->a.count == 1 &&
                                 plan->b.count >= INT64_C(2) * plan->kernels->lanes &&
                                 b.row == product->depth && b.row > 1;
    } else if (plan->b.packed) {
        if (needs_packing(&worker->b, source, product->cols, product->depth))
            pack_panels(plan, worker->b.data, source, product->cols, product->depth);
        product->b = worker->b.data;
        product->b_panel = panel_width(plan) * kernel_depth(plan, product->depth);
        product->b_step = panel_width(plan);
    } else {
        product->b = source.data;
        product->b_panel = plan->tile_cols;
        product->b_step = source.col;
    }
}

// The kernel for a few rows reads the bricks where they lie.
static void take_bricks(Worker *worker, const Bricks *bricks, Product *product) {
    const int64_t width = panel_width(worker->plan);
    product->b = worker->b.data;
    product->b_dtype = TW_F32;
    product->b_panel = width * product->depth;
    product->b_step = width;
    if (worker->b.data)
        bricks_make_panels(worker->plan, (float *)worker->b.data, width, *bricks, product,
                           worker->spare);
}

static Matrix strip_sums(const Worker *worker, int set, const Block *strip) {
    if (!worker->keeps_sums)
        return worker->sums[set];
    return matrix_from(worker->sums[set], strip->row, strip->col);
}

// With no kernel of its own, s8 goes through f32's, in slices so short that their sums are exact.
static ALWAYS_INLINE void multiply(const Worker *worker, Product *product, const Bricks *bricks,
                                   Matrix sums, bool add) {
    const Plan *plan = worker->plan;
    const Kernels *kernels = plan->kernels;
    product->c = worker->slice ? worker->slice : sums.data;
    product->c_row = sums.row;
    product->add = add && !worker->slice;
    if (plan->words) {
        Product in_words = *product;
        in_words.depth = kernel_depth(plan, product->depth);
        plan->words->multiply(&in_words);
    } else if (plan->coding && plan->along_k)
        kernels->multiply_bricks(product, bricks);
    else if (plan->narrow_row)
        kernels->multiply_narrow_row(product);
    else
        (plan->along_k ? kernels->multiply_along_k : kernels->multiply)(product);
    for (int64_t i = 0; worker->slice && i < product->rows; i++)
        kernels->add_integers((int32_t *)sums.data + i * sums.row,
                              (const float *)worker->slice + i * sums.row, product->cols, add);
}

// From one of a factor's rows, and from one k, on.
static ALWAYS_INLINE Matrix factor_from(const Plan *plan, const Factor *factor, int set,
                                        int64_t entry, int64_t row, int64_t k) {
    // With no k there may be no address either, and nothing is read.
    static char nothing[1];
    const Call *call = &plan->problem->call;
    if (call->k == 0)
        return (Matrix){nothing, 0, 0, factor->dtype};
    return matrix_from(entry_matrix(call, factor->views[set], factor->dtype, entry), row, k);
}

// `count` rows of k of a factor, if they are contiguous one way or the other.
static ALWAYS_INLINE Upcoming upcoming_rows(Matrix from, int64_t count, int64_t depth) {
    int64_t size = dtype_size(from.dtype);
    uintptr_t address = (uintptr_t)from.data;
    if (from.row == 1)
        return (Upcoming){address, from.col * size, count * size / CACHE_LINE + 1, depth};
    if (from.col == 1)
        return (Upcoming){address, from.row * size, depth * size / CACHE_LINE + 1, count};
    return (Upcoming){0};
}

// The part of B that will be packed after the group at `col` and `k`. `b` starts at this slice.
static Upcoming next_group(const Plan *plan, const Block *block, Matrix b, int64_t col, int64_t k) {
    bool wraps = col + plan->l2_cols >= block->cols;
    int64_t next_col = wraps ? 0 : col + plan->l2_cols;
    int64_t step = wraps ? plan->block_k : 0;
    int64_t depth = min64(plan->block_k, plan->problem->call.k - k - step);
    if (depth <= 0)
        return (Upcoming){0};
    return upcoming_rows(matrix_from(b, next_col, step),
                         min64(plan->l2_cols, block->cols - next_col), depth);
}

// Applies a factor's scales to what has just been packed, which is the panels of the register
// kernel if `width` is not 0. The copy then matches its source no more.
static void scale_packed(const Plan *plan, Packed *packed, const View *scale, Packing part,
                         int64_t width) {
    const int64_t rows = part.rows;
    part.along_k = width == 0;
    part.stride = width > 0 ? width : row_length(plan, part.depth);
    for (int64_t done = 0; done < rows; done += part.rows, part.row += part.rows) {
        part.data = (float *)packed->data + done * part.depth;
        part.rows = width > 0 ? min64(width, rows - done) : rows;
        scales_apply(plan, scale, &part);
    }
    packed->source.data = NULL;
}

// Packs the rows of A that the block's indices choose. Both accumulators use the same ones.
static void gather_a(Worker *worker, const Block *block, int set, int64_t k, Product *product) {
    const Plan *plan = worker->plan;
    const Matrix indices = block_matrix(plan, plan->rows, block);
    product->a = worker->a.data;
    product->a_row = row_length(plan, kernel_depth(plan, product->depth));
    product->a_step = 1;
    for (int64_t i = 0; i < block->rows && (set == 0 || plan->coding); i++) {
        const int64_t index = index_at(indices, i);
        const Matrix row = factor_from(plan, &plan->a, 0, block->entry, index, k);
        float *to = (float *)(worker->a.data + i * product->a_row * real_size(plan));
        pack_rows(plan, to, product->a_row, &row, 1, product->depth);
        if (plan->a.scales[0])
            scales_apply(plan, plan->a.scales[0],
                         &(Packing){to, 0, true, block->entry, index, k, 1, product->depth});
    }
}

// The sums run from `first` up to `end`, and this slice of them starts at `k`.
static void run_slice(Worker *worker, const Block *block, int set, int64_t first, int64_t k,
                      int64_t end) {
    const Plan *plan = worker->plan;
    const Call *call = &plan->problem->call;
    Upcoming upcoming = {0};
    Product product = {
        .rows = block->rows,
        .depth = min64(plan->block_k, end - k),
        .b_streams = plan->b_streams,
        .cols_ahead = plan->cols_ahead,
        .c_streams = plan->c_streams,
        .upcoming = &upcoming,
    };
    const bool is_last = k + product.depth == end;
    const bool finishes = !plan->direct && plan->part_k == 0 && is_last && set == call->b_count - 1;
    Bricks bricks = {0};
    Matrix b = {0};
    if (!plan->coding)
        b = factor_from(plan, &plan->b, set, block->entry, block->col, k);
    if (plan->rows)
        gather_a(worker, block, set, k, &product);
    else
        take_a(worker, factor_from(plan, &plan->a, set, block->entry, block->row, k), &product);
    Packing part = {.entry = block->entry,
                    .row = block->row,
                    .k = k,
                    .rows = block->rows,
                    .depth = product.depth};
    if (plan->a.scales[set] && !plan->rows)
        scale_packed(plan, &worker->a, plan->a.scales[set], part, 0);
    if (plan->coding) {
        bricks_arrange_a(plan, &product);
        worker->a.source.data = NULL;
    }
    const Matrix a = {(char *)product.a, product.a_row, product.a_step, plan->kernels->real};

    Block strip = {.entry = block->entry};
    for (strip.col = 0; strip.col < block->cols; strip.col += plan->l2_cols) {
        strip.cols = min64(plan->l2_cols, block->cols - strip.col);
        product.cols = strip.cols;
        part.row = block->col + strip.col;
        if (plan->coding) {
            bricks = bricks_from(plan, set, block->entry, part.row, k);
            take_bricks(worker, &bricks, &product);
        } else {
            take_b(worker, matrix_from(b, strip.col, 0), &product);
        }
        part.rows = strip.cols;
        if (plan->b.scales[set])
            scale_packed(plan, &worker->b, plan->b.scales[set], part,
                         plan->along_k ? 0 : panel_width(plan));
        if (plan->prefetches_b)
            upcoming = next_group(plan, block, b, strip.col, k);
        for (strip.row = 0; strip.row < block->rows; strip.row += plan->strip_rows) {
            strip.rows = min64(plan->strip_rows, block->rows - strip.row);
            product.rows = strip.rows;
            product.a = matrix_from(a, strip.row, 0).data;
            multiply(worker, &product, &bricks, strip_sums(worker, set, &strip), k > first);
            if (plan->coding && is_last)
                bricks_drop_columns(&bricks, &product);
            if (finishes) {
                Matrix sums[2] = {strip_sums(worker, 0, &strip), strip_sums(worker, set, &strip)};
                epilogue_run(&worker->epilogue, &strip, sums);
            }
        }
    }
}

// With no k there is still one slice, of zeros.
static void run_slices(Worker *worker, const Block *block, int64_t first, int64_t end) {
    const Plan *plan = worker->plan;
    for (int64_t k = first; k == first || k < end; k += plan->block_k)
        for (int set = 0; set < plan->problem->call.b_count; set++)
            run_slice(worker, block, set, first, k, end);
}

void worker_run(Worker *worker, const Block *block) {
    const Plan *plan = worker->plan;
    const Call *call = &plan->problem->call;
    if (plan->direct)
        worker->sums[0] = block_matrix(plan, call_output(call, 0), block);
    else
        epilogue_begin(&worker->epilogue, block);
    run_slices(worker, block, 0, call->k);
}

int64_t worker_part_bytes(const Plan *plan) {
    return plan->problem->call.b_count * plan->block_rows * row_length(plan, plan->block_cols) *
           real_size(plan);
}

static void point_at_part(Worker *worker, char *part) {
    const int sets = worker->plan->problem->call.b_count;
    for (int set = 0; set < sets; set++)
        worker->sums[set].data = part + set * worker_part_bytes(worker->plan) / sets;
}

void worker_run_part(Worker *worker, int64_t number, char *parts) {
    const Plan *plan = worker->plan;
    const int64_t first = number * plan->part_k;
    point_at_part(worker, parts + number * worker_part_bytes(plan));
    run_slices(worker, &(Block){.rows = plan->a.count, .cols = plan->b.count}, first,
               min64(first + plan->part_k, plan->problem->call.k));
}

void worker_join_parts(Worker *worker, const Block *block, char *parts) {
    const Plan *plan = worker->plan;
    const int64_t count = worker_part_bytes(plan) / real_size(plan);
    for (int64_t later = count; later < plan_tasks(plan) * count; later += count) {
        for (int64_t i = 0; i < count; i++) {
            if (plan->integers)
                ((uint32_t *)parts)[i] += ((uint32_t *)parts)[later + i];
            else if (plan->kernels->real == TW_F64)
                ((double *)parts)[i] += ((double *)parts)[later + i];
            else
                ((float *)parts)[i] += ((float *)parts)[later + i];
        }
    }
    point_at_part(worker, parts);
    const Matrix sums[] = {worker->sums[0], worker->sums[plan->problem->call.b_count - 1]};
    epilogue_begin(&worker->epilogue, block);
    epilogue_run(&worker->epilogue, block, sums);
}

static Matrix moved(Matrix matrix, int64_t bytes) {
    matrix.data += bytes;
    return matrix;
}

void worker_run_whole(Worker *worker, int64_t entry, int64_t end) {
    const Plan *plan = worker->plan;
    const Call *call = &plan->problem->call;
    const View *out = call_output(call, 0);
    int64_t a_step = plan->a.views[0]->batch[0] * dtype_size(plan->a.dtype);
    int64_t b_step = plan->b.views[0]->batch[0] * dtype_size(plan->b.dtype);
    int64_t c_step = out->batch[0] * real_size(plan);
    Upcoming upcoming = {0};
    Product product = {
        .rows = plan->a.count,
        .cols = plan->b.count,
        .depth = call->k,
        .b_streams = plan->b_streams,
        .cols_ahead = plan->cols_ahead,
        .c_streams = plan->c_streams,
        .upcoming = &upcoming,
    };
    while (entry < end) {
        // Entries along the innermost batch dimension are a constant step apart.
        int64_t count = min64(end - entry, call->batch[0] - entry % call->batch[0]);
        Matrix a = factor_from(plan, &plan->a, 0, entry, 0, 0);
        Matrix b = factor_from(plan, &plan->b, 0, entry, 0, 0);
        Matrix c = block_matrix(plan, out, &(Block){.entry = entry});
        for (int64_t i = 0; i < count; i++) {
            take_a(worker, moved(a, i * a_step), &product);
            take_b(worker, moved(b, i * b_step), &product);
            if (plan->prefetches_entries && i + 1 < count)
                upcoming = upcoming_rows(moved(b, (i + 1) * b_step), product.cols, product.depth);
            multiply(worker, &product, NULL, moved(c, i * c_step), false);
        }
        entry += count;
    }
}
