"""MurmurHash3: x86-32 for keys, x64-128 for operator ids. MurmurHash2 for Kafka's partitions."""

import struct

MASK32 = 2**32 - 1
MASK64 = 2**64 - 1


def int32(number):
    return (number + 2**31) % 2**32 - 2**31


def _rotate(number, by, width):
    number %= 2**width
    return (number << by | number >> width - by) % 2**width


def murmur32(data, seed):
    """Return the signed hash of whole 4-byte words; keys never have a tail."""
    h = seed
    for (word,) in struct.iter_unpack("<I", data):
        h ^= _rotate(word * 0xCC9E2D51, 15, 32) * 0x1B873593
        h = (_rotate(h, 13, 32) * 5 + 0xE6546B64) & MASK32
    h ^= len(data)
    h = (h ^ h >> 16) * 0x85EBCA6B & MASK32
    h = (h ^ h >> 13) * 0xC2B2AE35 & MASK32
    return int32(h ^ h >> 16)


def murmur2(data, seed):
    """Return the unsigned hash."""
    m = 0x5BD1E995
    whole = len(data) // 4 * 4
    h = seed ^ len(data)
    for (word,) in struct.iter_unpack("<I", data[:whole]):
        word = word * m & MASK32
        h = (h * m ^ (word ^ word >> 24) * m) & MASK32
    if tail := data[whole:]:
        h = (h ^ int.from_bytes(tail, "little")) * m & MASK32
    h = (h ^ h >> 13) * m & MASK32
    return h ^ h >> 15


def murmur128(data):
    """Return the 16 bytes of the hash with seed 0."""
    c1, c2 = 0x87C37B91114253D5, 0x4CF5AD432745937F
    h1 = h2 = 0
    for start in range(0, len(data), 16):
        block = data[start : start + 16]
        k1, k2 = struct.unpack("<QQ", block.ljust(16, b"\0"))
        h1 ^= _rotate(k1 * c1, 31, 64) * c2 & MASK64
        if len(block) == 16:
            h1 = ((_rotate(h1, 27, 64) + h2) * 5 + 0x52DCE729) & MASK64
        h2 ^= _rotate(k2 * c2, 33, 64) * c1 & MASK64
        if len(block) == 16:
            h2 = ((_rotate(h2, 31, 64) + h1) * 5 + 0x38495AB5) & MASK64
    h1, h2 = _add_across(h1 ^ len(data), h2 ^ len(data))
    return struct.pack("<QQ", *_add_across(_finish(h1), _finish(h2)))


def _add_across(h1, h2):
    return (h1 + h2) & MASK64, (h1 + 2 * h2) & MASK64


def _finish(h):
    h = (h ^ h >> 33) * 0xFF51AFD7ED558CCD & MASK64
    h = (h ^ h >> 33) * 0xC4CEB9FE1A85EC53 & MASK64
    return h ^ h >> 33
