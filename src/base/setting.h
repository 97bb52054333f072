// Settings from the environment.
#ifndef TW_BASE_SETTING_H
#define TW_BASE_SETTING_H

#include <stdlib.h>

// NULL if the variable is unset or empty.
static inline const char *setting_text(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

#endif
