// A wgmma's operand in shared memory: where its descriptor points, and the values there.
#ifndef TW_EMULATOR_WGMMA_OPERAND_H
#define TW_EMULATOR_WGMMA_OPERAND_H

#include "machine.h"

enum { WGMMA_M = 64, WGMMA_MOST_N = 256, WGMMA_K_BYTES = 32, CHUNKS_PER_ROW = 2 };

// A row is an index of M or N. In either major, each eight rows have 16 consecutive chunks.
typedef struct {
    int dtype;
    bool mn_major;
    int rows;
    u32 chunks[WGMMA_MOST_N * CHUNKS_PER_ROW]; // shared offsets
} WgmmaOperand;

void wgmma_check_shape(const WgmmaShape *shape);
// Fills in `chunks`.
void wgmma_locate(WgmmaOperand *operand, u64 descriptor);
// Sets values[k * rows + row].
void wgmma_read(const WgmmaOperand *operand, float *values);

#endif
