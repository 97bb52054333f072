// For fit.py, plans each timed schedule, and then predicts their times under any other rates. For
// stock.py, ranks a problem's plans.
#include "base/hash.h"
#include "engine/request.h"
#include "plan/gpus.h"
#include "plan/plan.h"
#include "plan/stock.h"
#include "runtime/cost.h"

#include <stdlib.h>
#include <string.h>

// A row of a file of timings, and the dtype of its epilogue's operands.
typedef struct {
    int64_t batch;
    int64_t m;
    int64_t n;
    int64_t k;
    const char *dtype;
    const char *out;
    const char *layout;
    const char *epilogue;
    const char *operand_dtype;
    const char *schedule;
    const char *suite;
    int64_t groups;
} Timed;

// A tensor of up to three dimensions, with no data.
typedef struct {
    tw_tensor tensor;
    int64_t shape[3];
    int64_t strides[3];
} StandIn;

// The suites whose B has scales, as bench/block_fp8.py and bench/packed.py make them.
static const struct {
    const char *suite;
    const char *format; // It is NULL if B is not packed.
    tw_dtype dtype;
    tw_dtype scale_dtype;
    int64_t block[2];
    double zero;
} SCALED[] = {{"block-fp8", NULL, TW_E4M3, TW_F32, {128, 128}, 0},
              {"int4", "u4", TW_U8, TW_BF16, {128, 1}, 8},
              {"mxfp4", "e2m1", TW_U8, TW_E8M0, {32, 1}, 0},
              {"int8", "s8", TW_S8, TW_BF16, {128, 1}, 0}};

static const struct {
    const char *name;
    size_t offset;
} RATES[] = {
#define RATE(name, value) {#name, offsetof(Rates, name)},
#include "plan/h100_rates.h"
};

enum { RATE_COUNT = sizeof RATES / sizeof *RATES };
_Static_assert(RATE_COUNT * sizeof(double) == sizeof(Rates), "every rate needs a fitted value");

static Gpu gpu;
static Plan *plans;
static int plan_count;

// Forgets all plans. Returns whether it knows the architecture.
TW_API bool fit_begin(const char *arch) {
    plan_count = 0;
    return gpu_for_arch(arch, &gpu, NULL) == TW_OK;
}

// NULL past the last.
TW_API const char *fit_rate(int index, double *value) {
    if (index >= RATE_COUNT)
        return NULL;
    memcpy(value, (const char *)gpu.rates + RATES[index].offset, sizeof *value);
    return RATES[index].name;
}

static tw_dtype dtype_named(const char *name) {
    return strcmp(name, "tf32") == 0 ? TW_F32 : dtype_find(name, strlen(name));
}

// One matrix, or `count` of them. `layout` is 'n' or 't'.
static const tw_tensor *matrices(StandIn *x, tw_dtype dtype, int64_t count, int64_t rows,
                                 int64_t columns, char layout) {
    *x = (StandIn){
        .shape = {count, rows, columns},
        .strides = {rows * columns, layout == 't' ? 1 : columns, layout == 't' ? rows : 1}};
    const int first = count == 1;
    x->tensor = (tw_tensor){NULL, dtype, 3 - first, x->shape + first, x->strides + first, TW_CPU};
    return &x->tensor;
}

// Gives a call its factors, with any offsets and scales, which `held` keeps.
static tw_status add_factors(const Timed *t, StandIn held[5], tw_call *call) {
    const tw_dtype dtype = dtype_named(t->dtype);
    const bool cuts_k = t->groups > 1 && t->layout[0] == 't';
    call->a = cuts_k ? matrices(&held[0], dtype, 1, t->n, t->m, 't')
                     : matrices(&held[0], dtype, t->batch, t->m, t->k, t->layout[0]);
    call->b = cuts_k ? matrices(&held[1], dtype, 1, t->m, t->k, 'n')
                     : matrices(&held[1], dtype, t->batch * t->groups, t->k, t->n, t->layout[1]);
    held[2].tensor = (tw_tensor){.dtype = TW_S32, .rank = 1, .shape = &t->groups};
    call->offsets = t->groups > 1 ? &held[2].tensor : NULL;
    for (size_t i = 0; i < sizeof SCALED / sizeof *SCALED; i++) {
        if (strcmp(t->suite, SCALED[i].suite) != 0)
            continue;
        const int64_t *block = SCALED[i].block;
        const int64_t runs = ceil_div(t->k, block[0]);
        const tw_tensor *scale = matrices(&held[3], SCALED[i].scale_dtype, t->groups, runs,
                                          ceil_div(t->n, block[1]), 't');
        held[1].tensor.dtype = SCALED[i].dtype;
        if (SCALED[i].format) {
            const tw_weights weights = {sizeof weights,
                                        SCALED[i].format,
                                        call->b,
                                        scale,
                                        .zero_value = SCALED[i].zero,
                                        .block = {block[0], block[1]}};
            held[4].tensor.data = NULL;
            call->b = &held[4].tensor;
            return tw_pack(&weights, &held[4].tensor, NULL);
        }
        call->a_scale = matrices(&held[4], TW_F32, 1, t->m, runs, 't');
        call->b_scale = scale;
    }
    return TW_OK;
}

