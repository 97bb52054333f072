// A quick hash for tables in memory, and SHA-256 (FIPS 180-4) for names on disk.
#include "base/hash.h"

#include <string.h>

// 2^64 divided by the golden ratio: odd, with its bits well spread.
static const uint64_t MULTIPLIER = 0x9e3779b97f4a7c15;

static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * MULTIPLIER;
    return state ^ (state >> 32);
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed) {
    const uint8_t *next = bytes;
    uint64_t state = mix(mix(seed, MULTIPLIER), size);
    uint64_t word = 0;
    for (; size >= sizeof word; size -= sizeof word) {
        memcpy(&word, next, sizeof word);
        state = mix(state, word);
        next += sizeof word;
    }
    word = 0;
    for (size_t i = 0; i < size; i++)
        word = word << 8 | next[i];
    return mix(mix(state, word), 0);
}

enum { BLOCK_BYTES = 64, BLOCK_WORDS = 16, STATE_WORDS = 8, ROUNDS = 64, LENGTH_BYTES = 8 };

// The fractional parts of the square roots, then of the cube roots, of the first primes.
static const uint32_t FIRST_STATE[STATE_WORDS] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                                  0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
static const uint32_t ROUND_CONSTANTS[ROUNDS] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static uint32_t rotate(uint32_t word, int bits) {
    return word >> bits | word << (32 - bits);
}

static void expand_block(const uint8_t *block, uint32_t words[ROUNDS]) {
    for (size_t i = 0; i < BLOCK_WORDS; i++) {
        const uint8_t *at = block + 4 * i;
        words[i] = (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
    }
    for (int i = BLOCK_WORDS; i < ROUNDS; i++) {
        uint32_t early = words[i - 15];
        uint32_t late = words[i - 2];
        uint32_t sigma0 = rotate(early, 7) ^ rotate(early, 18) ^ early >> 3;
        uint32_t sigma1 = rotate(late, 17) ^ rotate(late, 19) ^ late >> 10;
        words[i] = words[i - 16] + sigma0 + words[i - 7] + sigma1;
    }
}

static void absorb_block(uint32_t state[STATE_WORDS], const uint8_t *block) {
    uint32_t words[ROUNDS];
    expand_block(block, words);
    // The standard's working variables.
    uint32_t a = state[0];
    uint32_t b = state[1];
    uint32_t c = state[2];
    uint32_t d = state[3];
    uint32_t e = state[4];
    uint32_t f = state[5];
    uint32_t g = state[6];
    uint32_t h = state[7];
    for (int i = 0; i < ROUNDS; i++) {
        uint32_t choice = (e & f) ^ (~e & g);
        uint32_t majority = (a & b) ^ (a & c) ^ (b & c);
        uint32_t sum0 = rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22);
        uint32_t sum1 = rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25);
        uint32_t shared = h + sum1 + choice + ROUND_CONSTANTS[i] + words[i];
        h = g;
        g = f;
        f = e;
        e = d + shared;
        d = c;
        c = b;
        b = a;
        a = shared + sum0 + majority;
    }
    const uint32_t mixed[STATE_WORDS] = {a, b, c, d, e, f, g, h};
    for (int i = 0; i < STATE_WORDS; i++)
        state[i] += mixed[i];
}

Digest hash_sha256(const void *bytes, size_t size) {
    uint32_t state[STATE_WORDS];
    memcpy(state, FIRST_STATE, sizeof state);
    const uint8_t *next = bytes;
    size_t left = size;
    for (; left >= BLOCK_BYTES; left -= BLOCK_BYTES) {
        absorb_block(state, next);
        next += BLOCK_BYTES;
    }

    // What is left, a set bit, zeros and the length in bits fill one block or two.
    uint8_t tail[2 * BLOCK_BYTES] = {0};
    if (left > 0)
        memcpy(tail, next, left);
    tail[left] = 0x80;
    size_t tail_size = left + LENGTH_BYTES < BLOCK_BYTES ? BLOCK_BYTES : sizeof tail;
    for (size_t i = 0; i < LENGTH_BYTES; i++)
        tail[tail_size - 1 - i] = (uint8_t)((uint64_t)size * 8 >> 8 * i);
    for (size_t i = 0; i < tail_size; i += BLOCK_BYTES)
        absorb_block(state, tail + i);

    Digest digest;
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        digest.bytes[i] = (uint8_t)(state[i / 4] >> (24 - i % 4 * 8));
    return digest;
}
