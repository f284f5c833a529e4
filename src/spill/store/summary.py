"""`rescale.json`: the mark that a directory of spills is complete, and the list of what belongs in it."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

from spill.errors import CorruptionError, SpillError, UnsupportedError
from spill.files.storage import Storage
from spill.store.manifest import checksum_of

SUMMARY = "rescale.json"
# Version 2 has a table of owners.
VERSIONS = (1, 2)


@dataclass(frozen=True, slots=True)
class Share:
    """What one new subtask got in a rescale.

    Attributes:
        subtask: The subtask's index. Its spill is in the directory `subtask-N`.
        records: How many records it got.
        bytes: The size of its segment files before compression.
        spill: The identity of its spill, which is the checksum in the spill's manifest.
    """

    subtask: int
    records: int
    bytes: int
    spill: str


@dataclass(frozen=True, slots=True)
class Rescaled:
    """What `rescale` wrote. The output's `rescale.json` holds the same.

    If nothing was in flight and no operator was named, `operator`, `old_parallelism` and `max_parallelism` are None.

    Attributes:
        checkpoint_id: The number of the checkpoint that the data came from, if it is known.
        operator: The id of the operator that receives the data, if it is known.
        old_parallelism: How many subtasks the operator had.
        parallelism: How many subtasks it has now.
        max_parallelism: Its count of key groups.
        subtasks: A `Share` for each new subtask, in order.
        owners: For each key group, the subtask that owns it now. It is None if they own Flink's ranges.
    """

    checkpoint_id: int | None
    operator: str | None
    old_parallelism: int | None
    parallelism: int
    max_parallelism: int | None
    subtasks: list[Share]
    owners: list[int] | None = None


class Summary(NamedTuple):
    """What is read back. `spills` has each subtask's identity."""

    spills: dict[int, str]
    operator_name: str | None


def encode_summary(rescaled: Rescaled, operator_name: str | None) -> bytes:
    document = {"version": 1 if rescaled.owners is None else 2, **asdict(rescaled)}
    if rescaled.owners is None:
        del document["owners"]
    if operator_name is not None:
        document["operator_name"] = operator_name
    return json.dumps({**document, "checksum": checksum_of(document)}, indent=1).encode() + b"\n"


def summary_listing(storage: Storage, directory: str, spill: str) -> Summary | None:
    """The summary in `directory`, if it has a sound one that lists the spill of this identity."""
    with suppress(SpillError, OSError):  # one spill can be read without it
        summary = read_summary(storage, directory)
        if summary and spill in summary.spills.values():
            return summary
    return None


def read_summary(storage: Storage, directory: str) -> Summary | None:
    """None for an engine's own directory, which has no summary."""
    path = f"{directory}/{SUMMARY}"
    try:
        document = dict(json.loads(b"".join(storage.pieces(path))))
        if document.pop("checksum") != checksum_of(document):
            raise ValueError("it does not match its checksum")
        if document["version"] not in VERSIONS:
            raise UnsupportedError(f"{path} has version {document['version']!r:.20}; this release reads 1 and 2")
        spills = {int(share["subtask"]): share["spill"] for share in document["subtasks"]}
        return Summary(spills, document.get("operator_name"))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise CorruptionError(path, getattr(error, "pos", 0), f"the summary is damaged: {error}") from None
