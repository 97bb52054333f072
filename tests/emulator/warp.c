// What Ampere added: cp.async, ldmatrix and mma.sync.
#include <math.h>
#include <string.h>

#include "machine.h"
#include "wgmma_operand.h"

enum { MATRIX_SIDE = 8, MMA_M = 16, MMA_N = 8, MMA_K_BYTES = 32, F64_K = 4, WORD_BYTES = 4 };

void *shared_pointer(void) {
    return shared_bytes(self->cta, 0);
}

u32 shared_address(const void *pointer) {
    const uintptr_t offset = (uintptr_t)pointer - (uintptr_t)shared_pointer();
    if (offset > (uintptr_t)launch.shared_bytes)
        fault(ILLEGAL_ADDRESS, "the pointer %p is outside shared memory", pointer);
    return shared_base() + (u32)offset;
}

// ---- cp.async ----
//
// A copy may write at any time from its start to the wait for its group. So it spoils its
// destination at once, and brings the data only in that wait.

struct AsyncCopy {
    u32 to;
    const char *from;
    int bytes;
    int valid;
    int group;
    AsyncCopy *next;
};

void copy_async(u32 to, const char *from, int bytes, int valid) {
    if ((bytes != 4 && bytes != 8 && bytes != CHUNK_BYTES) || valid < 0 || valid > bytes)
        fault(ILLEGAL_INSTRUCTION, "cp.async cannot copy %d of %d bytes", valid, bytes);
    if (valid > 0)
        global_require_previous_kernel();
    if (valid > 0 && (uintptr_t)from % (u32)bytes != 0)
        fault(MISALIGNED_ADDRESS, "misaligned cp.async of %d bytes from %p", bytes,
              (const void *)from);
    unsigned char poison[CHUNK_BYTES];
    memset(poison, POISON, sizeof poison);
    shared_write(to, poison, (u32)bytes);

    AsyncCopy *copy = self->spare_copies;
    if (copy)
        self->spare_copies = copy->next;
    else
        copy = cluster_allocate(self->cta->cluster, sizeof *copy);
    *copy = (AsyncCopy){to, from, bytes, valid, self->copy_groups, self->copies};
    self->copies = copy;
}

void copy_async_commit(void) {
    self->copy_groups++;
}

// Copies land newest first, since PTX promises no order among them.
void copy_async_wait(int pending) {
    AsyncCopy **link = &self->copies;
    while (*link && (*link)->group >= self->copy_groups - pending)
        link = &(*link)->next;
    while (*link) {
        AsyncCopy *copy = *link;
        unsigned char data[CHUNK_BYTES] = {0};
        if (copy->valid > 0)
            global_read(data, copy->from, (size_t)copy->valid);
        shared_write(copy->to, data, (u32)copy->bytes);
        *link = copy->next;
        copy->next = self->spare_copies;
        self->spare_copies = copy;
    }
}

// ---- ldmatrix ----

typedef struct {
    u32 *words;
    int count;
    bool transposed;
    unsigned short row[MATRIX_SIDE];
} MatrixLoad;

// Lane 4r + c / 2 gets the element of row r and column c.
static void scatter_rows(void *const operands[WARP_SIZE]) {
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const MatrixLoad *load = operands[lane];
        for (int matrix = 0; matrix < load->count; matrix++) {
            u32 word = 0;
            for (int half = 0; half < 2; half++) {
                const int row = lane / 4;
                const int column = lane % 4 * 2 + half;
                const MatrixLoad *giver =
                    operands[matrix * MATRIX_SIDE + (load->transposed ? column : row)];
                word |= (u32)giver->row[load->transposed ? row : column] << 16 * half;
            }
            load->words[matrix] = word;
        }
    }
}

// Each lane reads its row as soon as it arrives, as ldmatrix orders no memory.
void load_matrices(u32 *words, u32 row, int count, int transposed) {
    MatrixLoad load = {words, count, transposed, {0}};
    if (count != 2 && count != 4)
        fault(ILLEGAL_INSTRUCTION, "load_matrices cannot load %d matrices", count);
    if (self->index % WARP_SIZE < count * MATRIX_SIDE)
        shared_read(load.row, row, sizeof load.row);
    warp_collective("load_matrices", scatter_rows, &load);
}

