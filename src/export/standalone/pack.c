// Packs weights on the host, in the one coding that the export's kernels take.
#include "device/packed/pack.h"

#include "export/standalone/standalone.h"

#include <string.h>

static const char *export_begin_job(int coding, const ExportWeights *weights, PackJob *job) {
    const double most_weights = 1e17;
    *job = (PackJob){coding_from(coding), weights->count ? weights->count : 1, weights->k,
                     weights->n, .packed = NULL};
    if (job->entries < 0 || job->k < 0 || job->n < 0 ||
        (double)job->entries * ((double)job->k + BRICK_K) * ((double)job->n + BRICK_N) >
            most_weights)
        return "the weights' count, k or n is negative, or too large for any memory";
    return NULL;
}

size_t export_packed_size(int coding, const ExportWeights *weights) {
    PackJob job;
    return export_begin_job(coding, weights, &job) ? 0 : (size_t)job_bytes(&job);
}

// The shift of a block's side, or -1 unless it is a power of two from 2^least up.
static int export_block_shift(int64_t side, int least) {
    int shift = least;
    while (shift < WHOLE_SHIFT && (int64_t)1 << shift < side)
        shift++;
    return side == 0 || side == (int64_t)1 << shift ? shift : -1;
}

static Part export_part(const PackJob *job, const ExportPart *given, int dtype, int k_shift,
                        int n_shift) {
    const int64_t size = stored_size(dtype);
    const int64_t row = block_count_of(job->n, n_shift);
    const int64_t dense[] = {block_count_of(job->k, k_shift) * row, row, 1};
    const int64_t *strides =
        given->strides[0] || given->strides[1] || given->strides[2] ? given->strides : dense;
    return (Part){(char *)given->data,
                  strides[0] * size,
                  strides[1] * size,
                  strides[2] * size,
                  0,
                  dtype,
                  k_shift,
                  n_shift};
}

const char *export_pack(int coding, const ExportWeights *weights, void *packed) {
    PackJob job;
    const char *refusal = export_begin_job(coding, weights, &job);
    if (refusal || job_bytes(&job) == 0)
        return refusal;
    const Coding c = job.coding;
    const int k_shift = export_block_shift(weights->block[0], c.k_shift);
    const int n_shift = export_block_shift(weights->block[1], c.n_shift);
    if (k_shift < 0 || n_shift < 0)
        return "block's sides must be 0, or powers of two no smaller than the exported ones";
    if (!packed || (uintptr_t)packed % VECTOR_BYTES != 0)
        return "'packed' must be memory that is aligned to 16 bytes";
    if (job.k > 0 && (!weights->parts[PART_CODES].data || !weights->parts[PART_SCALES].data))
        return "codes.data or scale.data is NULL";
    if (job.k > 0 && !weights->parts[PART_ZEROS].data != !c.zero_dtype)
        return c.zero_dtype ? "zero.data is NULL"
                            : "zero.data is set, but the export has its own zero point";
    const bool has_one_zero = c.zero_dtype && c.zero;
    job.packed = packed;
    job.parts[PART_CODES] = export_part(&job, &weights->parts[PART_CODES], U8, 0, 0);
    job.parts[PART_SCALES] =
        export_part(&job, &weights->parts[PART_SCALES], c.scale_dtype, k_shift, n_shift);
    job.parts[PART_ZEROS] =
        export_part(&job, &weights->parts[PART_ZEROS], c.zero_dtype,
                    has_one_zero ? WHOLE_SHIFT : k_shift, has_one_zero ? WHOLE_SHIFT : n_shift);
    job.parts[PART_ZEROS].value = c.zero - code_bias(c);
    memset(packed, 0, (size_t)job_bytes(&job));
    for (int64_t i = 0; i < job.entries * job_courses(&job) * BRICK_N; i++)
        if (pack_column(&job, i))
            return "codes has a value out of range: each byte holds one code of 4 bits, from 0 to "
                   "15";
    return NULL;
}
