// Filling in function pointers from a library that was opened at run time.
#ifndef TW_CUDA_SYMBOLS_H
#define TW_CUDA_SYMBOLS_H

#include <dlfcn.h>
#include <string.h>

typedef struct {
    const char *name;
    void *pointer; // the address of a function pointer
} Symbol;

// Returns the name of the first symbol that is missing, or NULL.
static inline const char *symbols_resolve(void *library, const Symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return symbols[i].name;
        memcpy(symbols[i].pointer, &address, sizeof address);
    }
    return NULL;
}

#endif
