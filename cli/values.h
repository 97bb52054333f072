// Readers of the flags' values. Each fills the field that its name suggests, or returns false.
#ifndef TW_CLI_VALUES_H
#define TW_CLI_VALUES_H

#include <stdbool.h>

typedef struct {
    bool (*read)(const char *text, void *field);
    const char *wanted; // for a message; NULL if the flag takes no value
} ValueKind;

extern const ValueKind VALUE_SWITCH;      // bool
extern const ValueKind VALUE_OPTION_ON;   // int32_t
extern const ValueKind VALUE_TEXT;        // const char *
extern const ValueKind VALUE_SIZE;        // tw_range
extern const ValueKind VALUE_ROWS;        // int64_t
extern const ValueKind VALUE_RAGGED;      // Ragged
extern const ValueKind VALUE_COUNT;       // int32_t
extern const ValueKind VALUE_SEED;        // uint64_t
extern const ValueKind VALUE_LIMIT;       // size_t
extern const ValueKind VALUE_ALIGNMENT;   // int64_t
extern const ValueKind VALUE_DTYPE;       // tw_dtype
extern const ValueKind VALUE_DTYPES;      // the whole Request
extern const ValueKind VALUE_ANY_DTYPE;   // the whole Request
extern const ValueKind VALUE_TILE;        // int32_t[3]
extern const ValueKind VALUE_GRID;        // int32_t[2]
extern const ValueKind VALUE_INSTRUCTION; // int32_t
extern const ValueKind VALUE_BLOCK;       // Block
extern const ValueKind VALUE_LAYOUT;      // const char *
extern const ValueKind VALUE_PRECISION;   // int32_t
extern const ValueKind VALUE_DEVICE;      // int
extern const ValueKind VALUE_FORMAT;      // tw_format
extern const ValueKind VALUE_SECONDS;     // double
extern const ValueKind VALUE_ARCH;        // the whole Request
extern const ValueKind VALUE_ASSIGNMENT;  // the whole Request

// A decimal or hexadecimal float, inf or nan, and nothing else.
bool value_read_number(const char *text, double *number);

#endif
