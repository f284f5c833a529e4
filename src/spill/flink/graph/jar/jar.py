"""`Jar`: a job's jar, and how `flink run` was given it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from spill.errors import UsageError


@dataclass(frozen=True, slots=True)
class Jar:
    """The jar of the job that wrote a checkpoint. An operation that is given one runs its `main`: see `docs/jar.md`.

    Attributes:
        path: The jar, on this machine.
        main_class: The class with `main`, if the jar's manifest does not name it.
        arguments: What `main` is given.
        settings: The Flink options that the job was started with, such as `{"parallelism.default": "4"}`.
        flink_home: The Flink installation, of the job's version. The default is `$FLINK_HOME`.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    main_class: str | None = None
    # These two may hold passwords.
    arguments: Sequence[str] = field(default=(), repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    flink_home: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise UsageError(f"a jar is a path, not {self.path!r:.80}")
        if isinstance(self.arguments, str):
            raise UsageError("a jar's arguments are a list of texts, with one for each word")
        if not isinstance(self.settings, Mapping):
            raise UsageError("a jar's settings are a dict of Flink's options")
