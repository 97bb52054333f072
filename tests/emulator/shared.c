// Shared memory: ordinary accesses, and their conflicts with TMA and wgmma.
#include <string.h>

#include "machine.h"

enum {
    // As on the hardware, the first KiB is the system's, and an address holds its CTA's rank.
    RESERVED_BYTES = 1024,
    RANK_SHIFT = 24,
    WORD_BYTES = 4,
    CHUNK_WORDS = CHUNK_BYTES / WORD_BYTES,
    SWIZZLE_ROW_BYTES = 128,
};

typedef enum { READ, WRITE, ACCESS_KINDS } Access;

typedef struct {
    unsigned short readers; // asynchronous, in flight
    bool loading;           // TMA is writing it
    // By Access, a mask of the words with an ordinary access that may lack a proxy fence.
    unsigned char unfenced[ACCESS_KINDS];
} Chunk;

// The latest ordinary access of one kind to each word.
typedef struct {
    Time time[CHUNK_WORDS];
    unsigned short thread[CHUNK_WORDS];
} Latest;

struct SharedMemory {
    unsigned char *bytes;
    Chunk *chunks;
    Latest (*latest)[ACCESS_KINDS];
};

void shared_create(Cta *cta) {
    size_t chunks = (size_t)launch.shared_bytes / CHUNK_BYTES + 1;
    SharedMemory *shared = cluster_allocate(cta->cluster, sizeof *shared);
    shared->bytes = cluster_allocate(cta->cluster, chunks * CHUNK_BYTES);
    shared->chunks = cluster_allocate(cta->cluster, chunks * sizeof(Chunk));
    shared->latest = cluster_allocate(cta->cluster, chunks * sizeof *shared->latest);
    memset(shared->bytes, POISON, chunks * CHUNK_BYTES);
    cta->shared = shared;
}

// ---- Addresses ----

u32 shared_base(void) {
    return (u32)self->cta->rank << RANK_SHIFT | RESERVED_BYTES;
}

u32 shared_offset(u32 address, u32 bytes, u32 alignment, const char *access) {
    u32 offset = address - shared_base();
    if ((u64)offset + bytes > (u64)launch.shared_bytes)
        fault(ILLEGAL_ADDRESS, "%s of %u bytes at offset %d is outside shared memory", access,
              bytes, (int)offset);
    if (offset & (alignment - 1))
        fault(MISALIGNED_ADDRESS, "misaligned %s: shared offset %u is not a multiple of %u", access,
              offset, alignment);
    return offset;
}

u32 shared_descriptor_offset(u32 address) {
    return shared_offset(shared_base() - RESERVED_BYTES + address, CHUNK_BYTES, CHUNK_BYTES,
                         "wgmma read");
}

u32 shared_swizzle(u32 address, u32 span) {
    return address ^ (address / SWIZZLE_ROW_BYTES & (span / CHUNK_BYTES - 1)) * CHUNK_BYTES;
}

unsigned char *shared_bytes(const Cta *cta, u32 offset) {
    return cta->shared->bytes + offset;
}

void *shared_pointer(void) {
    return shared_bytes(self->cta, 0);
}

u32 shared_address(const void *pointer) {
    const uintptr_t offset = (uintptr_t)pointer - (uintptr_t)shared_pointer();
    if (offset > (uintptr_t)launch.shared_bytes)
        fault(ILLEGAL_ADDRESS, "the pointer %p is outside shared memory", pointer);
    return shared_base() + (u32)offset;
}

// ---- Conflicts ----

static Chunk *chunk_to_read(const Cta *cta, u32 offset, const char *reader) {
    Chunk *chunk = &cta->shared->chunks[offset / CHUNK_BYTES];
    if (chunk->loading)
        fault(LAUNCH_FAILED, "race: %s reads shared offset %u while a TMA load is writing it",
              reader, offset);
    return chunk;
}

