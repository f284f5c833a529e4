/* The few things that the kernels need from the compiler: unaligned access in either byte order, and hints. */
#ifndef SPILL_MACHINE_H
#define SPILL_MACHINE_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define SPILL_BE(bits, x) __builtin_bswap##bits(x)
#define SPILL_LE(bits, x) (x)
#else
#define SPILL_BE(bits, x) (x)
#define SPILL_LE(bits, x) __builtin_bswap##bits(x)
#endif

/* A function that is marked `SPILL_WITH_VECTORS` may be called only if `has_vectors`. The variable is for tests. */
#ifdef __x86_64__
#define SPILL_WITH_VECTORS __attribute__((target("avx2,bmi,bmi2")))
#define has_vectors() \
    (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && !getenv("SPILL_TEST_WITHOUT_VECTORS"))
#else
#define SPILL_WITH_VECTORS
#define has_vectors() 0
#endif

/* The same for plain loops, which the compiler turns into vectors of each width. The loader chooses one. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__has_attribute)
#if __has_attribute(target_clones)
#define SPILL_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
#endif
#ifndef SPILL_VECTORISED
#define SPILL_VECTORISED SPILL_WITH_VECTORS
#endif

#define SPILL_LOAD(name, bits, order)                     \
    static inline uint##bits##_t name(const uint8_t *at) { \
        uint##bits##_t value;                             \
        memcpy(&value, at, sizeof value);                 \
        return order(bits, value);                        \
    }

SPILL_LOAD(load_be16, 16, SPILL_BE)
SPILL_LOAD(load_be32, 32, SPILL_BE)
SPILL_LOAD(load_be64, 64, SPILL_BE)
SPILL_LOAD(load_le16, 16, SPILL_LE)
SPILL_LOAD(load_le32, 32, SPILL_LE)
SPILL_LOAD(load_le64, 64, SPILL_LE)

#define SPILL_STORE(name, bits, order)                           \
    static inline void name(uint8_t *at, uint##bits##_t value) { \
        value = order(bits, value);                              \
        memcpy(at, &value, sizeof value);                        \
    }

SPILL_STORE(store_be32, 32, SPILL_BE)
SPILL_STORE(store_be64, 64, SPILL_BE)
SPILL_STORE(store_le32, 32, SPILL_LE)
SPILL_STORE(store_le64, 64, SPILL_LE)

/* An integer of 128 bits, which holds any decimal's digits and any time's nanoseconds. */
typedef __int128 spill_wide;

/* Gives the sum. */
#define add_atomically(count, more) __atomic_add_fetch(count, more, __ATOMIC_SEQ_CST)

/* Reserves disk space without changing the file's size. It is only a hint, so a refusal is ignored. */
#ifdef __linux__
#include <fcntl.h>
#define reserve_space(file, offset, size) ((void)!fallocate(file, FALLOC_FL_KEEP_SIZE, offset, size))
#else
#define reserve_space(file, offset, size) ((void)0)
#endif

/* Takes the distance apart from the pointer, because the sum may lie outside the buffer. */
#define prefetch(at, ahead) __builtin_prefetch((const void *)((uintptr_t)(at) + (ahead)))

#endif
