// Fuzzes schedules, which records bring from disk too. The planner must refuse one with a message,
// or give a plan that fits the GPU and whose own text is a schedule.
#include "engine/request.h"
#include "plan/gpus.h"
#include "tests/fuzz/require.h"

#include <string.h>

static tw_status plan_with(const char *schedule, Plan *plan, Gpu *gpu, tw_error *error) {
    static const int64_t A_SHAPE[] = {200, 2048};
    static const int64_t B_SHAPE[] = {2048, 96};
    const tw_tensor a = {NULL, TW_BF16, 2, A_SHAPE, NULL, TW_CUDA(0)};
    const tw_tensor b = {NULL, TW_BF16, 2, B_SHAPE, NULL, TW_CUDA(0)};
    const tw_call call = {.size = sizeof call, .a = &a, .b = &b};
    const tw_options options = {.size = sizeof options, .schedule = schedule};
    Request request;
    Task task;
    int count = 1;
    TRY(gpu_for_arch("sm_90a", gpu, error));
    TRY(request_bind(&call, NULL, BIND_TO_DESCRIBE, 0, &request, error));
    TRY(request_task(&request, &options, gpu, UNLIMITED_WORKSPACE, &task, error));
    return plan_best(&task, plan, &count, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *schedule = strndup((const char *)data, size);
    Plan plan;
    Gpu gpu;
    tw_error error = {{0}};
    if (plan_with(schedule, &plan, &gpu, &error) == TW_OK) {
        const Variant *v = &plan.blueprint.variant;
        require(v->shared_bytes <= gpu.shared_per_block && plan.tactic.clusters > 0);
        Text printed = {0};
        Schedule parsed;
        schedule_print(v, &plan.tactic, &printed);
        require(schedule_parse(printed.data, &parsed, NULL) == TW_OK);
        require(parsed.tile_m == v->tile_m && parsed.tile_n == variant_columns(v));
        text_free(&printed);
    } else {
        require(error.message[0]);
    }
    free(schedule);
    return 0;
}
