// Checks quantised weights, chooses their coding, and describes the jobs that pack and unpack them.
#include "problem/packed.h"

#include "problem/binding.h"
#include "problem/blocks.h"
#include "problem/overlap.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const CODE_FORMAT_NAMES[CODES_COUNT] = {"u4", "e2m1", "s8", "e4m3"};

static const char *const PART_NAMES[PART_COUNT] = {"codes", "scale", "zero"};

tw_dtype codes_dtype(Coding coding) {
    return coding.format == CODES_S8 ? TW_S8 : coding.format == CODES_E4M3 ? TW_E4M3 : TW_U8;
}

void coding_describe(Coding c, Text *text) {
    text_printf(text, "%s, with a scale in %s for each %dx%d, and ", CODE_FORMAT_NAMES[c.format],
                DTYPES[c.scale_dtype].name, 1 << c.k_shift, 1 << c.n_shift);
    if (c.zero_dtype)
        text_printf(text, "%s in %s", c.zero ? "one zero point" : "as many zero points",
                    DTYPES[c.zero_dtype].name);
    else
        text_printf(text, "the zero point %d", c.zero - code_bias(c));
}

// ---- The packed tensor ----

static bool is_stored_float(int dtype) {
    return dtype > TW_F64 && dtype < DTYPE_COUNT && !dtype_is_integer(dtype);
}

static tw_dtype whole_zero_dtype(Coding coding) {
    return coding.format == CODES_U4 ? TW_U8 : TW_S8;
}

// A caller can put any number in a tensor's dtype, and the kernels trust their coding.
static bool is_valid_coding(tw_dtype dtype) {
    const Coding c = coding_from(dtype);
    const bool has_zeros = is_stored_float(c.zero_dtype) || c.zero_dtype == whole_zero_dtype(c);
    return coding_number(c) == dtype && is_stored_float(c.scale_dtype) &&
           c.k_shift >= LEAST_RUN_SHIFT && c.n_shift <= BRICK_N_SHIFT &&
           (c.zero_dtype ? has_zeros && c.zero <= 1 : codes_are_whole(c) || c.zero == 0);
}

tw_status packed_as_bytes(const tw_tensor *packed, const char *name, PackedBytes *bytes,
                          tw_error *error) {
    const int rank = packed->rank;
    if (!is_valid_coding(packed->dtype) || rank < 2 || rank > MOST_PACKED_RANK || packed->strides)
        return FAIL(error, TW_ERROR_TYPE,
                    "'%s' is not a packed weight as tw_pack of this version describes one", name);
    bytes->tensor = *packed;
    bytes->tensor.dtype = TW_U8;
    TRY(tensor_check(&bytes->tensor, name, &bytes->extent, error));
    const int64_t k = packed->shape[rank - 2];
    const int64_t courses = ceil_div(packed->shape[rank - 1], BRICK_N);
    const int64_t entries = rank > 2 ? packed->shape[0] : 1;
    if ((double)course_bricks(k) * (double)max64(courses, 1) >
        (double)MAX_TENSOR_BYTES / SHEET_BYTES / 4)
        return FAIL(error, TW_ERROR_VALUE, "'%s' is too large to pack: its shape is %s", name,
                    phrase_shape(packed->shape, rank).text);
    const int64_t course = course_bytes(coding_from(packed->dtype), k);
    memcpy(bytes->shape, (const int64_t[]){entries, course, courses}, sizeof bytes->shape);
    memcpy(bytes->strides, (const int64_t[]){course * courses, 1, course}, sizeof bytes->strides);
    bytes->tensor.shape = bytes->shape + MOST_PACKED_RANK - rank;
    bytes->tensor.strides = bytes->strides + MOST_PACKED_RANK - rank;
    return tensor_check(&bytes->tensor, name, &bytes->extent, error);
}

tw_status packed_check_data(const PackedBytes *bytes, const char *name, tw_error *error) {
    if ((uintptr_t)bytes->tensor.data % VECTOR_BYTES != 0)
        return FAIL(error, TW_ERROR_VALUE,
                    "'%s' is packed, so its data must be aligned to 16 bytes", name);
    return tensor_check_data(&bytes->tensor, name, bytes->extent, error);
}

static PackJob job_for(const tw_tensor *packed) {
    return (PackJob){.coding = coding_from(packed->dtype),
                     .entries = packed->rank > 2 ? packed->shape[0] : 1,
                     .k = packed->shape[packed->rank - 2],
                     .n = packed->shape[packed->rank - 1],
                     .packed = packed->data};
}

// ---- Its parts ----

// `shifts` are those of its blocks, along K and along N.
static Part part_of(const tw_tensor *tensor, const int *shifts) {
    int64_t strides[MOST_PACKED_RANK] = {0};
    int64_t dense = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        const int64_t stride = tensor->strides ? tensor->strides[i] : dense;
        if (tensor->shape[i] > 1)
            strides[i + MOST_PACKED_RANK - tensor->rank] = stride * dtype_size(tensor->dtype);
        dense *= tensor->shape[i];
    }
    return (Part){tensor->data,  strides[0], strides[1], strides[2], 0,
                  tensor->dtype, shifts[0],  shifts[1]};
}

