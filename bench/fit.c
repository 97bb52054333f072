// For fit.py: plans each timed schedule, and then predicts their times under any other rates.
#include "engine/request.h"
#include "plan/gpus.h"
#include "plan/plan.h"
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
} Timed;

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

static tw_status plan_timed(const Timed *t, const Epilogue *epilogue, Plan *plan) {
    const int64_t shapes[][3] = {
        {t->batch, t->m, t->k}, {t->batch, t->k, t->n}, {t->batch, t->m, t->n}};
    const int64_t by_columns[][3] = {{t->m * t->k, 1, t->m}, {t->k * t->n, 1, t->k}};
    tw_tensor factors[2];
    for (int i = 0; i < 2; i++)
        factors[i] = (tw_tensor){.dtype = dtype_named(t->dtype),
                                 .rank = 3,
                                 .shape = shapes[i],
                                 .strides = t->layout[i] == 't' ? by_columns[i] : NULL};
    const Signature *signature = &epilogue->programs[0]->signature;
    tw_tensor operands[MAX_INPUTS];
    tw_arg args[MAX_INPUTS];
    for (int i = 0; i < signature->input_count; i++) {
        const Axes axes = signature->inputs[i].axes;
        operands[i] = (tw_tensor){.dtype = dtype_named(t->operand_dtype),
                                  .rank = axes == AXES_MN ? 3 : 1,
                                  .shape = axes == AXES_MN ? shapes[2] : &shapes[2][axes]};
        args[i] = (tw_arg){signature->inputs[i].name, axes == AXES_NONE ? NULL : &operands[i], 1};
    }
    const tw_call call = {.a = &factors[0],
                          .b = &factors[1],
                          .b2 = signature->b_count == 2 ? &factors[1] : NULL,
                          .out_dtype = dtype_named(t->out),
                          .args = args,
                          .arg_count = (size_t)signature->input_count};
    const tw_options options = {.schedule = t->schedule,
                                .precision = strcmp(t->dtype, "tf32") == 0 ? TW_PRECISION_TF32 : 0};
    Request request;
    Task task;
    int count = 1;
    TRY(request_bind(&call, epilogue, BIND_TO_DESCRIBE, 0, &request, NULL));
    problem_fold_batch(&request.problem);
    TRY(request_task(&request, &options, &gpu, UNLIMITED_WORKSPACE, &task, NULL));
    return plan_best(&task, plan, &count, NULL);
}

// Returns false, and adds nothing, if the schedule is no longer legal.
TW_API bool fit_add(const Timed *timed) {
    Plan *grown = realloc(plans, (size_t)(plan_count + 1) * sizeof *plans);
    plans = grown ? grown : plans;
    const Epilogue *epilogue = NULL;
    const tw_dtype arithmetic = dtype_arithmetic(dtype_named(timed->dtype));
    const bool is_legal = grown &&
                          epilogue_get(timed->epilogue, arithmetic, &epilogue, NULL) == TW_OK &&
                          plan_timed(timed, epilogue, &plans[plan_count]) == TW_OK;
    epilogue_release(epilogue);
    plan_count += is_legal;
    return is_legal;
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
            predict_clocks(&trial, &plan->blueprint.variant, &plan->work, &plan->tactic);
        microseconds[i] = clocks / trial.gigahertz / 1000;
    }
}
