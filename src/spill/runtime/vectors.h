/* The vector code of the walk by column that the compiler does not find itself. Each load has its full width. */
#ifndef SPILL_VECTORS_H
#define SPILL_VECTORS_H

#include "machine.h"

/* Every CPU has vectors of this width. */
typedef uint8_t spill_sixteen __attribute__((vector_size(16), aligned(1), may_alias));

/* The OR and the AND of the 32 bytes at each of the places. */
static inline void combine_bits(const uint8_t *data, const int32_t *places, long count, uint8_t *in_any,
                                uint8_t *in_all) {
    spill_sixteen any[2] = {{0}, {0}}, all[2] = {~any[0], ~any[0]};
    for (long index = 0; index < count; index++) {
        const spill_sixteen *halves = (const spill_sixteen *)(data + places[index]);
        any[0] |= halves[0], any[1] |= halves[1];
        all[0] &= halves[0], all[1] &= halves[1];
    }
    memcpy(in_any, any, sizeof any);
    memcpy(in_all, all, sizeof all);
}

#define VECTOR_REACH 64

#ifdef __x86_64__
#include <immintrin.h>
#define VECTOR_AT(at) _mm256_loadu_si256((const __m256i_u *)(at))

/* How many of the 64 bytes come before the first that is not ASCII. */
static inline SPILL_WITH_VECTORS long ascii_in_reach(const uint8_t *at) {
    uint64_t low = (uint32_t)_mm256_movemask_epi8(VECTOR_AT(at));
    uint64_t high = (uint32_t)_mm256_movemask_epi8(VECTOR_AT(at + 32));
    return (long)_tzcnt_u64(low | high << 32);
}

/* Java's hash code of 32 letters, of which all from `size` on count as zeros: by pairs, fours, and then all. */
static inline SPILL_WITH_VECTORS uint32_t hash_of_32(const uint8_t *at, long size) {
    const __m256i places = _mm256_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20,
                                            21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31);
    /* 31 to the powers 28, 24 and so on to 0. */
    const __m256i powers = _mm256_setr_epi32(693101697, -2077209343, 211350913, 1353309697,
                                             -293403007, -1807454463, 923521, 1);
    __m256i letters = _mm256_and_si256(VECTOR_AT(at), _mm256_cmpgt_epi8(_mm256_set1_epi8((char)size), places));
    __m256i pairs = _mm256_maddubs_epi16(letters, _mm256_set1_epi16(31 | 1 << 8));
    __m256i fours = _mm256_mullo_epi32(_mm256_madd_epi16(pairs, _mm256_set1_epi32(961 | 1 << 16)), powers);
    __m128i sums = _mm_add_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1));
    sums = _mm_add_epi32(sums, _mm_unpackhi_epi64(sums, sums));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(sums, _mm_srli_epi64(sums, 32)));
}
#else
/* Never called, since `has_vectors` is false. */
#define ascii_in_reach(at) 0
#define hash_of_32(at, size) 0
#endif

#endif