// Checks a tensor that is read or written while `packed` is written or read.
static tw_status check_beside(const tw_tensor *tensor, const char *name, const tw_tensor *packed,
                              tw_error *error) {
    PackedBytes bytes;
    Extent extent;
    TRY(packed_as_bytes(packed, "packed", &bytes, error));
    TRY(packed_check_data(&bytes, "packed", error));
    TRY(tensor_check(tensor, name, &extent, error));
    TRY(tensor_check_data(tensor, name, extent, error));
    if (extents_meet(extent, bytes.extent))
        return FAIL(error, TW_ERROR_VALUE, "'%s' overlaps the packed weight", name);
    return TW_OK;
}

static tw_status check_part(const tw_tensor *tensor, const char *name, int device,
                            tw_error *error) {
    Extent extent;
    TRY(tensor_check(tensor, name, &extent, error));
    if (tensor->device != device || device < 0)
        return FAIL(error, TW_ERROR_VALUE, "'%s' is on %s, but the weight is on %s", name,
                    phrase_device(tensor->device).text, phrase_device(device).text);
    return TW_OK;
}

// ---- Packing ----

static tw_status read_codes(const tw_weights *weights, Coding *coding, tw_error *error) {
    const tw_tensor *codes = weights->codes;
    const char *format = weights->format ? weights->format : "";
    while (coding->format < CODES_COUNT && strcmp(format, CODE_FORMAT_NAMES[coding->format]) != 0)
        coding->format++;
    if (coding->format == CODES_COUNT)
        return FAIL(error, TW_ERROR_VALUE, "'format' is '%.40s', but must be u4, e2m1, s8 or e4m3",
                    format);
    if (!codes)
        return FAIL(error, TW_ERROR_TYPE, "missing operand 'codes'");
    TRY(check_part(codes, "codes", codes->device, error));
    if (codes->dtype != codes_dtype(*coding))
        return FAIL(error, TW_ERROR_TYPE, "'codes' is %s, but for the format %s it must be %s%s",
                    DTYPES[codes->dtype].name, format, DTYPES[codes_dtype(*coding)].name,
                    code_bits(*coding) == 4 ? ", with one code in each byte" : "");
    if (codes->rank < 2 || codes->rank > MOST_PACKED_RANK)
        return FAIL(error, TW_ERROR_VALUE, "'codes' has shape %s, but must be (K, N) or (G, K, N)",
                    phrase_shape(codes->shape, codes->rank).text);
    return TW_OK;
}

// f64 would double the bytes of a scale, for bits that no product keeps.
static tw_dtype stored_dtype(tw_dtype given) {
    return given == TW_F64 ? TW_F32 : given;
}

static tw_status read_scale(const tw_weights *weights, Coding *coding, int *shifts,
                            tw_error *error) {
    const tw_tensor *scale = weights->scale;
    if (!scale && (weights->zero || weights->block[0] || weights->block[1]))
        return FAIL(error, TW_ERROR_TYPE, "'%s' is given, but 'scale' is missing",
                    weights->zero ? "zero" : "block");
    if (scale) {
        const Blocked blocked = {"codes", weights->codes, "scale",         scale,
                                 "block", weights->block, LEAST_RUN_SHIFT, false};
        TRY(check_part(scale, "scale", weights->codes->device, error));
        TRY(scale_check_dtype(scale, "scale", error));
        TRY(blocks_find(&blocked, shifts, error));
    }
    coding->scale_dtype = scale ? stored_dtype(scale->dtype) : TW_F32;
    coding->k_shift = smaller(shifts[0], BRICK_K_SHIFT);
    coding->n_shift = smaller(shifts[1], BRICK_N_SHIFT);
    return TW_OK;
}

static tw_status read_zero(const tw_weights *weights, Coding *coding, tw_error *error) {
    const tw_tensor *zero = weights->zero;
    const double biased = weights->zero_value + code_bias(*coding);
    if (!zero) {
        const bool is_code = biased == floor(biased) &&
                             biased - code_bias(*coding) == weights->zero_value && biased >= 0 &&
                             biased <= (codes_are_whole(*coding) ? UINT8_MAX : 0);
        coding->zero_dtype = is_code ? 0 : TW_F32;
        coding->zero = is_code ? (int)biased : 1;
        return TW_OK;
    }
    TRY(check_part(zero, "zero", weights->codes->device, error));
    if (weights->zero_value != 0)
        return FAIL(error, TW_ERROR_TYPE, "'zero' and 'zero_value' are both given");
    if (!tensor_shapes_are_equal(zero, weights->scale))
        return FAIL(error, TW_ERROR_VALUE,
                    "'zero' has shape %s, but must be a number or have the shape of 'scale', %s",
                    phrase_shape(zero->shape, zero->rank).text,
                    phrase_shape(weights->scale->shape, weights->scale->rank).text);
    coding->zero_dtype =
        dtype_is_integer(zero->dtype) ? whole_zero_dtype(*coding) : stored_dtype(zero->dtype);
    return TW_OK;
}

