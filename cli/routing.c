// Makes up uneven groups and random indices of rows, and reads them back for the check.
#include "cli/routing.h"

#include "cli/random.h"
#include "cli/status.h"

#include <math.h>

// Cutting a length at random points gives pieces that are exponentially distributed, so a few
// groups are large and many are small, as in a real model. From the second on, every eighth is
// empty, though never the last.
static double draw_share(int64_t group, int64_t groups, uint64_t *random) {
    enum { EMPTY_PERIOD = 8 };
    const bool is_empty = group % EMPTY_PERIOD == 1 && group + 1 < groups;
    return is_empty ? 0 : -log(1 - random_uniform(random));
}

static void fill_offsets(Array *ends, int64_t size, uint64_t *random) {
    uint64_t rehearsal = *random;
    double total = 0;
    for (int64_t i = 0; i < ends->count; i++)
        total += draw_share(i, ends->count, &rehearsal);
    double so_far = 0;
    for (int64_t i = 0; i < ends->count; i++) {
        so_far += draw_share(i, ends->count, random);
        array_set(ends, i, so_far / total * (double)size);
    }
}

static int64_t draw_below(int64_t limit, uint64_t *random) {
    return (int64_t)(random_bits(random) % (uint64_t)limit);
}

// Each index is from its own stretch of the result, so they differ, and they are shuffled as they
// are made. If the result has too few rows, the rest get -1, which drops them.
static void fill_out_rows(Array *rows, int64_t target, uint64_t *random) {
    for (int64_t i = 0; i < rows->count; i++) {
        const int64_t stretch = target > rows->count ? target / rows->count : 1;
        const int64_t place = draw_below(i + 1, random);
        if (place < i)
            array_set(rows, i, array_get(rows, place));
        array_set(rows, place,
                  i < target ? (double)(i * stretch + draw_below(stretch, random)) : -1);
    }
}

static int64_t whole_size(const Job *job, Ragged size) {
    const Array *a = &job->a.array;
    const Array *rows = job_extra(job, EXTRA_ROWS);
    if (size == RAGGED_K)
        return a->shape[a->rank - 1];
    return rows ? rows->count : a->shape[a->rank - 2];
}

tw_status routing_fill(Job *job, tw_error *error) {
    const Request *request = job->request;
    uint64_t random = ~request->seed; // so that it does not follow the operands' values
    for (Extra extra = 0; extra < EXTRA_A_SCALE; extra++)
        if (job_extra(job, extra))
            TRY(array_allocate(&job->extras[extra].array, error));
    fill_offsets(&job->extras[EXTRA_OFFSETS].array, whole_size(job, request_ragged(request)),
                 &random);
    Array *rows = &job->extras[EXTRA_ROWS].array;
    for (int64_t i = 0; i < rows->count; i++)
        array_set(rows, i, (double)draw_below(request->gather, &random));
    fill_out_rows(&job->extras[EXTRA_OUT_ROWS].array, request->scatter, &random);
    return TW_OK;
}

Span routing_span(const Job *job, Ragged size, int64_t entry) {
    if (request_ragged(job->request) != size)
        return (Span){0, whole_size(job, size)};
    const Array *ends = job_extra(job, EXTRA_OFFSETS);
    return (Span){entry > 0 ? (int64_t)array_get(ends, entry - 1) : 0,
                  (int64_t)array_get(ends, entry)};
}

int64_t routing_row(const Job *job, Extra extra, int64_t row) {
    const Array *rows = job_extra(job, extra);
    return rows ? (int64_t)array_get(rows, row) : row;
}
