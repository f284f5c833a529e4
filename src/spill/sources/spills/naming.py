"""Which of a job's edges lead to the operator whose spills these are."""

import logging
import re
from collections.abc import Sequence

from spill.errors import UsageError
from spill.flink.graph.edges import Edge
from spill.flink.graph.job_graph import JobGraph
from spill.flink.graph.naming import head_names_in, is_called
from spill.flink.metadata.model import id_of_uid
from spill.sources.operators import Receiver

log = logging.getLogger("spill")
_FLINK_ID = re.compile(r"[0-9a-f]{32}")


def own_edges(receiver: Receiver, edges: Sequence[Edge], operator: str | None, graph: JobGraph | None) -> list[Edge]:
    """A job may describe several operators. Where the spills' name is not known, `operator` says which is theirs."""
    tasks = graph.tasks if graph else ()

    def is_named(text: str) -> bool:
        called = {task.id for task in tasks if is_called(task, text)}
        return called == {receiver.id} or any(_is_named(receiver, each) for each in {text, *head_names_in(text)})

    names = sorted({edge.receiver for edge in edges if edge.receiver})
    own_names = {name for name in names if is_named(name)}
    if operator is not None and not is_named(operator):
        is_plausible = not own_names and (operator in names or _may_be_named(receiver, operator))
        if receiver.id and not is_plausible:
            title = f"{receiver.summary_name!r:.80} ({receiver.id})" if receiver.summary_name else receiver.id
            raise UsageError(f"these are the spills of the operator {title}, not of {operator!r:.80}")
        own_names = {_unconfirmed(operator)}
    elif not own_names and len(names) == 1 and all(edge.receiver for edge in edges):
        own_names = {_unconfirmed(names[0])}
    own = [edge for edge in edges if edge.receiver is None or edge.receiver in own_names]
    if edges and not own:
        raise UsageError(f"say whose spills these are with `operator=`, as the job spells it: {', '.join(names)}")
    return own


def _unconfirmed(name: str) -> str:
    log.warning("the spills are taken to be those of %.80r, which their manifests do not confirm", name)
    return name


def _is_named(receiver: Receiver, text: str) -> bool:
    """By its id or the start of it, by its uid or name, or by whatever an engine called it."""
    if not (receiver.id and text):
        return False
    if _FLINK_ID.fullmatch(receiver.id) and receiver.id.startswith(text.lower()):
        return True
    return receiver.id in (text, text.lower(), id_of_uid(text)) or receiver.summary_name in (text, f"Source: {text}")


def _may_be_named(receiver: Receiver, text: str) -> bool:
    """Whether `text` could be the name of a Flink operator, in spills that do not say what that was."""
    is_of_flink = _FLINK_ID.fullmatch(receiver.id or "") is not None
    return is_of_flink and receiver.summary_name is None and not re.fullmatch("[0-9a-fA-F]*", text)
