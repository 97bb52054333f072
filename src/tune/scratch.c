// The tuner's own operands on the GPU. Only the addresses of the caller's are looked at.
#include "tune/scratch.h"

#include "base/hash.h"
#include "tune/bricks.h"
#include "tune/indices.h"
#include "tune/uniform.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_RACING_COPIES = 24,
    L2_MULTIPLE = 3,       // what the racing copies should add up to
    COPY_ALIGNMENT = 512,  // as an array library's allocator gives
    PALETTE_SIZE = 1024,   // of distinct values
    PATTERN_SIZE = 131071, // of elements, before they repeat: a prime, so that rows differ
    SMALLEST_SCALE = -6    // e4m3's least exponent
};

#define MOST_RACING_BYTES (2LL << 30)
#define PREPARING "preparing the tuner's operands"

// ---- Layout ----

static void add_dimension(Buffer *buffer, int64_t size, int64_t stride) {
    const int64_t reach = max64(size - 1, 0) * stride * dtype_size(buffer->dtype);
    buffer->bytes += llabs(reach);
    buffer->origin += max64(-reach, 0);
}

static Buffer describe(const Call *call, const View *view) {
    Buffer buffer = {.dtype = view->info.dtype};
    if (!buffer.dtype)
        return buffer;
    buffer.bytes = dtype_size(buffer.dtype);
    add_dimension(&buffer, tensor_rows(call, view->info), view->row);
    add_dimension(&buffer, tensor_cols(call, view->info), view->col);
    for (int i = 0; i < call->batch_rank; i++)
        add_dimension(&buffer, call->batch[i], view->batch[i]);
    buffer.skew = (int64_t)(((uintptr_t)view->data - (uintptr_t)buffer.origin) % L2_LINE_BYTES);
    buffer.skew -= buffer.skew % dtype_size(buffer.dtype);
    buffer.pitch = round_up(buffer.skew + buffer.bytes, COPY_ALIGNMENT);
    return buffer;
}

static int count_racing_copies(const Scratch *scratch) {
    const Call *call = &scratch->request->problem.call;
    // With fewer rows than groups, most groups are empty, and their Bs never pass through L2.
    const int64_t sparsity = call->ragged == RAGGED_M ? ceil_div(call_batches(call), call->m) : 1;
    int64_t bytes = 1;
    int64_t touched = 1;
    for (int i = 0; i < scratch->buffer_count; i++) {
        bytes += scratch->buffers[i].pitch;
        touched += scratch->buffers[i].pitch / (i > 0 && i <= call->b_count ? sparsity : 1);
    }
    const int64_t wanted = ceil_div(L2_MULTIPLE * scratch->scope->device->l2_bytes, touched);
    return (int)max64(min64(min64(wanted, MOST_RACING_COPIES), MOST_RACING_BYTES / bytes), 1);
}

// ---- Values ----

// Never 0, whose sign would depend on the order of a sum.
static double whole_number(int index) {
    static const double NUMBERS[] = {-2, -1, 1, 2};
    return NUMBERS[index % 4];
}

static double normal_number(int index) {
    return sqrt(-2 * log(uniform_at(index, 1))) * cos(2 * M_PI * uniform_at(index, 2));
}

// A scale is positive, since e8m0 has no sign. A power of two leaves every sum exact.
static double block_scale(int index, bool for_checking) {
    return for_checking ? ldexp(1, index % 3 - 1) : exp2(2 * uniform_at(index, 3) - 1);
}

// `memory` gets `bytes` of a pattern that has `first`, over and over.
static unsigned repeat(CudaStream stream, char *memory, int64_t bytes, const char *pattern,
                       int64_t first) {
    first = min64(first, bytes);
    unsigned result = cuda.cuMemcpyHtoDAsync_v2((uintptr_t)memory, pattern, (size_t)first, stream);
    if (result == 0)
        result = cuda.cuStreamSynchronize(stream);
    for (int64_t done = first; done < bytes && result == 0; done *= 2)
        result = cuda.cuMemcpyDtoDAsync_v2((uintptr_t)memory + done, (uintptr_t)memory,
                                           (size_t)min64(done, bytes - done), stream);
    return result;
}

