// Picks and renames the declarations that go into a micro-kernel header.
#ifndef TW_EMIT_MICRO_NAMES_H
#define TW_EMIT_MICRO_NAMES_H

#include "base/text.h"

// Puts in front of `code` those paragraphs of a device file that it needs, or that declare a name
// in `offered`.
void prepend_needed(const char *path, const char *offered, Text *code);

// Adds `code` with `prefix` on every name that it declares, and then undefines its macros.
void add_prefixed(const char *prefix, const char *code, Text *header);

#endif
