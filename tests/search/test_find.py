import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import batchlens
from batchlens.core.errors import BatchlensError
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan.options import Options
from batchlens.search.find import find
from batchlens.search.query import Query, parse_search_box, term
from tests.support.data import BERT, GPT2, SMOL, T5, hf, ours, save_dataset, save_lines
from tests.support.events import samples
from tests.support.rules import EOS, causal, documents, padded, planted, put, texts

TEXTS = [*texts(8), "日本語のテキスト 🍞 and C## <b>x</b>\n\n  done", "İstanbul's naïve café"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = [
        {**padded(row, 48, EOS), "lang": ["en", "fr", None][n % 3], "meta": {"score": n / 10}}
        for n, row in enumerate(documents(12))
    ]
    rows = planted(rows, lambda row: {**row, "labels": [-100] * 48}, 4, 10)
    rows = planted(rows, put(2, -1, "labels"), 7)
    return save_dataset(tmp_path_factory.mktemp("find") / "data", rows, GPT2)


def indices(result):
    assert result.status == 0, result.err
    return list(map(int, result.out.split()))


@pytest.mark.parametrize("name", [GPT2, SMOL, T5, BERT])
@given(data=st.data())
def test_any_piece_of_the_decoded_text_is_found_exactly_where_it_is(name, data):
    rows = [{"input_ids": hf(name)(text)["input_ids"]} for text in TEXTS]
    decoded = [ours(name).decode(row["input_ids"]) for row in rows]
    whole = data.draw(st.sampled_from(decoded))
    start = data.draw(st.integers(0, len(whole) - 1))
    wanted = whole[start : start + data.draw(st.integers(1, 40))]
    dataset = open_with_tokenizer(Request(rows, tokenizer=ours(name)))
    updates = find(dataset, Query(term("text", wanted)), Options())
    found = [match.place for update in updates for match in update.matches]
    assert [p.index for p in found] == [n for n, text in enumerate(decoded) if wanted in text]
    for place in found:
        shares = ours(name).texts(rows[place.index]["input_ids"])
        before = len("".join(shares[: place.position]))
        assert before <= decoded[place.index].index(wanted) < before + len(shares[place.position])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--text", "ghthouse keep"], [0, 8]),
        (["--text", "LIGHTHOUSE"], []),
        (["--text", "LIGHTHOUSE", "-i"], [0, 8]),
        (["--text", "."], list(range(12))),
        (["--regex", r"^1\d\."], [10, 11]),
        (["--text", "<|endoftext|><|endoftext|>"], []),
        (["--ids", "940", "13"], [10]),
        (["--ids", "940,13", "--text", "Bread"], [10]),
        (["--where", "trained == 0"], [4, 10]),
        (["--where", "trained == 0 and length > 25"], [4]),
        (["--where", "0 < trained_tokens < 18 or not padding"], [0, 5]),
        (["--where", "lang == 'fr' and meta.score >= 0.4"], [4, 7, 10]),
        (["--where", "lang is None and index % 2 == 0"], [2, 8]),
        (["--where", "lang in ('fr', 'de') and lang < 'f'"], []),
        (["--where", "field('lang') > 'en'"], [1, 4, 7, 10]),
        (["--where", "940 in input_ids and labels is not None"], [10]),
        (["--where", "-1 not in labels and 5 < index < 9"], [6, 8]),
        (["--where", "findings > 0"], [4, 7, 10]),
        (["--where", "'bad-label' in findings or has('double-bos')"], [7]),
        (["--where", "errors and not text('Rivers')"], [7, 10]),
        (["--where", "index < 6", "--sort", "meta.score", "--reverse"], [5, 4, 3, 2, 1, 0]),
        (["--where", "index < 6", "--sort", "lang"], [0, 3, 1, 4, 2, 5]),
        (["--text", ".", "--limit", "3"], [0, 1, 2]),
    ],
)
def test_queries(cli, data, words, expected):
    assert indices(cli("find", data, *words)) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("__import__('os').system('touch ran')", "is not allowed"),
        ("open('ran', 'w')", "is not allowed"),
        ("[x for x in (1,)]", "is not allowed"),
        ("9**9**9", "is not allowed"),
        ("().__class__", "is not allowed"),
        ("not " * 400 + "1", "nested too deep"),
        ("length = 3", "equality is written =="),
        ("lenght > 3", "Did you mean length?"),
        ("lang == fr", "Put text in quotes"),
        ("input_ids == 1", "Write `1 in input_ids`"),
        ("index < 5 and labels != -100", "Write `1 in labels`"),
        ("field('input_ids') + 1 > 2", 'Write `1 in field("input_ids")`'),
        ("input_ids == labels", "holds many values"),
        ("input_ids in (1, 2)", "holds many values"),
        ("[940, 13] in input_ids", "ids(1, 2)"),
        ("'Bread' in input_ids", "for decoded text"),
        ("not attention_mask", "holds many values"),
        ("trained > 50", "trained_tokens is the count"),
        ("has('eos-maskd')", "Did you mean eos-masked?"),
        ("regex('(')", "not a valid regular expression"),
        ("event('Trade')", "hold no events"),
        ("", "Cannot read the expression"),
    ],
)
def test_bad_expressions(cli, data, where, message):
    result = cli("find", data, "--where", where)
    assert (result.status, result.out, Path("ran").exists()) == (2, "", False)
    assert message in result.err


