"""Reading files wherever they lie. A path here is text: a local path, or a URL."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol

from spill.errors import CorruptionError
from spill.files.locations import is_url, split_url
from spill.files.prefetch import STEP, Range
from spill.runtime.closing import Closing

if TYPE_CHECKING:
    from spill.files.remote import RemoteFiles

_MOST_OPEN = 8


class Files(Protocol):
    def size(self, path: str) -> int:
        """Raises `FileNotFoundError` unless `path` is a file."""

    def names(self, folder: str) -> list[str]: ...

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Fewer bytes come only where the file ends."""

    def expect(self, ranges: Iterable[Range]) -> None:
        """A hint: these will be read, in this order."""

    def close(self) -> None: ...


class LocalFiles:
    def __init__(self) -> None:
        self._open: dict[str, int] = {}

    def size(self, path: str) -> int:
        try:
            status = os.stat(path)
        except NotADirectoryError:
            status = None
        # Opening a pipe or a device could block for ever.
        if status is None or not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(errno.ENOENT, "No such regular file", path)
        return status.st_size

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def read(self, path: str, offset: int, size: int) -> bytes:
        try:
            if path not in self._open:
                if len(self._open) == _MOST_OPEN:
                    oldest = next(iter(self._open))
                    os.close(self._open.pop(oldest))
                self._open[path] = os.open(path, os.O_RDONLY)
            data = os.pread(self._open[path], size, offset)
            while len(data) < size and (more := os.pread(self._open[path], size - len(data), offset + len(data))):
                data += more
        except OSError as error:
            error.filename = path
            raise
        return data

    def expect(self, ranges: Iterable[Range]) -> None:
        """The kernel's own read-ahead serves a local disk."""

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])


class Storage(Closing):
    """Hands each path to the files of its kind. One operation may need several."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = options
        self._local = LocalFiles()
        self._remote: dict[str, RemoteFiles] = {}
        self._by_authority: dict[tuple[str, str], RemoteFiles] = {}

    def of(self, path: str) -> Files:
        return self._local if path.startswith("/") or not is_url(path) else self.remote(path)

    def remote(self, url: str) -> "RemoteFiles":
        """One for each host or account. The buckets of one account share it, so that their store can copy."""
        scheme, authority, _ = split_url(url)
        if (scheme, authority) not in self._by_authority:
            from spill.files.remote import RemoteFiles, options_for  # here, so that local work starts sooner

            options = options_for(scheme, authority, self.options)
            store = repr((scheme, options))
            if store not in self._remote:
                self._remote[store] = RemoteFiles(scheme, options)
            self._by_authority[scheme, authority] = self._remote[store]
        return self._by_authority[scheme, authority]

    def exists(self, path: str) -> bool:
        try:
            self.of(path).size(path)
        except FileNotFoundError:
            return False
        return True

    def expect(self, ranges: Iterable[Range]) -> None:
        """Pass the hint to the store of the first range. The rest are worked out only if that store asks."""
        rest = iter(ranges)
        if first := next(rest, None):
            files = self.of(first.path)
            files.expect(each for each in chain([first], rest) if self.of(each.path) is files)

    def pieces(self, path: str) -> Iterator[bytes]:
        """A whole file."""
        files = self.of(path)
        size = files.size(path)
        if size > STEP:
            files.expect([Range(path, 0, 0, size)])
        for offset in range(0, size, STEP):
            wanted = min(STEP, size - offset)
            data = files.read(path, offset, wanted)
            if len(data) < wanted:
                raise CorruptionError(path, offset + len(data), f"the file ends here, but just had {size} bytes")
            yield data

    def close(self) -> None:
        self._local.close()
        self._by_authority.clear()
        while self._remote:
            self._remote.popitem()[1].close()
