"""`drop` on single files: what stays is what the file's own library reads, and no byte more."""

import codecs
import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchlens.export.copy.drop import write_without
from batchlens.loaders.formats.json import lines as json_lines
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from tests.support.data import GPT2, numbered_rows, save_lines, write_code
from tests.support.rules import documents, planted, put

LINES = [f'{{ "n":{n},  "x": 1.50, "t": "\\u00e9 é\u2028" }}'.encode() for n in range(6)]


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def dataset_at(path):
    return open_with_tokenizer(Request(str(path)))


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from([b"\n", b"\r\n", b"\r", b"\n\n", b"\r\n \r\n"]), min_size=6, max_size=6
    ),
    st.sets(st.integers(0, 5), max_size=5),
    st.booleans(),
    st.sampled_from([20, len(LINES[0]) + 1, 100, 1 << 20]),
)
def test_kept_lines_are_the_same_bytes(ends, gone, has_last_break, window):
    ends = [*ends[:5], ends[5] if has_last_break else b""]
    content = b"".join(line + end for line, end in zip(LINES, ends, strict=True))
    Path("a.jsonl").write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "WINDOW", window)
        write_without(dataset_at("a.jsonl"), gone, Path("b.jsonl"), force=True)
    expected = [
        line for line in content.splitlines(True) if line.strip() not in [LINES[n] for n in gone]
    ]
    assert Path("b.jsonl").read_bytes() == b"".join(expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_the_encoding_stays_when_the_first_line_goes(cli, encoding):
    lines = [f"{line.decode()}\r\n" for line in LINES]
    Path("a.jsonl").write_bytes("".join(lines).encode(encoding))
    assert cli("drop", "a.jsonl", "--idx", 0, "4:", "--out", "b.jsonl").status == 0
    assert Path("b.jsonl").read_bytes() == "".join(lines[1:4]).encode(encoding)


def test_the_name_says_how_to_compress(cli):
    Path("a.jsonl.gz").write_bytes(gzip.compress(b"\n".join(LINES)))
    for name in ("b.jsonl", "b.jsonl.gz", "b.jsonl.zst"):
        assert cli("drop", "a.jsonl.gz", "--idx", "0:2", "--out", name).status == 0
        assert pa.input_stream(name).read() == b"\n".join(LINES[2:])
    assert Path("b.jsonl.gz").read_bytes().startswith(b"\x1f\x8b")


@pytest.mark.parametrize("gone", [[0], [3], [2, 3], [0, 1, 3], [1, 2]])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_as_if_it_was_dumped_without_them(cli, gone, indent):
    rows = [{"text": f'a, "{n}" ] }}', "ids": [n, [n]]} for n in range(4)]
    Path("a.json").write_text(json.dumps(rows, indent=indent, separators=(",", ":")))
    assert cli("drop", "a.json", "--idx", *gone, "--out", "b.json").status == 0
    kept = [row for n, row in enumerate(rows) if n not in gone]
    assert Path("b.json").read_text() == json.dumps(kept, indent=indent, separators=(",", ":"))


def test_a_comma_after_the_last_element_is_no_row(cli):
    Path("a.json").write_text('[{"n": 0}, {"n": 1}, {"n": 2},]')
    assert cli("drop", "a.json", "--idx", 0, 2, "--out", "b.json").status == 0
    assert Path("b.json").read_text() == '[ {"n": 1},]'


def test_csv_keeps_its_header_and_its_quoting(cli):
    def table(rows):
        csv.writer(text := io.StringIO(), delimiter=";").writerows([["id", "text"], *rows])
        return codecs.BOM_UTF8 + text.getvalue().encode()

    rows = [[f"00{n}", f'line\n"two"; {n}'] for n in range(4)]
    Path("a.csv").write_bytes(table(rows))
    assert cli("drop", "a.csv", "--idx", 0, 2, "--out", "b.csv").status == 0
    assert Path("b.csv").read_bytes() == table(rows[1::2])


def test_it_says_how_many_went_and_why(cli):
    rows = planted(documents(), put(2, 99_999, "input_ids", "labels"), 3, 4)
    rows[7]["labels"] = [-100] * len(rows[7]["labels"])
    save_lines("a.jsonl", rows)
    words = [
        "drop",
        "a.jsonl",
        "--tokenizer",
        GPT2,
        "--where",
        "errors + warnings > 0 or index == 9",
    ]
    result = cli(*words, "--idx", 0, "--out", "b.jsonl")
    assert result.status == 0
    first, *reasons, last = result.err.splitlines()
    assert (first, last) == ("Dropped 5 of 24 samples.", "Wrote the other 19 to b.jsonl.")
    assert sorted(reasons) == [
        "  1  --idx: 0",
        "  1  errors + warnings > 0 or index == 9: 9",
        "  1  no-targets: 7",
        "  2  id-out-of-range: 3-4",
    ]
    assert cli("check", "b.jsonl", "--tokenizer", GPT2).status == 0
    report = cli(*words, "--out", "c.jsonl", "--json").json
    assert (report["indices"], report["dropped"], report["kept"]) == ([3, 4, 7, 9], 4, 20)


@pytest.mark.parametrize(
    ("choice", "stays"),
    [
        (["--where", "n == 1"], True),
        (["--where", "not n > 1"], True),
        (["--where", "errors > 0"], True),
        (["--where", 'has("unreadable-sample")'], False),
        (["--where", "errors > 0", "--idx", 2], False),
    ],
)
def test_an_unreadable_line_stays_unless_it_is_named(cli, choice, stays):
    broken = b'{"n": 2, "t": "caf\xe9'
    Path("a.jsonl").write_bytes(b"\n".join([*LINES[:2], broken, *LINES[3:]]))
    result = cli("drop", "a.jsonl", *choice, "--out", "b.jsonl")
    assert result.status == 0
    assert (broken in Path("b.jsonl").read_bytes().splitlines()) is stays
    assert ("cannot be read" in result.err) is stays


def test_what_follows_damage_goes_only_if_it_is_named(cli):
    lines = [json.dumps({"n": n, "text": "x" * 999}).encode() + b"\n" for n in range(4000)]
    Path("a.jsonl.gz").write_bytes(gzip.compress(b"".join(lines))[:-500])
    last = dataset_at("a.jsonl.gz").split.count() - 1
    result = cli("drop", "a.jsonl.gz", "--idx", 0, "--out", "b.jsonl")
    assert (result.status, Path("b.jsonl").exists()) == (2, False)
    assert f"Index {last} " in result.err
    assert cli("drop", "a.jsonl.gz", "--idx", 0, last, "--out", "b.jsonl").status == 0
    assert Path("b.jsonl").read_bytes() == b"".join(lines[1:last])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.jsonl --idx 0 --out a.jsonl --force", "part of the data"),
        ("a.jsonl --idx 0 --out link.jsonl --force", "part of the data"),
        ("a.jsonl --idx 0 --out other.jsonl", "--force"),
        ("a.jsonl --idx 0 --out b.parquet", "a-clean.jsonl"),
        ("a.jsonl --idx 0 --out -", "is a file"),
        ("a.jsonl --idx 0 9 --out b.jsonl", "9"),
        ("a.jsonl --idx -1 --out b.jsonl", "-1"),
        ("a.jsonl --idx 0: --out b.jsonl", "every sample"),
        ("a.jsonl --where missing>1 --out b.jsonl", "missing"),
        ("a.jsonl --out b.jsonl", "--idx, --where"),
        ("a.jsonl --idx 0", "--out"),
        ("columns.json --idx 0 --out b.json", "one record after another"),
        ("--script lens.py --idx 0 --out b.jsonl", "come from code"),
        ("lens.py:rows --idx 0 --out b.jsonl", "come from code"),
    ],
)
def test_a_refusal_changes_nothing(cli, words, message):
    for name in ("a.jsonl", "other.jsonl"):
        save_lines(name, numbered_rows(4))
    Path("link.jsonl").symlink_to("a.jsonl")
    Path("columns.json").write_text('{"n": [1, 2, 3], "m": [4, 5, 6]}')
    Path("batchlens.toml").write_text('idx = [1]\nwhere = "index == 2"\nout = "dump.jsonl"')
    write_code("open('ran', 'w').write('x')\nrows = [{'n': 1}]")
    before = everything()
    result = cli("drop", *words.split())
    assert (result.status, everything()) == (2, before)
    assert message in result.err


def test_a_file_that_is_still_growing_is_not_copied():
    save_lines("a.jsonl", numbered_rows(4))
    (dataset := dataset_at("a.jsonl")).split.count()
    with Path("a.jsonl").open("a") as file:
        file.write('{"late": 1}\n')
    with pytest.raises(Exception, match="has changed"):
        write_without(dataset, [1], Path("b.jsonl"))
    assert list(everything()) == [Path("a.jsonl")]
