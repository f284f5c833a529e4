"""Jobs whose `_metadata` differs from the usual: no uids, changelog state, finished tasks."""

from restores import assert_same_records, rescaled
from support.command import AS_ORDERS, spill

from spill.flink.checkpoint import Checkpoint


def test_a_job_without_uids_needs_no_job_file(flink, tmp_path):
    checkpoint = flink.capture("no-uids", 2, 3, tmp_path / "checkpoints")
    unchanged, wider = flink.restore_each("no-uids", [(2, 3), (4, 7)], checkpoint).values()
    assert_same_records(spill("cat", "--raw", checkpoint, *AS_ORDERS).lines, unchanged, unchanged)
    routed = rescaled(checkpoint, unchanged[0]["operator"], 7, tmp_path / "out", *AS_ORDERS, "--senders", 4)
    assert_same_records(routed, wider, unchanged)


def test_changelog_state_and_finished_tasks_are_read_past(flink, tmp_path):
    checkpoint = flink.capture(
        "finished",
        3,
        3,
        tmp_path / "checkpoints",
        "state.changelog.enabled=true",
        "state.changelog.storage=filesystem",
        f"state.changelog.dstl.dfs.base-path={(tmp_path / 'changes').as_uri()}",
    )
    with Checkpoint(checkpoint) as opened:
        assert opened.operator("wholly").finished
        assert sorted(opened.operator("partly").channel_spans) == [1, 2]
        assert any("/changes/" in stream.path for stream in opened.metadata.state_files)

    unchanged, narrower = flink.restore_each("finished", [(3, 3), (3, 2)], checkpoint).values()
    assert_same_records(rescaled(checkpoint, "survivor", 2, tmp_path / "out", *AS_ORDERS), narrower, unchanged)
