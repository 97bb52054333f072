// Makes up a job's inputs from -m, -n, -k and their kin: their shapes, dtypes and random values.
#include "cli/sizes.h"

#include "cli/packed.h"
#include "cli/random.h"
#include "cli/result.h"
#include "cli/routing.h"
#include "cli/status.h"
#include "cli/values.h"

Sizes job_smallest_sizes(const Request *request) {
    return (Sizes){request_batch(request).min, request->m.min, request->n.min, request->k.min};
}

Sizes job_largest_sizes(const Request *request) {
    return (Sizes){request_batch(request).max, request->m.max, request->n.max, request->k.max};
}

// Leaves out any dimension that is UNSET.
static tw_status describe_array(Array *array, tw_dtype dtype, const int64_t shape[3], char layout,
                                tw_error *error) {
    *array = (Array){.dtype = dtype};
    for (int i = 0; i < 3; i++) {
        if (shape[i] != UNSET)
            array->shape[array->rank++] = shape[i];
    }
    if (!array_lay_out(array, layout == 't' ? ORDER_TRANSPOSED : ORDER_ROWS))
        return WRONG_CALL(error, "those sizes make an array that no memory could hold");
    return TW_OK;
}

// As a model would have them: in the inputs' dtype, unless that is an 8-bit one.
static tw_dtype operand_dtype(tw_dtype input) {
    if (number_size(input) > 1)
        return input;
    return number_is_integer(input) ? TW_F32 : TW_BF16;
}

static tw_status describe_input(const Job *job, Operand *input, Sizes sizes, uint64_t *random,
                                tw_error *error) {
    const char *given = request_argument(job->request, input->name);
    if (given && (input->axes || !value_read_number(given, &input->value)))
        return WRONG_CALL(error,
                          "--arg %s: without .npy files, only a scalar can be given, as a number",
                          input->name);
    const tw_dtype own = request_operand_dtype(job->request, input->name);
    if (!input->axes) {
        // From 0.5 to 1.5, which serves as a scale, a divisor or an offset.
        if (!given)
            input->value = 0.5 + (double)(random_bits(random) % 1024) / 1024;
        input->array = (Array){.dtype = own, .count = 1};
        return TW_OK;
    }
    bool has_m = input->axes & TW_AXIS_M;
    bool has_n = input->axes & TW_AXIS_N;
    // A batch shares its vectors, but each group has its own bias[n], as an expert does.
    const Ragged ragged = request_ragged(job->request);
    const bool is_batched = has_n && (has_m ? ragged != RAGGED_M : ragged != RAGGED_NONE);
    const int64_t columns = ((sizes.n - 1) >> input->shift) + 1;
    const int64_t shape[] = {is_batched ? sizes.batch : UNSET, has_m ? sizes.m : UNSET,
                             has_n ? columns : UNSET};
    return describe_array(&input->array, own ? own : operand_dtype(job->a.array.dtype), shape, 'n',
                          error);
}

static tw_status describe_indices(Job *job, Sizes sizes, tw_error *error) {
    for (Extra extra = 0; extra < EXTRA_A_SCALE; extra++) {
        const tw_dtype own = job_extra_dtype(job, extra);
        const int64_t shape[] = {UNSET, UNSET, extra == EXTRA_OFFSETS ? sizes.batch : sizes.m};
        if (request_has_extra(job->request, extra))
            TRY(describe_array(&job->extras[extra].array, own ? own : TW_S32, shape, 'n', error));
    }
    return TW_OK;
}

