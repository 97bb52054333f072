// `tune`: takes each row of a shapes file to the library, and shows how it is getting on.
#include "cli/device.h"
#include "cli/number.h"
#include "cli/status.h"
#include "cli/tune_call.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LARGEST_FILE = 16 << 20 };

// With less, a row would get no further than compiling. It is better to finish some.
#define LEAST_ROW_SECONDS 3.0
#define CLEAR_LINE "\r\033[K"

typedef struct {
    const Request *request;
    const Shapes *shapes;
    size_t index;
    double start;
    bool on_terminal;
    size_t finished;
    size_t failed;
} Progress;

static volatile sig_atomic_t interrupted;

static void note_interrupt(int number) {
    interrupted = number;
}

// On the CPU the library checks a call and does no more, so a mistake in the last row shows at
// once.
static tw_status check_shapes(const Shapes *shapes, const char *path, tw_error *error) {
    for (size_t i = 0; i < shapes->count; i++) {
        Shape on_cpu = shapes->all[i];
        on_cpu.request.device = TW_CPU;
        tw_error reason;
        const tw_status status = tune_shape(&on_cpu, NULL, &reason);
        if (status != TW_OK && path)
            return FAIL(error, status, "%.200s: line %d: %.700s", path, on_cpu.line,
                        reason.message);
        if (status != TW_OK)
            return FAIL(error, status, "%s", reason.message);
    }
    return TW_OK;
}

// ---- Showing ----

static int show_progress(void *context, const char *stage, int32_t done, int32_t total) {
    const Progress *progress = context;
    if (progress->on_terminal)
        fprintf(stderr, CLEAR_LINE "[%zu/%zu] %s %d/%d", progress->index + 1,
                progress->shapes->count, stage, done, total);
    return interrupted;
}

static void show_shape(const Progress *progress) {
    const Request *request = &progress->shapes->all[progress->index].request;
    if (progress->on_terminal)
        fputs(CLEAR_LINE, stderr);
    printf("[%zu/%zu] %s%s", progress->index + 1, progress->shapes->count,
           request->name ? request->name : "", request->name ? ", " : "");
    request_print_sizes(request, "x");
    printf(" %s", NUMBER_TYPES[request_dtype(request, 0)].name);
    if (request->out_dtype)
        printf(" to %s", NUMBER_TYPES[request->out_dtype].name);
    printf(" %s", request->layout);
    if (request->epilogue)
        printf(" %.*s", (int)strcspn(request->epilogue, "\n"), request->epilogue);
    request_print_blocks(request);
    printf(": ");
}

static void show_result(const tw_tuning *tuning, double seconds) {
    if (*tuning->schedule)
        printf("%.2f us, from %.2f, with %s", tuning->tuned_us, tuning->planned_us,
               tuning->schedule);
    else
        printf("%.2f us; nothing beat the planner's choice", tuning->tuned_us);
    if (tuning->raced > 0)
        printf(" (%d raced in %.1f s)\n", tuning->raced, seconds);
    else
        printf(" (tuned before)\n");
    if (tuning->rejected > 0)
        printf("  %d candidates failed to compile or gave wrong results, which is a fault in "
               "tilewright; TILEWRIGHT_LOG=1 lists them\n",
               tuning->rejected);
}

// ---- The rows in turn ----

static bool is_empty(const Request *request) {
    return request->m.max == 0 || request->n.max == 0 || request->batch.max == 0;
}

// Fails only for what would fail every row.
static tw_status tune_row(Progress *progress, double budget, tw_error *error) {
    const Shape *shape = &progress->shapes->all[progress->index];
    tw_tuning tuning = {.size = sizeof tuning,
                        .seconds = budget,
                        .progress = show_progress,
                        .progress_context = progress,
                        .retune = progress->request->retune};
    const double start = host_seconds();
    const tw_status status = tune_shape(shape, &tuning, error);
    const bool has_nothing = shape->request.device == TW_CPU || is_empty(&shape->request);
    show_shape(progress);
    if (status != TW_OK)
        printf("failed\n");
    else if (has_nothing)
        printf("nothing to tune%s\n", is_empty(&shape->request) ? "" : " on the CPU");
    else if (tuning.tuned_us == 0)
        printf("%s\n", interrupted ? "interrupted" : "out of time");
    else
        show_result(&tuning, host_seconds() - start);
    fflush(stdout);
    progress->finished += status == TW_OK && (has_nothing || tuning.tuned_us > 0);
    if (status == TW_OK || status == TW_ERROR_MISSING || status == TW_ERROR_IO ||
        progress->shapes->count == 1)
        return status;
    fprintf(stderr, "tilewright: line %d: %s\n", shape->line, error->message);
    progress->failed++;
    return TW_OK;
}

