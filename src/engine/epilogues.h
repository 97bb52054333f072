// Compiled epilogues, by their text, in a bounded amount of memory.
#ifndef TW_ENGINE_EPILOGUES_H
#define TW_ENGINE_EPILOGUES_H

#include "engine/registry.h"
#include "expr/expr.h"

typedef struct {
    Entry entry;
    bool kept;            // for as long as the process lasts, and as the only kept one of its text
    Program *programs[2]; // as written, and transposed
    char text[];
} Epilogue;

// The epilogue lasts until it is given to epilogue_release. It is NULL after a failure.
tw_status epilogue_get(const char *text, tw_dtype arithmetic, const Epilogue **epilogue,
                       tw_error *error);

// Takes NULL too.
void epilogue_release(const Epilogue *epilogue);

// Gives an equal epilogue that is kept, whatever the bound. It needs no release.
tw_status epilogue_keep(const Epilogue *epilogue, const Epilogue **kept, tw_error *error);

#endif
