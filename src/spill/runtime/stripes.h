/* What XXH3 needs from the compiler: a product of 128 bits, and vectors, whose best product it does not find itself. */
#ifndef SPILL_STRIPES_H
#define SPILL_STRIPES_H

#include "machine.h"

static inline uint64_t folded_product(uint64_t left, uint64_t right) {
    unsigned __int128 product = (unsigned __int128)left * right;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

typedef uint64_t spill_quad __attribute__((vector_size(32)));
#define QUAD_AT(at) ((spill_quad){load_le64(at), load_le64((at) + 8), load_le64((at) + 16), load_le64((at) + 24)})

/* Both take `load` and `product`, which multiplies the two halves of each word, so that each CPU gets its own. */
#define ADD_STRIPE(stripe, keys, load, product)                                              \
    for (int half = 0; half < 2; half++) {                                                   \
        spill_quad words = load(stripe + 32 * half), keyed = words ^ load(keys + 32 * half); \
        sums[half] += product(keyed) + (spill_quad){words[1], words[0], words[3], words[2]}; \
    }

/* Adds each stripe of 64 bytes to 8 lanes, and scrambles them after each 16. The last stripe ends with the data. */
#define DEFINE_ADD_STRIPES(name, load, product)                                                                      \
    static void name(uint64_t *lanes, const uint8_t *data, long size, const uint8_t *secret) {                       \
        const uint8_t *last = data + size - 64;                                                                      \
        spill_quad sums[2] = {{lanes[0], lanes[1], lanes[2], lanes[3]}, {lanes[4], lanes[5], lanes[6], lanes[7]}};   \
        for (long key = 0; data < last; data += 64) {                                                                \
            ADD_STRIPE(data, secret + key, load, product)                                                            \
            if ((key += 8) == 128) {                                                                                 \
                for (int half = 0; half < 2; half++)                                                                 \
                    sums[half] = (sums[half] ^ sums[half] >> 47 ^ load(secret + 128 + 32 * half)) * 0x9E3779B1u;     \
                key = 0;                                                                                             \
            }                                                                                                        \
        }                                                                                                            \
        ADD_STRIPE(last, secret + 121, load, product)                                                                \
        for (int lane = 0; lane < 8; lane++)                                                                         \
            lanes[lane] = sums[lane / 4][lane % 4];                                                                  \
    }

#define PLAIN_PRODUCT(quad) ((quad & 0xFFFFFFFFu) * (quad >> 32))
DEFINE_ADD_STRIPES(add_stripes_plainly, QUAD_AT, PLAIN_PRODUCT)

#ifdef __x86_64__
#include <immintrin.h>
#define AVX2_QUAD_AT(at) ((spill_quad)_mm256_loadu_si256((const __m256i_u *)(at)))
#define AVX2_PRODUCT(quad) ((spill_quad)_mm256_mul_epu32((__m256i)quad, (__m256i)(quad >> 32)))
__attribute__((target("avx2"))) DEFINE_ADD_STRIPES(add_stripes_with_avx2, AVX2_QUAD_AT, AVX2_PRODUCT)
#else
#define add_stripes_with_avx2 add_stripes_plainly
#endif

#endif
