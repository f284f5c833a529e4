"""The type language. It knows brackets, names and commas, and asks the tables for the rest."""

import difflib
import re
from collections.abc import Iterable

from spill.errors import UsageError
from spill.records.names import PLAIN_NAME, QUOTED_NAME, unquoted
from spill.records.types.base import LogicalType, java_type, sql_column
from spill.records.types.collections import Collection, array_of
from spill.records.types.java import Opaque, Rest
from spill.records.types.sql import SqlRow
from spill.records.types.structs import StructType

MAX_NESTING = 32

_TOKEN = re.compile(rf"{QUOTED_NAME.pattern}|[\w$.]+|\S")
_NUMBERED_TUPLE = re.compile(r"tuple([0-9]{1,3})")
# What may follow an SQL type and changes nothing in its bytes, and the words that start such phrases.
_IGNORED_PHRASES = ("precision", "without time zone", "not null")
_PHRASE_STARTS = ("not", "with", "without", "precision")
_UNREAD_COLUMNS = ("multiset", "raw")


def parse_type(text: str) -> LogicalType:
    if not isinstance(text, str):
        raise UsageError(f'a type is text such as "tuple<long,string>", not {text!r:.80}')
    parser = _Parser(text)
    try:
        parsed = parser.parse(depth=0, in_sql=False)
        if parser.peek():
            raise ValueError(f"{parser.peek()!r} follows the end of the type")
        _check_nesting(_height(parsed))
        _check_rest(parsed)
    except ValueError as error:
        raise UsageError(f"the type {text!r:.200}, near character {parser.place + 1}: {error}") from None
    return parsed


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    choices = sorted(set(known))
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


