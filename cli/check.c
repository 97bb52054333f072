// Evaluates the epilogue on intervals along lines of the result, and compares each output with it.
#include "cli/check.h"

#include "cli/product.h"
#include "cli/random.h"
#include "cli/routing.h"
#include "cli/status.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// In multiply-adds: about a second's work. A step of the epilogue costs about STEP_COST of them.
enum { BUDGET = 1 << 29, STEP_COST = 32, LEAST_LINES = 4 };
// A stretch of a row holds whole blocks of columns.
enum { STRETCH = 128 };
enum { BOTH_AXES = TW_AXIS_M | TW_AXIS_N };

typedef struct {
    const Job *job;
    const Formula *formula;
    Sizes sizes;
    Accuracy accuracy;
    Interval *products[2]; // along the current row, or down each column of the current stretch
    Interval (*values)[STRETCH]; // for each step, over a stretch of a row
    int64_t stretch;             // its columns, which are 1 unless the epilogue reduces blocks
    Reduction reductions[MAX_OPERANDS];
    Verdict *verdict;
} Checker;

typedef struct {
    int64_t entry;
    int64_t row;
    int64_t column;
} Position;

// Every operand but A and B is in C's order, and has the batch dimension or is shared.
static int64_t offset_of(const Operand *operand, Position at) {
    const Array *array = &operand->array;
    bool has_m = operand->axes & TW_AXIS_M;
    bool has_n = operand->axes & TW_AXIS_N;
    int64_t offset = array->rank > has_m + has_n ? at.entry : 0;
    if (has_m)
        offset = offset * array->shape[array->rank - 1 - has_n] + at.row;
    return has_n ? offset * array->shape[array->rank - 1] + (at.column >> operand->shift) : offset;
}

// ---- The epilogue ----

static Interval read_input(const Checker *checker, const Operand *input, Position at) {
    if (!input->array.dtype)
        return interval_round(interval_around(input->value, 0), checker->accuracy.arithmetic);
    return interval_around(array_get(&input->array, offset_of(input, at)), 0);
}

static Interval reduce_block(const Checker *checker, const Step *step, Position at) {
    Reduction reduction = {0};
    for (int64_t j = at.column; j < at.column + step->index && j < checker->sizes.n; j++)
        reduction_add(&reduction, step->reducer, checker->values[step->args[0]][j % STRETCH], j, 0);
    return reduction_end(&reduction, step->reducer, checker->accuracy.arithmetic, 0);
}

static Interval evaluate(const Checker *checker, const Step *step, Position at, int64_t along) {
    const int64_t place = at.column % STRETCH;
    Interval args[MAX_ARITY] = {{0}};
    for (int i = 0; i < step->arity; i++)
        args[i] = checker->values[step->args[i]][place];
    switch (step->kind) {
    case STEP_CONSTANT:
        return interval_around(step->constant, 0);
    case STEP_PRODUCT:
        return checker->products[step->index][along];
    case STEP_INPUT:
        return read_input(checker, &checker->job->inputs[step->index], at);
    case STEP_INDEX:
        return interval_around((double)(step->index == 0 ? at.row : at.column), 0);
    case STEP_BLOCK:
        return at.column % step->index == 0
                   ? reduce_block(checker, step, at)
                   : checker->values[step - checker->formula->steps][place - 1];
    case STEP_CAST:
        return interval_round(args[0], step->dtype);
    default:
        return interval_apply(step->operation, args, checker->accuracy);
    }
}

// ---- Comparing ----

static void compare(Checker *checker, int index, Position at, Interval unrounded) {
    const Operand *output = &checker->job->outputs[index];
    if (index == 0)
        at.row = routing_row(checker->job, EXTRA_OUT_ROWS, at.row);
    if (at.row < 0 || at.column % (1 << output->shift) != 0)
        return;
    Interval expected = interval_round(unrounded, output->array.dtype);
    double got = array_get(&output->array, offset_of(output, at));
    Verdict *verdict = checker->verdict;
    verdict->checked++;
    if (isfinite(got - expected.exact))
        verdict->max_error = fmax(verdict->max_error, fabs(got - expected.exact));
    if (interval_contains(expected, got) || verdict->wrong++ > 0)
        return;
    snprintf(verdict->first_wrong.message, sizeof verdict->first_wrong.message,
             "%s is %.9g at %s %" PRId64 ", row %" PRId64 ", column %" PRId64
             ", where f64 gives %.9g and the bound allows %.9g to %.9g",
             job_output_name(output), got,
             request_ragged(checker->job->request) ? "group" : "batch entry", at.entry, at.row,
             at.column, expected.exact, expected.low, expected.high);
}

static double answer_at(const Checker *checker, int index, Position at) {
    const Operand *output = &checker->job->outputs[index];
    return array_get(&output->array, offset_of(output, at));
}

