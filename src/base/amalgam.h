// Joins embedded source files into one text, for a compiler that has none of them on disk.
#ifndef TW_BASE_AMALGAM_H
#define TW_BASE_AMALGAM_H

#include "base/text.h"

enum { AMALGAM_MOST_FILES = 64 };

typedef struct {
    Text *text;
    // If this is set, it gives what to put before each line of a file.
    const char *(*prefix_of)(const char *path, const char *line);
    int count;
    const char *seen[AMALGAM_MOST_FILES];
} Amalgam;

// Adds a file after all those that it includes in quotes, and adds none of them twice.
void amalgam_add(Amalgam *amalgam, const char *path);

// Keeps a file out from now on, because the caller writes something in its place. False if it has
// been added or omitted already.
bool amalgam_omit(Amalgam *amalgam, const char *path);

#endif