static tw_status tune_rows(const Request *request, const Shapes *shapes, tw_error *error) {
    // A second signal ends the process at once.
    const struct sigaction action = {.sa_handler = note_interrupt,
                                     .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    Progress progress = {request, shapes, 0, host_seconds(), isatty(STDERR_FILENO), 0, 0};
    for (; progress.index < shapes->count && !interrupted; progress.index++) {
        const double left = request->budget - (host_seconds() - progress.start);
        const double share =
            fmax(left / (double)(shapes->count - progress.index), LEAST_ROW_SECONDS);
        if (request->budget > 0 && left <= 0)
            break;
        TRY(tune_row(&progress, request->budget > 0 ? fmin(share, left) : 0, error));
    }
    const size_t undone = shapes->count - progress.finished - progress.failed;
    if (request->device == TW_CPU)
        fputs("tilewright: no record was written, since tuning is for a GPU\n", stderr);
    if (undone > 0)
        printf("%zu of %zu are left. The rest are kept, and the same command goes on from here.\n",
               undone, shapes->count);
    if (progress.failed > 0)
        return FAIL(error, TW_ERROR_CUDA, "%zu of %zu rows failed", progress.failed, shapes->count);
    return interrupted ? FAIL(error, TW_ERROR_IO, "interrupted") : TW_OK;
}

// What was ignored is told only of a file that could be read, so that it never buries a refusal.
static tw_status parse_and_tell(const unsigned char *bytes, size_t size, const Request *request,
                                Shapes *shapes, tw_error *error) {
    char *told = NULL;
    size_t length = 0;
    FILE *notes = open_memstream(&told, &length);
    if (!notes)
        return FAIL_MEMORY(error);
    const tw_status status = shapes_parse(bytes, size, request, notes, shapes, error);
    if (fclose(notes) == 0 && status == TW_OK)
        fputs(told, stderr);
    free(told);
    return status;
}

static tw_status read_shapes(const Request *request, Shapes *shapes, tw_error *error) {
    const char *path = request->files[0];
    unsigned char *bytes = malloc(LARGEST_FILE + 1);
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
    const size_t size = bytes && file ? fread(bytes, 1, LARGEST_FILE + 1, file) : 0;
    tw_error reason;
    tw_status status = TW_OK;
    if (!bytes || !file || ferror(file))
        status = FAIL(error, TW_ERROR_IO, "cannot read '%s': %s", path, strerror(errno));
    else if (size > LARGEST_FILE)
        status = WRONG_CALL(error, "%s: a shapes file may have 16 MiB at most", path);
    else if ((status = parse_and_tell(bytes, size, request, shapes, &reason)) != TW_OK)
        status = FAIL(error, status, "%.200s: %.800s", path, reason.message);
    else if (shapes->count == 0)
        status = WRONG_CALL(error, "%s has no rows below its header", path);
    if (file && file != stdin)
        fclose(file);
    free(bytes);
    return status;
}

tw_status tune_problems(const Request *request, tw_error *error) {
    Shape only = {.request = *request};
    const Shapes one = {&only, 1, NULL};
    Shapes read = {0};
    const bool has_file = request->form == FORM_TUNE_FILE;
    if (request->file_count > 1)
        return WRONG_CALL(error, "tune takes one shapes file; join several with cat");
    tw_status status = has_file ? read_shapes(request, &read, error) : TW_OK;
    if (status == TW_OK)
        status = check_shapes(has_file ? &read : &one, request->files[0], error);
    if (status == TW_OK)
        status = tune_rows(request, has_file ? &read : &one, error);
    shapes_free(&read);
    return status;
}
