"""`job.toml`, as people save and type it."""

import json
import re
import unicodedata

import pytest
from support.command import ORDERS, spill

from spill import Gate, UsageError
from spill.flink.graph.edges import spec_of_edge
from spill.operations import load_job
from spill.records.gate import spec_of

JOB = '[[edge]]\nfrom = "zoë"\nto = "totals"\ngate = 1\ntype = "tuple<long,string,double>"\nkey = 1\n'
SAVED = {
    "byte order mark": JOB.encode("utf-8-sig"),
    "UTF-16": JOB.encode("utf-16"),
    "UTF-16 without a mark": JOB.encode("utf-16-be"),
    "Windows-1252": JOB.encode("cp1252"),
    "CRLF": JOB.replace("\n", "\r\n").encode(),
    "CR": JOB.replace("\n", "\r").encode(),
    "no last line end": JOB.rstrip().encode(),
}
TYPED = {
    "quoted numbers": JOB.replace("= 1", '= "1"'),
    "key in a list": JOB.replace("key = 1", "key = [1]"),
    "Java's field name": JOB.replace("key = 1", 'key = "f1"'),
    "Java's type": JOB.replace("tuple<long,string,double>", "Tuple3<Long, String, Double>"),
    "capitals": JOB.replace("edge", "Edge").replace("type", "TYPE").replace("long,string", "LONG,String"),
    "single brackets": JOB.replace("[[edge]]", "[edge]"),
    "curly quotes": re.sub('"(.*)"', "\u201c\\1\u201d", JOB),
    "no-break spaces": JOB.replace(" ", "\u00a0"),
    "indented, with comments": "# the job\n" + JOB.replace("\n", "  # note\n\t"),
    "in a fence": f"```toml\n{JOB}```\n",
    "defaults spelt out": JOB + 'partitioner = "HASH"\npartition = 0\n',
}


def loaded(tmp_path, data):
    (tmp_path / "job.toml").write_bytes(data)
    return load_job(tmp_path / "job.toml")


