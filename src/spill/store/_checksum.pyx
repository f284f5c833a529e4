"""XXH3-64 with the seed 0, for the writer of the index. It never hashes nothing.

Readers use the `xxhash` package. That can only be called through Python, at 300 ns a call, which would make writing
buffers of 2 KiB a third slower.
"""

from libc.stdint cimport uint8_t, uint64_t

from spill.runtime._machine cimport has_vectors, load_le32, load_le64


cdef extern from "stripes.h" nogil:
    uint64_t byte_swapped "__builtin_bswap64"(uint64_t value)
    uint64_t folded_product(uint64_t left, uint64_t right)
    void add_stripes_with_avx2(uint64_t* lanes, const uint8_t* data, long size, const uint8_t* secret)
    void add_stripes_plainly(uint64_t* lanes, const uint8_t* data, long size, const uint8_t* secret)


cdef enum:
    LANES = 8

cdef extern from *:
    const uint64_t PRIME32_1 "0x9E3779B1ULL"
    const uint64_t PRIME32_2 "0x85EBCA77ULL"
    const uint64_t PRIME32_3 "0xC2B2AE3DULL"
    const uint64_t PRIME64_1 "0x9E3779B185EBCA87ULL"
    const uint64_t PRIME64_2 "0xC2B2AE3D27D4EB4FULL"
    const uint64_t PRIME64_3 "0x165667B19E3779F9ULL"
    const uint64_t PRIME64_4 "0x85EBCA77C2B2AE63ULL"
    const uint64_t PRIME64_5 "0x27D4EB2F165667C5ULL"
    const uint64_t PRIME_OF_AVALANCHE "0x165667919E3779F9ULL"
    const uint64_t PRIME_OF_ONE_WORD "0x9FB21C651E98DF25ULL"

cdef bytes SECRET = bytes.fromhex(
    "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
    "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
    "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
    "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
)
cdef const uint8_t* secret = SECRET
cdef bint WITH_VECTORS = has_vectors()


cdef inline uint64_t key(Py_ssize_t at) noexcept nogil:
    return load_le64(secret + at)


cdef inline uint64_t avalanche(uint64_t total) noexcept nogil:
    total = (total ^ total >> 37) * PRIME_OF_AVALANCHE
    return total ^ total >> 32


cdef inline uint64_t mixed(const uint8_t* data, Py_ssize_t key_at) noexcept nogil:
    """Of 16 bytes."""
    return folded_product(load_le64(data) ^ key(key_at), load_le64(data + 8) ^ key(key_at + 8))


cdef inline uint64_t of_three_bytes(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t total = <uint64_t>data[size >> 1] << 24 | data[0] << 16 | size << 8 | data[size - 1]
    total ^= load_le32(secret) ^ load_le32(secret + 4)
    total = (total ^ total >> 33) * PRIME64_2
    total = (total ^ total >> 29) * PRIME64_3
    return total ^ total >> 32


cdef inline uint64_t of_one_word(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef uint64_t total = (<uint64_t>load_le32(data) << 32 | load_le32(data + size - 4)) ^ key(8) ^ key(16)
    total = (total ^ (total << 49 | total >> 15) ^ (total << 24 | total >> 40)) * PRIME_OF_ONE_WORD
    total = (total ^ (total >> 35) + size) * PRIME_OF_ONE_WORD
    return total ^ total >> 28


cdef uint64_t of_many_stripes(const uint8_t* data, Py_ssize_t size, bint plainly) noexcept nogil:
    cdef uint64_t[LANES] lanes = [
        PRIME32_3, PRIME64_1, PRIME64_2, PRIME64_3, PRIME64_4, PRIME32_2, PRIME64_5, PRIME32_1
    ]
    cdef uint64_t total = size * PRIME64_1
    cdef Py_ssize_t lane
    if plainly:
        add_stripes_plainly(lanes, data, size, secret)
    else:
        add_stripes_with_avx2(lanes, data, size, secret)
    for lane in range(0, LANES, 2):
        total += folded_product(lanes[lane] ^ key(11 + 8 * lane), lanes[lane + 1] ^ key(19 + 8 * lane))
    return total


cdef inline uint64_t xxh3(const uint8_t* data, Py_ssize_t size, bint plainly) noexcept nogil:
    cdef const uint8_t* end = data + size
    cdef uint64_t first, last, total = size * PRIME64_1
    cdef Py_ssize_t step
    if size <= 8:
        return of_three_bytes(data, size) if size <= 3 else of_one_word(data, size)
    if size <= 16:
        first, last = load_le64(data) ^ key(24) ^ key(32), load_le64(end - 8) ^ key(40) ^ key(48)
        total = size + byte_swapped(first) + last + folded_product(first, last)
    elif size <= 128:
        for step in range((size + 31) // 32):
            total += mixed(data + 16 * step, 32 * step) + mixed(end - 16 * (step + 1), 32 * step + 16)
    elif size <= 240:
        for step in range(8):
            total += mixed(data + 16 * step, 16 * step)
        total = avalanche(total) + mixed(end - 16, 119)
        for step in range(8, size // 16):
            total += mixed(data + 16 * step, 16 * (step - 8) + 3)
    else:
        total = of_many_stripes(data, size, plainly)
    return avalanche(total)


cdef uint64_t checksum_at(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    return xxh3(data, size, not WITH_VECTORS)


def checksum(const uint8_t[::1] data not None, bint plainly):
    """For comparing this with the package. With `plainly`, it runs as on a CPU that has no AVX2."""
    if not data.shape[0]:
        raise ValueError("there is no data")
    return xxh3(&data[0], data.shape[0], plainly or not WITH_VECTORS)
