// TMA: boxes between global and shared memory, with swizzle, fill, clipping and multicast.
// A copy claims its shared memory when it is issued, and moves the bytes as late as it may.
#include <math.h>
#include <string.h>

#include "machine.h"
#include "tensor_map.h"

enum {
    BOX_ALIGNMENT = 128,
    SWIZZLE_ROWS = 8,
    MOST_ROW_BYTES = 256 * 8,
};

struct TmaCopy {
    Event event; // first, so that an event leads to its copy
    MapFields map;
    int start[MAX_MAP_RANK];
    Cta *cta;
    u32 offset;
    u32 row_bytes;
    u32 rows;
    Mbarrier *barrier; // of a load
    int group;         // of a store
    TmaCopy *next;
};

// The part of a box's row that lies inside the tensor.
typedef struct {
    char *global;
    u32 skipped_bytes;
    u32 bytes;
} RowPart;

static MapFields checked_map(const TensorMap *map) {
    MapFields fields;
    require_capability(90, "TMA");
    if ((uintptr_t)map % MAP_ALIGNMENT != 0)
        fault(MISALIGNED_ADDRESS, "misaligned tensor map");
    memcpy(&fields, map, sizeof fields);
    if (fields.magic != MAP_MAGIC)
        fault(ILLEGAL_INSTRUCTION, "a tensor map was never encoded");
    return fields;
}

static void check_box(const MapFields *map, int inner, const int *batch) {
    int rank = batch ? MAX_MAP_RANK : 2;
    if (map->rank != rank)
        fault(ILLEGAL_INSTRUCTION, "TMA of rank %d through a map of rank %d", rank, map->rank);
    if ((u64)inner * map->strides[0] % CHUNK_BYTES != 0)
        fault(ILLEGAL_INSTRUCTION, "TMA's inner coordinate %d is not on a 16-byte boundary", inner);
}

static TmaCopy *begin_copy(const TensorMap *map, int inner, int outer, const int *batch,
                           u32 address) {
    TmaCopy *copy = cluster_allocate(self->cta->cluster, sizeof *copy);
    copy->map = checked_map(map);
    global_require_previous_kernel();
    check_box(&copy->map, inner, batch);
    copy->start[0] = inner;
    copy->start[1] = outer;
    if (batch)
        memcpy(copy->start + 2, batch, (MAX_MAP_RANK - 2) * sizeof *batch);

    copy->row_bytes = (u32)(copy->map.box[0] * copy->map.strides[0]);
    copy->rows = 1;
    for (int i = 1; i < copy->map.rank; i++)
        copy->rows *= copy->map.box[i];
    u32 alignment = SWIZZLE_ROWS * copy->map.swizzle_span;
    copy->cta = self->cta;
    copy->offset = shared_offset(address, copy->rows * copy->row_bytes,
                                 alignment > BOX_ALIGNMENT ? alignment : BOX_ALIGNMENT, "TMA box");
    return copy;
}

static u32 chunk_offset(const TmaCopy *copy, u32 byte_in_box) {
    return shared_swizzle(copy->offset + byte_in_box, copy->map.swizzle_span);
}

// The tensor's rows count as a whole number of `granule` bytes.
static RowPart row_inside(const TmaCopy *copy, u32 row, s64 granule) {
    const MapFields *map = &copy->map;
    u64 offset = 0;
    for (int i = 1; i < map->rank; i++) {
        s64 coordinate = (s64)copy->start[i] + row % map->box[i];
        row /= map->box[i];
        if (coordinate < 0 || (u64)coordinate >= map->extents[i])
            return (RowPart){0};
        offset += (u64)coordinate * map->strides[i];
    }
    s64 limit = ((s64)(map->extents[0] * map->strides[0]) + granule - 1) / granule * granule;
    s64 start = copy->start[0] * (s64)map->strides[0];
    s64 first = start > 0 ? start : 0;
    s64 end = start + copy->row_bytes < limit ? start + copy->row_bytes : limit;
    if (first >= end)
        return (RowPart){0};
    return (RowPart){map->base + offset + first, (u32)(first - start), (u32)(end - first)};
}

void tma_prefetch_map(const TensorMap *map) {
    checked_map(map);
}

void tma_prefetch(const TensorMap *map, int inner, int outer, const int *batch, u64 policy) {
    (void)outer;
    (void)policy;
    const MapFields fields = checked_map(map);
    check_box(&fields, inner, batch);
}

// ---- Loads ----

static void round_to_tf32(u32 *words, u32 count) {
    const u32 unit = 1U << TF32_DROPPED_BITS;
    for (u32 i = 0; i < count; i++)
        if (!isnan(f32_from_bits(words[i])))
            words[i] = (words[i] + unit / 2 - 1 + (words[i] / unit & 1)) & ~(unit - 1);
}

