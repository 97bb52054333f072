// For fit.py: notes each plan that `explain` reports, and predicts their times under other rates.
#include "emit/report.h"
#include "runtime/cost.h"

enum { MOST_PLANS = 1 << 15 };

static Gpu gpu;
static Plan plans[MOST_PLANS];
static int plan_count;

// fit.py compiles the engine to call this in place of report_plans.
void note_plans(const Task *task, const Plan *ranking, int count, bool json, Text *text) {
    gpu = *task->gpu;
    text->failed |= plan_count == MOST_PLANS;
    if (!text->failed)
        plans[plan_count++] = ranking[0];
    report_plans(task, ranking, count > 0 ? 1 : 0, json, text);
}

TW_API void fit_current_rates(Rates *rates) {
    *rates = *gpu.rates;
}

TW_API void fit_predict(const Rates *rates, double *microseconds) {
    Gpu trial = gpu;
    trial.rates = rates;
    for (int i = 0; i < plan_count; i++) {
        const Plan *plan = &plans[i];
        const double clocks =
            predict_clocks(&trial, &plan->blueprint.variant, &plan->work, &plan->tactic);
        microseconds[i] = clocks / trial.gigahertz / 1000;
    }
}
