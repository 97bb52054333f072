// The files under device/, built into the library.
#ifndef TW_BASE_EMBEDDED_H
#define TW_BASE_EMBEDDED_H

// The text of a file such as "device/ptx/base.h", or NULL if there is none.
const char *embedded_file(const char *path);

#endif
