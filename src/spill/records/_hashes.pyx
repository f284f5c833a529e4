"""Java's and Flink's hash functions. `docs/flink-format.md` has the rules that use them."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spill.runtime._machine cimport load_le64


cdef uint32_t murmur_padded(uint32_t state, const uint8_t* data, int64_t size, int64_t total) noexcept nogil:
    """Hash `size` bytes followed by zeros, `total` in all, which is a multiple of 8."""
    cdef int64_t at
    cdef uint64_t word
    for at in range(0, total, 8):
        word = 0
        if size - at >= 8:
            word = load_le64(data + at)
        elif size > at:
            memcpy(&word, data + at, size - at)
            word = load_le64(<const uint8_t*>&word)
        state = murmur_long(state, word)
    return state


def key_group(int32_t hash_code, uint32_t max_parallelism):
    if not max_parallelism:
        raise ValueError("the max parallelism must be positive")
    return spread(<uint32_t>hash_code) % max_parallelism
