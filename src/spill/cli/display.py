"""Short reports of what a command did."""

import json
from dataclasses import asdict, replace

from spill.cli.flags import with_flags
from spill.cli.tables import show_loads
from spill.cli.terminal import console, counted, describe, safe, safe_lines, say, size_text
from spill.operations import Repaired, Rescaled, Verification


def rescaled(done: Rescaled, out: str) -> None:
    screen = console(stderr=True)
    records = sum(share.records for share in done.subtasks)
    before = f"from {counted(done.old_parallelism, 'subtask')} " if done.old_parallelism else ""
    screen.print(f"Rescaled {counted(records, 'record')} {before}to {done.parallelism}: {safe(out)}", soft_wrap=True)
    if records:
        show_loads(screen, [(share.subtask, share.records, share.bytes) for share in done.subtasks])


def verified(result: Verification) -> None:
    for problem in result.problems:
        print(safe_lines(describe(problem)))
    walked = f"{counted(result.channels, 'channel')}, {counted(result.records, 'record')}, {size_text(result.bytes)}"
    if result.problems:
        print(f"{counted(len(result.problems), 'problem')} in {walked}")
    elif result.doubts:
        print(f"Not proved: no damage was found in {walked}, but see the warnings")
    else:
        print(f"Sound: {walked}")
    if result.untyped_records and not result.problems:
        is_all = result.untyped_records == result.records
        subject = "With no type given" if is_all else f"For {counted(result.untyped_records, 'record')} without a type"
        print(f"{subject}, only the records' framing was checked.")


def repaired(done: Repaired, written: str | None) -> None:
    """`written` is the output, or None after a dry run."""
    gave, dropped = ("Would give", "Would drop") if written is None else ("Gave", "Dropped")
    for channel in done.salvaged:
        cause = safe(with_flags(channel.cause))
        more = f", and an unknown share of {channel.uncertain_bytes:,} more," if channel.uncertain_bytes else ""
        say(f"{gave} up {counted(channel.lost_bytes, 'byte')}{more} and kept {channel.kept_bytes:,}: {cause}")
    if written is not None and not done.restore_command:
        if done.salvaged:
            say("No other channel lost anything. What is left of the lost bytes is in the result's dropped.jsonl.")
        else:
            say("Every channel is whole.")
        say(f"The result is verified: {safe(written)}")
        return
    for move in done.moves:
        say(f"{safe(move)}.")
    if done.dropped_records or not (done.replaced_records or done.moves):
        say(f"{dropped} {counted(done.dropped_records, 'record')} ({size_text(done.dropped_bytes)}).")
    if done.replaced_records:
        say(f"{'Would replace' if written is None else 'Replaced'} {counted(done.replaced_records, 'record')}.")
    if done.must_survive:
        say("These folders must survive until a checkpoint of the restored job no longer uses them:")
        for folder in done.must_survive:
            say(f"  {safe(folder)}")
    if done.restore_command:
        say("The new checkpoint is verified, and its dropped.jsonl holds all that went. Restore it with:")
        print(safe(done.restore_command))


def repaired_as_json(done: Repaired) -> None:
    salvaged = [replace(channel, cause=with_flags(channel.cause)) for channel in done.salvaged]
    print(json.dumps(asdict(replace(done, salvaged=salvaged))))
