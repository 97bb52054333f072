// Writes an epilogue's inputs and outputs as macros.
#ifndef TW_EMIT_PORTS_H
#define TW_EMIT_PORTS_H

#include "base/text.h"
#include "runtime/variant.h"

void emit_ports(const Variant *v, Text *source);

#endif