tw_status pack_bind(const tw_weights *weights, tw_tensor *packed, PackJob *job, tw_error *error) {
    Coding coding = {0};
    int shifts[] = {WHOLE_SHIFT, WHOLE_SHIFT};
    TRY(read_codes(weights, &coding, error));
    TRY(read_scale(weights, &coding, shifts, error));
    TRY(read_zero(weights, &coding, error));
    const tw_tensor *codes = weights->codes;
    const tw_tensor described = {packed->data, coding_number(coding), codes->rank, codes->shape,
                                 NULL,         codes->device};
    PackedBytes bytes;
    TRY(packed_as_bytes(&described, "codes", &bytes, error));
    *job = job_for(&described);
    job->parts[PART_SCALES].value = 1;
    job->parts[PART_ZEROS].value = weights->zero_value;
    const tw_tensor *given[PART_COUNT] = {codes, weights->scale, weights->zero};
    for (int i = 0; i < PART_COUNT && packed->data; i++) {
        if (!given[i])
            continue;
        TRY(check_beside(given[i], PART_NAMES[i], &described, error));
        job->parts[i] = part_of(given[i], i == PART_CODES ? (const int[]){0, 0} : shifts);
    }
    *packed = described;
    return TW_OK;
}

tw_status pack_check_fault(const PackJob *job, uint64_t fault, tw_error *error) {
    if (fault == 0)
        return TW_OK;
    const int64_t columns = job_courses(job) * BRICK_N;
    const int64_t index = (int64_t)(fault / FAULT_KINDS);
    const bool is_code = fault % FAULT_KINDS == FAULT_CODE;
    return FAIL(error, TW_ERROR_VALUE,
                "'%s' has a value out of range, in column %" PRId64 " of matrix %" PRId64 ": %s",
                is_code ? "codes" : "zero", index % columns, index / columns,
                is_code ? "each byte holds one code of 4 bits, from 0 to 15"
                : job->coding.zero_dtype == TW_U8 ? "with an integer dtype it is from 0 to 255"
                                                  : "with an integer dtype it is from -128 to 127");
}

// ---- Unpacking ----

static tw_status check_unpacked_dtype(Coding coding, int part, tw_dtype dtype, tw_error *error) {
    if (part == PART_WEIGHTS)
        return dtype == TW_F32 || dtype == TW_F16 || dtype == TW_BF16
                   ? TW_OK
                   : FAIL(error, TW_ERROR_TYPE, "'out' is %s, but must be f32, f16 or bf16",
                          DTYPES[dtype].name);
    const tw_dtype stored[PART_COUNT] = {codes_dtype(coding), coding.scale_dtype,
                                         coding.zero_dtype};
    if (!stored[part])
        return FAIL(error, TW_ERROR_VALUE, "the weight was packed with a number as its zero point");
    if (dtype != stored[part])
        return FAIL(error, TW_ERROR_TYPE, "'out' is %s, but the weight keeps its %s as %s",
                    DTYPES[dtype].name, PART_NAMES[part], DTYPES[stored[part]].name);
    return TW_OK;
}

tw_status unpack_bind(const tw_tensor *packed, int part, const tw_tensor *out, UnpackJob *job,
                      tw_error *error) {
    if (part < TW_UNPACK_WEIGHTS || part > TW_UNPACK_ZERO)
        return FAIL(error, TW_ERROR_VALUE, "'part' is %d, which is no TW_UNPACK_ constant", part);
    TRY(check_beside(out, "out", packed, error));
    TRY(check_part(out, "out", packed->device, error));
    *job = (UnpackJob){.from = job_for(packed),
                       .part = part == TW_UNPACK_WEIGHTS ? PART_WEIGHTS : part - 1};
    TRY(check_unpacked_dtype(job->from.coding, job->part, out->dtype, error));
    int shifts[] = {0, 0};
    const Blocked blocked = {"packed",        packed, "out", out, "", (const int64_t[]){0, 0},
                             LEAST_RUN_SHIFT, false};
    if (part >= TW_UNPACK_SCALE)
        TRY(blocks_find(&blocked, shifts, error));
    else if (!tensor_shapes_are_equal(out, packed))
        return FAIL(error, TW_ERROR_VALUE, "'out' has shape %s, but must have the weight's, %s",
                    phrase_shape(out->shape, out->rank).text,
                    phrase_shape(packed->shape, packed->rank).text);
    job->to = part_of(out, shifts);
    job->rows = out->shape[out->rank - 2];
    job->columns = out->shape[out->rank - 1];
    job->from.entries = min64(job->from.entries, out->rank > 2 ? out->shape[0] : 1);
    Extent extent;
    TRY(tensor_check(out, "out", &extent, error));
    return alias_check_output(out, extent, "out", error);
}
