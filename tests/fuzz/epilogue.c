// Fuzzes the epilogue compiler: any text gives either a well-formed program or a printable message.
#include "tests/unit/program_rules.h"

#include <stdio.h>
#include <stdlib.h>

static void require(bool condition, const char *rule) {
    if (!condition) {
        (void)fprintf(stderr, "broken rule: %s\n", rule);
        abort();
    }
}

static void check_program(const Program *program) {
    const char *rule = broken_rule(program);
    require(!rule, rule);
    ExprCost cost = expr_cost(program, false);
    require(cost.live_values <= cost.nodes, "only nodes are alive");
    Text listing = {0};
    expr_print(program, &listing);
    text_free(&listing);
}

static void check_message(const char *message) {
    require(strncmp(message, "epilogue", strlen("epilogue")) == 0, "a message names its subject");
    for (; *message; message++)
        require(*message == '\n' || (*message >= ' ' && *message <= '~'), "a message is printable");
}

// The statements may pass a limit of the language, but must otherwise be a valid start of a text.
static void check_gradient(const Program *program) {
    const Signature *signature = &program->signature;
    Text given = {0};
    Text wanted = {0};
    Text text = {0};
    tw_error error;
    for (int i = 0; i < signature->output_count; i++)
        text_printf(&given, "%s ", signature->outputs[i].name);
    text_add(&wanted, "acc");
    for (int i = 0; i < signature->input_count; i++)
        text_printf(&wanted, " %s", signature->inputs[i].name);
    if (expr_derive(program, given.data, wanted.data, &text, &error) == TW_OK) {
        Program *gradient = NULL;
        text_add(&text, "d_acc");
        const tw_status status = expr_compile(text.data, program->arithmetic, &gradient, &error);
        require(status == TW_OK || strstr(error.message, "the limit is"), error.message);
        expr_free(gradient);
    }
    text_free(&given);
    text_free(&wanted);
    text_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    // Of the exact size, so that the sanitizer sees a read past the end.
    char *text = strndup((const char *)data, size);
    require(text, "there is memory");
    Program *program = NULL;
    Program *transposed = NULL;
    tw_error error;
    tw_status status = expr_compile(text, size % 2 ? TW_F32 : TW_F64, &program, &error);
    free(text);
    if (status != TW_OK) {
        check_message(error.message);
        return 0;
    }
    check_program(program);
    check_gradient(program);
    require(expr_transpose(program, &transposed, &error) == TW_OK, "every program transposes");
    expr_free(program);
    check_program(transposed);
    expr_free(transposed);
    return 0;
}
