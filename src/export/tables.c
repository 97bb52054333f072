// Writes an export's tables of the kernels for each architecture.
#include "export/parts.h"

#include <inttypes.h>
#include <string.h>

// As 64-bit words, which a compiler reads far sooner than bytes, and which align a cubin.
static void write_bytes(const char *arch, const char *what, int index, const void *bytes,
                        size_t size, Text *source) {
    enum { WORDS_PER_LINE = 5 };
    text_printf(source, "static const uint64_t %s_%s%d[] = {", arch, what, index);
    for (size_t i = 0; i * sizeof(uint64_t) < size; i++) {
        const size_t offset = i * sizeof(uint64_t);
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + offset, min64(sizeof word, (int64_t)(size - offset)));
        text_printf(source, "%s%#" PRIx64 ",", i % WORDS_PER_LINE == 0 ? "\n" : "", word);
    }
    text_add(source, "\n};\n");
}

// The export has the same declaration of the struct, so its bytes mean the same there.
#define WRITE_STRUCT(arch, Type, index, value, source)                                             \
    do {                                                                                           \
        text_printf(source, "_Static_assert(sizeof(" #Type ") == %zu, \"needs a 64-bit ABI\");\n", \
                    sizeof(Type));                                                                 \
        write_bytes(arch, #Type, index, (const Type *){value}, sizeof(Type), source);              \
    } while (0)

static void write_kernel_row(const char *arch, int index, const Kernel *kernel, Text *source) {
    int shared_bytes[KERNEL_COUNT] = {0};
    text_printf(source, "    {%s_Variant%d, %s_cubin%d, {", arch, index, arch, index);
    for (int role = 0; role < KERNEL_COUNT; role++) {
        Text name = {0};
        if (kernel_function_name(kernel, (KernelRole)role, &name, &shared_bytes[role]))
            text_printf(source, "\n     \"%s\",", name.failed ? "" : name.data);
        else
            text_add(source, " NULL,");
        source->failed |= name.failed;
        text_free(&name);
    }
    text_add(source, "}, {");
    for (int role = 0; role < KERNEL_COUNT; role++)
        text_printf(source, "%d,", shared_bytes[role]);
    text_add(source, "}},\n");
}

void target_write(const Task *task, const SetPlan *set, Kernel *const *kernels, Text *source,
                  Text *row) {
    const char *arch = task->gpu->arch;
    Gpu gpu = *task->gpu;
    gpu.name = gpu.arch = NULL;
    gpu.rates = NULL;
    text_printf(source, "\n// ==== The kernels for %s ====\n\n", arch);
    WRITE_STRUCT(arch, Gpu, 0, &gpu, source);
    WRITE_STRUCT(arch, Rates, 0, task->gpu->rates, source);
    WRITE_STRUCT(arch, SetRules, 0, &set->rules, source);
    for (int i = 0; i < set->count; i++) {
        const Text *cubin = kernel_cubin(kernels[i]);
        text_add(source, "\n// ");
        schedule_print(kernel_variant(kernels[i]), NULL, source);
        text_add(source, "\n");
        WRITE_STRUCT(arch, Variant, i, kernel_variant(kernels[i]), source);
        write_bytes(arch, "cubin", i, cubin->data, cubin->size, source);
    }
    text_printf(source, "\nstatic const ExportKernel %s_binaries[] = {\n", arch);
    for (int i = 0; i < set->count; i++)
        write_kernel_row(arch, i, kernels[i], source);
    text_add(source, "};\n");
    text_printf(row, "    {%s_Gpu0, %s_Rates0, %s_SetRules0, %s_binaries, %d, %" PRId64 "},\n",
                arch, arch, arch, arch, set->count, set->workspace);
}
