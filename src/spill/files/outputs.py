"""Where an operation's result goes. It is built in a local directory, and published only if all goes well."""

import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from spill.errors import OutputExistsError, SpillError, UsageError
from spill.files import disk
from spill.files.locations import absolute, is_url, normalise, require_outside, split_url
from spill.files.staging import check_output, staged, staged_file, work_directory_beside
from spill.files.storage import Storage

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from spill.files.remote import RemoteFiles

_BUFFER_SIZE = 1 << 20


class _NamedFile(io.FileIO):
    def write(self, data: "ReadableBuffer") -> int:
        with disk.naming(str(self.name)):
            return super().write(data)


class Output:
    """`stage` is the directory to build in, and `location` is where its content will be."""

    def __init__(self, stage: Path, location: str, given_location: str) -> None:
        self.stage = stage
        self.location = location
        # As the user wrote it: s3a:// and s3p:// are one store here, but not to other programs.
        self.given_location = given_location
        self._made: dict[Path, None] = {}

    @property
    def uri(self) -> str:
        """The location with a scheme, even if it is local."""
        return self.given_location if is_url(self.location) else f"file:{self.location}"

    def make_folder(self, name: str) -> None:
        self._made |= dict.fromkeys(disk.make_directories(self.stage / name))

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A new file, which is synced at the end of the block."""
        self.make_folder(os.path.dirname(name))
        with io.BufferedWriter(_NamedFile(self.stage / name, "x"), _BUFFER_SIZE) as file:
            yield file
        disk.sync(self.stage / name)

    def copy_in(self, storage: Storage, source: str, name: str, *, link: bool) -> None:
        """Put a copy of a file in the output. With `link`, a hard link will do."""
        self.make_folder(os.path.dirname(name))
        if link and not is_url(source):
            try:
                os.link(os.path.realpath(source), self.stage / name)
            except OSError:
                pass  # another disk, or one without links
            else:
                disk.sync(self.stage / name)
                return
        with self.create(name) as file:
            file.writelines(storage.pieces(source))

    def claim_worker_files(self, is_worker_file: Callable[[str], bool]) -> None:
        """Say which names workers write. One that is killed cannot tell, and a failure must remove those too."""

    def sync_folders(self) -> None:
        for folder in self._made:
            disk.sync(folder)

    @contextmanager
    def work_directory(self, *, single_thread: bool, distributed: bool) -> Iterator[Path | None]:
        """Where workers build files, to be renamed into `stage` or uploaded to `location`.

        `single_thread` says that this thread builds them all.
        It is None where `distributed` workers need no disk in common.
        """
        if single_thread:  # no work can outlast the block
            yield self.stage
        else:
            with work_directory_beside(self.stage) as work_directory:
                yield work_directory


class _RemoteOutput(Output):
    def __init__(self, stage: Path, location: str, given_location: str) -> None:
        super().__init__(stage, location, given_location)
        self.copies: dict[str, str] = {}
        self.is_worker_file: Callable[[str], bool] = lambda name: False

    def claim_worker_files(self, is_worker_file: Callable[[str], bool]) -> None:
        self.is_worker_file = is_worker_file

    def copy_in(self, storage: Storage, source: str, name: str, *, link: bool) -> None:
        if storage.of(source) is storage.of(self.location):
            self.copies[f"{self.location}/{name}"] = source  # the store copies it itself
        else:
            super().copy_in(storage, source, name, link=link)

    @contextmanager
    def work_directory(self, *, single_thread: bool, distributed: bool) -> Iterator[Path | None]:
        if distributed:
            yield None
        else:  # a local worker that is killed cannot clear up after itself
            with tempfile.TemporaryDirectory(prefix="spill-") as work_directory:
                yield Path(work_directory)


def upload_tree(storage: Storage, directory: Path, url: str, *, last: str) -> None:
    """The files named `last` go up only after all others."""
    remote = storage.remote(url)
    files = {f"{url}/{path.relative_to(directory)}": path for path in directory.rglob("*") if path.is_file()}
    remote.upload({target: str(path) for target, path in files.items() if path.name != last})
    remote.upload({target: str(path) for target, path in files.items() if path.name == last})


@contextmanager
def open_output(storage: Storage, location: str | os.PathLike[str], *sources: str, last: str) -> Iterator[Output]:
    """`sources` are the folders that it may not lie in, and `last` names the file that marks the output as complete."""
    path = absolute(location)
    require_outside(normalise(location), sources)
    if is_url(path):
        with _remote_output(storage, path, os.fspath(location).rstrip("/"), last) as remote:
            yield remote
        return
    target = _local_target(location)
    check_output(target)
    with staged(target) as stage:
        output = Output(stage, str(target), str(target))
        yield output
        output.sync_folders()


@contextmanager
def open_output_file(storage: Storage, location: str | os.PathLike[str], *sources: str) -> Iterator[BinaryIO]:
    """As `open_output`, for an output that is one new file."""
    path = absolute(location)
    require_outside(normalise(location), sources)
    if os.fspath(location).endswith("/") or (is_url(path) and not split_url(path)[2]):
        raise UsageError(f"{os.fspath(location)} names a folder: add the name of the file")
    if not is_url(path):
        with staged_file(_local_target(location)) as stage, Output(stage.parent, path, path).create(stage.name) as file:
            yield file
        return
    remote = storage.remote(path)
    if remote.objects_under(path):
        raise OutputExistsError(f"{path} exists: choose another")
    with tempfile.NamedTemporaryFile(prefix="spill-") as built:
        with io.BufferedWriter(_NamedFile(built.name, "w"), _BUFFER_SIZE) as file:
            yield file
        if remote.objects_under(path):
            raise OutputExistsError(f"{path} was written by someone else in the meantime")
        try:
            remote.upload({path: built.name})
        except BaseException:
            with suppress(SpillError, OSError):  # not every store writes in one step
                remote.delete(remote.written & {path})
            raise


def _local_target(location: str | os.PathLike[str]) -> Path:
    # An unset variable, or `pathlib`, makes these of a URL. As a path, each would be a folder named after the scheme.
    if malformed := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):(/|$)", normalise(location)):
        raise UsageError(f"the output is no whole URL: write {malformed[1]}://BUCKET/PREFIX, or ./ before a local path")
    return Path(os.path.realpath(normalise(location)))


@contextmanager
def _remote_output(storage: Storage, url: str, given_location: str, last: str) -> Iterator[Output]:
    remote = storage.remote(url)
    if remote.objects_under(url):
        raise OutputExistsError(f"{url} is not empty: choose another")
    with tempfile.TemporaryDirectory(prefix="spill-") as stage:
        output = _RemoteOutput(Path(stage), url, given_location)
        try:
            yield output
            remote.copy(output.copies)
            upload_tree(storage, output.stage, url, last=last)
        except BaseException as error:
            try:
                _remove_unfinished(remote, output, last)
            except (SpillError, OSError):
                error.add_note(f"Unfinished output may be left under {url}. It is complete only if it has {last}.")
            raise


def _remove_unfinished(remote: "RemoteFiles", output: _RemoteOutput, last: str) -> None:
    """Remove what this run wrote, unless the output is whole after all, by this run or another."""
    present = remote.objects_under(output.location)
    last_url = f"{output.location}/{last}"
    if last_url in present:
        if last_url not in remote.written:
            return
        if remote.size(last_url) == (output.stage / last).stat().st_size:  # not every store writes in one step
            return
    prefix = f"{output.location}/"
    remote.delete(url for url in present if url in remote.written or output.is_worker_file(url.removeprefix(prefix)))