static tw_status plan_with(const Timed *t, const Epilogue *epilogue, Plan *best, int *count) {
    const int64_t shape[] = {t->batch, t->m, t->n};
    const Signature *signature = &epilogue->programs[0]->signature;
    tw_tensor operands[MAX_INPUTS];
    tw_arg args[MAX_INPUTS];
    for (int i = 0; i < signature->input_count; i++) {
        const Axes axes = signature->inputs[i].axes;
        operands[i] = (tw_tensor){.dtype = dtype_named(t->operand_dtype),
                                  .rank = axes == AXES_MN ? 3 : 1,
                                  .shape = axes == AXES_MN ? shape : &shape[axes]};
        args[i] = (tw_arg){signature->inputs[i].name, axes == AXES_NONE ? NULL : &operands[i], 1};
    }
    tw_call call = {.out_dtype = dtype_named(t->out),
                    .args = args,
                    .arg_count = (size_t)signature->input_count};
    StandIn held[5];
    TRY(add_factors(t, held, &call));
    call.b2 = signature->b_count == 2 ? call.b : NULL;
    const tw_options options = {.schedule = t->schedule,
                                .precision = strcmp(t->dtype, "tf32") == 0 ? TW_PRECISION_TF32 : 0};
    Request request;
    Task task;
    TRY(request_bind(&call, epilogue, BIND_TO_DESCRIBE, 0, &request, NULL));
    problem_fold_batch(&request.problem);
    TRY(request_task(&request, &options, &gpu, UNLIMITED_WORKSPACE, &task, NULL));
    return plan_best(&task, best, count, NULL);
}

// Returns the number of plans, which is 0 if the schedule is no longer legal.
static int plan_timed(const Timed *timed, Plan *best, int room) {
    const Epilogue *epilogue = NULL;
    const tw_dtype arithmetic = dtype_arithmetic(dtype_named(timed->dtype));
    const bool is_legal = epilogue_get(timed->epilogue, arithmetic, &epilogue, NULL) == TW_OK &&
                          plan_with(timed, epilogue, best, &room) == TW_OK;
    epilogue_release(epilogue);
    return is_legal ? room : 0;
}

// Returns whether it added a plan.
TW_API bool fit_add(const Timed *timed) {
    Plan *grown = realloc(plans, (size_t)(plan_count + 1) * sizeof *plans);
    plans = grown ? grown : plans;
    const int added = grown ? plan_timed(timed, &plans[plan_count], 1) : 0;
    plan_count += added;
    return added;
}

typedef struct {
    Stock stock;
    uint64_t binary; // A hash.
    double clocks;
} Ranked;

// Returns the number of plans, of which the planner's choice is first.
TW_API int fit_rank(const Timed *timed, Ranked *ranked, int room) {
    Plan *best = malloc((size_t)room * sizeof *best);
    const int count = best ? plan_timed(timed, best, room) : 0;
    for (int i = 0; i < count; i++)
        ranked[i] =
            (Ranked){stock_of(&best[i].blueprint.variant),
                     hash_bytes(&best[i].blueprint, sizeof(Blueprint), 0), best[i].tactic.clocks};
    free(best);
    return count;
}

// `values` are the rates, in fit_rate's order. There is a time for each plan that was added.
TW_API void fit_predict(const double *values, double *microseconds) {
    Rates rates;
    for (int i = 0; i < RATE_COUNT; i++)
        memcpy((char *)&rates + RATES[i].offset, &values[i], sizeof *values);
    Gpu trial = gpu;
    trial.rates = &rates;
    for (int i = 0; i < plan_count; i++) {
        const Plan *plan = &plans[i];
        const double clocks =
            predict_cost(&trial, &plan->blueprint.variant, &plan->work, &plan->tactic).total;
        microseconds[i] = clocks / trial.gigahertz / 1000;
    }
}