class _Parser:
    """Raises `ValueError`, and stays at the place that it is about."""

    def __init__(self, text: str) -> None:
        self._length = len(text)
        self._tokens = list(_TOKEN.finditer(text))
        self._at = 0

    @property
    def place(self) -> int:
        return self._tokens[self._at].start() if self._at < len(self._tokens) else self._length

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][0] if self._at + ahead < len(self._tokens) else ""

    def parse(self, depth: int, in_sql: bool) -> LogicalType:
        spelling = self.peek().rpartition(".")[2]  # without a Java package
        entry, field_count = self._look_up(spelling, in_sql)
        self._at += 1
        parsed: LogicalType
        if issubclass(entry, StructType):
            parsed = self._struct(entry, field_count, depth + 1, in_sql or issubclass(entry, SqlRow))
        elif issubclass(entry, Collection):
            parsed = self._collection(entry, depth + 1, in_sql)
        else:
            parsed = self._scalar(entry, in_sql)
        if in_sql:
            self._accept("not null")
        while not in_sql and self._accept("[ ]"):
            depth += 1
            _check_nesting(depth)
            parsed = array_of(parsed, spelling)
        return parsed

    def _look_up(self, spelling: str, in_sql: bool) -> tuple[type[LogicalType], int | None]:
        """The type's class, and the count of fields that `Tuple3` states."""
        word = spelling.lower()
        if not PLAIN_NAME.fullmatch(word):
            raise self._expected("a type")
        if not in_sql and (numbered := _NUMBERED_TUPLE.fullmatch(word)):
            return java_type["tuple"], int(numbered[1])
        table = sql_column if in_sql else java_type
        if word in table:
            return table[word], None
        if in_sql and (word in java_type or word in _UNREAD_COLUMNS):
            raise ValueError(f"{spelling!r} is not read inside sql<...>: write 'any' for that column")
        if word in sql_column:
            raise ValueError(f"{spelling!r} is a column type, for use inside sql<...>")
        raise ValueError(f"{spelling!r} is no type; {suggestion(word, (entry.name for entry in table.values()))}")

    def _struct(self, entry: type[StructType], field_count: int | None, depth: int, in_sql: bool) -> StructType:
        _check_nesting(depth)
        self._expect("<")
        names: list[str] = []
        fields: list[LogicalType] = []
        while not fields or self._accept(","):
            if (name := self._field_name()) is not None:
                names.append(name)
            fields.append(self.parse(depth, in_sql))
        ending = _as_ending(fields[-1]) if len(fields) > 1 else None
        if ending:
            fields.pop()
            del names[len(fields) :]
        _check_count(entry, field_count, fields)
        parsed = entry.of(tuple(fields), tuple(names), ending)
        self._expect(">")
        return parsed

    def _collection(self, entry: type[Collection], depth: int, in_sql: bool) -> Collection:
        _check_nesting(depth)
        self._expect("<")
        fields: list[LogicalType] = []
        while not fields or self._accept(","):
            fields.append(self.parse(depth, in_sql))
        _check_count(entry, entry.field_count, fields)
        self._expect(">")
        return entry(tuple(fields))

    def _scalar(self, entry: type[LogicalType], in_sql: bool) -> LogicalType:
        numbers = self._numbers()
        if in_sql:
            if self._accept("with local time zone"):
                entry = sql_column.get(f"{entry.name}_ltz", entry)
            for phrase in _IGNORED_PHRASES:
                self._accept(phrase)
        return entry.with_parameters(numbers)

    def _field_name(self) -> str | None:
        """Takes `name:` or, as SQL writes it, `name` before another word."""
        name, following = self.peek(), self.peek(1).lower()
        before_type = PLAIN_NAME.match(following) and following not in _PHRASE_STARTS
        if not (PLAIN_NAME.fullmatch(name) or QUOTED_NAME.fullmatch(name)) or not (following == ":" or before_type):
            return None
        self._at += 1
        self._accept(":")
        return unquoted(name)

    def _numbers(self) -> tuple[int, ...]:
        numbers: list[int] = []
        if self._accept("("):
            while not numbers or self._accept(","):
                if not re.fullmatch(r"[0-9]{1,10}", self.peek()):
                    raise self._expected("a number")
                numbers.append(int(self.peek()))
                self._at += 1
            self._expect(")")
        return tuple(numbers)

    def _accept(self, phrase: str) -> bool:
        words = phrase.split()
        found = all(self.peek(ahead).lower() == word for ahead, word in enumerate(words))
        if found:
            self._at += len(words)
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._expected(repr(token))

    def _expected(self, what: str) -> ValueError:
        return ValueError(f"expected {what}, found {repr(self.peek()) if self.peek() else 'the end'}")


def _check_count(entry: type[LogicalType], expected: int | None, fields: list[LogicalType]) -> None:
    if expected not in (None, len(fields)):
        raise ValueError(f"this {entry.name} takes {expected} types, not {len(fields)}")


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"it nests deeper than {MAX_NESTING}")


def _height(parsed: LogicalType) -> int:
    return 1 + max(map(_height, parsed.fields)) if parsed.fields else 0


def _as_ending(parsed: LogicalType) -> Opaque | None:
    return parsed if isinstance(parsed, Opaque) and parsed.count == 0 else None


def _check_rest(parsed: LogicalType) -> None:
    if isinstance(parsed, Rest) and parsed.parameters:
        raise ValueError("on its own, 'rest' stands for the whole value and takes no count")
    ended = False
    for field in parsed.walk():
        if _as_ending(field):
            raise ValueError(f"a count of 0 says that no more fields follow, so {field} comes after the last of them")
        if isinstance(field, Collection) and any(isinstance(item, Rest) for item in field.walk()):
            raise ValueError(f"'rest' cannot stand inside a {field.name}: write 'rest' for the whole {field.name}")
        if ended and not isinstance(field, Rest):
            raise ValueError(
                f"nothing can be read after 'rest', so leave out the {field.name} that follows it, and write rest(N) "
                "for N fields (a POJO's fields are stored sorted by name)"
            )
        ended = ended or isinstance(field, Rest)
