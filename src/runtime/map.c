// Makes tensor maps. A map gives TMA a tensor's address, sizes and strides, and the shape of a box,
// so that a kernel can copy a whole box by naming one corner.
#include "runtime/launch.h"

// TMA only moves bits, so an unsigned type of the right width serves every dtype but TF32.
static int map_type(int size, bool tf32) {
    if (tf32)
        return CUDA_MAP_TFLOAT32; // TMA then rounds f32 to TF32. wgmma would only truncate it.
    const int types[] = {
        [1] = CUDA_MAP_UINT8, [2] = CUDA_MAP_UINT16, [4] = CUDA_MAP_UINT32, [8] = CUDA_MAP_UINT64};
    return types[size];
}

// The swizzle spans one line of the box, as swizzle() in device/epilogue/slab.h expects.
static int map_swizzle(int line_bytes) {
    return line_bytes == 128  ? CUDA_SWIZZLE_128B
           : line_bytes == 64 ? CUDA_SWIZZLE_64B
           : line_bytes == 32 ? CUDA_SWIZZLE_32B
                              : CUDA_SWIZZLE_NONE;
}

int encode_map(const Launch *launch, const Call *call, const Lines *lines, Box box,
               TensorMap *map) {
    // A dimension of extent 1 is never stepped along, but must still have a valid stride.
    const uint64_t unused = (uint64_t)round_up(lines->length * lines->size, VECTOR_BYTES);
    const uint32_t sides[2 + BATCH_DIMS] = {(uint32_t)box.length, (uint32_t)box.lines, 1, 1, 1};
    const uint32_t steps[2 + BATCH_DIMS] = {1, 1, 1, 1, 1};
    // The driver counts dimensions from the innermost, which is contiguous and is given no stride.
    // A broadcast dimension gets extent 1, since the driver does not promise to take a stride of 0.
    uint64_t extents[2 + BATCH_DIMS] = {(uint64_t)lines->length, (uint64_t)lines->count};
    uint64_t strides[1 + BATCH_DIMS];
    strides[0] = lines->count > 1 ? (uint64_t)(lines->line_stride * lines->size) : unused;
    for (int i = 0; i < BATCH_DIMS; i++) {
        const int64_t stride = i < call->batch_rank ? lines->view->batch[i] : 0;
        extents[2 + i] = stride != 0 ? (uint64_t)call->batch[i] : 1;
        strides[1 + i] = stride != 0 ? (uint64_t)(stride * lines->size) : unused;
    }
    const uint32_t rank = launch->variant->batched ? 2 + BATCH_DIMS : 2;
    return launch->driver->encode_map(map, map_type(lines->size, box.tf32), rank, lines->view->data,
                                      extents, strides, sides, steps, 0,
                                      map_swizzle(box.length * lines->size), box.promotion, 0);
}