static void complete_load(Event *event) {
    TmaCopy *copy = (TmaCopy *)event;
    u32 words[MOST_ROW_BYTES / sizeof(u32)];
    char *bytes = (char *)words;
    for (u32 row = 0; row < copy->rows; row++) {
        RowPart part = row_inside(copy, row, 1);
        memset(bytes, 0, copy->row_bytes);
        if (part.bytes)
            global_read(bytes + part.skipped_bytes, part.global, part.bytes);
        if (copy->map.rounds_to_tf32)
            round_to_tf32(words, copy->row_bytes / sizeof(u32));
        for (u32 byte = 0; byte < copy->row_bytes; byte += CHUNK_BYTES) {
            u32 offset = chunk_offset(copy, row * copy->row_bytes + byte);
            memcpy(shared_bytes(copy->cta, offset), bytes + byte, CHUNK_BYTES);
            shared_end_write(copy->cta, offset);
        }
    }
    copy->cta->loads_in_flight--;
    mbarrier_count_bytes(copy->barrier, (int)(copy->rows * copy->row_bytes));
}

static void start_load(TmaCopy *copy, Cta *cta, u32 barrier) {
    copy->cta = cta;
    copy->barrier = mbarrier_for_tma(cta, barrier);
    for (u32 byte = 0; byte < copy->rows * copy->row_bytes; byte += CHUNK_BYTES)
        shared_begin_write(cta, chunk_offset(copy, byte));
    cta->loads_in_flight++;
    post_event(&copy->event, complete_load);
}

void tma_load(u32 to, const TensorMap *map, int inner, int outer, const int *batch, u32 barrier,
              u64 policy) {
    (void)policy;
    start_load(begin_copy(map, inner, outer, batch, to), self->cta, barrier);
}

// Each CTA gets its copy at a time of its own.
void tma_multicast(u32 to, const TensorMap *map, int inner, int outer, const int *batch,
                   u32 barrier, u64 policy, u32 ranks) {
    (void)policy;
    for (u32 rank = 0; ranks; rank++, ranks >>= 1)
        if (ranks & 1)
            start_load(begin_copy(map, inner, outer, batch, to), cluster_peer(rank, "a multicast"),
                       barrier);
}

static void check_bytes(const char *from, u32 bytes) {
    require_capability(90, "TMA");
    if (((uintptr_t)from | bytes) % CHUNK_BYTES != 0)
        fault(MISALIGNED_ADDRESS, "TMA's %u bytes at %p are not whole vectors", bytes,
              (void *)from);
}

void tma_prefetch_bytes(const char *from, u32 bytes, u64 policy) {
    (void)policy;
    check_bytes(from, bytes);
}

// Contiguous bytes are a box of one chunk in each row.
void tma_load_bytes(u32 to, const char *from, u32 bytes, u32 barrier, u64 policy) {
    (void)policy;
    check_bytes(from, bytes);
    global_require_previous_kernel();
    TmaCopy *copy = cluster_allocate(self->cta->cluster, sizeof *copy);
    copy->row_bytes = CHUNK_BYTES;
    copy->rows = bytes / CHUNK_BYTES;
    copy->map = (MapFields){.base = (char *)from,
                            .rank = 2,
                            .extents = {CHUNK_BYTES, copy->rows},
                            .strides = {1, CHUNK_BYTES},
                            .box = {CHUNK_BYTES, copy->rows},
                            .swizzle_span = CHUNK_BYTES};
    copy->offset = shared_offset(to, bytes, CHUNK_BYTES, "TMA's bytes");
    start_load(copy, self->cta, barrier);
}

// ---- Stores ----

void tma_store(const TensorMap *map, int inner, int outer, const int *batch, u32 from, u64 policy) {
    (void)policy;
    TmaCopy *copy = begin_copy(map, inner, outer, batch, from);
    for (int i = 0; i < copy->map.rank; i++)
        if (copy->start[i] < 0)
            fault(ILLEGAL_INSTRUCTION, "a TMA store starts at a negative coordinate");
    for (u32 byte = 0; byte < copy->rows * copy->row_bytes; byte += CHUNK_BYTES)
        shared_begin_read(copy->cta, chunk_offset(copy, byte), "a TMA store");
    copy->group = self->store_groups;
    copy->next = self->stores;
    self->stores = copy;
}

void tma_store_commit(void) {
    self->store_groups++;
}

// Like the hardware, this writes past the end of a row up to the next 16-byte boundary.
static void complete_store(const TmaCopy *copy) {
    char bytes[MOST_ROW_BYTES];
    for (u32 row = 0; row < copy->rows; row++) {
        for (u32 byte = 0; byte < copy->row_bytes; byte += CHUNK_BYTES) {
            u32 offset = chunk_offset(copy, row * copy->row_bytes + byte);
            memcpy(bytes + byte, shared_bytes(copy->cta, offset), CHUNK_BYTES);
            shared_end_read(copy->cta, offset);
        }
        RowPart part = row_inside(copy, row, CHUNK_BYTES);
        if (part.bytes)
            global_write(part.global, bytes, part.bytes);
    }
}

void tma_store_wait(int pending) {
    TmaCopy **due = &self->stores;
    while (*due && (*due)->group >= self->store_groups - pending)
        due = &(*due)->next;
    if (*due)
        dawdle();
    for (const TmaCopy *copy = *due; copy; copy = copy->next)
        complete_store(copy);
    *due = NULL;
}

void tma_cta_exited(const Cta *cta) {
    if (cta->loads_in_flight > 0)
        fault(LAUNCH_FAILED, "the CTA exits while a TMA load is writing its shared memory");
    for (int i = 0; i < launch.threads; i++)
        if (cta->threads[i].stores)
            fault(LAUNCH_FAILED,
                  "the CTA exits while thread %d's TMA store is reading its shared memory", i);
}
