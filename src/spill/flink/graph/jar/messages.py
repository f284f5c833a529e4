"""What the two processes say to each other: MessagePack, each message behind a length of 8 bytes."""

import struct
from typing import IO, Literal

import msgspec

LENGTH = struct.Struct("<q")
# The child keeps the number of the value that it is working on in a shared file, in this form.
PROGRESS = struct.Struct("<q")
# In the JSON of `objects`, a value that JSON has no form for is {MARK: [kind, content]}.
MARK = "\0"


class Message(msgspec.Struct, tag=True, tag_field="message", frozen=True):
    pass


class Launch(Message, frozen=True):
    """Starts the JVM and builds the job's graph. The child answers with `Started`, and then with `Graph`."""

    jvm_library: str
    java_version: int
    classpath: list[str]
    jar: str
    main_class: str | None
    arguments: list[str]
    settings: dict[str, str]
    parallelism: int
    directory: str


class Started(Message, frozen=True):
    flink_version: str
    # The newest version of `_metadata` that this Flink reads.
    metadata_version: int
    # How many seconds `main` may take.
    patience: float


class Member(msgspec.Struct, frozen=True):
    """One operator of a task."""

    id: str
    name: str
    # The place in its task of the operator that it is chained to.
    parent: int | None = None
    # From `setUidHash`. A restore takes the state under this id, if there is any.
    alias: str | None = None
    description: str | None = None


class Vertex(msgspec.Struct, frozen=True):
    name: str
    parallelism: int
    # From the first operator to the one that stores the output.
    members: list[Member]
    # None unless the job sets it.
    max_parallelism: int | None = None

    @property
    def operators(self) -> list[str]:
        return [member.id for member in self.members]


class Connection(msgspec.Struct, frozen=True):
    sender: str
    receiver: str
    gate: int
    partition: int
    partitioner: str
    # Which of the receiving operator's inputs it is. The edges of a union share one.
    input: int = 0


class Graph(Message, frozen=True):
    # In the order of the REST plan.
    vertices: list[Vertex]
    connections: list[Connection]
    uids: list[str] = []
    flink_version: str = ""
    allows_unclaimed_state: bool = False
    # The checkpoint whose data in flight the job is set to discard.
    ignored_checkpoint: int | None = None


class Failure(Message, frozen=True):
    kind: Literal["java", "jar", "main", "no job", "stuck", "internal"]
    text: str


class Describe(Message, frozen=True):
    connection: int


class KeyForm(msgspec.Struct, frozen=True):
    fields: list[str]
    key_as: str | None


class Records(Message, frozen=True):
    """The type is None if ours do not cover the serializer. The key is one of `keys`, if there are any."""

    type: str | None
    keys: list[KeyForm]


Question = Literal["check", "text", "named text", "object", "key group", "key", "subtask", "edit"]


class Ask(Message, frozen=True):
    """`count` is that of the key groups or of the subtasks."""

    connection: int
    question: Question
    values: list[bytes]
    count: int = 0


class Edit(msgspec.Struct, frozen=True):
    """In MessagePack, each value of the question "edit". The answer is the new value's bytes."""

    old: bytes
    sample: bytes | None
    text: str


class Answers(Message, frozen=True):
    """For each value a number or JSON, or else as text what the job's code threw."""

    each: list[object]


Request = Launch | Describe | Ask
Reply = Started | Graph | Records | Answers | Failure


def send(pipe: IO[bytes], message: Message) -> None:
    data = msgspec.msgpack.encode(message)
    pipe.write(LENGTH.pack(len(data)) + data)
    pipe.flush()
