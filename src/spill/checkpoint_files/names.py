"""The names in a directory of checkpoints. Whatever has another name is not ours.

run-R/run.json                 the job of run R, and the checkpoints that it took over
run-R/subtasks/O-S.restored    subtask S of operator O was restored, and O-S/ is its spill
run-R/unfinished-N/            checkpoint N while it is made. A rename completes it
run-R/checkpoint-N/            checkpoint.json, index.bin, and a part-O-S.bin for each subtask
run-R/discarded-N/             checkpoint N while it is removed
"""

import re
from collections.abc import Iterable

RUN = "run"
UNFINISHED = "unfinished"
COMPLETE = "checkpoint"
DISCARDED = "discarded"

RUN_RECORD = "run.json"
UNFINISHED_RUN_RECORD = "run.json.tmp"
SUBTASKS = "subtasks"
RESTORED_SUFFIX = ".restored"
MANIFEST = "checkpoint.json"
INDEX = "index.bin"
ABANDONED = "abandoned"

_NUMBER = "(?:0|[1-9][0-9]*)"
SUBTASK = re.compile(rf"{_NUMBER}-{_NUMBER}")
PART = re.compile(rf"part-{SUBTASK.pattern}\.bin")
OPEN_PART = re.compile(rf"part-{SUBTASK.pattern}\.{_NUMBER}-[0-9a-f]+\.tmp")


def name_of(kind: str, number: int) -> str:
    return f"{kind}-{number}"


def numbers_of(kind: str, names: Iterable[str]) -> list[int]:
    """The N of each `kind-N`, in rising order."""
    pattern = re.compile(f"{kind}-({_NUMBER})")
    return sorted(int(found[1]) for name in names if (found := pattern.fullmatch(name)))


def subtask_name(operator: int, subtask: int) -> str:
    return f"{operator}-{subtask}"


def part_name(operator: int, subtask: int) -> str:
    return f"part-{subtask_name(operator, subtask)}.bin"


def open_part_name(operator: int, subtask: int, run_id: str) -> str:
    """With the run's id, because runs are numbered anew in a directory that was emptied, and an old one may live on."""
    return f"part-{subtask_name(operator, subtask)}.{run_id}.tmp"


def is_checkpoint_file(name: str) -> bool:
    return name in (MANIFEST, INDEX, ABANDONED) or bool(PART.fullmatch(name) or OPEN_PART.fullmatch(name))
