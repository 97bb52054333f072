// ldmatrix and stmatrix, which move 8x8 matrices between shared memory and a warp's registers.
#include "machine.h"

enum { MATRIX_SIDE = 8 };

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

// ---- stmatrix ----

typedef struct {
    const u32 *pairs;
    int count;
    bool transposed;
    unsigned short gathered[MATRIX_SIDE];
} MatrixStore;

// Lane 4r + c / 2 holds the element of row r and column c.
static void gather_rows(void *const operands[WARP_SIZE]) {
    const MatrixStore *first = operands[0];
    for (int lane = 0; lane < first->count * MATRIX_SIDE; lane++) {
        MatrixStore *store = operands[lane];
        for (int i = 0; i < MATRIX_SIDE; i++) {
            int row = first->transposed ? i : lane % MATRIX_SIDE;
            int column = first->transposed ? lane % MATRIX_SIDE : i;
            const MatrixStore *holder = operands[4 * row + column / 2];
            u32 pair = holder->pairs[lane / MATRIX_SIDE];
            store->gathered[i] = (unsigned short)(pair >> 16 * (column % 2));
        }
    }
}

// Each lane writes its row only when it next runs, as stmatrix orders no memory.
void store_matrices(u32 row, const u32 *pairs, int count, int transposed) {
    MatrixStore store = {pairs, count, transposed, {0}};
    require_capability(90, "stmatrix");
    if (count != 2 && count != 4)
        fault(ILLEGAL_INSTRUCTION, "store_matrices cannot store %d matrices", count);
    warp_collective("store_matrices", gather_rows, &store);
    if (self->index % WARP_SIZE < count * MATRIX_SIDE)
        shared_write(row, store.gathered, sizeof store.gathered);
}
