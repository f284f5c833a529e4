"""What the user asked to replace, and the two records of each such request."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from spill.errors import UsageError
from spill.flink.channels import ChannelBundle
from spill.records.editing.given import parse_json
from spill.records.job_code import Thrown
from spill.scan.addresses import Address, parse_address


@dataclass(frozen=True, eq=False)
class Replacement:
    """`given` is `text` as `parse_json` gives it."""

    address: Address
    text: str
    given: Any

    def __str__(self) -> str:
        return f"`replace=` of {self.address}"


class OldRecord(NamedTuple):
    """`text` is what the job's code prints for it, on a gate that needs that code."""

    replacement: Replacement
    bundle: ChannelBundle
    offset: int
    element: bytes
    text: bytes | Thrown | None


class NewRecord(NamedTuple):
    element: bytes
    text: bytes | None


def parse_replacements(replace: Mapping[str, str] | None) -> list[Replacement]:
    if replace is None:
        return []
    if not isinstance(replace, Mapping) or not all(isinstance(text, str) for pair in replace.items() for text in pair):
        raise UsageError(f"replace is a dict from addresses to JSON texts, not {replace!r:.80}")
    replacements = []
    for where, text in replace.items():
        address = parse_address(where)
        with refusing(address):
            replacements.append(Replacement(address, text, parse_json(text)))
    return replacements


@contextmanager
def refusing(address: Address) -> Iterator[None]:
    """A `ValueError` inside says why the new value will not do."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"the new value for {address} is refused: {error}") from None
    except RecursionError:
        raise UsageError(f"the new value for {address} is refused: it nests too deeply") from None
