"""Runs each fuzz target in a process of its own. Start it with `make fuzz`, which sets up the sanitizers."""

import argparse
import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import atheris

TESTS = Path(__file__).resolve().parents[1]
WORK = TESTS.parent / "build" / "fuzz"
# Each target's part of the time.
SHARES = {"elements": 7, "checkpoint": 3, "metadata": 2, "manifest": 3, "index": 1, "segments": 1, "types": 3, "job": 1}
COUNTERS = 1 << 16


def register_kernel_coverage():
    """Show libFuzzer the table that `coverage.c` fills. It wants a table of addresses beside it."""
    fuzzer = ctypes.CDLL(None)
    counters = (ctypes.c_uint8 * COUNTERS).in_dll(fuzzer, "spill_counters")
    addresses = (ctypes.c_size_t * (2 * COUNTERS))()
    for register, table in (("8bit_counters_init", counters), ("pcs_init", addresses)):
        fuzzer[f"__sanitizer_cov_{register}"](ctypes.byref(table), ctypes.byref(table, ctypes.sizeof(table)))
    return addresses


def fuzz(name, flags):
    sys.path.insert(0, str(TESTS))
    with atheris.instrument_imports(include=["spill"], enable_loader_override=False):
        import targets

        from spill import SpillError
    target, seeds = targets.TARGETS[name]
    corpus = WORK / name
    corpus.mkdir(parents=True, exist_ok=True)
    scratch = WORK / f"{name}.scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    for seed in seeds(scratch):
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def attempt(data):
        with suppress(SpillError, OSError):
            target(data, scratch)
        if os.listdir(scratch):
            shutil.rmtree(scratch)
            scratch.mkdir()

    limits = ["-timeout=20", "-rss_limit_mb=2048", "-max_len=65536", "-print_final_stats=1", "-print_funcs=0"]
    atheris.Setup([sys.argv[0], f"-artifact_prefix={WORK}/{name}-", *limits, *flags], attempt)
    _alive = register_kernel_coverage()
    atheris.Fuzz()


def fuzz_all(names, seconds):
    WORK.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in names:
        share = max(1, seconds * SHARES[name] // sum(SHARES[each] for each in names))
        log = WORK / f"{name}.log"
        with log.open("wb") as file:
            command = [sys.executable, __file__, name, "--flags", f"-max_total_time={share}", WORK / name]
            status = subprocess.run(command, stdout=file, stderr=file).returncode
        lines = log.read_text(errors="replace").splitlines()
        progress = [number for number, line in enumerate(lines) if re.match(r"#\d", line)]
        last = progress[-1] if progress else 0
        shown = lines[last : last + (40 if status else 1)]
        print(f"{name}, {share} s:", "\n".join(shown), flush=True)
        if status or "cov:" not in lines[last]:  # without coverage it only guesses
            failed.append(name)
    sys.exit(f"no clean run of {', '.join(failed)}: the inputs and logs are in {WORK}" if failed else 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(SHARES)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for all targets together")
    parser.add_argument("--flags", nargs=argparse.REMAINDER, help="run one target, with these libFuzzer arguments")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - SHARES.keys():
        parser.error(f"{min(unknown)} is no target")
    if arguments.flags:
        fuzz(*arguments.targets, arguments.flags)
    else:
        fuzz_all(arguments.targets or list(SHARES), arguments.seconds)
