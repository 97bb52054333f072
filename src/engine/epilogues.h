// Compiled epilogues, by their text. Each is compiled once, and lasts as long as the process.
#ifndef TW_ENGINE_EPILOGUES_H
#define TW_ENGINE_EPILOGUES_H

#include "engine/registry.h"
#include "expr/expr.h"

typedef struct {
    Entry entry;
    Program *programs[2]; // as written, and transposed
    char text[];
} Epilogue;

tw_status epilogue_get(const char *text, tw_dtype arithmetic, const Epilogue **epilogue,
                       tw_error *error);

#endif
