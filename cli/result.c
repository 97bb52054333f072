// Describes the main result. The library usually does, but not one that is scattered to or padded.
#include "cli/result.h"

#include "cli/status.h"

#include <string.h>

// A cast chooses the dtype, which the listing shows as in "_result[m,n] = %3, as f16".
static tw_dtype dtype_of_result(const Job *job, const char *listing) {
    static const char CAST[] = ", as ";
    if (job->request->out_dtype)
        return job->request->out_dtype;
    const char *line = strstr(listing, "store:\n") + strlen("store:\n");
    const char *end = line + strcspn(line, "\n");
    const char *cast = strstr(line, CAST);
    if (!cast || cast > end)
        return NUMBER_TYPES[job->a.array.dtype].result;
    cast += strlen(CAST);
    return number_type_find(cast, (size_t)(end - cast));
}

static int64_t size_from_end(const Array *array, int back) {
    return back <= array->rank ? array->shape[array->rank - back] : 1;
}

static void shape_result(const Job *job, Array *out) {
    const Request *request = job->request;
    const Array *a = &job->a.array;
    const Array *b = &job->b[0].array;
    const Array *offsets = job_extra(job, EXTRA_OFFSETS);
    // Groups along K are the result's batch. Groups of rows lie end to end, and leave it none.
    if (offsets && b->rank == 2)
        out->shape[out->rank++] = offsets->count;
    for (int back = a->rank > b->rank ? a->rank : b->rank; !offsets && back > 2; back--)
        out->shape[out->rank++] = size_from_end(size_from_end(a, back) == 1 ? b : a, back);
    out->shape[out->rank++] = request->scatter != UNSET ? request->scatter : request->m.max;
    if (b->rank > 1)
        out->shape[out->rank++] = size_from_end(b, 1);
}

tw_status result_describe(Job *job, tw_error *error) {
    char *listing = NULL;
    Array out = {0};
    // This also refuses factors that have no product.
    TRY(job_list_epilogue(job, &listing, error));
    out.dtype = dtype_of_result(job, listing);
    tw_free(listing);
    if (job->first_output > 0)
        return WRONG_CALL(error, "the epilogue has no main result to scatter or to lay out");
    shape_result(job, &out);
    if (!array_lay_out(&out, ORDER_ROWS))
        return WRONG_CALL(error, "those sizes make a result that no memory could hold");
    job->outputs[0].array = out;
    return TW_OK;
}
