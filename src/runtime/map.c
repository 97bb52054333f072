// Makes tensor maps. A map gives TMA a tensor's address, sizes and strides, and the shape of a box,
// so that a kernel can copy a whole box by naming one corner.
#include "runtime/launch.h"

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
    return launch->driver->encode_map(map, cuda_map_type(lines->size, box.tf32), rank,
                                      lines->view->data, extents, strides, sides, steps, 0,
                                      cuda_map_swizzle(box.length * lines->size), box.promotion, 0);
}
