"""Makes a table and its changelog, and gives the table and its partitions an identity.

A table's identity is in the names of two empty indexes, one on the table and one on its changelog. An index is copied
with its file and dropped with its table, whoever does either. A partition's identity is a row of `spill_partitions`.
A file without them is still of version 1, and gains them when it is opened.
"""

import sqlite3
import uuid
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spill.errors import UsageError
from spill.recovery.sqlite.database import Format, quoted

_STATEMENTS = (
    "CREATE TABLE IF NOT EXISTS spill_tables (name TEXT PRIMARY KEY COLLATE NOCASE, definition TEXT)",
    "CREATE TABLE IF NOT EXISTS spill_buckets "
    "(name TEXT COLLATE NOCASE, part TEXT, bucket INTEGER, first INTEGER, next INTEGER, "
    "PRIMARY KEY (name, part, bucket))",
    "CREATE TABLE IF NOT EXISTS spill_partitions "
    "(name TEXT COLLATE NOCASE, part TEXT, identity TEXT, PRIMARY KEY (name, part))",
)
FORMAT = Format("tables", 1, _STATEMENTS)

_TABLE_INDEX = "spill_table_"
_CHANGELOG_INDEX = "spill_changelog_"
_FIND_INDEX = "SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name = ? COLLATE NOCASE AND name GLOB ?"
_PARTITIONS = """
SELECT part, identity FROM (SELECT DISTINCT part FROM spill_buckets WHERE name = ?1)
LEFT JOIN (SELECT part, identity FROM spill_partitions WHERE name = ?1) USING (part)"""


class Schema(NamedTuple):
    """`key` has each column's SQL type. `definition` is the text by which a later opening is compared."""

    name: str
    key: Mapping[str, str]
    columns: Sequence[str]
    definition: str


def changelog_of(name: str) -> str:
    return f"spill_changes_{name}"


def open_table(sql: sqlite3.Connection, path: str, schema: Schema) -> str:
    """Make whatever is missing, and return the table's identity."""
    name, changelog = schema.name, changelog_of(schema.name)
    known = sql.execute("SELECT definition FROM spill_tables WHERE name = ?", (name,)).fetchone()
    identity, changelogs_identity = identity_of(sql, name), _identity_in_index(sql, changelog, _CHANGELOG_INDEX)
    if known and _columns_of(sql, name):
        if known[0] != schema.definition:
            raise UsageError(f"{path}: the table {name!r} was made as {known[0]}, not {schema.definition}")
        if identity == changelogs_identity and _columns_of(sql, changelog):
            return identity or _identify_table(sql, schema)
        _check_columns(sql, path, schema)
    else:
        _create_table(sql, schema)

    # The table is new, or it has been parted from its changelog, which now tells of other rows.
    if known or changelogs_identity:
        sql.execute(f"DROP TABLE IF EXISTS {quoted(changelog)}")
    if identity:
        sql.execute(f"DROP INDEX {quoted(_TABLE_INDEX + identity)}")
    if known and known[0] != schema.definition:
        sql.execute("DELETE FROM spill_buckets WHERE name = ?", (name,))
    # Offsets go on past the old ones, so that even a marker without an identity is refused.
    sql.execute("UPDATE spill_buckets SET first = next + 1, next = next + 1 WHERE name = ?", (name,))
    sql.execute("REPLACE INTO spill_tables VALUES (?, ?)", (name, schema.definition))
    numbered = ", ".join(f"c{number}" for number in range(len(schema.key) + len(schema.columns)))
    sql.execute(
        f"CREATE TABLE {quoted(changelog)} (part TEXT, bucket INTEGER, position INTEGER, kind TEXT, {numbered}, "
        "PRIMARY KEY (part, bucket, position)) WITHOUT ROWID"
    )
    return _identify_table(sql, schema)


def identity_of(sql: sqlite3.Connection, name: str) -> str | None:
    return _identity_in_index(sql, name, _TABLE_INDEX)


def note_partition(sql: sqlite3.Connection, name: str, partition: str) -> None:
    """Before a bucket's first change. If it is the partition's first too, an earlier one of that name was another."""
    if not sql.execute("SELECT 1 FROM spill_buckets WHERE name = ? AND part = ? LIMIT 1", (name, partition)).fetchall():
        _identify_partition(sql, name, partition)


def _identify_partition(sql: sqlite3.Connection, name: str, partition: str) -> str:
    identity = uuid.uuid4().hex
    sql.execute("REPLACE INTO spill_partitions VALUES (?, ?, ?)", (name, partition, identity))
    return identity


def partition_identities(sql: sqlite3.Connection, name: str) -> dict[str, str]:
    """A partition that an earlier release made gets its identity now."""
    found = sql.execute(_PARTITIONS, (name,)).fetchall()
    return {partition: identity or _identify_partition(sql, name, partition) for partition, identity in found}


def _create_table(sql: sqlite3.Connection, schema: Schema) -> None:
    key = [f"{quoted(column)} {kind} NOT NULL" for column, kind in schema.key.items()]
    declared = ", ".join([*key, *map(quoted, schema.columns)])
    sql.execute(f"CREATE TABLE {quoted(schema.name)} ({declared}, PRIMARY KEY ({', '.join(map(quoted, schema.key))}))")


def _columns_of(sql: sqlite3.Connection, table: str) -> list[tuple[str, int]]:
    """Each column's name, and whether it is in the primary key. A missing table has none."""
    return sql.execute("SELECT name, pk > 0 FROM pragma_table_info(?) ORDER BY cid", (table,)).fetchall()


def _check_columns(sql: sqlite3.Connection, path: str, schema: Schema) -> None:
    if _columns_of(sql, schema.name) != [(column, column in schema.key) for column in (*schema.key, *schema.columns)]:
        raise UsageError(f"{path}: the table {schema.name!r} was made anew with other columns or another primary key")


def _identify_table(sql: sqlite3.Connection, schema: Schema) -> str:
    identity = uuid.uuid4().hex
    for prefix, table, column in (
        (_TABLE_INDEX, schema.name, next(iter(schema.key))),
        (_CHANGELOG_INDEX, changelog_of(schema.name), "part"),
    ):
        sql.execute(f"CREATE INDEX {prefix}{identity} ON {quoted(table)} ({quoted(column)}) WHERE 0")
    return identity


def _identity_in_index(sql: sqlite3.Connection, table: str, prefix: str) -> str | None:
    found = sql.execute(_FIND_INDEX, (table, prefix + "[0-9a-f]" * 32)).fetchall()
    return str(found[0][0]).removeprefix(prefix) if found else None
