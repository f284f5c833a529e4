import json
from collections import Counter
from dataclasses import asdict

import pytest
from rich.cells import cell_len
from support import handles, twin
from support.checkpoints import Operator, write_checkpoint
from support.command import AS_ORDERS, CASES, CORPUS, ORDER_TYPE, ORDERS, expected_of, spill
from support.jobs import AS_TYPED, TYPE, connect, keys_of, one_edge
from support.repairs import one_channel
from support.spills import write

from spill import Gate, operations


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def report(*arguments):
    (found,) = spill("inspect", "--json", *arguments).lines
    return found


def test_each_channel_is_counted_without_a_type():
    (totals,) = report(ORDERS)["operators"]
    assert (totals["operator"], totals["records"], totals["watermarks"]) == ("totals", 2216, 12)
    assert len(totals["channels"]) == 6
    expected = expected_of("orders")
    for channel in totals["channels"]:
        held = [
            line
            for line in expected
            if (line["old_subtask"], line["channel"]) == (channel["subtask"], channel["channel"])
        ]
        times = [line["timestamp"] for line in held]
        assert (channel["records"], channel["oldest"], channel["newest"]) == (len(held), min(times), max(times))
        assert channel["bytes"] == sum(4 + len(line["element"]) // 2 for line in held) + 13 * channel["watermarks"]


def test_a_key_adds_the_hottest_keys_and_the_load_after_a_rescale():
    (totals,) = report(ORDERS, *AS_ORDERS, "--parallelism", 5)["operators"]
    expected = expected_of("orders")
    keys, hottest = Counter(line["value"][1] for line in expected), totals["gates"][0]["hottest_keys"]
    assert [hot["records"] for hot in hottest] == [count for _, count in keys.most_common(10)]
    assert all(keys[hot["key"]] == hot["records"] for hot in hottest)
    owners = Counter(line["owner"]["5"] for line in expected)
    assert [load["records"] for load in totals["after_rescale"]] == [owners[subtask] for subtask in range(5)]


def test_the_load_after_a_rescale_follows_each_gates_partitioner():
    case = CORPUS / "twin-edges"
    (join,) = report(case / "job", "--job", case / "job.toml", "--parallelism", 2)["operators"]
    owners = Counter(line["owner"]["2"] for line in expected_of("twin-edges"))
    assert [load["records"] for load in join["after_rescale"]] == [owners[0], owners[1]]


def test_keys_that_end_in_a_uuid_are_printed_whole(tmp_path):
    keys = [f"tenant-acme/9cc138f8-dc04-3bf1-a240-daa92d8d50e{last}" for last in "01"]
    data = b"".join(twin.record("string", key) for key in keys)
    done = spill(
        "inspect", write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): data})]), "--type=string", "--key=*"
    )
    assert all(f'"{key}"' in done.out for key in keys)


def test_a_hot_key_is_found_among_more_keys_than_are_kept(tmp_path):
    head = twin.record("long", 0)[:5]
    data = b"".join(head + (number if number % 50 else 7).to_bytes(8) for number in range(100, 150_100))
    checkpoint = write_checkpoint(tmp_path, [Operator("b", input={(0, 0, 0): data})])
    hot = operations.inspect(checkpoint, gates=Gate("long", key=0)).operators[0].gates[0].hottest_keys[0]
    assert hot.key == 7
    assert hot.undercount
    assert hot.records <= 3000 <= hot.records + hot.undercount


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [(["--type", ORDER_TYPE, "--key", 0], 1, "would fit key 1"), (["--parallelism", 5], 2, "a type and a key")],
)
def test_a_wrong_or_missing_key_is_refused(arguments, status, said):
    done = spill("inspect", ORDERS, *arguments)
    assert (done.status, done.out) == (status, "")
    assert said in done.err


@pytest.mark.parametrize("case", CASES)
def test_real_checkpoints_fit_eighty_columns(case):
    done = spill("inspect", CORPUS / case / "job", "--job", CORPUS / case / "job.toml", "--parallelism", 4)
    assert done.status == 0, done.err
    assert max(map(cell_len, done.out.splitlines())) <= 80
    assert ("Hottest keys" in done.out) == any(
        gate["key"]
        for op in report(CORPUS / case / "job", "--job", CORPUS / case / "job.toml")["operators"]
        for gate in op["gates"]
    )


def test_bars_show_that_one_subtask_holds_everything(tmp_path):
    receiver = Operator("b", 3, input={(1, 0, 0): twin.record(TYPE, (1, "a"))})
    rows = spill("inspect", write_checkpoint(tmp_path, [receiver])).out.partition("bytes\n")[2].splitlines()[:3]
    assert [row.count("█") for row in rows] == [0, 40, 0]


def test_of_many_channels_the_largest_are_shown(tmp_path):
    sender, receiver = Operator("a", 20), Operator("b", 2)
    connect(sender, receiver)
    sender.output[19, 0, 1] += twin.record(TYPE, (1, "x" * 5000))
    text = spill("inspect", write_checkpoint(tmp_path, [sender, receiver])).out
    assert "These are the 24 largest of 40 channels." in text
    assert ["1", "19", "5.1", "kB"] in [line.split()[:4] for line in text.splitlines()]


def test_spills_are_inspected_together_or_alone(tmp_path):
    spill("rescale", ORDERS, *AS_ORDERS, "-p", 2, "-o", tmp_path)
    owners = Counter(line["owner"]["2"] for line in expected_of("orders"))
    assert report(tmp_path)["operators"][0]["records"] == owners.total()
    assert report(tmp_path / "subtask-1")["operators"][0]["records"] == owners[1]
    text = spill("inspect", tmp_path / "subtask-1").out
    assert text.startswith("Spill of checkpoint 2\n")
    assert "Hottest keys" in text


