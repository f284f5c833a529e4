"""The type language. It knows brackets, names and commas, and asks the tables for the rest."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import dropwhile, islice

from spill.errors import UsageError
from spill.records.names import PLAIN_NAME, QUOTED_NAME, unquoted
from spill.records.types.avro import AvroRecord
from spill.records.types.avro_schemas import record_of_schema
from spill.records.types.base import (
    MOST_REPEATED_FIELDS,
    GenericType,
    LogicalType,
    check_nesting,
    java_type,
    sql_column,
)
from spill.records.types.collections import array_of
from spill.records.types.enums import Enum, NamedEnum
from spill.records.types.java import Opaque, Rest, has_rest
from spill.records.types.java_time import JavaDate
from spill.records.types.pojos import Pojo, PojoSubclass
from spill.records.types.sql import NestedRow, Raw, SqlRow
from spill.records.types.structs import Row, StructType
from spill.records.types.tokens import LITERAL, Tokens

_NAME = re.compile(f"{PLAIN_NAME.pattern}|{QUOTED_NAME.pattern}")
_CLASS_NAME = re.compile(rf"(?!\d)[\w$.]+|{QUOTED_NAME.pattern}")
_NUMBER = re.compile(r"[0-9]{1,10}")
_NUMBERED_TUPLE = re.compile(r"tuple([0-9]{1,3})")
# What may follow an SQL type and changes nothing in its bytes.
_IGNORED_PHRASES = ("precision", "without time zone")
_COLUMN_MARKS = ("not null", "null", "* rowtime *", "* proctime *")
_INTERVAL_UNITS = dict.fromkeys(("year", "month"), "interval_months")
_INTERVAL_UNITS |= dict.fromkeys(("day", "hour", "minute", "second"), "interval_millis")
_SUFFIXES = ("array", "multiset")
# The words that go on with a type, where any other shows that the word before it was a field's name.
_PHRASE_STARTS = ("not", "with", "without", "precision", *_INTERVAL_UNITS)


def parse_type(text: str) -> LogicalType:
    if not isinstance(text, str):
        raise UsageError(f'a type is text such as "tuple<long,string>", not {text!r:.80}')
    parser = _Parser(text)
    if not parser.starts_as_sql_row():
        return parser.whole()
    # Some of SQL's row types also spell Java's `Row`, as `ROW<id BIGINT>` does. Then the records must decide.
    sql_parser = _Parser(text)
    try:
        as_sql = sql_parser.whole(as_sql=True)
    except UsageError as sql_error:
        try:
            return parser.whole()
        except UsageError as error:
            raise (sql_error if sql_parser.place > parser.place else error) from None
    try:
        as_java = parser.whole()
    except UsageError:
        return as_sql
    if not isinstance(as_java, Row) or any(isinstance(field, JavaDate) for field in as_java.walk()):
        return as_sql
    return replace(as_java, as_sql=as_sql)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    choices = sorted(set(known))
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


class _Parser(Tokens):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._repeated_fields = 0

    def starts_as_sql_row(self) -> bool:
        """With a first field that is written as SQL does: a name, no colon, and a type."""
        return self.peek().lower() == "row" and self.peek(1) in ("<", "(") and self._is_before_type(2)

    def whole(self, *, as_sql: bool = False) -> LogicalType:
        try:
            parsed = self._type(depth=0, in_sql=as_sql)
            if self.peek():
                raise ValueError(f"{self.peek()!r:.80} follows the end of the type")
            if as_sql:
                if not isinstance(parsed, NestedRow):
                    raise ValueError("a record of SQL is a row")
                parsed = SqlRow.of(parsed.fields, parsed.names, parsed.ending)
            check_nesting(_height(parsed))
            _check_rest(parsed)
        except ValueError as error:
            raise UsageError(f"the type {self._text!r:.200}, near character {self.place + 1}: {error}") from None
        return parsed

    def _type(self, depth: int, in_sql: bool) -> LogicalType:
        spelling = self.peek().rpartition(".")[2]  # without a Java package
        parsed = self._column(depth) if in_sql else self._named(depth, in_sql)
        while True:
            if in_sql:
                while any(map(self.accept, _COLUMN_MARKS)):
                    pass
                if (word := self.peek().lower()) not in _SUFFIXES:
                    return parsed
                self.skip()
                entry = sql_column[word]
                assert issubclass(entry, GenericType)
                parsed = entry.of((parsed,))
            elif self.accept("[ ]"):
                parsed = array_of(parsed, spelling)
            else:
                return parsed
            depth += 1
            check_nesting(depth)

    def _column(self, depth: int) -> LogicalType:
        """SQL has some types that are more than a name with its brackets."""
        if self.accept("interval"):
            return self._interval()
        if self.accept("structured <"):
            self.take(LITERAL, "a class's name in quotes")
            self.expect(",")
            return self._fields(NestedRow, None, ">", depth + 1, in_sql=True)
        if self.accept("*"):  # a structured type, as in *com.acme.User<`name` STRING>*
            self.take(_CLASS_NAME, "a class's name")
            if not self.accept("<"):
                raise ValueError("this structured type does not show its fields: write row<...> for it, or 'any'")
            row = self._fields(NestedRow, None, ">", depth + 1, in_sql=True)
            self.expect("*")
            return row
        if self.accept("raw (") or self.accept("legacy ( 'raw' ,"):
            self.take(LITERAL, "text in quotes")
            if self.accept(","):
                self.take(LITERAL, "text in quotes")
            self.expect(")")
            return Raw()
        return self._named(depth, in_sql=True)

    def _interval(self) -> LogicalType:
        name = _INTERVAL_UNITS.get(self.peek().lower())
        if name is None:
            raise self.expected("a unit, as in INTERVAL DAY TO SECOND")
        self.skip()
        self._numbers()
        if self.accept("to"):
            if _INTERVAL_UNITS.get(self.peek().lower()) != name:
                raise self.expected("a unit that goes with the first")
            self.skip()
            self._numbers()
        return sql_column[name].with_parameters(())

    def _named(self, depth: int, in_sql: bool) -> LogicalType:
        entry, field_count = self._look_up(self.peek(), in_sql)
        self.skip()
        if entry is AvroRecord:
            return self._avro()
        if entry is Enum and self.accept("<"):
            return self._enum()
        if issubclass(entry, StructType):
            if in_sql and self.accept("("):
                return self._fields(entry, field_count, ")", depth + 1, in_sql)
            self.expect("<")
            return self._fields(entry, field_count, ">", depth + 1, in_sql or issubclass(entry, SqlRow))
        if issubclass(entry, GenericType):
            return self._generic(entry, depth + 1, in_sql)
        return self._scalar(entry, in_sql)

    def _look_up(self, token: str, in_sql: bool) -> tuple[type[LogicalType], int | None]:
        """The type's class, and the count of fields that `Tuple3` states."""
        table = sql_column if in_sql else java_type
        spelling = token if token.lower() in table else token.rpartition(".")[2]
        word = spelling.lower()
        if word in table:
            return table[word], None
        if token.lower().endswith(".avsc"):
            raise ValueError("a file's name stands for its schema only as a whole type, in job.toml or in a command")
        if not PLAIN_NAME.fullmatch(word):
            raise self.expected("a type")
        if not in_sql and (numbered := _NUMBERED_TUPLE.fullmatch(word)):
            return java_type["tuple"], int(numbered[1])
        if in_sql and word in java_type:
            raise ValueError(f"{spelling!r} is not read inside sql<...>: write 'any' for that column")
        if word in sql_column:
            aside = f"; java.sql.{word.title()} is sql_{word}" if f"sql_{word}" in java_type else ""
            raise ValueError(f"{spelling!r} is a column type, for use inside sql<...>{aside}")
        known = (entry.name for entry in table.values())
        raise ValueError(f"{spelling!r:.80} is no type; {suggestion(word[:80], known)}")

    def _fields(
        self, entry: type[StructType], field_count: int | None, closing: str, depth: int, in_sql: bool
    ) -> StructType:
        check_nesting(depth)
        names: list[str] = []
        fields: list[LogicalType] = []
        subclasses: list[PojoSubclass] = []
        while not fields or self.accept(","):
            if entry is Pojo and fields and self.accept("@"):
                subclasses.append(self._subclass(depth))
            elif subclasses:
                raise self.expected("'@', since a POJO's subclasses follow all its fields")
            else:
                if (name := self._field_name(in_sql)) is not None:
                    names.append(name)
                fields.append(self._type(depth, in_sql))
                if in_sql and LITERAL.fullmatch(self.peek()):  # the field's description
                    self.skip()
        ending = _as_ending(fields[-1]) if len(fields) > 1 else None
        if ending:
            fields.pop()
            del names[len(fields) :]
        _check_count(entry, field_count, fields)
        parsed = entry.of(tuple(fields), tuple(names), ending)
        if subclasses:
            assert isinstance(parsed, Pojo)
            self._repeat(len(subclasses) * parsed.count_fields())
            parsed = parsed.with_subclasses(tuple(subclasses))
        self.expect(closing)
        return parsed

    def _subclass(self, depth: int) -> PojoSubclass:
        name = unquoted(self.take(_CLASS_NAME, "a class's name"))
        tag = self._numbers()
        own: dict[str, LogicalType] = {}
        if self.accept("<") and not self.accept(">"):
            while not own or self.accept(","):
                field_name = self._field_name(in_sql=False)
                if field_name is None or field_name in own:
                    raise ValueError("each field of this subclass needs a name of its own")
                own[field_name] = self._type(depth, in_sql=False)
            self.expect(">")
        return PojoSubclass.of(name, tag, own)

    def _generic(self, entry: type[GenericType], depth: int, in_sql: bool) -> GenericType:
        check_nesting(depth)
        self.expect("<")
        fields: list[LogicalType] = []
        while not fields or self.accept(","):
            fields.append(self._type(depth, in_sql))
        _check_count(entry, entry.field_count, fields)
        parsed = entry.of(tuple(fields))
        self.expect(">")
        return parsed

    def _enum(self) -> NamedEnum:
        names: list[str] = []
        while not names or self.accept(","):
            names.append(unquoted(self.take(_NAME, "the name of a constant")))
        parsed = NamedEnum.of(tuple(names))
        self.expect(">")
        return parsed

    def _avro(self) -> AvroRecord:
        self.expect("<")
        if self.peek() not in ("{", "["):
            raise self.expected("the schema's JSON")
        record = record_of_schema(self.take_json())
        self._repeat(record.count_fields())
        self.expect(">")
        return record

    def _repeat(self, fields: int) -> None:
        self._repeated_fields += fields
        if self._repeated_fields > MOST_REPEATED_FIELDS:
            raise ValueError(f"its subclasses and schemas come to over {MOST_REPEATED_FIELDS} fields")

    def _scalar(self, entry: type[LogicalType], in_sql: bool) -> LogicalType:
        numbers = self._numbers()
        if in_sql:
            if self.accept("with local time zone"):
                entry = sql_column.get(f"{entry.name}_ltz", entry)
            for phrase in _IGNORED_PHRASES:
                self.accept(phrase)
        return entry.with_parameters(numbers)

    def _field_name(self, in_sql: bool) -> str | None:
        """Takes `name:` or, as SQL writes it, `name` before a type."""
        name = self.peek()
        if not (_NAME.fullmatch(name) and self.peek(1) == ":") and not self._is_before_type(0, in_sql=in_sql):
            return None
        self.skip()
        self.accept(":")
        return unquoted(name)

    def _is_before_type(self, ahead: int, *, in_sql: bool = True) -> bool:
        """Whether that token is a field's name. A column may be named as a type is, as in `date DATE`."""
        name, following = self.peek(ahead), self.peek(ahead + 1).lower()
        if not _NAME.fullmatch(name) or not (PLAIN_NAME.match(following) or following == "*"):
            return False
        if in_sql and name.lower() in sql_column:
            if following == "*":
                return self.peek(ahead + 2).lower() not in ("rowtime", "proctime")
            if following == "null" or (following in _SUFFIXES and self.peek(ahead + 2) != "<"):
                return False
        return following not in _PHRASE_STARTS

    def _numbers(self) -> tuple[int, ...]:
        numbers: list[int] = []
        if self.accept("("):
            while not numbers or self.accept(","):
                numbers.append(int(self.take(_NUMBER, "a number")))
            self.expect(")")
        return tuple(numbers)