// `memory` gets `bytes` of random picks from the palette.
static unsigned fill(CudaStream stream, char *memory, int64_t bytes, const char *palette, int size,
                     uint64_t seed) {
    const int64_t first = min64(bytes, (int64_t)PATTERN_SIZE * size);
    char *pattern = malloc((size_t)first);
    if (!pattern)
        return DRIVER_OUT_OF_MEMORY;
    for (int64_t i = 0; i < first; i += size)
        memcpy(pattern + i, palette + hash_bytes(&i, sizeof i, seed) % PALETTE_SIZE * size, size);
    const unsigned result = repeat(stream, memory, bytes, pattern, first);
    free(pattern);
    return result;
}

// Sums of such factors come to about 1, where no activation is flat enough to hide a wrong one.
static double factor_size_for(int64_t k) {
    const int exponent = -(int)lround(log2((double)max64(k, 1)) / 4) - 1;
    return ldexp(1, (int)max64(exponent, SMALLEST_SCALE));
}

static unsigned fill_bricks(const Scratch *scratch, int index) {
    const Call *call = &scratch->request->problem.call;
    const Buffer *buffer = &scratch->buffers[index];
    const Coding coding = coding_from(call_coding(call));
    const int64_t bytes = MADE_COURSES * course_bytes(coding, call->k);
    char *courses = malloc((size_t)bytes);
    unsigned result = courses ? 0 : DRIVER_OUT_OF_MEMORY;
    for (int copy = 0; copy <= scratch->racing_copies && result == 0; copy++) {
        const bool is_made =
            copy > FIRST_RACING_COPY || bricks_make(coding, call->k, factor_size_for(call->k),
                                                    copy == CHECKING_COPY, index, courses);
        result = is_made ? repeat(scratch->stream, buffer_copy(buffer, copy), buffer->bytes,
                                  courses, bytes)
                         : DRIVER_OUT_OF_MEMORY;
    }
    free(courses);
    return result;
}

static unsigned fill_input(const Scratch *scratch, int index) {
    const Call *call = &scratch->request->problem.call;
    const Buffer *buffer = &scratch->buffers[index];
    const int size = dtype_size(buffer->dtype);
    const bool is_integer = dtype_is_integer(buffer->dtype);
    const TensorRole role = call->tensors[index].info.role;
    const bool is_factor = role == TENSOR_FACTOR || role_is_part(role) || role_is_update(role);
    const bool is_block_scale = role_is_scale(role);
    const double scale = is_factor && !is_integer ? factor_size_for(call->k) : 1;
    const double integer_deviation = 32;
    char palette[PALETTE_SIZE * sizeof(double)];
    for (int i = 0; i < PALETTE_SIZE; i++)
        dtype_store(buffer->dtype, palette + i * size,
                    is_block_scale ? block_scale(i, true) : whole_number(i) * scale);
    const unsigned result =
        fill(scratch->stream, buffer->memory, buffer->pitch, palette, size, index);
    if (result != 0)
        return result;
    for (int i = 0; i < PALETTE_SIZE; i++)
        dtype_store(buffer->dtype, palette + i * size,
                    is_block_scale ? block_scale(i, false)
                                   : normal_number(i) * (is_integer ? integer_deviation : scale));
    return fill(scratch->stream, buffer->memory + buffer->pitch,
                buffer->pitch * scratch->racing_copies, palette, size, index);
}

// Every copy gets the same indices, so that each lap of a race does the same work.
static unsigned fill_indices(const Scratch *scratch, int index) {
    const Call *call = &scratch->request->problem.call;
    const Buffer *buffer = &scratch->buffers[index];
    char *indices = malloc((size_t)buffer->bytes);
    if (!indices)
        return DRIVER_OUT_OF_MEMORY;
    indices_make(call, &call->tensors[index], indices, buffer->bytes / dtype_size(buffer->dtype));
    unsigned result = 0;
    for (int copy = 0; copy <= scratch->racing_copies && result == 0; copy++)
        result = cuda.cuMemcpyHtoDAsync_v2((uintptr_t)buffer_copy(buffer, copy), indices,
                                           (size_t)buffer->bytes, scratch->stream);
    const unsigned waited = cuda.cuStreamSynchronize(scratch->stream);
    free(indices);
    return result != 0 ? result : waited;
}