def test_short_rows_and_lists_of_text_are_many_values_too(cli):
    rows = [
        {"input_ids": [7], "tags": ["a"], "w": [1]},
        {"input_ids": [8, 7], "tags": [], "w": [2]},
    ]
    save_lines("a.jsonl", rows)
    assert indices(cli("find", "a.jsonl", "--where", "7 in input_ids")) == [0, 1]
    assert indices(cli("find", "a.jsonl", "--where", "'a' in tags or w == 2")) == [0, 1]
    assert '`"a" in tags`' in cli("find", "a.jsonl", "--where", "tags == 'a'").err
    assert "holds many values" in cli("find", "a.jsonl", "--sort", "input_ids").err


def test_json_and_export(cli, data):
    found = cli("find", data, "--text", "keeper", "--json", "--out", "hits.json").json
    assert (found["count"], found["indices"], found["scanned"]) == (2, [0, 8], 12)
    assert found["matches"][0] == {"index": 0, "field": "input_ids", "position": 4}
    assert json.loads(Path("hits.json").read_text())["sample_indices"] == [0, 8]


def test_findings_past_the_listed_thousand(cli):
    save_lines("a.jsonl", [causal([n, 5], prompt=2 * (n % 3 > 0)) for n in range(1800)])
    assert indices(cli("find", "a.jsonl", "--where", "has('no-targets')")) == [
        n for n in range(1800) if n % 3
    ]


def test_broken_rows_are_found_too(cli):
    rows = planted(documents(4), lambda row: {**row, "labels": [-100]}, 2)
    path = save_lines("a.jsonl", rows)
    path.write_text(path.read_text() + "{broken\n")
    assert indices(cli("find", path, "--where", "errors > 0")) == [2, 4]
    result = cli("find", path, "--text", "Bread", "--tokenizer", GPT2)
    assert (result.status, result.out) == (1, "2\n")
    assert "needs a tokenizer" in cli("find", path, "--text", "Bread").err


def test_events(cli):
    rows = samples()
    rows[2]["event_sequence"][5].update(event_type="Rug", note="pulled")
    torch.save(rows, "a.pt")
    expected = [{"index": 2, "field": "event_sequence", "position": 5}]
    for words in (["--event", "rug"], ["--text", "pulled"], ["--where", "'Rug' in events"]):
        assert cli("find", "a.pt", *words, "--json").json["matches"] == expected
    where = "length > 9 or token_address == 'token-0'"
    assert indices(cli("find", "a.pt", "--where", where)) == [0, 2, 3]


