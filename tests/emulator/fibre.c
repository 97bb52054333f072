// Fibre stacks and switches: a few instructions on x86-64, and ucontext elsewhere.
#include "fibre.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    // Not a power of two, so that the tops of the stacks fall in different cache sets.
    STACK_BYTES = 128 * 1024 + 5 * 64,
    STACKS_PER_MAPPING = 128,
};

static char *free_stacks;

// The link lies at the top, in a page that is in use anyway.
static char **link_of(char *stack) {
    return (char **)(stack + STACK_BYTES) - 1;
}

static void keep_stack(char *stack) {
    *link_of(stack) = free_stacks;
    free_stacks = stack;
}

// A guard page for each stack would pass the system's limit on mappings. The compiler bounds the
// size of a kernel's frames instead.
static void map_stacks(void) {
    size_t bytes = (size_t)STACK_BYTES * STACKS_PER_MAPPING;
    char *stacks = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED) {
        perror("emulator: mapping stacks");
        abort();
    }
    madvise(stacks, bytes, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < STACKS_PER_MAPPING; i++)
        keep_stack(stacks + i * STACK_BYTES);
}

static char *take_stack(void) {
    if (!free_stacks)
        map_stacks();
    char *stack = free_stacks;
    free_stacks = *link_of(stack);
    return stack;
}

void fibre_destroy(Fibre *fibre) {
    if (fibre->stack)
        keep_stack(fibre->stack);
    fibre->stack = NULL;
}

#if FAST_FIBRES

enum { SAVED_REGISTERS = 6 };

__asm__(".pushsection .text\n"
        ".globl fibre_switch\n"
        ".hidden fibre_switch\n"
        ".type fibre_switch, @function\n"
        "fibre_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection\n");

void fibre_create(Fibre *fibre, void (*entry)(void)) {
    fibre->stack = take_stack();
    void (**top)(void) = (void (**)(void))(fibre->stack + STACK_BYTES);
    *--top = NULL; // the return address of `entry`, where a backtrace ends
    *--top = entry;
    for (int i = 0; i < SAVED_REGISTERS; i++)
        *--top = NULL;
    fibre->state = top;
}

#else

void fibre_create(Fibre *fibre, void (*entry)(void)) {
    fibre->stack = take_stack();
    getcontext(&fibre->state);
    fibre->state.uc_stack.ss_sp = fibre->stack;
    fibre->state.uc_stack.ss_size = STACK_BYTES;
    fibre->state.uc_link = NULL;
    makecontext(&fibre->state, entry, 0);
}

void fibre_switch(Fibre *from, Fibre *to) {
    swapcontext(&from->state, &to->state);
}

#endif