def test_a_spill_of_any_bytes_shows_their_size(tmp_path):
    write(tmp_path, [(0, 3, b"no elements")], durable=True).close()
    (channel,) = report(tmp_path)["operators"][0]["channels"]
    assert (channel["channel"], channel["bytes"], channel["records"]) == (3, 11, None)
    assert "11 B" in spill("inspect", tmp_path).out


def test_damage_is_reported_beside_what_could_be_counted(tmp_path):
    sender, receiver, _ = one_edge()
    sender.output[1, 0, 1] += b"\0\0"
    done = spill("inspect", write_checkpoint(tmp_path, [sender, receiver]))
    assert done.status == 1
    assert "12 records" in done.out
    assert "subtask 1, gate 0, channel 1" in done.err


def test_names_keys_and_times_cannot_command_the_terminal_or_break_the_layout(tmp_path):
    hostile = "\x1b[2J\x9b\u202e\n[red]:smile:\ud800" + "さ" * 200
    data = twin.record(TYPE, (1, hostile), 2**63 - 1) + twin.record(TYPE, (2, keys_of(0, 1)[0]), 1 - 2**63)
    sender = Operator("", name=hostile, id=bytes(16), output={(0, 0, 0): data[7:]})
    receiver = Operator(hostile.replace("\ud800", ""), name=hostile, input={(0, 0, 0): data[:7]})
    checkpoint = write_checkpoint(tmp_path, [sender, receiver])
    text = spill("inspect", checkpoint, *AS_TYPED).out
    assert all(line.isprintable() and cell_len(line) <= 80 for line in text.split("\n"))
    assert "[red]:smile:" in text
    assert json.loads(spill("inspect", checkpoint, *AS_TYPED, "--json").out)["operators"][0]["name"] == hostile
    message = spill("cat", checkpoint, "--type", "long").err
    assert message.removesuffix("\n").isprintable()


def hottest_and_printed(job, type_, key, values):
    gate = Gate(type_)
    source = one_channel(job, [gate.encode(value) for value in values]), "--type", type_
    hottest = json.loads(spill("inspect", *source, "--key", key, "--json").out)["operators"][0]["gates"][0]
    screen = spill("inspect", *source, "--key", key).out
    return hottest["hottest_keys"], screen, [line["value"] for line in spill("cat", *source).lines]


@pytest.mark.parametrize("type_", ["tuple<double,int>", "tuple<float,int>", "sql<double,int>", "row<float,int>"])
@pytest.mark.parametrize("key", ["0", "0,1"])
def test_keys_are_told_apart_as_java_does(key, type_, tmp_path):
    numbers = [float("nan") for _ in range(9)] + [0.0] * 3 + [-0.0] * 2
    hottest, _, _ = hottest_and_printed(tmp_path, type_, key, [(number, 1) for number in numbers])
    found = [(repr(hot["key"] if key == "0" else hot["key"][0]), hot["records"]) for hot in hottest]
    assert found == [("'NaN'", 9), ("0.0", 3), ("-0.0", 2)]


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("tuple<float>", 0.1),
        ("tuple<tuple<float,bytes>>", (1e-7, b"\xff")),
        ("tuple<string>", "\x7f\u00a0zoë\ud800"),
        ("sql<float>", 0.1),
        ("sql<time>", "12:30:00.250"),
        ("sql<timestamp(3)>", "2024-01-31T12:30:00.250"),
        ("sql<timestamp_ltz(6)>", "2024-01-31T12:30:00Z"),
        ("sql<decimal(20,10)>", "0.0000000001"),
    ],
)
def test_a_key_is_printed_as_cat_prints_it(type_, value, tmp_path):
    (hot,), screen, (printed,) = hottest_and_printed(tmp_path, type_, "0", [(value,)])
    assert hot == {"key": printed[0], "records": 1, "undercount": 0}
    assert json.JSONDecoder().raw_decode(screen.partition("Hottest")[2].split("\n")[2])[0] == printed[0]


def with_ungrouped_aggregate(folder):
    """SQL gives such an operator one key group, and keyed state."""
    record = Gate("long").encode(1)
    total = Operator(
        "total", 1, 1, input={(0, 0, 0): record}, managed_keyed=handles.key_groups(handles.inline("s", b"1"))
    )
    return write_checkpoint(folder, [total, Operator("by-user", input={(0, 0, 0): record})])


def test_an_operator_that_cannot_grow_does_not_block_the_loads_of_the_others(tmp_path):
    done = spill("inspect", with_ungrouped_aggregate(tmp_path), "--partitioner", "rebalance", "-p", 4, "--json")
    loads = {each["operator"]: each["after_rescale"] for each in json.loads(done.out)["operators"]}
    assert (loads["total"], len(loads["by-user"])) == (None, 4)
    assert "total has the max parallelism 1, so it has no loads" in done.err


def test_a_global_edge_into_one_key_group_is_no_contradiction(tmp_path):
    assert spill("verify", with_ungrouped_aggregate(tmp_path), "--partitioner", "global").out.startswith("Sound")


@pytest.mark.parametrize("channels", [1, 1000, 2001])
def test_the_json_of_many_channels_has_each_of_them(tmp_path, channels):
    gate = Gate("long")
    buffers = [(0, number, gate.encode(number, number if number % 2 else None)) for number in range(channels)]
    with write(tmp_path, buffers, durable=True):
        found = operations.inspect(tmp_path)
    assert len(found.operators[0].channels) == channels
    assert spill("inspect", "--json", tmp_path).out == json.dumps(asdict(found)) + "\n" == found.to_json() + "\n"