@pytest.mark.parametrize(
    ("typed", "kind"),
    [
        ("boiling point", "text, in any case"),
        ("Not in Paris", "text"),
        ('"a == b"', "text, in any case"),
        ("<|im_end|>", "text, in any case"),
        ("1 + 1", "text"),
        (r"/\d+/", "a regular expression"),
        ("ids: 1, 2", "token ids"),
        ("event: Trade", "an event type"),
        ("trained == 0 and length > 500", "an expression"),
        ("not (length>5)", "an expression"),
        ('has("truncated")', "an expression"),
    ],
)
def test_what_the_search_box_takes_a_line_for(typed, kind):
    assert parse_search_box(typed)[1] == kind


def test_a_measure_is_not_compared_with_text():
    with pytest.raises(BatchlensError, match="length is a number"):
        parse_search_box('length > "a"')


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_float_is_compared_as_it_is_stored(cli, dtype):
    values = torch.tensor([0.1, 0.2, 0.1]).to(dtype)
    torch.save([{"f": value, "all": values[n:]} for n, value in enumerate(values)], "a.pt")
    sources = ["a.pt", batchlens.open("a.pt").export("a.parquet", range(3))]
    for source in sources[: 1 if dtype is torch.bfloat16 else 2]:
        for where, expected in {
            "f == 0.1": [0, 2],
            "f == 1 / 10": [0, 2],
            "0.1 >= f": [0, 2],
            "f > 0.1": [1],
            "f in (0.2, 0.3)": [1],
            f"f == {values[1].item()}": [1],
            "0.2 in all": [0, 1],
        }.items():
            assert indices(cli("find", source, "--where", where)) == expected, where


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("n > 1", "n holds text, but the expression expects a number"),
        ("n != 1", "n holds text"),
        ("n + 1 > 2", "n holds text"),
        ("n in (1, 2)", "n holds text"),
        ("1 in tags", "tags holds text"),
        ("score == '3'", "score holds a number"),
        ("field('absent') > 1", "No sample has a field absent"),
        ("trained == 0", "no labels or loss mask"),
        ("has('too-long')", "cannot run on this data (needs --model)"),
    ],
)
def test_a_question_that_the_data_cannot_answer_is_refused(cli, where, message):
    rows = [{"input_ids": [n, 5, 6], "n": str(n), "tags": ["a", "b"], "score": n} for n in range(4)]
    result = cli("find", save_lines("a.jsonl", rows), "--where", where)
    assert (result.status, result.out) == (2, "") and message in result.err


def test_values_that_cannot_be_ordered_are_left_out(cli):
    path = save_lines("a.jsonl", [{"n": n} for n in (1, "2", 3, None)])
    result = cli("find", path, "--where", "not n > 1")
    assert (result.status, result.out.split()) == (1, ["0", "3"])
    assert "Left out 1 sample" in result.err
    assert indices(cli("find", path, "--where", "n == 3 or n == '2'")) == [1, 2]


def test_text_is_found_in_labelled_raw_rows_whatever_the_tokenizer(cli):
    path = save_lines("a.jsonl", [{"text": text, "label": 0} for text in texts(3)])
    assert indices(cli("find", path, "--text", "Bread", "--tokenizer", GPT2)) == [2]


def test_operators_give_what_python_gives(cli):
    scores = [5, None, 0.2, 3]
    rows = [{"id": 2**60 + n, "score": score, "index": 9} for n, score in enumerate(scores)]
    path = save_lines("a.jsonl", rows)
    assert indices(cli("find", path, "--where", "(score or 0) > 2")) == [0, 3]
    assert indices(cli("find", path, "--where", "id % 2 == 1")) == [1, 3]
    assert 'field("index")' in cli("find", path, "--where", "index == 9").err


def test_a_row_without_the_others_mask_has_no_trained_share(cli):
    rows = [{"input_ids": [n, 5, 6], "loss_mask": [0, 1, 1]} for n in range(9)]
    path = save_lines("a.jsonl", [*rows, {"input_ids": [9, 5, 6]}])
    result = cli("find", path, "--where", "trained == 0")
    assert (result.status, result.out) == (1, "") and "Left out 1 sample" in result.err