// ---- mma.sync. Lane 4g + t holds sum i in row g + 8 (i / 2) and column 2t + i % 2 ----

typedef struct {
    void *sums;
    const void *a;
    const void *b;
    int a_dtype;
    int b_dtype;
} Mma;

// Register j of A is row g + 8 (j % 2), from byte 4t + 16 (j / 2) of K on. Register j of B is
// column g, from byte 4t + 16j on.
static void read_fragments(void *const operands[WARP_SIZE], int size, float a[][MMA_M],
                           float b[][MMA_N]) {
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        const Mma *mma = operands[lane];
        for (int byte = 0; byte < 4 * WORD_BYTES; byte += size) {
            const int j = byte / WORD_BYTES;
            const int first = lane % 4 * WORD_BYTES + byte % WORD_BYTES;
            a[(first + j / 2 * CHUNK_BYTES) / size][lane / 4 + j % 2 * 8] =
                tensor_core_value(mma->a_dtype, (const unsigned char *)mma->a + byte);
            if (j < 2)
                b[(first + j * CHUNK_BYTES) / size][lane / 4] =
                    tensor_core_value(mma->b_dtype, (const unsigned char *)mma->b + byte);
        }
    }
}

static void execute_mma(void *const operands[WARP_SIZE]) {
    const int dtype = ((const Mma *)operands[0])->a_dtype;
    const int size = wgmma_element_bytes(dtype);
    float a[MMA_K_BYTES][MMA_M];
    float b[MMA_K_BYTES][MMA_N];
    float products[MMA_M][MMA_N] = {{0}}; // exact for s8
    read_fragments(operands, size, a, b);
    for (int k = 0; k < MMA_K_BYTES / size; k++)
        for (int row = 0; row < MMA_M; row++)
            for (int column = 0; column < MMA_N; column++)
                products[row][column] += a[k][row] * b[k][column];
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        void *sums = ((Mma *)operands[lane])->sums;
        for (int i = 0; i < 4; i++) {
            const float product = products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
            if (dtype == S8)
                ((u32 *)sums)[i] += (u32)(int)product;
            else
                ((float *)sums)[i] += product;
        }
    }
}

void mma_sync(void *sums, const u32 *a, const u32 *b, int a_dtype, int b_dtype) {
    const bool a_is_fp8 = a_dtype == E4M3 || a_dtype == E5M2;
    const bool b_is_fp8 = b_dtype == E4M3 || b_dtype == E5M2;
    if ((a_dtype != b_dtype && !(a_is_fp8 && b_is_fp8)) || a_dtype == F64 || a_dtype == S32)
        fault(ILLEGAL_INSTRUCTION, "no mma.sync takes dtypes %d and %d", a_dtype, b_dtype);
    if (a_is_fp8)
        require_capability(89, "mma.sync on fp8");
    warp_collective("mma_sync", execute_mma, &(Mma){sums, a, b, a_dtype, b_dtype});
}

// Lane 4g + t holds element t of A's rows g and g + 8, and of B's column g.
static void execute_mma_f64(void *const operands[WARP_SIZE]) {
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        double *sums = ((Mma *)operands[lane])->sums;
        for (int i = 0; i < 4; i++) {
            for (int k = 0; k < F64_K; k++) {
                const double *a = ((const Mma *)operands[lane / 4 * 4 + k])->a;
                const double *b = ((const Mma *)operands[(lane % 4 * 2 + i % 2) * 4 + k])->b;
                sums[i] = fma(a[i / 2], *b, sums[i]);
            }
        }
    }
}

void mma_f64(double *sums, const double *a, double b) {
    warp_collective("mma_f64", execute_mma_f64, &(Mma){sums, a, &b, F64, F64});
}

u32 tf32_bits(u32 bits) {
    const u32 last_kept = 1U << 13;
    const u32 infinity = 0x7F800000;
    if ((bits & ~(1U << 31)) > infinity)
        return 0x7FFFFFFF & -last_kept;
    const bool tie_goes_down = launch.kernel->capability >= 90 && !(bits & last_kept);
    return (bits + last_kept / 2 - tie_goes_down) & -last_kept;
}
