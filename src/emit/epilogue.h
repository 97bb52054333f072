// Writes an epilogue as C, in place of device/epilogue/program.h.
#ifndef TW_EMIT_EPILOGUE_H
#define TW_EMIT_EPILOGUE_H

#include "base/amalgam.h"
#include "plan/blueprint.h"

void emit_epilogue_constants(const Program *program, Text *source);

// Adds the files that the epilogue's functions call, and then those functions.
void emit_epilogue(const Blueprint *blueprint, const Program *program, Amalgam *files);

#endif
