// What programs built against a released header rely on. Add to these lists, and change nothing.
#include "tests/unit/basics.h"
#include "tilewright.h"

#define AT(type, field, offset) assert_int_equal(offsetof(type, field), offset)
#define IS(name, value) assert_int_equal(name, value)
#define HAS_TYPE(function, result, ...) \
    assert_true(_Generic(&(function), result(*)(__VA_ARGS__) : true, default : false))

static void test_structs_that_never_change(void **state) {
    (void)state;
    IS(sizeof(tw_error), 1024);
    IS(sizeof(tw_tensor), 40);
    AT(tw_tensor, dtype, 8);
    AT(tw_tensor, rank, 12);
    AT(tw_tensor, shape, 16);
    AT(tw_tensor, strides, 24);
    AT(tw_tensor, device, 32);
    IS(sizeof(tw_arg), 24);
    AT(tw_arg, tensor, 8);
    AT(tw_arg, value, 16);
    IS(sizeof(tw_range), 16);
    AT(tw_range, max, 8);
}

typedef struct {
    size_t offset;
    size_t size;
    size_t released_size;
} Field;

#define FIELD(name, released_size) \
    { offsetof(Struct, name), sizeof(__typeof__(((Struct *)NULL)->name)), released_size }

// Padding holds garbage, so a later field in its place could not take zero for its default.
static void assert_packed(const Field *fields, int count, size_t size) {
    size_t end = sizeof(size_t);
    for (const Field *field = fields; field < fields + count; field++) {
        assert_int_equal(field->offset, end);
        assert_int_equal(field->size, field->released_size);
        end += field->size;
    }
    assert_int_equal(end, size);
}

#define ASSERT_FIELDS(type, ...)                              \
    do {                                                      \
        typedef type Struct;                                  \
        const Field fields[] = {__VA_ARGS__};                 \
        assert_packed(fields, COUNT(fields), sizeof(Struct)); \
    } while (0)

static void test_structs_that_grow(void **state) {
    (void)state;
    ASSERT_FIELDS(tw_call, FIELD(a, 8), FIELD(b, 8), FIELD(out, 8), FIELD(epilogue, 8),
                  FIELD(args, 8), FIELD(arg_count, 8), FIELD(b2, 8), FIELD(stream, 8),
                  FIELD(workspace, 8), FIELD(workspace_size, 8), FIELD(allocator, 8),
                  FIELD(allocator_context, 8), FIELD(out_dtype, 8), FIELD(offsets, 8),
                  FIELD(rows, 8), FIELD(out_rows, 8), FIELD(a_scale, 8), FIELD(b_scale, 8),
                  FIELD(b2_scale, 8), FIELD(a_block, 16), FIELD(b_block, 16), FIELD(b_more, 16),
                  FIELD(a_update, 8), FIELD(b_update, 8));
    ASSERT_FIELDS(tw_options, FIELD(schedule, 8), FIELD(arch, 8), FIELD(workspace_limit, 8),
                  FIELD(precision, 4), FIELD(batch_invariant, 4), FIELD(fast_accum, 4),
                  FIELD(max_sms, 4), FIELD(threads, 4), FIELD(max_kernels, 4), FIELD(align, 8),
                  FIELD(m, 16), FIELD(n, 16), FIELD(k, 16), FIELD(batch, 16));
    ASSERT_FIELDS(tw_tuning, FIELD(seconds, 8), FIELD(progress, 8), FIELD(progress_context, 8),
                  FIELD(retune, 8), FIELD(tuned_us, 8), FIELD(planned_us, 8), FIELD(raced, 4),
                  FIELD(rejected, 4), FIELD(schedule, 256));
    ASSERT_FIELDS(tw_micro_spec, FIELD(name, 8), FIELD(arch, 8), FIELD(layout, 8), FIELD(dtype, 4),
                  FIELD(b_dtype, 4), FIELD(precision, 4), FIELD(tile_m, 4), FIELD(tile_n, 4),
                  FIELD(tile_k, 4), FIELD(warps_m, 4), FIELD(warps_n, 4), FIELD(instruction, 4),
                  FIELD(align, 4));
}

#define COUNT_FROM(first, ...)                        \
    do {                                              \
        const int values[] = {__VA_ARGS__};           \
        for (int i = 0; i < COUNT(values); i++)       \
            assert_int_equal(values[i], (first) + i); \
    } while (0)

static void test_constants(void **state) {
    (void)state;
    COUNT_FROM(0, TW_OK, TW_ERROR_VALUE, TW_ERROR_TYPE, TW_ERROR_UNSUPPORTED, TW_ERROR_MISSING,
               TW_ERROR_MEMORY, TW_ERROR_CUDA, TW_ERROR_IO);
    COUNT_FROM(0, TW_DTYPE_DEFAULT, TW_F64, TW_F32, TW_F16, TW_BF16, TW_E4M3, TW_E5M2, TW_S8,
               TW_S32);
    COUNT_FROM(0, TW_FORMAT_TEXT, TW_FORMAT_JSON, TW_FORMAT_IR, TW_FORMAT_SVG, TW_FORMAT_CUDA,
               TW_FORMAT_PTX, TW_FORMAT_CUBIN);
    COUNT_FROM(0, TW_CPU, TW_CUDA(0), TW_CUDA(1));
    COUNT_FROM(0, TW_CACHE_LIST, TW_CACHE_CLEAR);
    COUNT_FROM(1, TW_AXIS_M, TW_AXIS_N);
    COUNT_FROM(1, TW_PRECISION_TF32, TW_PRECISION_SPLIT);
    IS(TW_INSTRUCTION_WGMMA, 1);
    IS(TW_NO_WORKSPACE, 1);
    assert_string_equal(TW_RESULT, "_result");
    assert_string_equal(TW_WORKSPACE, "_workspace");
}

static void test_signatures(void **state) {
    (void)state;
    typedef const tw_call *Call;
    typedef const tw_options *Options;
    HAS_TYPE(tw_matmul, int32_t, Call, Options, tw_error *);
    HAS_TYPE(tw_compile, int32_t, Call, Options, tw_kernels **, tw_error *);
    HAS_TYPE(tw_workspace_size, int32_t, const tw_kernels *, Call, size_t *, tw_error *);
    HAS_TYPE(tw_launch, int32_t, const tw_kernels *, Call, tw_error *);
    HAS_TYPE(tw_release, void, tw_kernels *);
    HAS_TYPE(tw_tune, int32_t, Call, Options, tw_tuning *, tw_error *);
    HAS_TYPE(tw_export, int32_t, Call, Options, const char *, char **, char **, tw_error *);
    HAS_TYPE(tw_explain, int32_t, Call, Options, int32_t, char **, size_t *, tw_error *);
    HAS_TYPE(tw_free, void, void *);
    HAS_TYPE(tw_epilogue_names, int32_t, const char *,
             void (*)(void *, const char *, int32_t, int32_t), void *, tw_error *);
    HAS_TYPE(tw_micro, int32_t, const tw_micro_spec *, int32_t, char **, size_t *, tw_error *);
    HAS_TYPE(tw_cache, int32_t, int32_t, char **, tw_error *);
    HAS_TYPE(tw_stat, int64_t, const char *);
    HAS_TYPE(tw_version, const char *, void);
    HAS_TYPE(*(tw_allocator *)NULL, void *, void *, const char *, const tw_tensor *);
    HAS_TYPE(*(tw_progress *)NULL, int, void *, const char *, int32_t, int32_t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_structs_that_never_change),
        cmocka_unit_test(test_structs_that_grow),
        cmocka_unit_test(test_constants),
        cmocka_unit_test(test_signatures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
