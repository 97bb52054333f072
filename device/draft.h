// A tile lies in one entry of the batch. If the result's neighbours in memory belong to different
// entries, each of a tile's elements is in a sector of its own, and L2 takes as long for it as for
// a whole sector. So the main kernel writes a draft, a dense copy of the result in the workspace,
// and this kernel then moves it. Its neighbouring threads take neighbouring entries.
//
// This file offers DRAFT_KERNEL, which the host launches after the main kernel. It needs a
// DraftParams, and a thread for each 16-byte vector of the draft.
#ifndef TW_DEVICE_DRAFT_H
#define TW_DEVICE_DRAFT_H

#include "device/constants.h"
#include "device/tensor.h"

KERNEL(DRAFT_KERNEL, DraftParams, COPY_THREADS, 8) {
    const PortInfo port = PORT_0;
    u32 index = (u32)block_index() * COPY_THREADS + (u32)thread_index();
    int batch[BATCH_DIMS];
    UNROLL
    for (int i = 0; i < BATCH_DIMS; i++)
        batch[i] = (int)take_digit(&index, params.batch[i]);
    const int col = (int)take_digit(&index, params.row_vectors) * (VECTOR_BYTES / port.size);
    const int row = (int)index;

    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= params.m)
        return;
    const Vector vector = global_load_vector(element_address(&params.from, batch, row, col));
    UNROLL
    for (int i = 0; i < VECTOR_BYTES / port.size; i++) {
        const int word = i * port.size / WORD_BYTES;
        const u64 pair = vector.word[word & 2] | (u64)vector.word[word | 1] << 32;
        if (col + i < params.n)
            global_store(element_address(&params.to, batch, row, col + i),
                         pair >> i * port.size % 8 * 8, port.size);
    }
}

#endif
