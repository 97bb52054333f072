// What a Request asks for, in the terms that the subcommands need.
#include "cli/request.h"

#include "cli/number.h"
#include "cli/status.h"

#include <inttypes.h>
#include <string.h>

Request request_defaults(void) {
    const tw_range unset = {UNSET, UNSET};
    Request request = {.m = unset, .n = unset, .k = unset, .batch = unset, .groups = unset};
    request.gather = UNSET;
    request.scatter = UNSET;
    request.layout = "nn";
    request.options.size = sizeof request.options;
    request.device = UNSET;
    request.format = TW_FORMAT_CUDA;
    return request;
}

bool request_is_for_a_set(const Request *request) {
    const tw_options *options = &request->options;
    return options->m.max || options->n.max || options->k.max || options->batch.max;
}

tw_status request_check_routing(const Request *request, tw_error *error) {
    const bool has_groups = request->groups.min != UNSET;
    const tw_range batch = request->batch;
    if (has_groups && batch.min != UNSET && (batch.min != 1 || batch.max != 1))
        return WRONG_CALL(error, "--groups takes the place of --batch, so give only one of them");
    if (request->groups.min == 0)
        return WRONG_CALL(error, "--groups must be 1 or more; leave it out for a plain product");
    if (request->ragged && !has_groups)
        return WRONG_CALL(error, "--ragged says which size the groups cut, so it needs --groups");
    if (request->gather == 0 && request->m.max > 0)
        return WRONG_CALL(error, "--gather is 0, but A needs a row for the product to read");
    return TW_OK;
}

Ragged request_ragged(const Request *request) {
    if (request->groups.min == UNSET)
        return RAGGED_NONE;
    return request->ragged ? request->ragged : RAGGED_M;
}

bool request_has_extra(const Request *request, Extra extra) {
    const int64_t sizes[] = {request->groups.min, request->gather, request->scatter};
    if (request->form == FORM_RUN_FILES)
        return request->extra_files[extra] != NULL;
    return extra < EXTRA_A_SCALE ? sizes[extra] != UNSET
                                 : request->blocks[extra > EXTRA_A_SCALE].text != NULL;
}

tw_range request_batch(const Request *request) {
    return request_ragged(request) ? request->groups : request->batch;
}

void request_print_sizes(const Request *request, const char *times) {
    const int64_t batch = request_batch(request).max;
    const Ragged ragged = request_ragged(request);
    if (ragged)
        printf("%" PRId64 " group%s along %c of ", batch, batch == 1 ? "" : "s",
               ragged == RAGGED_K ? 'k' : 'm');
    else if (batch != UNSET && batch != 1)
        printf("%" PRId64 " of ", batch);
    printf("%" PRId64 "%s%" PRId64 "%s%" PRId64, request->m.max, times, request->n.max, times,
           request->k.max);
    if (request->gather != UNSET)
        printf(" from %" PRId64 " rows", request->gather);
    if (request->scatter != UNSET)
        printf(" into %" PRId64 " rows", request->scatter);
}

void request_print_blocks(const Request *request) {
    if (request->packed)
        printf(", B packed as %s", request->packed);
    for (int i = 0; i < 2; i++)
        if (request->blocks[i].text)
            printf(", %c scaled by %s", 'A' + i, request->blocks[i].text);
}

tw_dtype request_dtype(const Request *request, int factor) {
    return request->dtypes[factor] ? request->dtypes[factor] : TW_BF16;
}

const Assignment *request_assignment(const Request *request, const char *name, bool is_dtype) {
    for (int i = 0; i < request->assignment_count; i++) {
        const Assignment *assignment = &request->assignments[i];
        if (assignment->is_dtype == is_dtype && (size_t)assignment->name_length == strlen(name) &&
            memcmp(assignment->name, name, strlen(name)) == 0)
            return assignment;
    }
    return NULL;
}

const char *request_argument(const Request *request, const char *name) {
    const Assignment *given = request_assignment(request, name, false);
    return given ? given->value : NULL;
}

tw_dtype request_operand_dtype(const Request *request, const char *name) {
    const Assignment *given = request_assignment(request, name, true);
    return given ? number_type_find(given->value, strlen(given->value)) : TW_DTYPE_DEFAULT;
}
