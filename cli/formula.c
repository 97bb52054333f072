// Reads the listing of `explain --ir`, whose lines look like these:
//   %0 = 0.5       %1 = bias[n]      %2 = acc      %3 = %1 + %2      %4 = gelu(%3)
//   ss[m] = sum(%4)
#include "cli/formula.h"

#include "cli/status.h"
#include "cli/values.h"

#include <stdlib.h>
#include <string.h>

static bool read_leaf(const Job *job, char *text, Step *step) {
    text[strcspn(text, "[,")] = '\0';
    for (int i = 0; i < job->input_count; i++) {
        *step = (Step){.kind = STEP_INPUT, .index = i};
        if (strcmp(text, job->inputs[i].name) == 0)
            return true;
    }
    if (strcmp(text, "acc") == 0 || strcmp(text, "acc2") == 0) {
        *step = (Step){.kind = STEP_PRODUCT, .index = strcmp(text, "acc2") == 0};
        return true;
    }
    if (strcmp(text, "m") == 0 || strcmp(text, "n") == 0) {
        *step = (Step){.kind = STEP_INDEX, .index = *text == 'n'};
        return true;
    }
    *step = (Step){.kind = STEP_CONSTANT};
    return value_read_number(text, &step->constant);
}

// Collects the references to steps, each of which must be below `limit`.
static bool read_args(const char *text, int limit, Step *step) {
    for (const char *at = strchr(text, '%'); at; at = strchr(at + 1, '%')) {
        long index = strtol(at + 1, NULL, 10);
        if (step->arity == MAX_ARITY || index < 0 || index >= limit)
            return false;
        step->args[step->arity++] = (int)index;
    }
    return true;
}

static bool read_step(const Job *job, char *text, Formula *formula) {
    Step *step = &formula->steps[formula->step_count];
    int index = formula->step_count++;
    bool is_operator = text[0] == '%' || strncmp(text, "-%", 2) == 0;
    if (!is_operator && !strchr(text, '('))
        return read_leaf(job, text, step);
    if (!read_args(text, index, step))
        return false;
    if (strncmp(text, "block_", strlen("block_")) == 0 && strchr(text, ',')) {
        step->kind = STEP_BLOCK;
        step->index = (int)strtol(strchr(text, ',') + 1, NULL, 10);
        return reducer_find(text + strlen("block_"), &step->reducer);
    }
    char *name = text + strspn(text, is_operator ? "%0123456789 " : "");
    name[strcspn(name, "( %")] = '\0';
    step->dtype = number_type_find(name, strlen(name));
    step->operation = interval_find_operation(name, step->arity);
    step->kind = step->dtype ? STEP_CAST : STEP_OPERATION;
    return step->dtype || step->operation;
}

static bool read_result(const char *text, Formula *formula) {
    Step stored = {0};
    if (formula->result_count == MAX_OPERANDS || !read_args(text, formula->step_count, &stored))
        return false;
    Result *result = &formula->results[formula->result_count++];
    result->step = stored.args[0];
    return stored.arity == 1 && (*text == '%' || reducer_find(text, &result->reducer));
}

static tw_status read_listing(const Job *job, char *listing, Formula *formula, tw_error *error) {
    static const char separator[] = " = ";
    size_t lines = 1;
    for (const char *c = listing; *c; c++)
        lines += *c == '\n';
    formula->steps = calloc(lines, sizeof *formula->steps);
    if (!formula->steps)
        return FAIL_MEMORY(error);
    bool understood = true;
    for (char *line; understood && (line = strsep(&listing, "\n"));) {
        char *equals = strstr(line, separator);
        if (!equals)
            continue;
        char *text = equals + strlen(separator);
        bool is_step = line[strspn(line, " ")] == '%';
        understood = is_step ? read_step(job, text, formula) : read_result(text, formula);
    }
    if (!understood || formula->result_count != job->output_count)
        return FAIL(error, TW_ERROR_UNSUPPORTED, "the check cannot evaluate this epilogue");
    return TW_OK;
}

tw_status formula_read(Job *job, Formula *formula, tw_error *error) {
    *formula = (Formula){0};
    char *listing = NULL;
    TRY(job_list_epilogue(job, &listing, error));
    formula->result_count = job->first_output;
    tw_status status = read_listing(job, listing, formula, error);
    tw_free(listing);
    return status;
}
