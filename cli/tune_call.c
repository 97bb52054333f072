// Describes a row of a shapes file as a call, with its strides, and has the library tune that.
#include "cli/tune_call.h"

#include "cli/result.h"
#include "cli/sizes.h"
#include "cli/status.h"

#include <inttypes.h>

// The last two dimensions of `array` are a matrix.
static tw_status restride(Array *array, bool by_columns, int64_t pitch, bool shared,
                          const char *column, tw_error *error) {
    const int outer = array->rank - (by_columns ? 1 : 2);
    const int inner = array->rank - (by_columns ? 2 : 1);
    const int64_t length = array->shape[inner];
    const int64_t stride = pitch > 0 ? pitch : length;
    int64_t entry = 0;
    if (stride < length || __builtin_mul_overflow(stride, array->shape[outer], &entry))
        return WRONG_CALL(error, "%s is %" PRId64 ", which does not suit rows of %" PRId64, column,
                          pitch, length);
    array->strides[inner] = 1;
    array->strides[outer] = stride;
    if (array->rank > 2)
        array->strides[0] = shared ? 0 : entry;
    return TW_OK;
}

// The library makes a result dense and row-major, so any other has to be described to it.
static tw_status restride_result(const Shape *shape, Job *job, tw_error *error) {
    if (!shape->out_by_columns && shape->pitches[2].max == 0 && !shape->unaligned[2])
        return TW_OK;
    TRY(result_describe(job, error));
    return restride(&job->outputs[0].array, shape->out_by_columns, shape->pitches[2].max, false,
                    "ldd", error);
}

// A batch that shares a factor shares its scale.
static void share_scales(const Shape *shape, Job *job) {
    for (Extra extra = EXTRA_A_SCALE; extra < EXTRA_COUNT; extra++) {
        Array *scale = &job->extras[extra].array;
        if (scale->rank > 2 && shape->shared[extra > EXTRA_A_SCALE])
            scale->strides[0] = 0;
    }
}

// The tuner reads no operand, but it aligns its own as their addresses are.
static void misalign(Operand *operand) {
    operand->tensor.data = (void *)(uintptr_t)number_size(operand->array.dtype);
}

static tw_status describe(const Shape *shape, Job *job, tw_error *error) {
    const Request *request = &shape->request;
    TRY(job_describe(job, job_largest_sizes(request), error));
    TRY(restride(&job->a.array, request->layout[0] == 't', shape->pitches[0].max, shape->shared[0],
                 "lda", error));
    for (int i = 0; i < job->b_count; i++)
        TRY(restride(&job->b[i].array, request->layout[1] == 't', shape->pitches[1].max,
                     shape->shared[1], "ldb", error));
    share_scales(shape, job);
    TRY(restride_result(shape, job, error));
    TRY(job_bind(job, request->device, error));
    // A batch shares a packed weight by having only one.
    for (int i = 0; request->packed && shape->shared[1] && i < job->b_count; i++) {
        tw_tensor *packed = &job->packed[i].tensor;
        packed->shape += packed->rank - 2;
        packed->rank = 2;
    }
    Operand *const matrices[] = {&job->a, &job->b[0], &job->outputs[0]};
    for (size_t i = 0; i < COUNT(shape->unaligned); i++)
        if (shape->unaligned[i])
            misalign(matrices[i]);
    return TW_OK;
}

tw_status tune_shape(const Shape *shape, tw_tuning *tuning, tw_error *error) {
    Job *job = NULL;
    tw_status status = job_create(&shape->request, &job, error);
    if (status == TW_OK)
        status = describe(shape, job, error);
    if (status == TW_OK)
        status = tw_tune(&job->call, &shape->request.options, tuning, error);
    job_destroy(job);
    return status;
}
