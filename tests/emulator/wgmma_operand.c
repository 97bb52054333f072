// Decodes wgmma's shapes and shared-memory descriptors.
#include "wgmma_operand.h"

enum {
    FIELD_MASK = 0x3FFF,
    LEADING_SHIFT = 16,
    STRIDE_SHIFT = 32,
    SWIZZLE_SHIFT = 62,
    CORE_SIDE = 8, // a core matrix is eight chunks
    MN_MAJOR_K = 16,
};

static const u64 KNOWN_BITS = 0xC0003FFF3FFF3FFFULL;
static const u32 SWIZZLE_SPANS[] = {CHUNK_BYTES, 128, 64, 32};

typedef struct {
    u32 start;
    u32 leading;
    u32 stride;
    u32 span;
} Descriptor;

void wgmma_check_shape(const WgmmaShape *shape) {
    int dtype = shape->a_dtype;
    tensor_core_check_dtypes("wgmma", dtype, shape->b_dtype);
    int step = dtype == S8 && shape->n > 32 ? 16 : 8;
    if (shape->n < step || shape->n > WGMMA_MOST_N || shape->n % step != 0)
        fault(ILLEGAL_INSTRUCTION, "no wgmma of this dtype has N = %d", shape->n);
    if ((shape->a_mn_major || shape->b_mn_major) && tensor_core_bytes(dtype) != 2)
        fault(ILLEGAL_INSTRUCTION, "only 16-bit wgmma operands can be MN-major");
}

static u32 field(u64 descriptor, int shift) {
    return (u32)(descriptor >> shift & FIELD_MASK) * CHUNK_BYTES;
}

static u32 k_major_offset(const Descriptor *layout, u32 chunk) {
    u32 row = chunk / CHUNKS_PER_ROW;
    u32 k_step = layout->span == CHUNK_BYTES ? layout->leading : CHUNK_BYTES;
    return row % CORE_SIDE * layout->span + row / CORE_SIDE * layout->stride +
           chunk % CHUNKS_PER_ROW * k_step;
}

// Swizzling exchanges the meanings of the two offsets.
static u32 mn_major_offset(const Descriptor *layout, u32 chunk) {
    bool swizzled = layout->span > CHUNK_BYTES;
    u32 row_step = swizzled ? layout->leading : layout->stride;
    u32 k_step = swizzled ? layout->stride : layout->leading;
    u32 row_byte = chunk / MN_MAJOR_K * CHUNK_BYTES;
    u32 k = chunk % MN_MAJOR_K;
    return row_byte % layout->span + row_byte / layout->span * row_step +
           k % CORE_SIDE * layout->span + k / CORE_SIDE * k_step;
}

void wgmma_locate(WgmmaOperand *operand, u64 descriptor) {
    if (descriptor & ~KNOWN_BITS)
        fault(ILLEGAL_INSTRUCTION, "wgmma descriptor %#llx sets reserved bits or a base offset",
              descriptor);
    Descriptor layout = {field(descriptor, 0), field(descriptor, LEADING_SHIFT),
                         field(descriptor, STRIDE_SHIFT),
                         SWIZZLE_SPANS[descriptor >> SWIZZLE_SHIFT]};
    if (shared_swizzle(layout.start, layout.span) != layout.start)
        fault(MISALIGNED_ADDRESS, "wgmma descriptor %#llx starts part-way down its swizzle pattern",
              descriptor);
    for (u32 i = 0; i < (u32)operand->rows * CHUNKS_PER_ROW; i++) {
        u32 offset = operand->mn_major ? mn_major_offset(&layout, i) : k_major_offset(&layout, i);
        operand->chunks[i] =
            shared_descriptor_offset(shared_swizzle(layout.start + offset, layout.span));
    }
}

void wgmma_read(const WgmmaOperand *operand, float *values) {
    int element_bytes = tensor_core_bytes(operand->dtype);
    int elements = CHUNK_BYTES / element_bytes;
    int step = operand->mn_major ? 1 : operand->rows;
    for (int i = 0; i < operand->rows * CHUNKS_PER_ROW; i++) {
        const unsigned char *element = shared_bytes(self->cta, operand->chunks[i]);
        int row = operand->mn_major ? i / MN_MAJOR_K * elements : i / CHUNKS_PER_ROW;
        int k = operand->mn_major ? i % MN_MAJOR_K : i % CHUNKS_PER_ROW * elements;
        for (int j = 0; j < elements; j++, element += element_bytes)
            values[k * operand->rows + row + j * step] = tensor_core_value(operand->dtype, element);
    }
}
