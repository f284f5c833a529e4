"""`hash="kafka"` names the partition that Kafka's Java producer chooses."""

import subprocess
from pathlib import Path
from random import Random

import kafka_server
import pytest
from support import twin
from support.spills import fan_out

from spill import Gate, Rescale

pytestmark = pytest.mark.xdist_group("servers")

COUNTS = (1, 2, 7, 12, 64)
LETTERS = "az09 ?\0\x7f\x80éß\u07ff\u0800中\uffff😀\U0010ffff"
SURROGATES = ["\ud83d", "\ude00", "a\ud83d", "\ud83db", "\ude00\ud83d", "\ud83d😀", "😀\ude00é"]


def strings():
    random = Random(1)
    mixed = ["".join(random.choices(LETTERS, k=length % 40)) for length in range(300)]
    return ["", "zoë", "é" * 5000, *("k" * length for length in range(1, 140)), *SURROGATES, *mixed]


def numbers(bits):
    random, limit = Random(bits), 2 ** (bits - 1)
    return [-limit, limit - 1, *range(-20, 20), *(random.randrange(-limit, limit) for _ in range(200))]


KEYS = {
    ("string", "String"): strings(),
    ("bytes", "ByteArray"): [Random(number).randbytes(number % 70) for number in range(280)],
    ("short", "Short"): numbers(16),
    ("int", "Integer"): numbers(32),
    ("long", "Long"): numbers(64),
}


def spelt(key):
    if isinstance(key, int):
        return str(key)
    return "x" + (key if isinstance(key, bytes) else key.encode("utf-16-be", "surrogatepass")).hex()


@pytest.fixture(scope="module")
def topics(kafka):
    return [kafka.topic(count) for count in COUNTS]


@pytest.mark.parametrize(("type_", "serializer"), KEYS)
def test_a_key_is_in_the_partition_that_the_java_producer_sent_it_to(kafka, topics, tmp_path, type_, serializer):
    keys, gate = KEYS[type_, serializer], Gate(type_, key=0, hash="kafka")
    program = "java", "-cp", kafka_server.jars() / "*", Path(__file__).with_name("KafkaKeys.java")
    command = *program, kafka.config["bootstrap.servers"], serializer, *topics
    printed = subprocess.check_output(command, input="\n".join(map(spelt, keys)), text=True, timeout=200).split()

    for turn, count in enumerate(COUNTS):
        chosen = list(map(int, printed[turn :: len(COUNTS)]))
        assert [gate.key_group(key, count) for key in keys] == chosen
        assert [twin.kafka_partition(type_, key, count) for key in keys] == chosen
        expected = [{} for _ in range(count)]
        for key, partition in zip(keys, chosen, strict=True):
            expected[partition][0, 0] = expected[partition].get((0, 0), b"") + gate.encode(key)
        buffers = [(0, 0, 0, b"".join(map(gate.encode, keys)))]
        assert fan_out(tmp_path, [gate], Rescale(1, count, count), buffers) == expected
