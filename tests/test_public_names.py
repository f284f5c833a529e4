"""What programs may rely on. A name may be added here, but never removed."""

import importlib
import pkgutil

import spill

ERRORS = """CorruptionError LockedError MismatchError NoMatchError OutputExistsError PairingError QuotaError SpillError
    StoreError UnsupportedError UsageError"""
PUBLIC = {
    "spill": f"""{ERRORS}
        AbstractSpillingHandler ArrowBatch ArrowReader AsyncDrainer Batch ChannelInfo ChannelStateFilteringHandler
        Channels Decoder Drainer FetchedChannelState FetchedChannelStateReader FetchedChannelStateSnapshot Gate Jar
        Record Remainder Replay Rescale Segment SequentialChannelStateReader SpillingFanOutHandler
        SpillingNoFilteringHandler SpillingWithFilteringHandler Watermark WatermarkStatus
        read_arrow read_batches read_records""",
    "spill.checkpoints": "Checkpoint Operator Part Run Subtask latest",
    "spill.flink": "Edge UploadState",
    "spill.operations": """ChannelReport GateReport HotKey Inspection Load OperatorReport Preflight Repaired Rescaled
        Risk Salvaged Share StateSizes UnpairedOutput Upload Uploads Verification
        cat describe export inspect load_job preflight repair rescale uploads verify""",
    "spill.recovery": "ActionLog ActionStore Bucket Change HandOff SnapshotStore TableStore Undo",
    "spill.recovery.fluss": "FlussActionStore FlussTableStore",
    "spill.recovery.kafka": "KafkaActionStore KafkaHandOff",
    "spill.recovery.sqlite": "SqliteActionStore SqliteSnapshotStore SqliteTableStore",
}


def test_these_and_no_other_names_are_public():
    found = {}
    for name in ("spill", *(found.name for found in pkgutil.walk_packages(spill.__path__, "spill.") if found.ispkg)):
        module = importlib.import_module(name)
        if getattr(module, "__all__", None):
            found[name] = {each for each in module.__all__ if getattr(module, each)}
    assert found == {name: set(names.split()) for name, names in PUBLIC.items()}
