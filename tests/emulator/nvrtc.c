// The stand-in NVRTC: compiles a kernel's text as C11 into a shared object for the host.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "settings.h"

typedef enum {
    COMPILED = 0,
    NO_MEMORY = 1,
    INVALID_OPTION = 5,
    COMPILATION_FAILED = 6,
    INTERNAL_ERROR = 11,
} NvrtcResult;

typedef struct {
    char *data; // followed by a NUL
    size_t size;
} Bytes;

typedef struct {
    char *source;
    Bytes log;
    Bytes binary;
} Program;

enum { FOLDER_ROOM = PATH_MAX - 16, MOST_OPTIONS = 64 };

typedef struct {
    char folder[FOLDER_ROOM];
    char source[PATH_MAX];
    char binary[PATH_MAX];
    char log[PATH_MAX];
} Files;

// The prelude is part of this file, whose size and time identify the compiler to the disk cache.
__asm__(".pushsection .rodata\n"
        ".globl prelude\n"
        ".hidden prelude\n"
        "prelude:\n"
        ".incbin \"" PRELUDE "\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char prelude[];

static Bytes read_file(const char *path) {
    Bytes bytes = {0};
    struct stat status;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return bytes;
    if (fstat(file, &status) == 0)
        bytes.data = calloc(1, (size_t)status.st_size + 1);
    if (bytes.data && read(file, bytes.data, (size_t)status.st_size) == status.st_size)
        bytes.size = (size_t)status.st_size;
    close(file);
    return bytes;
}

// Errors then give the lines of the text that `tilewright emit` prints.
static bool write_source(const char *path, int capability, const char *source) {
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    int written = fprintf(file, "#define EMULATED_CAPABILITY %d\n%s#line 1 \"kernel\"\n%s\n",
                          capability, prelude, source);
    return fclose(file) == 0 && written > 0;
}

// A preloaded sanitizer would report the compiler's own leaks.
static char **compiler_environment(void) {
    size_t count = 0;
    while (environ[count])
        count++;
    char **variables = calloc(count + 1, sizeof *variables);
    for (size_t i = 0, kept = 0; variables && i < count; i++)
        if (strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            variables[kept++] = environ[i];
    return variables;
}

static NvrtcResult run(const char *const *command, const char *log) {
    char **variables = compiler_environment();
    if (!variables)
        return NO_MEMORY;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int problem = posix_spawnp(&child, command[0], &actions, NULL, (char **)command, variables);
    posix_spawn_file_actions_destroy(&actions);
    free(variables);
    if (problem) {
        fprintf(stderr, "emulator: cannot run %s: %s\n", command[0], strerror(problem));
        return INTERNAL_ERROR;
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return INTERNAL_ERROR;
    return status == 0 ? COMPILED : COMPILATION_FAILED;
}

static NvrtcResult run_compiler(const Files *files, int count, const char *const *options) {
    // The wrappers are in the stand-in driver, which lies beside this library.
    Dl_info self;
    char driver[PATH_MAX];
    if (!dladdr(prelude, &self) || !strrchr(self.dli_fname, '/'))
        return INTERNAL_ERROR;
    int folder_length = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
    snprintf(driver, sizeof driver, "%.*s/libcuda.so.1", folder_length, self.dli_fname);

    const char *chosen = getenv("TILEWRIGHT_EMULATOR_CC");
    // clang-format off
    const char *command[2 * MOST_OPTIONS] = {
        chosen && *chosen ? chosen : HOST_COMPILER, files->source, driver, "-o", files->binary,
        "-std=c11", "-O0", "-ffp-contract=off", "-fwrapv", "-pipe",
        "-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-fno-asynchronous-unwind-tables",
        "-Wall", "-Wextra", "-Werror", "-Wno-psabi", "-Wframe-larger-than=32768",
        // A variant uses only some of device/, and generated functions have fixed signatures.
        "-Wno-unused-function", "-Wno-unused-parameter",
    };
    // clang-format on
    const char **end = command;
    while (*end)
        end++;
    for (int i = 0; i < count; i++)
        if (strncmp(options[i], "-I", 2) == 0)
            *end++ = options[i];
    return run(command, files->log);
}

static NvrtcResult compile(Program *program, int capability, int count,
                           const char *const *options) {
    Files files;
    snprintf(files.folder, FOLDER_ROOM, "%s/tilewright-kernel-XXXXXX", setting_temporary_folder());
    if (!mkdtemp(files.folder))
        return INTERNAL_ERROR;
    snprintf(files.source, PATH_MAX, "%s/kernel.c", files.folder);
    snprintf(files.binary, PATH_MAX, "%s/kernel.so", files.folder);
    snprintf(files.log, PATH_MAX, "%s/log", files.folder);
    NvrtcResult result = INTERNAL_ERROR;
    if (write_source(files.source, capability, program->source))
        result = run_compiler(&files, count, options);
    program->log = read_file(files.log);
    program->binary = read_file(files.binary);
    unlink(files.source);
    unlink(files.binary);
    unlink(files.log);
    rmdir(files.folder);
    return result;
}

static NvrtcResult planned_failure(const char *name) {
    return (NvrtcResult)setting_failure(name, INTERNAL_ERROR);
}

// ---- NVRTC's interface ----

EXPORT NvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 0;
    return COMPILED;
}

EXPORT const char *nvrtcGetErrorString(NvrtcResult result) {
    return result == COMPILED ? "NVRTC_SUCCESS" : "an error of the emulator's NVRTC";
}

EXPORT NvrtcResult nvrtcCreateProgram(Program **program, const char *source, const char *name,
                                      int header_count, const char *const *headers,
                                      const char *const *header_names) {
    (void)name;
    if (header_count || headers || header_names)
        return INVALID_OPTION;
    if (planned_failure(__func__))
        return planned_failure(__func__);
    *program = calloc(1, sizeof **program + strlen(source) + 1);
    if (!*program)
        return NO_MEMORY;
    (*program)->source = memcpy(*program + 1, source, strlen(source) + 1);
    return COMPILED;
}

EXPORT NvrtcResult nvrtcDestroyProgram(Program **program) {
    free((*program)->log.data);
    free((*program)->binary.data);
    free(*program);
    *program = NULL;
    return COMPILED;
}

EXPORT NvrtcResult nvrtcCompileProgram(Program *program, int count, const char *const *options) {
    static const char target[] = "--gpu-architecture=sm_";
    if (planned_failure(__func__))
        return planned_failure(__func__);
    for (int i = 0; i < count && count <= MOST_OPTIONS; i++)
        if (strncmp(options[i], target, strlen(target)) == 0)
            return compile(program, (int)strtol(options[i] + strlen(target), NULL, 10), count,
                           options);
    return INVALID_OPTION;
}

EXPORT NvrtcResult nvrtcGetProgramLogSize(const Program *program, size_t *size) {
    *size = program->log.size + 1;
    return COMPILED;
}

EXPORT NvrtcResult nvrtcGetProgramLog(const Program *program, char *log) {
    memcpy(log, program->log.size ? program->log.data : "", program->log.size + 1);
    return COMPILED;
}

EXPORT NvrtcResult nvrtcGetCUBINSize(const Program *program, size_t *size) {
    *size = program->binary.size;
    return planned_failure(__func__);
}

EXPORT NvrtcResult nvrtcGetCUBIN(const Program *program, char *binary) {
    memcpy(binary, program->binary.data, program->binary.size);
    return planned_failure(__func__);
}

// There is no PTX: only the real NVRTC can emit it.
EXPORT NvrtcResult nvrtcGetPTXSize(const Program *program, size_t *size) {
    (void)program;
    *size = 0;
    return INVALID_OPTION;
}

EXPORT NvrtcResult nvrtcGetPTX(const Program *program, char *text) {
    (void)program;
    *text = '\0';
    return INVALID_OPTION;
}
