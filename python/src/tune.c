// tilewright.tune: runs the autotuner without the GIL, and lets Ctrl-C stop it.
#include "tune.h"

static int check_signals(void *context, const char *Py_UNUSED(stage), int32_t Py_UNUSED(done),
                         int32_t Py_UNUSED(total)) {
    request_acquire_gil(context);
    int raised = PyErr_CheckSignals();
    request_release_gil(context);
    return raised;
}

PyObject *tune_request(Request *request) {
    tw_tuning tuning = {.size = sizeof tuning,
                        .seconds = request->options.budget,
                        .progress = check_signals,
                        .progress_context = request,
                        .retune = request->options.retune};
    tw_error error;
    request_release_gil(request);
    tw_status status = tw_tune(&request->call, &request->options.library, &tuning, &error);
    request_acquire_gil(request);
    if (!check_status(status, &error))
        return NULL;
    if (tuning.tuned_us == 0)
        return Py_NewRef(Py_None);
    return Py_BuildValue("{szsdsdsisi}", "schedule", *tuning.schedule ? tuning.schedule : NULL,
                         "tuned_us", tuning.tuned_us, "planned_us", tuning.planned_us, "raced",
                         tuning.raced, "rejected", tuning.rejected);
}