static void finish_reduction(Checker *checker, int index, Position at) {
    const Interval value =
        reduction_end(&checker->reductions[index], checker->formula->results[index].reducer,
                      checker->accuracy.arithmetic, answer_at(checker, index, at));
    checker->reductions[index] = (Reduction){0};
    compare(checker, index, at, value);
}

// ---- Lines ----

// Rows serve for every output but x[n], which takes columns, and x[], which takes all the rows.
static bool line_serves(int axes, bool is_column, bool all_lines) {
    return axes == TW_AXIS_N ? is_column : !is_column && (axes != 0 || all_lines);
}

static Span stretch_around(const Checker *checker, int64_t column) {
    const int64_t start = column - column % checker->stretch;
    const int64_t end = start + checker->stretch;
    return (Span){start, end < checker->sizes.n ? end : checker->sizes.n};
}

static void evaluate_stretch(const Checker *checker, Position at, bool is_column) {
    const Span span = stretch_around(checker, at.column);
    for (int i = 0; i < checker->formula->step_count; i++) {
        for (at.column = span.start; at.column < span.end; at.column++) {
            const int64_t along =
                is_column ? (at.column - span.start) * checker->sizes.m + at.row : at.column;
            checker->values[i][at.column % STRETCH] =
                evaluate(checker, &checker->formula->steps[i], at, along);
        }
    }
}

static tw_status find_products(const Checker *checker, Line line, tw_error *error) {
    const Span span =
        line.is_column ? stretch_around(checker, line.index) : (Span){line.index, line.index + 1};
    for (line.index = span.start; line.index < span.end; line.index++)
        for (int i = 0; i < checker->job->b_count; i++)
            TRY(product_line(checker->job, i, line,
                             checker->products[i] + (line.index - span.start) * checker->sizes.m,
                             error));
    return TW_OK;
}

static tw_status check_line(Checker *checker, Line line, bool all_lines, tw_error *error) {
    const Job *job = checker->job;
    const Formula *formula = checker->formula;
    TRY(find_products(checker, line, error));
    Span rows = routing_span(job, RAGGED_M, line.entry);
    Span span = line.is_column ? rows : (Span){0, checker->sizes.n};
    Position at = {line.entry, line.index, line.index};
    for (int64_t along = span.start; along < span.end; along++) {
        *(line.is_column ? &at.row : &at.column) = along;
        if (line.is_column || along % checker->stretch == 0)
            evaluate_stretch(checker, at, line.is_column);
        for (int i = job->first_output; i < job->output_count; i++) {
            Interval value = checker->values[formula->results[i].step][at.column % STRETCH];
            if (!line_serves(job->outputs[i].axes, line.is_column, all_lines))
                continue;
            if (job->outputs[i].axes == BOTH_AXES)
                compare(checker, i, at, value);
            else
                reduction_add(&checker->reductions[i], formula->results[i].reducer, value, along,
                              answer_at(checker, i, at));
        }
    }
    for (int i = job->first_output; i < job->output_count; i++) {
        int axes = job->outputs[i].axes;
        bool ends_here = axes == 0 ? line.index == rows.end - 1 : axes != BOTH_AXES;
        if (ends_here && line_serves(axes, line.is_column, all_lines))
            finish_reduction(checker, i, at);
    }
    return TW_OK;
}

// The first line, the last, and one at random from each stretch between.
static int64_t pick_line(int64_t nth, int64_t picked, int64_t total, uint64_t *random) {
    if (picked == total || nth == 0)
        return nth;
    if (nth == picked - 1)
        return total - 1;
    int64_t stretch = (total - 2) / (picked - 2);
    return 1 + (nth - 1) * stretch + (int64_t)(random_bits(random) % (uint64_t)stretch);
}

static int64_t entry_count(Sizes sizes) {
    return sizes.batch == UNSET ? 1 : sizes.batch;
}

static tw_status check_lines(Checker *checker, bool are_columns, tw_error *error) {
    Sizes sizes = checker->sizes;
    int64_t per_entry = are_columns ? sizes.n : sizes.m;
    Ragged ragged = request_ragged(checker->job->request);
    bool are_shared_out = ragged == RAGGED_M && !are_columns;
    int64_t total = per_entry * (are_shared_out ? 1 : entry_count(sizes));
    // The cost is that of an average group's line.
    int64_t m = ragged == RAGGED_M ? sizes.m / sizes.batch : sizes.m;
    int64_t k = ragged == RAGGED_K ? sizes.k / sizes.batch : sizes.k;
    int64_t element_cost =
        k * checker->job->b_count + (int64_t)STEP_COST * (checker->formula->step_count + 1);
    int64_t affordable =
        BUDGET / (element_cost * ((are_columns ? m * checker->stretch : sizes.n) + 1));
    int64_t picked = affordable > LEAST_LINES ? affordable : LEAST_LINES;
    if (picked > total)
        picked = total;
    uint64_t random = checker->job->request->seed;
    for (int64_t nth = 0, group = 0; nth < picked; nth++) {
        int64_t number = pick_line(nth, picked, total, &random);
        while (are_shared_out && routing_span(checker->job, RAGGED_M, group).end <= number)
            group++;
        Line line = {are_shared_out ? group : number / per_entry, number % per_entry, are_columns};
        TRY(check_line(checker, line, picked == total, error));
    }
    for (int i = 0; i < checker->job->output_count; i++) {
        if (!are_columns && picked < total && checker->job->outputs[i].axes == 0)
            checker->verdict->unchecked_outputs++;
    }
    return TW_OK;
}

