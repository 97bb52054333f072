// The tilewright command: finds the subcommand, and turns its status into an exit status.
#include "cli/device.h"
#include "cli/request.h"
#include "cli/status.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

enum { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_WRONG_CALL = 2 };

typedef struct {
    const char *name;
    unsigned forms;
    tw_status (*serve)(const Request *request, tw_error *error);
    const char *usage;
} Command;

static tw_status run(const Request *request, tw_error *error) {
    return request->form == FORM_RUN_FILES ? run_files(request, error) : run_random(request, error);
}

static const Command COMMANDS[] = {
    {"run", FORM_RUN_RANDOM | FORM_RUN_FILES, run,
     "  tilewright run -m M -n N -k K [OPTION]...\n"
     "      Multiply random inputs, check the result against f64, and time it.\n"
     "  tilewright run A.npy B.npy [B2.npy] -o D.npy [OPTION]...\n"
     "      Multiply your own arrays, in their own dtype unless --dtype is given.\n"},
    {"explain", FORM_EXPLAIN, print_explanation,
     "  tilewright explain -m M -n N -k K [OPTION]...\n"
     "      Say which schedule would run, and why.\n"},
    {"emit", FORM_EMIT, write_kernel,
     "  tilewright emit -m M -n N -k K --arch sm_90a [OPTION]...\n"
     "      Write the GPU kernel, as CUDA C, PTX or a cubin.\n"},
    {"micro", FORM_MICRO, write_micro_kernel,
     "  tilewright micro --arch sm_80 --tile MxNxK --name NAME [OPTION]...\n"
     "      Write a header with which your own kernels multiply tiles in shared memory.\n"},
    {"tune", FORM_TUNE_FILE | FORM_TUNE_SIZES, tune_problems,
     "  tilewright tune SHAPES.csv [OPTION]...\n"
     "  tilewright tune -m M -n N -k K [OPTION]...\n"
     "      Race the best schedules on the GPU, and record the winners for later calls.\n"},
    {"export", FORM_EXPORT, export_kernels,
     "  tilewright export -m M -n N -k K --arch sm_90a [--arch A]... --name NAME -o FOLDER\n"
     "      Write NAME.c and NAME.h, with kernels that need only the CUDA driver.\n"},
    {"cache", FORM_CACHE, manage_cache,
     "  tilewright cache list|clear\n"
     "      Show the kernels and tuning records on disk, or remove the kernels.\n"},
};

static void print_overview(FILE *file) {
    fputs("tilewright compiles and runs matrix products with a fused epilogue.\n\nUsage:\n", file);
    for (size_t i = 0; i < COUNT(COMMANDS); i++)
        fputs(COMMANDS[i].usage, file);
    fputs("  tilewright COMMAND --help\n"
          "  tilewright --version\n\n"
          "Example:\n"
          "  tilewright run -m 1024 -n 1024 -k 1024 --epilogue 'gelu(acc + bias[n])'\n\n"
          "Settings: TILEWRIGHT_CACHE_DIR, TILEWRIGHT_LOG, TILEWRIGHT_NUM_THREADS, "
          "TILEWRIGHT_NVRTC,\n"
          "          TILEWRIGHT_CACHE_SIZE, TILEWRIGHT_TUNING_DIR, TILEWRIGHT_LOG_SHAPES\n"
          "The exit status is 0, 1 for a failure, or 2 for a wrong call.\n",
          file);
}

static tw_status serve(const Command *command, char **words, tw_error *error) {
    Request request;
    TRY(request_parse(words, command->forms, &request, error));
    if (request.help) {
        printf("Usage:\n%s\nOptions:\n", command->usage);
        request_print_flags(command->forms);
        return TW_OK;
    }
    if (request.device == UNSET && !(request.form & (FORM_MICRO | FORM_CACHE)))
        request.device = request.options.arch ? TW_CUDA(0) : device_default();
    return command->serve(&request, error);
}

static tw_status dispatch(char **words, tw_error *error) {
    const char *name = words[0];
    for (size_t i = 0; i < COUNT(COMMANDS); i++) {
        if (strcmp(name, COMMANDS[i].name) == 0)
            return serve(&COMMANDS[i], words + 1, error);
    }
    if (strcmp(name, "--version") == 0)
        printf("tilewright %s\n", tw_version());
    else if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        print_overview(stdout);
    else
        return WRONG_CALL(error, "unknown command '%s'; 'tilewright --help' lists them", name);
    return TW_OK;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_WRONG_CALL;
    }
    // A write past the limit on file sizes then fails, and its temporary file is removed.
    signal(SIGXFSZ, SIG_IGN);
    tw_error error;
    tw_status status = dispatch(argv + 1, &error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == TW_OK)
        status = FAIL(&error, TW_ERROR_IO, "cannot write the output: %s", strerror(errno));
    if (status == TW_OK)
        return EXIT_OK;
    fprintf(stderr, "tilewright: %s\n", error.message);
    return status == TW_ERROR_VALUE || status == TW_ERROR_TYPE ? EXIT_WRONG_CALL : EXIT_FAILED;
}
