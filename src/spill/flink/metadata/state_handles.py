"""The handles of streams, of operator state and of keyed state.

Handles carry no length, so every kind must be walked to reach the channel state behind it.
"""

from collections import Counter
from collections.abc import Sequence

from spill.errors import UnsupportedError
from spill.files.locations import without_credentials
from spill.flink.cursor import I32, I64, U8, U16, Cursor
from spill.flink.metadata import tags
from spill.flink.metadata.model import Metadata, OperatorStateHandle, Share, StreamHandle, StreamKind

_MAX_DEPTH = 16
_MAX_FILE_SIZE = (1 << 62) - 1
_RANGE_SIZE = tags.KEY_GROUP_RANGE.size

# The fewest bytes that an entry of each list takes.
_LEAST_NAMED_STATE = U16.size + U8.size + I32.size  # name, mode, count of offsets
_LEAST_NAMED_FILE = U16.size + U8.size  # name, stream
_LEAST_CHANGE = I32.size + I32.size  # key group, length
_LEAST_FILE_OF_CHANGES = I64.size + U8.size  # offset, stream

_WITHOUT_STREAM = (tags.NULL_HANDLE, tags.EMPTY_SEGMENT_FILE_HANDLE)
_OPERATOR_STATE = (tags.PARTITIONABLE_OPERATOR_STATE_HANDLE, tags.SEGMENT_PARTITIONABLE_OPERATOR_STATE_HANDLE)
_KEY_GROUPS = (tags.KEY_GROUPS_HANDLE, tags.SAVEPOINT_KEY_GROUPS_HANDLE, tags.KEY_GROUPS_HANDLE_V2)
_INCREMENTAL = (tags.INCREMENTAL_KEY_GROUPS_HANDLE, tags.INCREMENTAL_KEY_GROUPS_HANDLE_V2)
_CHANGELOG = (tags.CHANGELOG_HANDLE, tags.CHANGELOG_HANDLE_V2)
_FILES_OF_CHANGES = (tags.CHANGELOG_FILE_INCREMENT_HANDLE, tags.CHANGELOG_FILE_INCREMENT_HANDLE_V2)
_WITHOUT_ID = (tags.KEY_GROUPS_HANDLE, tags.SAVEPOINT_KEY_GROUPS_HANDLE, tags.INCREMENTAL_KEY_GROUPS_HANDLE)


