"""Text formats as people really have them."""

import csv
import gzip
import json
import random
from pathlib import Path

import datasets
import pandas as pd
import pytest
import zstandard

import batchlens
from batchlens import BatchlensError
from batchlens.loaders.formats import compressed
from batchlens.speech.parity.manifest import read_manifest
from tests.support import writers
from tests.support.data import numbered_rows, plain

ROWS = [row | {"text": f"Café 日本語 😀, {n}"} for n, row in enumerate(numbered_rows(6))]
CLEAN = {
    "jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "json": json.dumps(ROWS, indent=1, ensure_ascii=False) + "\n",
    "csv": pd.DataFrame(ROWS).to_csv(index=False),
    "tsv": pd.DataFrame(ROWS).to_csv(index=False, sep="\t"),
}
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in members": lambda text: b"".join(gzip.compress(c.encode()) for c in text) + bytes(9),
    "zstd of utf-16": lambda text: zstandard.compress(text.encode("utf-16")),
}


def rows_of(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(map(plain, batchlens.open(name)))


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("suffix", CLEAN)
def test_the_same_as_the_clean_file(suffix, form):
    for name in (f"a.{suffix}", f"My data [1].{suffix.upper()}", "wrong.txt"):
        assert rows_of(name, SAVED_AS[form](CLEAN[suffix])) == ROWS


@pytest.mark.parametrize("form", list(SAVED_AS)[:9])
def test_settings_too(cli, form):
    Path("a.jsonl").write_text(CLEAN["jsonl"])
    Path("batchlens.toml").write_bytes(SAVED_AS[form]('# é\nsource = "a.jsonl"\n'))
    Path(".env").write_bytes(SAVED_AS[form]("BATCHLENS_IDX=4\nOTHER=é\n"))
    assert [sample["index"] for sample in cli("show", "--json").json["samples"]] == [4]


def test_rows_whose_keys_differ_and_nulls():
    rows = [{"input_ids": [1, 2], "a": None}, {"b": 1, "input_ids": [3]}, {"input_ids": None}]
    assert rows_of("a.jsonl", writers.lines(rows)) == rows_of("a.json", json.dumps(rows)) == rows
    expected = [{"input_ids": [1, 2], "n": None}, {"input_ids": None, "n": 3}]
    assert rows_of("a.csv", 'input_ids,n\n"[1, 2]",\n,3\n') == expected


LAYOUTS = {
    "index": pd.DataFrame(ROWS).to_csv(),
    "semicolons": pd.DataFrame(ROWS).to_csv(sep=";"),
    "quoted": pd.DataFrame(ROWS).to_csv(sep="|", quoting=1),
    "groups": "Tokens,,Other\n" + CLEAN["csv"],
    "sep": "sep=,\n" + CLEAN["csv"],
    "title": "My export\n# of Monday\n\n" + CLEAN["csv"] + ",,\n",
    "trailing": CLEAN["csv"].replace("\n", ",\n"),
    "joined": "".join(pd.DataFrame(half).to_csv(index=False) for half in (ROWS[:3], ROWS[3:])),
    "boms": "".join("\ufeff" + pd.DataFrame([row]).to_csv(index=False, quoting=1) for row in ROWS),
    "padded": CLEAN["csv"].replace('","', '" , "'),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_a_table(layout):
    assert rows_of("a.csv", LAYOUTS[layout]) == ROWS


def test_lists_as_numpy_prints_them_and_those_that_it_shortened():
    rows = [{"input_ids": list(range(-1, n)), "n": n} for n in (2, 200, 2000)]
    datasets.Dataset.from_list(rows).to_csv("a.csv")
    data = batchlens.open("a.csv")
    assert [plain(data[0]), plain(data[1])] == rows[:2]
    with pytest.raises(BatchlensError, match="shortened"):
        data[2]


def test_a_number_that_could_be_two_is_kept_as_text_and_named(cli):
    assert rows_of("a.csv", "n;p;y\n1.200;0,5;0.125\n") == [{"n": "1.200", "p": "0,5", "y": 0.125}]
    assert "n is kept as text, since 1.200" in cli("show", "a.csv").err


def test_a_pickled_data_frame_is_refused_with_the_way_out(cli):
    pd.DataFrame(ROWS).to_pickle("a.pkl")
    assert "to_parquet" in cli("show", "a.pkl").err


def test_a_column_decides_what_its_cells_are():
    rows = [
        {"text": text, "zip": "007", "x": 0.1, "ok": True, "messages": [{"role": "it's"}]}
        for text in ("one\n\n two", 'say "hi"', "42", "[1]", "")
    ]
    assert rows_of("a.csv", pd.DataFrame(rows).to_csv(index=False)) == rows
    assert rows_of("a.csv", "input_ids\n1 2 3\n4\n5 6\n")[1] == {"input_ids": [4]}
    assert rows_of("a.csv", '"[5, 6]",1\n"[7]",0\n')[0] == {"input_ids": [5, 6], "labels": 1}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b'"[2, 3],x', "quote"),
        (b'[2], "x', "quote"),
        (b"[2]", "1 cell for 2"),
        (b"[2],caf\xe9", "not UTF-8"),
    ],
)
def test_a_bad_row_costs_only_itself(bad, message):
    good = b'"[1, 2]",a 5" disk\n'
    Path("a.csv").write_bytes(b"input_ids,text\n" + good * 2 + bad + b"\n" + good * 2)
    data = batchlens.open("a.csv")
    assert (len(data), data[3]["text"]) == (5, 'a 5" disk')
    with pytest.raises(BatchlensError, match=message):
        data[2]


