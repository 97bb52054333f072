// The CPU back end.
#ifndef TW_CPU_CPU_H
#define TW_CPU_CPU_H

#include "expr/expr.h"

// Takes any bound problem, empty ones too. `options` is never NULL.
tw_status cpu_run(const Problem *problem, const Program *program, const tw_options *options,
                  tw_error *error);

// The same, with the instruction set and cache sizes of `machine` and not those that were found.
struct Machine;
tw_status cpu_run_on(const struct Machine *machine, const Problem *problem, const Program *program,
                     const tw_options *options, tw_error *error);

// What cpu_run would do: lines of text, or the members of a JSON object without its braces.
void cpu_explain(const Problem *problem, const Program *program, const tw_options *options,
                 bool json, Text *text);

#endif