class StateHandleParser(Cursor):
    """Notes in `metadata` the files and folders that the handles name, and adds up their sizes."""

    __slots__ = ("_counted", "metadata", "state_bytes")
    metadata: Metadata

    def start_counting(self) -> None:
        """For the next operator."""
        self.state_bytes: Counter[Share] = Counter()
        self._counted: set[tuple[StreamKind, str, int, int]] = set()

    def unknown(self, what: str, tag: int) -> UnsupportedError:
        return UnsupportedError(f"{self.file}, byte {self.at - U8.size}: {what} has the unknown tag {tag}")

    def stream(self, depth: int = 0) -> StreamHandle | None:
        tag = self.number(U8, "a stream handle")
        if tag in _WITHOUT_STREAM:
            return None
        if tag == tags.KEY_GROUPS_HANDLE:
            self._check_depth(depth)
            self._key_group_offsets()
            return self.stream(depth + 1)
        path_at, start = self.at, 0
        if tag == StreamKind.INLINE:
            self.utf("the name of inline state")
            path = ""
            start = self.blob("inline state")
            size = self.at - start
        elif tag == StreamKind.RELATIVE:
            path = self.utf("a path")
            size = self.number(I64, "a file's size")
        elif tag == StreamKind.ABSOLUTE:
            size = self.number(I64, "a file's size")
            path_at = self.at
            path = self.utf("a path")
        elif tag == StreamKind.SEGMENT:
            start, size, _ = self.unpack(tags.FILE_SEGMENT, "a file segment")
            path_at = self.at
            path = self.utf("a path")
            self.utf("a segment's id")
        else:
            raise self.unknown("a stream handle", tag)
        if start < 0 or size < 0 or start + size > _MAX_FILE_SIZE:
            raise self.damage(f"no file has {size} bytes from offset {start}", path_at)
        if "@" in path:
            path = without_credentials(path)
        return StreamHandle(StreamKind(tag), path, start, size, path_at)

    def state_stream(self, *shares: Share) -> StreamHandle | None:
        """A stream of any state but channel state. Its size counts as each of `shares`."""
        if (stream := self.stream()) is None:
            return None
        if stream.kind == StreamKind.INLINE:
            self._count(stream.size, *shares, "inlined")
            return stream
        self.metadata.state_files.append(stream)
        if stream.identity not in self._counted:  # after a rescale, several subtasks may name one file
            self._counted.add(stream.identity)
            self._count(stream.size, *shares)
        return stream

    def _count(self, size: int, *shares: Share) -> None:
        for share in shares:
            self.state_bytes[share] += size

    def operator_state(self, subtask: int) -> OperatorStateHandle | None:
        if not self.number(I32, "the mark of operator state"):
            return None
        tag = self.number(U8, "an operator handle")
        if tag == tags.NULL_HANDLE:
            return None
        if tag not in _OPERATOR_STATE:
            raise self.unknown("an operator handle", tag)
        states: dict[str, Sequence[int]] = {}
        for _ in range(self.count(_LEAST_NAMED_STATE, "operator states")):
            name = self.utf("a state's name")
            self.skip(U8.size, "a state's mode")
            states[name] = self.longs("state offsets")
        if tag == tags.SEGMENT_PARTITIONABLE_OPERATOR_STATE_HANDLE:
            for _ in ("task-owned", "shared"):
                path_at = self.at
                self.metadata.state_folders.append((self.utf("a folder of merged files"), path_at))
            self.skip(U8.size, "the mark of an empty handle")
        stream = self.state_stream("operator")
        return OperatorStateHandle(subtask, states, stream) if stream else None

    def keyed_state(self, depth: int = 0) -> bool:
        """Return whether there is any."""
        self._check_depth(depth)
        tag = self.number(U8, "a keyed handle")
        if tag == tags.NULL_HANDLE:
            return False
        if tag in _KEY_GROUPS:
            self._key_group_offsets()
            self.state_stream("keyed")
        elif tag in _INCREMENTAL:
            self._incremental(tag)
        elif tag in _CHANGELOG:
            self._changelog(tag, depth)
        elif tag == tags.CHANGELOG_BYTE_INCREMENT_HANDLE:
            self._inline_changes()
        elif tag in _FILES_OF_CHANGES:
            self._files_of_changes()
        else:
            raise self.unknown("a keyed handle", tag)
        if tag not in _WITHOUT_ID:
            self.utf("a handle's id")
        if tag == tags.CHANGELOG_FILE_INCREMENT_HANDLE_V2:
            self.utf("a storage name")
        return True

    def _check_depth(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise self.damage(f"handles nest deeper than {_MAX_DEPTH}")

    def _key_group_offsets(self) -> None:
        self.skip(I32.size, "the first key group")
        self.skip_longs("key group offsets")

    def _incremental(self, tag: int) -> None:
        self.skip(I64.size, "a checkpoint id")
        self.utf("a backend's id")
        checkpointed_size = I64.size if tag == tags.INCREMENTAL_KEY_GROUPS_HANDLE_V2 else 0
        self.skip(_RANGE_SIZE + checkpointed_size, "a key group range")
        self.state_stream("keyed")
        self._named_files("keyed", "shared")
        self._named_files("keyed")

    def _named_files(self, *shares: Share) -> None:
        for _ in range(self.count(_LEAST_NAMED_FILE, "state files")):
            self.utf("a state file's name")
            self.state_stream(*shares)

    def _changelog(self, tag: int, depth: int) -> None:
        self.metadata.uses_changelog = True
        self.skip(_RANGE_SIZE + I64.size, "a changelog handle")  # with the checkpointed size
        for _ in ("materialized", "not materialized"):
            for _ in range(self.count(U8.size, "keyed handles")):
                self.keyed_state(depth + 1)
        checkpoint_id = I64.size if tag == tags.CHANGELOG_HANDLE_V2 else 0
        self.skip(I64.size + checkpoint_id, "a changelog handle")  # the materialization's id comes first

    def _inline_changes(self) -> None:
        self.skip(_RANGE_SIZE + 2 * I64.size, "inline changes")  # with the sequence numbers from and to
        for _ in range(self.count(_LEAST_CHANGE, "changes")):
            self.skip(I32.size, "a change's key group")
            start = self.blob("a change")
            self._count(self.at - start, "keyed", "inlined")

    def _files_of_changes(self) -> None:
        self.skip(_RANGE_SIZE, "a key group range")
        for _ in range(self.count(_LEAST_FILE_OF_CHANGES, "files of changes")):
            self.skip(I64.size, "an offset")
            if (stream := self.stream()) and stream.kind != StreamKind.INLINE:
                self.metadata.state_files.append(stream)
        # Each file holds the changes of all operators of a task manager, so only the handle knows this one's part.
        self._count(max(0, self.number(I64, "the size of changes")), "keyed")
        self.skip(I64.size, "the size of the newest changes")
