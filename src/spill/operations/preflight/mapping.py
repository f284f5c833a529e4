"""The `job.toml` in which a user says where the edges that are left open have gone."""

from collections.abc import Sequence

from spill.flink.graph.edge_tables import Setting, comment, edge_table, operator_setting, toml_value
from spill.flink.graph.jar.messages import Connection
from spill.operations.preflight.matching import Fate
from spill.operations.preflight.new_job import NewJob

_MOST_CHOICES = 8


def mapping_template(job: NewJob, fates: Sequence[Fate]) -> str:
    """It keeps what the user has stated of these edges."""
    return "\n".join(_table(job, fate) for fate in fates)


def _table(job: NewJob, fate: Fate) -> str:
    flow, edge = fate.flow, fate.flow.stated
    settings = []
    if flow.partition:
        settings += [operator_setting("from", flow.partition.operator), Setting("partition", flow.partition.number)]
    if flow.gate:
        settings += [operator_setting("to", flow.gate.operator), Setting("gate", flow.gate.number)]
    if edge:
        settings += [Setting("type", edge.type), Setting("key", edge.key), Setting("key_as", edge.key_as)]
        settings.append(Setting("partitioner", None if edge.partitioner == "hash" else edge.partitioner))
    if fate.connection:
        settings += [Setting("new_to", _name(job, fate.connection)), Setting("new_gate", fate.connection.gate)]
    elif fate.is_dropped:
        settings.append(Setting("drop", True))
    else:
        settings += [Setting("new_to", "", "fill in"), Setting("new_gate", "", "fill in")]
        for each in fate.choices[:_MOST_CHOICES]:
            choice = f"new_to = {toml_value(_name(job, each))}, new_gate = {each.gate}"
            settings.append(Setting("choice", None, f"{choice} is {job.describe(each)}"))
        if more := len(fate.choices[_MOST_CHOICES:]):
            settings.append(Setting("choice", None, f"and {more} more"))
        settings.append(Setting("drop", None, "To give its records up, write drop = true in the place of both"))
    return f"{comment(str(flow))}\n{edge_table(settings)}"


def _name(job: NewJob, connection: Connection) -> str:
    uid = job.uids.get(connection.receiver, "")
    return uid if uid and uid.isprintable() and uid == uid.strip() else connection.receiver
