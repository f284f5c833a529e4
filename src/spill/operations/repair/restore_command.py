"""The command that restores a repaired checkpoint without harm to the original."""

from spill.flink.metadata.model import Metadata
from spill.quoting import shell_word


def restore_command(location: str, metadata: Metadata, *, shares_files: bool, skips_state: bool = False) -> str:
    # Only 1.20 on know the newer flag, and version 4 may be older.
    flag = "-claimMode" if metadata.is_of_flink_2 else "-restoreMode"
    skipping = " --allowNonRestoredState" if skips_state else ""
    return f"flink run -s {shell_word(location)} {flag} {_mode(metadata, shares_files=shares_files)}{skipping} JOB.jar"


def restore_note(metadata: Metadata, *, shares_files: bool) -> str | None:
    """What the user must know where the mode is not the usual one."""
    if not metadata.uses_changelog:
        return None
    why = "the job uses the state changelog, which cannot be restored unclaimed"
    if shares_files:
        return (
            f"{why}. With LEGACY, Flink deletes nothing, but its new checkpoints go on using the new checkpoint's "
            "files and the listed folders for as long as it likes: keep them, or repair with `self_contained=True`"
        )
    return f"{why}. With CLAIM, Flink takes the new checkpoint over and deletes it in time: copy its dropped.jsonl"


def _mode(metadata: Metadata, *, shares_files: bool) -> str:
    if not metadata.uses_changelog:
        return "NO_CLAIM"
    # A changelog job that is restored with NO_CLAIM fails at its first checkpoint. CLAIM would delete shared files.
    return "LEGACY" if shares_files else "CLAIM"
