// Encodes and moves tensor maps, with the limits that cuda.h states.
#include "tensor_map.h"

#include <string.h>

#include "device/types.h"
#include "driver.h"

_Static_assert(sizeof(MapFields) <= sizeof(TensorMap), "the fields must fit in a map");

enum {
    GRANULE = 16,
    MOST_BOX_SIDE = 256,
    MOST_STEP = 8,
    TYPE_TFLOAT32 = 11,
    TYPE_TFLOAT32_FTZ = 12,
    SWIZZLE_128B = 3,
    PROMOTE_256B = 3,
};

static const uint64_t MOST_EXTENT = 1ULL << 32;
static const uint64_t STRIDE_LIMIT = 1ULL << 40;
// By CUtensorMapDataType.
static const uint8_t ELEMENT_BYTES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

static Result check_dimension(uint32_t i, u64 extent, u64 stride, uint32_t box, uint32_t step) {
    if (extent < 1 || extent > MOST_EXTENT)
        return refuse(INVALID_VALUE, "tensor map: extent %u is %llu, not 1 to 2^32", i, extent);
    if (i > 0 && (stride % GRANULE != 0 || stride >= STRIDE_LIMIT))
        return refuse(INVALID_VALUE,
                      "tensor map: stride %u is %llu, not a multiple of 16 below 2^40", i, stride);
    if (box < 1 || box > MOST_BOX_SIDE)
        return refuse(INVALID_VALUE, "tensor map: box side %u is %u, not 1 to 256", i, box);
    if (step < 1 || step > MOST_STEP)
        return refuse(INVALID_VALUE, "tensor map: element stride %u is %u, not 1 to 8", i, step);
    if (i > 0 && step != 1)
        return refuse(NOT_SUPPORTED, "tensor map: element strides are not modelled");
    return SUCCESS;
}

static Result check_box(const MapFields *fields) {
    u64 row = fields->box[0] * fields->strides[0];
    bool swizzled = fields->swizzle_span > GRANULE;
    if (row % GRANULE != 0)
        return refuse(INVALID_VALUE, "tensor map: box rows of %llu bytes, not a multiple of 16",
                      row);
    if (swizzled && row > fields->swizzle_span)
        return refuse(INVALID_VALUE, "tensor map: box rows of %llu bytes exceed the swizzle", row);
    if (swizzled && row < fields->swizzle_span)
        return refuse(NOT_SUPPORTED, "tensor map: rows narrower than the swizzle are not modelled");
    return SUCCESS;
}

static Result check_addresses(const void *map, const void *address) {
    if (!map || (uintptr_t)map % MAP_ALIGNMENT != 0)
        return refuse(INVALID_VALUE, "tensor map: the map is not on a 128-byte boundary");
    if (!address || (uintptr_t)address % GRANULE != 0)
        return refuse(INVALID_VALUE, "tensor map: the base is null or not on a 16-byte boundary");
    return SUCCESS;
}

EXPORT Result cuTensorMapEncodeTiled(void *map, unsigned type, uint32_t rank, void *address,
                                     const uint64_t *extents, const uint64_t *strides,
                                     const uint32_t *box, const uint32_t *steps,
                                     unsigned interleave, unsigned swizzle, unsigned promotion,
                                     unsigned fill) {
    TRY(begin_in_context(__func__));
    if (setting_gpu(current_context()->device).capability < 90)
        return refuse(NOT_SUPPORTED, "tensor maps need sm_90");
    TRY(check_addresses(map, address));
    if (rank < 1 || rank > MAX_MAP_RANK)
        return refuse(INVALID_VALUE, "tensor map: the rank is %u, not 1 to 5", rank);
    if (type >= sizeof ELEMENT_BYTES || swizzle > SWIZZLE_128B || promotion > PROMOTE_256B)
        return refuse(INVALID_VALUE, "tensor map: unknown type, swizzle or L2 promotion");
    if (interleave != 0 || fill != 0)
        return refuse(NOT_SUPPORTED, "tensor map: interleaving and NaN fill are not modelled");

    MapFields fields = {
        .base = address,
        .swizzle_span = (uint16_t)(GRANULE << swizzle),
        .magic = MAP_MAGIC,
        .rank = (uint8_t)rank,
        .rounds_to_tf32 = type == TYPE_TFLOAT32 || type == TYPE_TFLOAT32_FTZ,
    };
    for (uint32_t i = 0; i < rank; i++) {
        fields.strides[i] = i == 0 ? ELEMENT_BYTES[type] : strides[i - 1];
        TRY(check_dimension(i, extents[i], fields.strides[i], box[i], steps[i]));
        fields.extents[i] = extents[i];
        fields.box[i] = (uint16_t)box[i];
    }
    TRY(check_box(&fields));
    memset(map, 0, sizeof(TensorMap));
    memcpy(map, &fields, sizeof fields);
    return SUCCESS;
}

EXPORT Result cuTensorMapReplaceAddress(void *map, void *address) {
    TRY(begin_in_context(__func__));
    TRY(check_addresses(map, address));
    MapFields *fields = map;
    if (fields->magic != MAP_MAGIC)
        return refuse(INVALID_VALUE, "tensor map: the map was never encoded");
    fields->base = address;
    return SUCCESS;
}