static Chunk *chunk_to_write(const Cta *cta, u32 offset, const char *writer) {
    Chunk *chunk = &cta->shared->chunks[offset / CHUNK_BYTES];
    if (chunk->loading || chunk->readers)
        fault(LAUNCH_FAILED, "race: %s overwrites shared offset %u of CTA %d while %s it", writer,
              offset, cta->index,
              chunk->loading ? "a TMA load is writing" : "wgmma or a TMA store is reading");
    return chunk;
}

// The fence may be that of the thread that made the access, or the running thread's after the two
// have synchronised.
static void require_proxy_fence(const Cta *cta, u32 offset, Access access, const char *user) {
    unsigned char *unfenced = &cta->shared->chunks[offset / CHUNK_BYTES].unfenced[access];
    const Latest *latest = &cta->shared->latest[offset / CHUNK_BYTES][access];
    for (int word = 0; *unfenced && word < CHUNK_WORDS; word++) {
        const Thread *other = &cta->threads[latest->thread[word]];
        Time time = latest->time[word];
        if (!(*unfenced >> word & 1) || other->proxy_fenced_at > time)
            continue;
        if (other->synchronised_at <= time || self->proxy_fenced_at <= other->synchronised_at)
            fault(LAUNCH_FAILED,
                  "%s uses shared offset %u with no proxy fence since thread %d %s it", user,
                  offset, other->index, access == READ ? "read" : "wrote");
    }
    *unfenced = 0;
}

void fence_async_proxy(void) {
    require_capability(90, "fence.proxy.async");
    self->proxy_fenced_at = tick();
    mbarrier_publish();
}

void shared_begin_read(Cta *cta, u32 offset, const char *reader) {
    chunk_to_read(cta, offset, reader)->readers++;
    require_proxy_fence(cta, offset, WRITE, reader);
}

void shared_end_read(Cta *cta, u32 offset) {
    cta->shared->chunks[offset / CHUNK_BYTES].readers--;
}

void shared_begin_write(Cta *cta, u32 offset) {
    chunk_to_write(cta, offset, "a TMA load")->loading = true;
    require_proxy_fence(cta, offset, WRITE, "a TMA load");
    require_proxy_fence(cta, offset, READ, "a TMA load");
}

void shared_end_write(Cta *cta, u32 offset) {
    cta->shared->chunks[offset / CHUNK_BYTES].loading = false;
}

// ---- Ordinary accesses ----

static void note_access(Chunk *chunk, u32 offset, u32 bytes, Access access) {
    Latest *latest = &self->cta->shared->latest[offset / CHUNK_BYTES][access];
    for (u32 byte = 0; byte < bytes; byte += WORD_BYTES) {
        u32 word = (offset + byte) % CHUNK_BYTES / WORD_BYTES;
        chunk->unfenced[access] |= (unsigned char)(1U << word);
        latest->time[word] = launch.clock;
        latest->thread[word] = (unsigned short)self->index;
    }
}

void shared_read(void *to, u32 address, u32 bytes) {
    u32 offset = shared_offset(address, bytes, bytes, "load");
    note_access(chunk_to_read(self->cta, offset, "a load"), offset, bytes, READ);
    memcpy(to, shared_bytes(self->cta, offset), bytes);
}

void shared_write(u32 address, const void *from, u32 bytes) {
    u32 offset = shared_offset(address, bytes, bytes, "store");
    note_access(chunk_to_write(self->cta, offset, "a store"), offset, bytes, WRITE);
    memcpy(shared_bytes(self->cta, offset), from, bytes);
}

u64 shared_load(u32 from, int bytes) {
    u64 bits = 0;
    shared_read(&bits, from, (u32)bytes);
    return bits;
}

Vector shared_load_vector(u32 from) {
    Vector vector;
    shared_read(&vector, from, sizeof vector);
    return vector;
}

void shared_store_vector(u32 to, Vector v) {
    shared_write(to, &v, sizeof v);
}

void shared_store(u32 to, u64 bits, int bytes) {
    shared_write(to, &bits, (u32)bytes);
}
