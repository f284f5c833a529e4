"""The options that every command shares: what a checkpoint does not say about itself."""

import os
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from spill.flink.graph.jar.jar import Jar
from spill.records.gate import Gate
from spill.records.keys import MAX_PARALLELISM
from spill.records.types.schema_files import type_text
from spill.sources.description import Description

PARALLELISM = click.IntRange(1, MAX_PARALLELISM)

operator_option = click.option("--operator", metavar="OP", help="A uid, a name, an id or its start, or a task's name.")
path_map_option = click.option(
    "--path-map", metavar="OLD=NEW", multiple=True, help="Where files under OLD are now. Repeatable."
)

_OPTIONS = [
    operator_option,
    click.option("--gate", "gate_number", type=click.IntRange(0), metavar="N", help="Only this input of the operator."),
    click.option("--type", "type_", metavar="TYPE", help="The records' type, as 'tuple<long,string>', or an .avsc."),
    click.option("--key", metavar="KEY", help="The key's field by index or name, or several: 2,1."),
    click.option(
        "--key-as", metavar="FORM", help="The key's class: row (PyFlink), tuple, record, objects, lombok, field."
    ),
    click.option("--hash", metavar="NAME", help="How a key gives its group: flink (the default), kafka or identity."),
    click.option("--partitioner", metavar="NAME", help="hash (the default), rebalance, global, forward or broadcast."),
    click.option("--job", metavar="FILE", help="A job.toml that describes the edges, instead of --type and --key."),
    click.option("--plan", metavar="FILE", multiple=True, help="The job's REST plan or compiled SQL plan. Repeatable."),
    click.option(
        "--jar", metavar="FILE", help="The job's jar. Its main is run to build the graph; nothing is submitted."
    ),
    click.option("--jar-class", metavar="NAME", help="The class with main, if the jar does not name it."),
    click.option("--jar-arg", metavar="ARG", multiple=True, help="One argument of main. Repeatable."),
    click.option("-D", "settings", metavar="KEY=VALUE", multiple=True, help="A Flink option of the job. Repeatable."),
    click.option("--flink-home", metavar="DIR", help="The job's version of Flink. Default: $FLINK_HOME."),
    path_map_option,
]


def described(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options, and passes them on as one `description`."""

    @wraps(command)
    def run(
        *,
        operator: str | None,
        gate_number: int | None,
        type_: str | None,
        key: str | None,
        key_as: str | None,
        hash: str | None,
        partitioner: str | None,
        job: str | None,
        plan: tuple[str, ...],
        jar: str | None,
        jar_class: str | None,
        jar_arg: tuple[str, ...],
        settings: tuple[str, ...],
        flink_home: str | None,
        path_map: tuple[str, ...],
        **others: Any,
    ) -> None:
        if job is not None and any(given is not None for given in (type_, key, key_as, hash, partitioner)):
            raise click.UsageError("give either --job, or --type with --key: the job file describes each edge itself")
        if type_ is None and (key is not None or key_as is not None):
            raise click.UsageError("--key needs --type, which says where the key is in a record")
        if hash is not None and key is None:
            raise click.UsageError("--hash needs --type and --key, which say what is hashed")
        gate = None
        if type_ is not None or partitioner is not None:
            gate = Gate(
                "rest" if type_ is None else type_text(type_),
                key,
                key_as=key_as,
                partitioner=partitioner or "hash",
                hash="flink" if hash is None else hash,
            )
        paths = dict(map(parse_mapping, path_map))
        description = Description(operator=operator, gate=gate_number, gates=gate, job=job, plan=plan, path_map=paths)
        if jar is not None:
            options = dict(map(_parse_setting, settings))
            description["jar"] = Jar(
                jar, main_class=jar_class, arguments=jar_arg, settings=options, flink_home=flink_home
            )
        elif jar_class or jar_arg or settings or flink_home:
            raise click.UsageError("--jar-class, --jar-arg, -D and --flink-home go with --jar")
        command(description=description, **others)

    for option in reversed(_OPTIONS):
        run = option(run)
    return run


def _parse_setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise click.UsageError(f"-D takes KEY=VALUE, not {text!r:.80}")
    return name.strip(), value


def parse_mapping(text: str) -> tuple[str, str]:
    # Either side may hold an `=` of its own, as in `env=prod`; the new one starts as a path or a URL does.
    split = re.fullmatch(r"(.+?)=((?:[/.~]|[a-z0-9]+:/).*)", text) or re.fullmatch(r"(.+?)=(.+)", text)
    if not split:
        raise click.UsageError(f"--path-map takes OLD=NEW, not {text!r}")
    return split[1], os.path.expanduser(split[2])


def parse_new_values(texts: tuple[str, ...]) -> dict[str, str]:
    values = {}
    for text in texts:
        address, equals, value = text.partition("=")
        if not equals:
            raise click.UsageError(f"--replace takes ADDRESS=JSON, not {text!r:.80}")
        if address in values:
            raise click.UsageError(f"--replace names {address!r:.80} twice, and a record cannot be replaced twice")
        values[address] = value
    return values
