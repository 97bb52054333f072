// Tuning records on disk: a small text file for each GPU and problem. docs/tuning.md shows one.
#ifndef TW_CACHE_RECORD_H
#define TW_CACHE_RECORD_H

#include "base/text.h"

enum { RECORD_SCHEDULE_SIZE = 256 };

typedef struct {
    char schedule[RECORD_SCHEDULE_SIZE]; // empty if nothing beat the planner's choice
    double tuned_us;
    double planned_us;
    bool complete; // no budget or schedule cut the search short
} Record;

// A key is whole lines of "name value". This starts one.
void record_add_name(const char *name, Text *key);

void record_print(const Text *key, const Record *record, Text *text);

// False unless `text` is a whole record of this version. Adds its key to `key`.
bool record_parse(const char *text, size_t size, Text *key, Record *record);

// One that is absent, damaged, foreign or half-written is a miss.
bool record_read(const Text *key, Record *record);
tw_status record_write(const Text *key, const Record *record, tw_error *error);

typedef void KeyVisitor(void *context, const char *key);

// Visits the key of each record in the folder, in an order that depends on the keys alone.
void records_visit(KeyVisitor *visit, void *context);

// Describes each record in the folder.
tw_status records_list(Text *text, tw_error *error);

#endif
