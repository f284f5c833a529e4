"""Object stores, through fsspec. A failure is retried where that can help, and its message holds no secret."""

import errno
import logging
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from spill.errors import SpillError, UnsupportedError, UsageError
from spill.files.locations import split_url
from spill.files.prefetch import Prefetch, Range
from spill.files.remote_errors import lasting_failure, scrubbed_text

log = logging.getLogger("spill")
Result = TypeVar("Result")

_PAUSES = (0.2, 0.6, 1.8)
_REQUESTS_AT_ONCE = 8
# fsspec also has file systems that unpack archives or reach into other programs; a checkpoint lies in none.
_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "az", "oss", "hdfs", "webhdfs", "memory")
_WITH_FOLDERS = ("hdfs", "webhdfs")


class RemoteFiles:
    """`options` go to the fsspec file system, which also reads its usual settings from the environment.

    `written` has each URL that it has begun to write.
    """

    def __init__(self, scheme: str, options: Mapping[str, Any] | None = None) -> None:
        self._scheme = scheme
        self._options = dict(options or {})
        self.written: set[str] = set()
        self.filesystem = self.attempt(f"{scheme}://", partial(_filesystem, scheme, self._options))
        self._sizes: dict[str, int] = {}
        self._prefetches: list[Prefetch] = []
        self.threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "spill-remote")

    def attempt(self, url: str, call: Callable[[], Result]) -> Result:
        """Run a call that is safe to repeat. The library's own error is not chained: it may quote a secret."""
        pauses = iter(_PAUSES)
        while True:
            try:
                return call()
            except (SpillError, MemoryError):
                raise
            except Exception as error:  # each file system has errors of its own
                text = scrubbed_text(error, self._options)
                failure = lasting_failure(error, url, text)
            if failure:
                raise failure
            if (pause := next(pauses, None)) is None:
                raise ConnectionError(errno.EIO, f"The request failed {len(_PAUSES) + 1} times: {text}", url)
            time.sleep(pause)

    def _own_path(self, url: str) -> str:
        """The file system's own name for a URL: with its bucket on S3, and without its host on HDFS."""
        path: str = self.filesystem._strip_protocol(url)  # noqa: SLF001 (a file system has no public method for it)
        if not path.rstrip("/").endswith(split_url(url)[2].strip("/")):
            raise UsageError(f"{url}: fsspec takes this for {path}, which is another place; choose a plainer name")
        return path

    def size(self, path: str) -> int:
        if path not in self._sizes:
            found = self.attempt(path, partial(self.filesystem.info, self._own_path(path)))
            if found["type"] != "file":
                raise FileNotFoundError(errno.ENOENT, "No such object", path)
            self._sizes[path] = found["size"]
        return self._sizes[path]

    def names(self, folder: str) -> list[str]:
        own = self._own_path(folder)
        listed = (name.strip("/") for name in self.attempt(folder, partial(self.filesystem.ls, own, detail=False)))
        return [name.rpartition("/")[2] for name in listed if name != own.strip("/")]

    def objects_under(self, url: str) -> list[str]:
        """The URLs of the object of that name and of all below it, without the markers that stand for folders."""
        own = self._own_path(url)
        found = self.attempt(url, partial(self.filesystem.find, own))
        return [url + name.lstrip("/").removeprefix(own.strip("/")) for name in found if not name.endswith("/")]

    def upload(self, files: Mapping[str, str]) -> None:
        """Takes the local path for each URL."""
        self._write(self.filesystem.put_file, files)

    def copy(self, sources: Mapping[str, str]) -> None:
        """Takes the URL to copy from for each URL. The store does the work."""
        self._write(self.filesystem.cp_file, {url: self._own_path(source) for url, source in sources.items()})

    def delete(self, urls: Iterable[str]) -> None:
        self._for_each(lambda url: self.filesystem.rm_file(self._own_path(url)), urls)

    def _write(self, call: Callable[[str, str], object], sources: Mapping[str, str]) -> None:
        failed = set()

        def write(url: str) -> None:
            target = self._own_path(url)
            self.written.add(url)
            try:
                if self._scheme in _WITH_FOLDERS:
                    self.filesystem.makedirs(posixpath.dirname(target), exist_ok=True)
                call(sources[url], target)
            except Exception:
                failed.add(url)
                raise

        try:
            self._for_each(write, sources)
        finally:
            if self._scheme == "s3":
                self._abort_uploads(sorted(failed))

    def _abort_uploads(self, urls: list[str]) -> None:
        """A large object is written in parts. s3fs leaves those of a failed attempt, and S3 bills them unseen."""

        def abort(url: str) -> None:
            bucket, key, _ = self.filesystem.split_path(url)
            call = partial(self.filesystem.call_s3, Bucket=bucket)
            for upload in call("list_multipart_uploads", Prefix=key).get("Uploads", ()):
                if upload["Key"] == key:
                    call("abort_multipart_upload", Key=key, UploadId=upload["UploadId"])

        try:
            self._for_each(abort, urls)
        except (SpillError, OSError) as error:
            log.warning("a failed write may have left an open multipart upload, which could not be aborted: %s", error)

    def _for_each(self, call: Callable[[str], object], urls: Iterable[str]) -> None:
        """Side by side. None is still running when this returns or raises."""
        running = [self.threads.submit(self.attempt, url, partial(call, url)) for url in urls]
        try:
            for each in running:
                each.result()
        finally:
            started = [each for each in running if not each.cancel()]
            wait(started)

    def read(self, path: str, offset: int, size: int) -> bytes:
        for prefetch in self._prefetches:
            if (data := prefetch.read(path, offset, size)) is not None:
                return data
        return self._get(path, offset, size)

    def expect(self, ranges: Iterable[Range]) -> None:
        # The one before stays, so that a glance at other channels does not undo that of a long pass.
        for prefetch in self._prefetches[1:]:
            prefetch.cancel()
        self._prefetches = [Prefetch(ranges, self._fetch), *self._prefetches[:1]]

    def expect_blocks(self, path: str, ends: Sequence[int]) -> None:
        self.expect(Range(path, 0, start, end - start) for start, end in pairwise(ends))

    def _fetch(self, path: str, offset: int, size: int) -> Future[bytes]:
        return self.threads.submit(self._get, path, offset, size)

    def _get(self, path: str, offset: int, size: int) -> bytes:
        end = min(offset + size, self.size(path))
        # Left to itself, fsspec opens a file of HDFS as a stream for a read from 0, and then fails to seek in it.
        options = {"seekable": True} if self._scheme == "hdfs" else {}

        def get() -> bytes:
            data: bytes = self.filesystem.cat_file(self._own_path(path), start=offset, end=end, **options)
            if len(data) != end - offset:
                raise ConnectionError(f"{len(data)} bytes came where {end - offset} were asked for")
            return data

        return self.attempt(path, get) if offset < end else b""

    def close(self) -> None:
        self._prefetches = []
        self.threads.shutdown(wait=False, cancel_futures=True)


