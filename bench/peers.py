"""What the store is measured beside: ordinary file calls."""

import struct

BLOCK = 1 << 20
_HEADER = struct.Struct(">iii")


def plain_write(blocks, directory):
    with open(directory / "plain", "wb", buffering=0) as file:
        return sum(file.write(block) for block in blocks)


class PythonWriter:
    """The segment format through a buffered file, one segment for each block, with no checksums."""

    def __init__(self, directory):
        self._file = open(directory / "plain", "wb", buffering=BLOCK)  # noqa: SIM115
        self._channel = None
        self._body = bytearray()

    def recover(self, channel, buffer):
        if channel != self._channel or len(self._body) + len(buffer) > BLOCK - _HEADER.size:
            self._seal()
            self._channel = channel
        self._body += buffer

    def _seal(self):
        if self._body:
            self._file.write(_HEADER.pack(*self._channel, len(self._body)))
            self._file.write(self._body)
            self._body.clear()

    def finish(self):
        self._seal()
        self._file.close()


def plain_read(files, buffer):
    total = 0
    for path in files:
        with open(path, "rb", buffering=0) as file:
            while count := file.readinto(buffer):
                total += count
    return total
