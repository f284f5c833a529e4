"""Makes `tests/data/uploads` anew, with real Flink. Usage: make_upload_samples.py FOLDER"""

import json
import sys
import tempfile
from pathlib import Path

from file_sinks import ARTIFACTS, CASES, FileSinks, open_uploads, words
from s3_server import s3_server

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.upload_states import EXAMPLES


def main(out):
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, s3_server(scratch) as server:
        files = server.filesystem()
        files.mkdir("lake")
        for case, (version, form, *settings) in CASES.items():
            sinks = FileSinks(version, Path(tempfile.mkdtemp(dir=scratch)), server)
            # On S3, so that the checkpoint names no local path.
            checkpoint = sinks.capture(form, f"s3://lake/{case}", "s3://lake/checkpoints", *settings)
            files.get(f"{checkpoint}/", f"{out / case / 'chk-1'}/", recursive=True)
            _write(out / case / "open.json", open_uploads(files, "lake", case))
            if form == "native":
                commands = {each: [f"write {each} {words(state)}" for state in EXAMPLES.values()] for each in ARTIFACTS}
                written = {
                    each: dict(zip(EXAMPLES, sinks.serializers(commands[each]), strict=True)) for each in commands
                }
                _write(out / "serialized.json", written)


def _write(path, value):
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