@pytest.mark.parametrize("suffix", ["jsonl.gz", "jsonl.zst", "csv.gz", "jsonl"])
def test_random_access_past_what_is_held(monkeypatch, suffix):
    monkeypatch.setattr(compressed, "_CACHED_PIECES", 2)
    monkeypatch.setattr(compressed, "_MAX_CHECKPOINTS", 2)
    rng = random.Random(0)
    rows = [{"n": n, "text": f'😀\n"{rng.randbytes(1000).hex()}'} for n in range(3000)]
    text = pd.DataFrame(rows).to_csv() if "csv" in suffix else writers.lines(rows)
    packers = {"gz": lambda raw: gzip.compress(raw, 1), "zst": zstandard.compress}
    pack = packers.get(suffix.split(".")[-1])
    Path(f"a.{suffix}").write_bytes(pack(text.encode()) if pack else text.encode("utf-16"))
    data = batchlens.open(f"a.{suffix}")
    assert data._dataset.split.known < 1000
    for index in (2999, *rng.sample(range(3000), 12), 0):
        assert plain(data[index]) == rows[index]
    assert len(data) == 3000


def test_a_cell_of_text_among_numbers_keeps_the_column_as_text_and_is_named(cli):
    Path("a.csv").write_text("name,price\na,3.50\nb,4\nc,#DIV/0!\n")
    assert [sample["price"] for sample in batchlens.open("a.csv")] == ["3.50", "4", "#DIV/0!"]
    assert "price is kept as text, since '#DIV/0!' is not a number" in cli("show", "a.csv").err


def test_spaces_and_quotes_inside_a_cell_are_kept():
    text = 'a,b\n x , "y, "" z" \nsay "hi" ,"one\n\ufeff ""two"" "\n'
    expected = [{"a": " x ", "b": 'y, " z'}, {"a": 'say "hi" ', "b": 'one\n\ufeff "two" '}]
    assert rows_of("a.csv", text) == expected


def test_a_cell_that_is_longer_than_a_window_and_than_the_csv_modules_limit():
    rows = [{"n": n, "text": 'a "b",\r\n' * size} for n, size in enumerate((1, 100_000, 1))]
    writers.table("a.csv", rows)
    assert list(map(plain, batchlens.open("a.csv"))) == rows


@pytest.mark.parametrize(("texts", "first"), [(10, [0, 2]), (200, "[0, 2]")])
def test_text_after_cells_that_look_like_lists_stays_as_it_is(texts, first):
    later = ["42", "hello", "1, 2", "(1)", "[sic"] * (texts // 5)
    writers.table("a.csv", [{"n": 1, "answer": a} for a in [*["[0, 2]"] * 32, *later]])
    answers = [plain(sample)["answer"] for sample in batchlens.open("a.csv")]
    assert answers == [first] * 32 + later


def test_a_column_that_turns_out_to_be_text_late_is_exported_as_text(cli):
    answers = ["[0, 2]"] * 40_000 + ["hello"] * 50_000
    writers.table("a.csv", [{"n": 1, "answer": answer} for answer in answers])
    assert cli("export", "a.csv", "--idx", 0, "--out", "b.parquet").status == 0
    assert pd.read_parquet("b.parquet")["answer"].tolist() == ["[0, 2]"]


def test_zeros_at_the_start_are_one_bad_line_and_not_utf_32():
    Path("a.jsonl").write_bytes(bytes(64) + CLEAN["jsonl"].encode())
    assert plain(batchlens.open("a.jsonl")[1]) == ROWS[1]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE])
def test_a_manifest_with_tabs_keeps_only_the_quotes_of_its_text(quoting):
    texts = ['say "hi"', '"Hello," she said.', '"Whole"']
    rows = [{"path": f"{n}.wav", "sentence": text} for n, text in enumerate(texts)]
    quote = None if quoting == csv.QUOTE_NONE else '"'
    writers.table("m.tsv", rows, delimiter="\t", quoting=quoting, quotechar=quote)
    assert [entry.text for entry in read_manifest(Path("m.tsv"))] == texts
