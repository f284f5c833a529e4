from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "machine.h" nogil:
    ctypedef long long Wide "spill_wide"

    bint product_overflows "__builtin_mul_overflow"(Wide left, Wide right, Wide* product)
    bint has_vectors()
    uint16_t load_be16(const uint8_t* at)
    uint32_t load_be32(const uint8_t* at)
    uint64_t load_be64(const uint8_t* at)
    uint16_t load_le16(const uint8_t* at)
    uint32_t load_le32(const uint8_t* at)
    uint64_t load_le64(const uint8_t* at)
    void store_be32(uint8_t* at, uint32_t value)
    void store_be64(uint8_t* at, uint64_t value)
    void store_le32(uint8_t* at, uint32_t value)
    void store_le64(uint8_t* at, uint64_t value)
    int64_t add_atomically(int64_t* count, int64_t more)
    void reserve_space(int file, int64_t offset, int64_t size)
    void prefetch(const void* at, Py_ssize_t ahead)
