"""Segment files: runs of `[int32 gate][int32 channel][int32 length][body]`, big-endian."""

import struct

HEADER = struct.Struct(">iii")
BLOCK_SIZE = 2**20
MAX_FILE_SIZE = 64 * 2**20


def write_segments(buffers, max_file_size=MAX_FILE_SIZE, block_size=BLOCK_SIZE):
    """Return the contents of the files that the verbatim handler writes for `(gate, channel, buffer)`s."""
    files = []
    current = None  # the (gate, channel) of the open segment
    header_at = room = 0
    for gate, channel, buffer in buffers:
        data = bytes(buffer)
        while data:
            if current != (gate, channel) or room == 0:
                if not files or len(files[-1]) >= max_file_size:
                    files.append(bytearray())
                    room = block_size
                elif room <= HEADER.size:
                    room = block_size
                current, header_at = (gate, channel), len(files[-1])
                files[-1] += bytes(HEADER.size)
                room -= HEADER.size
            piece, data = data[:room], data[room:]
            files[-1] += piece
            room -= len(piece)
            HEADER.pack_into(files[-1], header_at, gate, channel, len(files[-1]) - header_at - HEADER.size)
    return [bytes(content) for content in files]


def parse_segments(content):
    """Return the `(gate, channel, body)`s that fill one file exactly, or raise ValueError."""
    segments, start = [], 0
    while start < len(content):
        if len(content) - start < HEADER.size:
            raise ValueError(f"cut header at byte {start}")
        gate, channel, length = HEADER.unpack_from(content, start)
        start += HEADER.size
        if not 0 < length <= len(content) - start:
            raise ValueError(f"body at byte {start} declares {length} bytes, and {len(content) - start} remain")
        segments.append((gate, channel, content[start : start + length]))
        start += length
    return segments
