// Random products, bound and made into tasks for the planner.
#ifndef TW_TESTS_PLANNING_H
#define TW_TESTS_PLANNING_H

#include "engine/request.h"
#include "plan/gpus.h"
#include "tests/unit/basics.h"

#define ONE_OF(array) ((array)[random_int(0, COUNT(array) - 1)])

// The task points into the rest, so this must not be copied.
typedef struct {
    Request request;
    Gpu gpu;
    Task task;
} Planning;

// Small sizes are as likely as large ones, and most are aligned.
static inline int64_t random_size(int most_bits) {
    const int size = random_int(1, 1 << random_int(3, most_bits));
    return random_int(0, 3) > 0 ? round_up(size, 16) : size;
}

// Its sizes are up to 2 to these powers.
static inline void random_task(Planning *p, int side_bits, int depth_bits) {
    static const char *const ARCHS[] = {"sm_90a", "sm_90a", "sm_90a", "sm_80", "sm_86", "sm_120"};
    static const char *const EPILOGUES[] = {"acc", "gelu(acc)", "acc * acc2",
                                            "total[m] = sum(acc); acc"};
    static const tw_dtype INPUTS[] = {TW_BF16, TW_BF16, TW_F16, TW_S8, TW_F32, TW_F64};
    const int64_t batch = random_int(0, 2) > 0 ? 1 : random_int(2, 9);
    const int64_t m = random_size(side_bits);
    const int64_t n = random_size(side_bits);
    const int64_t k = random_size(depth_bits);
    const int64_t a_shape[] = {batch, m, k};
    const int64_t b_shape[] = {batch, k, n};
    const int64_t transposed[] = {k * n, 1, k};
    const tw_dtype dtype = ONE_OF(INPUTS);
    const tw_tensor a = {NULL, dtype, 3, a_shape, NULL, TW_CUDA(0)};
    const tw_tensor b = {NULL, dtype, 3, b_shape, random_int(0, 1) ? transposed : NULL, TW_CUDA(0)};
    tw_call call = {.size = sizeof call, .a = &a, .b = &b, .epilogue = ONE_OF(EPILOGUES)};
    call.b2 = strstr(call.epilogue, "acc2") ? &b : NULL;
    const tw_options options = {.size = sizeof options};
    tw_error error;
    tw_status status = gpu_for_arch(ONE_OF(ARCHS), &p->gpu, &error);
    if (status == TW_OK)
        status = request_bind(&call, NULL, BIND_TO_DESCRIBE, 0, &p->request, &error);
    if (status == TW_OK)
        status =
            request_task(&p->request, &options, &p->gpu, UNLIMITED_WORKSPACE, &p->task, &error);
    REQUIRE(status == TW_OK, "%s", error.message);
}

#endif