def _check_count(entry: type[LogicalType], expected: int | None, fields: list[LogicalType]) -> None:
    if expected not in (None, len(fields)):
        raise ValueError(f"this {entry.name} takes {expected} types, not {len(fields)}")


def _height(parsed: LogicalType) -> int:
    return 1 + max(map(_height, parsed.parts)) if parsed.parts else 0


def _as_ending(parsed: LogicalType) -> Opaque | None:
    return parsed if isinstance(parsed, Opaque) and parsed.count == 0 else None


def _check_rest(parsed: LogicalType) -> None:
    if isinstance(parsed, Rest) and parsed.parameters:
        raise ValueError("on its own, 'rest' stands for the whole value and takes no count")
    for field in parsed.walk():
        if _as_ending(field):
            raise ValueError(f"a count of 0 says that no more fields follow, so {field} comes after the last of them")
        if isinstance(field, GenericType) and has_rest(field):
            raise ValueError(f"'rest' cannot stand inside a {field.name}: write 'rest' for the whole {field.name}")
        for fields in (each.fields for each in field.classes()) if isinstance(field, Pojo) else (field.fields,):
            after_rest = islice(dropwhile(lambda each: not has_rest(each), fields), 1, None)
            if unread := next((each for each in after_rest if not isinstance(each, Rest)), None):
                raise ValueError(
                    f"nothing can be read after 'rest', so leave out the {unread.name} that follows it, and write "
                    "rest(N) for N fields (a POJO's fields are stored sorted by name)"
                )
