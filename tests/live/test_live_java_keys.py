import subprocess
from pathlib import Path

from support.agents import assert_found_as_java_spells_it


def test_a_key_is_found_by_the_text_and_group_that_flink_gives_it(flink):
    command = "java", "-cp", flink.jars / "*", Path(__file__).with_name("JavaKeys.java"), "1000"
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert len(lines) > 2000
    for line in lines:
        assert_found_as_java_spells_it(line, "key last")