// ---- What no line reaches ----

// An entry with no rows still has its x[], which is a reduction of nothing.
static void check_empty_entries(Checker *checker) {
    for (int64_t entry = 0; entry < entry_count(checker->sizes); entry++) {
        Span rows = routing_span(checker->job, RAGGED_M, entry);
        for (int i = 0; i < checker->job->output_count && rows.start == rows.end; i++)
            if (checker->job->outputs[i].axes == 0)
                finish_reduction(checker, i, (Position){entry, 0, 0});
    }
}

// The rows of the result that nothing is scattered to must be as they were.
static tw_status check_spare_rows(const Job *job, Sizes sizes, Verdict *verdict, tw_error *error) {
    const Array *out = &job->outputs[0].array;
    int64_t rows = job->request->scatter;
    bool *is_taken = calloc((size_t)rows + 1, sizeof *is_taken);
    if (!is_taken)
        return FAIL(error, TW_ERROR_MEMORY, "out of memory for the check");
    for (int64_t i = 0; i < sizes.m; i++) {
        int64_t row = routing_row(job, EXTRA_OUT_ROWS, i);
        is_taken[row < 0 ? rows : row] = true;
    }
    int size = number_size(out->dtype);
    for (int64_t i = 0; i < out->count; i++) {
        int64_t row = i / sizes.n % rows;
        if (is_taken[row])
            continue;
        bool is_intact = true;
        for (int byte = 0; byte < size; byte++)
            is_intact &= (uint8_t)out->data[i * size + byte] == UNWRITTEN;
        verdict->checked++;
        if (!is_intact && verdict->wrong++ == 0)
            snprintf(verdict->first_wrong.message, sizeof verdict->first_wrong.message,
                     "row %" PRId64 " of the result was written, but no index names it", row);
    }
    free(is_taken);
    return TW_OK;
}

// ---- The whole ----

static Accuracy accuracy_of(const Job *job) {
    Accuracy accuracy = {job->a.array.dtype == TW_F64 ? TW_F64 : TW_F32, TW_S8};
    for (int i = job->first_output; i < job->output_count; i++) {
        tw_dtype dtype = job->outputs[i].array.dtype;
        if (job->outputs[i].axes == BOTH_AXES && job->outputs[i].shift == 0 &&
            number_size(dtype) > number_size(accuracy.widest_output))
            accuracy.widest_output = dtype;
    }
    return accuracy;
}

tw_status check_outputs(const Job *job, Sizes sizes, const Formula *formula, Verdict *verdict,
                        tw_error *error) {
    bool needs_columns = false;
    for (int i = job->first_output; i < job->output_count; i++) {
        verdict->total += job->outputs[i].array.count;
        needs_columns |= job->outputs[i].axes == TW_AXIS_N;
    }
    int64_t stretch = 1;
    for (int i = 0; i < formula->step_count; i++)
        stretch = formula->steps[i].kind == STEP_BLOCK ? STRETCH : stretch;
    const int64_t down = needs_columns ? sizes.m * stretch : 0;
    const size_t longest = (size_t)(down > sizes.n ? down : sizes.n);
    Interval *memory = calloc(2 * longest + (size_t)formula->step_count * STRETCH, sizeof *memory);
    if (!memory)
        return FAIL(error, TW_ERROR_MEMORY, "out of memory for the check");
    Checker checker = {.job = job,
                       .formula = formula,
                       .sizes = sizes,
                       .accuracy = accuracy_of(job),
                       .products = {memory, memory + longest},
                       .values = (Interval(*)[STRETCH])(memory + 2 * longest),
                       .stretch = stretch,
                       .verdict = verdict};
    check_empty_entries(&checker);
    tw_status status = check_lines(&checker, false, error);
    if (status == TW_OK && needs_columns)
        status = check_lines(&checker, true, error);
    if (status == TW_OK && job_extra(job, EXTRA_OUT_ROWS))
        status = check_spare_rows(job, sizes, verdict, error);
    free(memory);
    return status;
}