// ---- Life cycle ----

static tw_status allocate(int64_t bytes, void **memory, tw_error *error) {
    unsigned long long address = 0;
    const unsigned result = bytes > 0 ? cuda.cuMemAlloc_v2(&address, (size_t)bytes) : 0;
    *memory = (void *)(uintptr_t)address;
    return cuda_check((int)result, "allocating the tuner's operands", error);
}

tw_status scratch_open(Scratch *scratch, const CudaScope *scope, const Request *request,
                       int64_t workspace, tw_error *error) {
    const Call *call = &request->problem.call;
    *scratch = (Scratch){.scope = scope, .request = request};
    scratch->buffer_count = call->tensor_count;
    for (int i = 0; i < scratch->buffer_count; i++)
        scratch->buffers[i] = describe(call, &call->tensors[i]);
    scratch->racing_copies = count_racing_copies(scratch);
    TRY(cuda_check((int)cuda.cuStreamCreate(&scratch->stream, STREAM_NON_BLOCKING), PREPARING,
                   error));
    TRY(allocate(workspace, &scratch->workspace, error));
    for (int i = 0; i < scratch->buffer_count; i++) {
        Buffer *buffer = &scratch->buffers[i];
        void *memory = NULL;
        TRY(allocate(buffer->pitch * (1 + scratch->racing_copies), &memory, error));
        buffer->memory = memory;
        const TensorRole role = call->tensors[i].info.role;
        if (role_is_indices(role))
            TRY(cuda_check((int)fill_indices(scratch, i), PREPARING, error));
        else if (call->tensors[i].info.coding)
            TRY(cuda_check((int)fill_bricks(scratch, i), PREPARING, error));
        else if (memory && role != TENSOR_OUTPUT)
            TRY(cuda_check((int)fill_input(scratch, i), PREPARING, error));
    }
    return TW_OK;
}

void scratch_close(Scratch *scratch) {
    if (scratch->stream) {
        cuda.cuStreamSynchronize(scratch->stream);
        cuda.cuStreamDestroy_v2(scratch->stream);
    }
    if (scratch->workspace)
        cuda.cuMemFree_v2((uintptr_t)scratch->workspace);
    for (int i = 0; i < scratch->buffer_count; i++)
        if (scratch->buffers[i].memory)
            cuda.cuMemFree_v2((uintptr_t)scratch->buffers[i].memory);
}

// ---- Running ----

tw_status scratch_launch(const Scratch *scratch, const Decision *decision, int inputs, int outputs,
                         tw_error *error) {
    Request request = *scratch->request;
    Call *call = &request.problem.call;
    for (int i = 0; i < scratch->buffer_count; i++) {
        const Buffer *buffer = &scratch->buffers[i];
        if (buffer->memory)
            call->tensors[i].data =
                buffer_copy(buffer,
                            call->tensors[i].info.role == TENSOR_OUTPUT ? outputs : inputs) +
                buffer->origin;
    }
    const tw_call where = {.stream = scratch->stream, .workspace = scratch->workspace};
    return dispatch(scratch->scope, decision, &request, &where, error);
}

tw_status scratch_poison(const Scratch *scratch, int outputs, tw_error *error) {
    const Call *call = &scratch->request->problem.call;
    for (int i = !call_has_result(call); i < call->output_count; i++) {
        const Buffer *buffer = scratch_output(scratch, i);
        const uintptr_t start = (uintptr_t)buffer_copy(buffer, outputs);
        TRY(cuda_check(
            (int)cuda.cuMemsetD8Async(start, UINT8_MAX, (size_t)buffer->bytes, scratch->stream),
            PREPARING, error));
    }
    return TW_OK;
}

tw_status scratch_wait(const Scratch *scratch, tw_error *error) {
    return cuda_check((int)cuda.cuStreamSynchronize(scratch->stream), "running a candidate", error);
}
