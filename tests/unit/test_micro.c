// Micro-kernels: the C call, and the prefix.
#include "basics.h"

#include "emit/micro.h"
#include "emit/micro_names.h"

#include <string.h>

static const tw_micro_spec SPEC = {.size = sizeof SPEC,
                                   .name = "mm",
                                   .arch = "sm_80",
                                   .dtype = TW_F64,
                                   .tile_m = 128,
                                   .tile_n = 64,
                                   .tile_k = 32};

static void assert_text_has(const tw_micro_spec *spec, tw_format format, const char *part) {
    char *text = NULL;
    size_t size = 0;
    REQUIRE(tw_micro(spec, format, &text, &size, NULL) == TW_OK);
    assert_int_equal(size, strlen(text));
    assert_true(*part ? strstr(text, part) != NULL : size == 0);
    tw_free(text);
}

static void assert_refused(const tw_micro_spec *spec, tw_format format, const char *words) {
    tw_error error;
    char *text = error.message;
    assert_int_not_equal(tw_micro(spec, format, &text, NULL, &error), TW_OK);
    assert_null(text);
    assert_non_null(strstr(error.message, words));
}

static void each_format(void **state) {
    (void)state;
    tw_micro_spec spec = SPEC;
    assert_text_has(&spec, TW_FORMAT_CUDA, "void mm_multiply(");
    assert_text_has(&spec, TW_FORMAT_JSON, "\"shared_bytes\": 49152");
    assert_text_has(&spec, TW_FORMAT_TEXT, "");
    spec.warps_m = 2;
    spec.warps_n = 1;
    assert_text_has(&spec, TW_FORMAT_TEXT, "will spill");
}

static void wrong_calls(void **state) {
    (void)state;
    assert_refused(NULL, TW_FORMAT_CUDA, "'spec' is NULL");
    assert_refused(&SPEC, TW_FORMAT_PTX, "'format'");
    tw_micro_spec spec = SPEC;
    spec.warps_m = 2;
    assert_refused(&spec, TW_FORMAT_CUDA, "'warps'");
    spec.tile_k = -1;
    assert_refused(&spec, TW_FORMAT_CUDA, "'tile'");
    spec.layout = "n";
    assert_refused(&spec, TW_FORMAT_CUDA, "'layout'");
    spec.dtype = 99;
    assert_refused(&spec, TW_FORMAT_CUDA, "'dtype'");
    spec.arch = NULL;
    assert_refused(&spec, TW_FORMAT_CUDA, "'arch'");
    spec.name = NULL;
    assert_refused(&spec, TW_FORMAT_CUDA, "'name'");
    spec.size = 0;
    assert_refused(&spec, TW_FORMAT_CUDA, "sizeof(tw_micro_spec)");
}

static void the_prefix_goes_on_declared_names_only(void **state) {
    (void)state;
    Text header = {0};
    add_prefixed("p",
                 "#define wait(n) asm(\"wait N\") // wait, N\n"
                 "typedef int word;\n"
                 "DEVICE word *first(word *words) {\n"
                 "    wait(0x1F);\n"
                 "}\n",
                 &header);
    assert_string_equal(header.data, "#define p_wait(n) asm(\"wait N\") // wait, N\n"
                                     "typedef int p_word;\n"
                                     "p_DEVICE p_word *p_first(p_word *words) {\n"
                                     "    p_wait(0x1F);\n"
                                     "}\n"
                                     "\n"
                                     "#undef p_wait\n");
    text_free(&header);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format),
        cmocka_unit_test(wrong_calls),
        cmocka_unit_test(the_prefix_goes_on_declared_names_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