// A scale lies as its factor does, which is how a checkpoint has it.
static tw_status describe_scale(Job *job, int factor, tw_error *error) {
    const Request *request = job->request;
    const Extra extra = EXTRA_A_SCALE + factor;
    const tw_dtype own = job_extra_dtype(job, extra);
    if (request->extra_dtypes[extra] && !job_wants_extra(job, extra))
        return WRONG_CALL(error, "%s is a scale's dtype, so it needs %c_block%s",
                          EXTRA_NAMES[extra], factor == 0 ? 'a' : 'b',
                          factor == 2 ? " and acc2" : "");
    if (!job_wants_extra(job, extra))
        return TW_OK;
    const Array *scaled = &job_factor(job, factor)->array;
    int64_t shape[] = {scaled->rank > 2 ? scaled->shape[0] : UNSET, 0, 0};
    for (int i = 0; i < 2; i++) {
        const int64_t size = scaled->shape[scaled->rank - 2 + i];
        const int64_t side = request->blocks[factor > 0].sides[i];
        shape[1 + i] = size / side + (size % side != 0);
    }
    return describe_array(&job->extras[extra].array, own ? own : TW_F32, shape,
                          request->layout[factor > 0], error);
}

tw_status job_describe(Job *job, Sizes sizes, tw_error *error) {
    const Request *request = job->request;
    tw_dtype a_dtype = request_dtype(request, 0);
    tw_dtype b_dtype = request->packed ? packed_codes_dtype(request) : request_dtype(request, 1);
    if (request->packed && !request->blocks[1].text)
        return WRONG_CALL(error, "--packed needs the blocks of its scales, as in --b-block 128x1");
    TRY(request_check_routing(request, error));
    // Groups lie end to end along the size that they cut, so whatever has that size has no batch.
    const Ragged ragged = request_ragged(request);
    const int64_t a_shape[] = {ragged ? UNSET : sizes.batch,
                               request->gather != UNSET ? request->gather : sizes.m, sizes.k};
    const int64_t b_shape[] = {ragged == RAGGED_K ? UNSET : sizes.batch, sizes.k, sizes.n};
    TRY(describe_array(&job->a.array, a_dtype, a_shape, request->layout[0], error));
    for (int i = 0; i < job->b_count; i++)
        TRY(describe_array(&job->b[i].array, b_dtype, b_shape, request->layout[1], error));
    uint64_t random = request->seed;
    for (int i = 0; i < job->input_count; i++)
        TRY(describe_input(job, &job->inputs[i], sizes, &random, error));
    TRY(describe_indices(job, sizes, error));
    for (int factor = 0; factor < EXTRA_COUNT - EXTRA_A_SCALE; factor++)
        TRY(describe_scale(job, factor, error));
    TRY(packed_describe_zeros(job, error));
    return request->scatter != UNSET ? result_describe(job, error) : TW_OK;
}

static tw_status fill_operands(Operand *operands, int count, uint64_t *random, tw_error *error) {
    for (int i = 0; i < count; i++) {
        if (!operands[i].array.dtype)
            continue;
        if (operands[i].array.rank == 0) {
            TRY(operand_hold_value(&operands[i], operands[i].array.dtype, error));
            continue;
        }
        TRY(array_allocate(&operands[i].array, error));
        random_fill(&operands[i].array, random);
    }
    return TW_OK;
}

tw_status job_fill_random(Job *job, tw_error *error) {
    uint64_t random = job->request->seed;
    TRY(fill_operands(&job->a, 1, &random, error));
    TRY(fill_operands(job->b, job->b_count, &random, error));
    TRY(fill_operands(job->inputs, job->input_count, &random, error));
    for (Extra extra = EXTRA_A_SCALE; extra < EXTRA_COUNT; extra++) {
        if (!job_extra(job, extra))
            continue;
        TRY(array_allocate(&job->extras[extra].array, error));
        random_fill_scales(&job->extras[extra].array, &random);
    }
    if (job->request->packed)
        TRY(packed_fill_random(job, &random, error));
    if (job->outputs[0].array.dtype)
        TRY(array_allocate_filled(&job->outputs[0].array, UNWRITTEN, error));
    return routing_fill(job, error);
}

tw_status job_create_without_data(const Request *request, Job **created, tw_error *error) {
    TRY(job_create(request, created, error));
    TRY(job_describe(*created, job_largest_sizes(request), error));
    return job_bind(*created, request->device, error);
}
