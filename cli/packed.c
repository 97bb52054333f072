// Describes, makes up and packs a job's quantised weights.
#include "cli/packed.h"

#include "cli/device.h"
#include "cli/random.h"
#include "cli/status.h"
#include "cli/values.h"

#include <math.h>
#include <string.h>

static bool has_format(const Request *request, const char *format) {
    return strcmp(request->packed, format) == 0;
}

tw_dtype packed_codes_dtype(const Request *request) {
    return has_format(request, "s8") ? TW_S8 : has_format(request, "e4m3") ? TW_E4M3 : TW_U8;
}

bool packed_zero_is_number(const Request *request, double *zero) {
    *zero = 0;
    return !request->zeros[0] || value_read_number(request->zeros[0], zero);
}

tw_status packed_describe_zeros(Job *job, tw_error *error) {
    const char *given = job->request->zeros[0];
    double number = 0;
    if (packed_zero_is_number(job->request, &number))
        return TW_OK;
    const tw_dtype dtype = number_type_find(given, strlen(given));
    if (!dtype)
        return WRONG_CALL(error, "without .npy files, --b-zero takes a number or a dtype, not '%s'",
                          given);
    for (int i = 0; i < job->b_count; i++) {
        job->zeros[i].array = job->extras[EXTRA_B_SCALE + i].array;
        job->zeros[i].array.dtype = dtype;
    }
    return TW_OK;
}

tw_status packed_fill_random(Job *job, uint64_t *random, tw_error *error) {
    for (int i = 0; i < job->b_count; i++) {
        Array *codes = &job->b[i].array;
        Array *zeros = &job->zeros[i].array;
        for (int64_t j = 0; codes->dtype == TW_U8 && j < codes->count; j++)
            codes->data[j] &= 15;
        if (zeros->dtype)
            TRY(array_allocate(zeros, error));
        for (int64_t j = 0; zeros->dtype && j < zeros->count; j++)
            array_set(zeros, j, 15 * random_uniform(random));
    }
    return TW_OK;
}

tw_status packed_bind(Job *job, tw_error *error) {
    const Request *request = job->request;
    for (int i = 0; i < job->b_count; i++) {
        tw_weights *weights = &job->weights[i];
        *weights = (tw_weights){sizeof *weights,
                                request->packed,
                                &job->b[i].tensor,
                                operand_tensor(&job->extras[EXTRA_B_SCALE + i]),
                                operand_tensor(&job->zeros[i]),
                                .stream = NULL};
        memcpy(weights->block, request->blocks[1].sides, sizeof weights->block);
        packed_zero_is_number(request, &weights->zero_value);
        job->packed[i].tensor.data = NULL;
        TRY(tw_pack(weights, &job->packed[i].tensor, error));
    }
    job->call.b = &job->packed[0].tensor;
    job->call.b2 = job->b_count > 1 ? &job->packed[1].tensor : NULL;
    job->call.b_scale = job->call.b2_scale = NULL;
    memset(job->call.b_block, 0, sizeof job->call.b_block);
    return TW_OK;
}

tw_status packed_fill(Job *job, tw_error *error) {
    for (int i = 0; i < job->b_count && !job->packed[i].tensor.data; i++) {
        Operand *packed = &job->packed[i];
        packed->array = (Array){.dtype = TW_U8, .count = (int64_t)tw_packed_size(&packed->tensor)};
        if (packed->tensor.device == TW_CPU)
            TRY(array_allocate(&packed->array, error));
        else
            TRY(device_allocate(array_bytes(&packed->array), &packed->gpu_copy, error));
        packed->tensor.data = packed->array.data ? packed->array.data : packed->gpu_copy;
        TRY(tw_pack(&job->weights[i], &packed->tensor, error));
    }
    return TW_OK;
}

double packed_code_value(const Request *request, double held) {
    static const double E2M1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const int code = (int)fmin(fmax(held, 0), 15);
    return !has_format(request, "e2m1") ? held : code < 8 ? E2M1[code] : -E2M1[code - 8];
}
