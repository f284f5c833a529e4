import json
import os
import subprocess

import pytest
from support import twin
from support.checkpoints import Operator, write_checkpoint
from support.command import CORPUS, ORDER_TYPE, ORDERS, SPILL, expected_of, spill
from support.jobs import TYPE, one_edge

from spill import Gate
from spill.scan.addresses import parse_address


def elements(lines):
    return sorted(line["element"] for line in lines)


def test_a_reader_that_leaves_early_is_no_error():
    with subprocess.Popen([*SPILL, "cat", ORDERS], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["operator"] == "totals"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_a_closed_pipe_does_not_hide_damage(command, tmp_path):
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): b"damage"})])
    reading, writing = os.pipe()
    os.close(reading)
    environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
    done = subprocess.run([*SPILL, command, checkpoint], stdout=writing, stderr=subprocess.PIPE, env=environment)
    os.close(writing)
    assert done.returncode == 1
    assert b"Traceback" not in done.stderr


def test_subtasks_and_channels_narrow_the_output():
    wanted = [line for line in expected_of("orders") if line["old_subtask"] != 1 and line["channel"] == 1]
    assert elements(spill("cat", ORDERS, "--subtask", 0, "--subtask", 2, "--channel", 1).lines) == elements(wanted)
    assert "there is no subtask 3" in spill("cat", ORDERS, "--subtask", 3).err


@pytest.mark.parametrize("text", ["zoë3", "さくら", "long-account"])
@pytest.mark.parametrize("typed", [(), ("--type", ORDER_TYPE)])
def test_text_is_found_with_or_without_a_type(text, typed):
    wanted = [line for line in expected_of("orders") if text in line["value"][1]]
    assert elements(spill("cat", ORDERS, "--raw", "--contains", text, *typed).lines) == elements(wanted) != []


def test_a_number_is_found_as_it_is_printed():
    (line,) = [line for line in expected_of("orders") if line["value"][0] == 1234]
    found = spill("cat", ORDERS, "--type", ORDER_TYPE, "--contains", "[1234,").lines
    assert [each["value"] for each in found] == [line["value"]]


@pytest.mark.parametrize(("case", "field"), [("orders", 1), ("sql", 0)])
def test_without_a_type_each_record_shows_its_text(case, field):
    texts = {line["element"]: line["value"][field] for line in expected_of(case)}
    lines = [line for line in spill("cat", CORPUS / case / "job").lines if len(texts[line["element"]] or "") > 3]
    assert lines
    assert [line for line in lines if not any(texts[line["element"]] in text for text in line["text"])] == []


@pytest.mark.parametrize("text", ["Дмитрий заказал чай", "Größe der Bestellung. " * 9])
def test_a_string_beyond_ascii_is_shown_whole_and_once(text, tmp_path):
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): twin.record(TYPE, (1, text))})])
    assert [line["text"] for line in spill("cat", checkpoint).lines] == [[text]]


def test_a_kryo_string_is_shown_and_found(tmp_path):
    record = twin.record("rest", b"\1\0poiso" + bytes([ord("n") | 0x80]) + b"\2")
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): record + twin.record("long", 1)})])
    assert [line["text"] for line in spill("cat", checkpoint, "--contains", "poison").lines] == [["poison"]]


def test_each_record_has_its_own_address():
    lines = spill("cat", CORPUS / "pipeline" / "job").lines
    addresses = [parse_address(line["at"]) for line in lines]
    assert len({address[:5] for address in addresses}) == len(lines)
    assert [address[1:4] for address in addresses] == [(n["subtask"], n["gate"], n["channel"]) for n in lines]


def test_the_records_before_an_error_are_printed(tmp_path):
    sender, receiver, _ = one_edge()
    sender.output[0, 0, 1] += twin.record("int", 5)
    done = spill("cat", write_checkpoint(tmp_path, [sender, receiver]), "--type", TYPE)
    assert done.status == 1
    assert [json.loads(line)["value"][0] for line in done.out.splitlines()] == list(range(9))
    assert "subtask 1, gate 0, channel 0, offset 78" in done.err


@pytest.mark.parametrize("flags", [(), ("--where", "id=7"), ("--where", "id=7", "--contains", '"id": 7')])
def test_fields_that_have_names_are_objects_only_on_request(flags, tmp_path):
    type_ = "tuple<id:long,inner:row<a:int>,bare:tuple<int,int>>"
    record = bytes(Gate(type_).encode_batch([(7, (1,), (2, 3))]))
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): record})])
    (line,) = spill("cat", checkpoint, "--type", type_, "--named", *flags).lines
    assert line["value"] == {"id": 7, "inner": {"a": 1}, "bare": [2, 3]}
    assert spill("cat", checkpoint, "--type", type_).lines == [line | {"value": [7, [1], [2, 3]]}]