@pytest.mark.parametrize("form", [*SAVED, *TYPED])
def test_every_ordinary_form_means_the_same(form, tmp_path):
    (edge,) = loaded(tmp_path, SAVED.get(form) or TYPED[form].encode())
    assert (edge.sender, edge.partition, edge.receiver, edge.gate) == ("zoë", 0, "totals", 1)
    assert spec_of_edge(edge) == spec_of(Gate("tuple<long,string,double>", key=1))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (JOB.replace("type", "tpye"), "edge 1 (line 1): 'tpye' is no setting; did you mean 'type'?"),
        (JOB + "\n" + JOB + "parallelism = 4", "edge 2 (line 8): 'parallelism' is no setting; did you mean 'senders'?"),
        (JOB.replace("edge", "egde"), "did you mean [[edge]]?"),
        (JOB.replace("[[edge]]", ""), "put it under [[edge]]"),
        (JOB.replace("[[edge]]", "[edge]") * 2, "double brackets"),
        (JOB.replace("key = 1", "key = user"), "text needs quotes"),
        (JOB.replace("key = 1", "key = 2,1"), "key = [2, 1]"),
        (JOB.replace("key = 1", "key = 0.1"), 'as "0.1"'),
        (JOB.replace("key = 1", "key = true"), "an index or a name"),
        (JOB.replace("gate = 1", "gate = -1"), "gate is a whole number"),
        (JOB + "KEY = 2", "key is given twice"),
        (JOB + 'partitioner = "rebalance"', "has no key"),
        (JOB + "senders = 0", "senders must be"),
        ("", "no [[edge]]"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(text, said, tmp_path):
    with pytest.raises(UsageError, match=re.escape(said)):
        loaded(tmp_path, text.encode())


def test_a_file_that_is_no_job_is_a_message():
    done = spill("cat", ORDERS, "--job", ORDERS / "chk-2" / "_metadata")
    assert done.status == 2
    assert "_metadata: it is not TOML" in done.err


@pytest.mark.parametrize("name", ["a", '"a"', "'a'", " a ", "\u201ca\u201d"])
@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
def test_a_long_dotted_key_is_refused_before_it_is_parsed(form, name, tmp_path):
    with pytest.raises(UsageError, match="line 7 joins over 33 names"):
        loaded(tmp_path, (JOB + form.format(".".join([name] * 5000))).encode())


def test_the_deepest_field_can_be_a_key(tmp_path):
    job = JOB.replace("tuple<long,string,double>", "tuple<" * 32 + "long" + ">" * 32)
    (edge,) = loaded(tmp_path, job.replace("key = 1", f'key = "{".".join("0" * 32)}"').encode())
    assert edge.key.count(".") == 31


def test_a_file_is_read_up_to_its_limit_and_refused_one_past(tmp_path):
    assert loaded(tmp_path, JOB.encode().ljust(1 << 18, b"\n"))
    with pytest.raises(UsageError, match="over 262144 bytes"):
        loaded(tmp_path, JOB.encode().ljust((1 << 18) + 1, b"\n"))


@pytest.mark.parametrize("setting", ["gate", "key", "to"])
def test_an_endless_number_is_a_message(setting, tmp_path):
    with pytest.raises(UsageError, match="edge 1"):
        loaded(tmp_path, f'[[edge]]\ntype = "long"\n{setting} = 0x{"f" * 9000}'.encode())


@pytest.mark.long
def test_types_and_keys_are_read_up_to_their_limits_and_refused_one_past(tmp_path):
    def job(columns, keys):
        return f'[[edge]]\ntype = "sql<{",".join(["int"] * columns)}>"\nkey = {list(range(keys))}\n'.encode()

    assert len(loaded(tmp_path, job(2000, 256) * 10)) == 10
    for data, edge in ((job(2001, 1), 1), (job(2000, 1) * 10 + job(1, 1), 11)):
        with pytest.raises(UsageError, match=f"edge {edge} .* at most 2000 fields, and all together 20000"):
            loaded(tmp_path, data)
    with pytest.raises(UsageError, match="at most 256 fields"):
        loaded(tmp_path, job(300, 257))


def schema_of(count):
    fields = [{"name": f"f{number}", "type": ["null", "int"], "doc": "a, [b], <c>"} for number in range(count)]
    return json.dumps({"type": "record", "name": "R", "fields": fields})


def test_a_schemas_path_starts_at_the_jobs_folder(tmp_path):
    (tmp_path / "schemas").mkdir()
    (tmp_path / "schemas/r.avsc").write_text(schema_of(2))
    (edge,) = loaded(tmp_path, b'[[edge]]\ntype = "schemas/r.avsc"\nkey = "f1"')
    assert edge.type == Gate(f"avro<{schema_of(2)}>").type
    with pytest.raises(UsageError, match=r"edge 1 \(line 1\): .*lost.avsc: the schema cannot be read"):
        loaded(tmp_path, b'[[edge]]\ntype = "lost.avsc"')


@pytest.mark.parametrize(
    "type_of",
    [
        lambda count: f"avro<{schema_of(count)}>",
        lambda count: f"tuple<enum<{','.join(f'C{number}' for number in range(3000))}>{',int' * (count - 1)}>",
        lambda count: "ROW<" + ", ".join(f"`{number},<` RAW('a,b', '<[') 'c, d'" for number in range(count)) + ">",
        lambda count: f"pojo<a:int,@B<{','.join(f'b{number}:int' for number in range(count - 2))}>>",
    ],
)
def test_the_limit_counts_fields_and_not_the_marks_around_them(type_of, tmp_path):
    assert loaded(tmp_path, f"[[edge]]\ntype = '''{type_of(2000)}'''".encode())
    with pytest.raises(UsageError, match="at most 2000 fields"):
        loaded(tmp_path, f"[[edge]]\ntype = '''{type_of(2001)}'''".encode())


def test_names_that_are_saved_decomposed_are_the_same_names(tmp_path):
    text = '[[edge]]\ntype = "row<größe:int,é:int>"\nkey = ["größe", "é"]\n'
    for form in "NFC", "NFD":
        (tmp_path / form).write_text(unicodedata.normalize(form, text), encoding="utf-8")
    assert load_job(tmp_path / "NFD") == load_job(tmp_path / "NFC")
