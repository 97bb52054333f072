// Source files that are built into the library: device/, and what an export copies.
#ifndef TW_BASE_EMBEDDED_H
#define TW_BASE_EMBEDDED_H

// The text of a file such as "device/ptx/base.h", or NULL if there is none.
const char *embedded_file(const char *path);

// All of them, then NULL.
extern const char *const EMBEDDED_PATHS[];

#endif