def options_for(scheme: str, authority: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The given options, and those that fsspec reads from a URL: a host, a port, a user or an account."""
    options = dict(given or {})
    with _fsspec_for(scheme) as fsspec:
        kind = fsspec.get_filesystem_class(scheme)
    try:
        named = kind._get_kwargs_from_urls(f"{scheme}://{authority}/")  # noqa: SLF001 (the public way connects too)
    except ValueError as error:
        raise UsageError(f"{scheme}://{authority}: {error}") from None
    for name, value in named.items():
        if str(options.setdefault(name, value)) != str(value):
            raise UsageError(f"{scheme}://{authority} names one {name}, and storage_options another")
    return options


@contextmanager
def _fsspec_for(scheme: str) -> Iterator[Any]:
    if scheme not in _SCHEMES:
        raise UnsupportedError(f"{scheme}:// is not supported; these are: file, {', '.join(_SCHEMES)}")
    try:
        import fsspec

        yield fsspec
    except ImportError:
        needed = "the extra channel-spill[s3], or s3fs" if scheme == "s3" else "fsspec with its package for that store"
        raise UnsupportedError(f"{scheme}:// needs {needed}: install it with pip") from None


def _filesystem(scheme: str, options: dict[str, Any]) -> Any:
    if scheme == "s3":
        # Retries are `attempt`'s, since botocore's end before a body is read, and so miss one that is cut short.
        # Both together would multiply, and a dead endpoint would take minutes.
        config = {"retries": {"total_max_attempts": 1}, **options.get("config_kwargs", {})}
        options = {**options, "config_kwargs": config}
    with _fsspec_for(scheme) as fsspec:
        filesystem = fsspec.filesystem(scheme, **{"skip_instance_cache": True, "use_listings_cache": False, **options})
    if scheme == "s3":
        filesystem.retries = 1
    return filesystem
