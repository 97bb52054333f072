// What the stand-in driver keeps in the 128 bytes of a tensor map.
#ifndef TW_EMULATOR_TENSOR_MAP_H
#define TW_EMULATOR_TENSOR_MAP_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_MAP_RANK = 5, MAP_ALIGNMENT = 128, MAP_MAGIC = 0x70616D74 };

typedef struct {
    char *base;
    uint64_t extents[MAX_MAP_RANK];
    uint64_t strides[MAX_MAP_RANK]; // in bytes; the first is an element's size
    uint16_t box[MAX_MAP_RANK];
    uint16_t swizzle_span; // 16 for none
    uint32_t magic;
    uint8_t rank;
    bool rounds_to_tf32;
} MapFields;

#endif
