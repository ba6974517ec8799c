"""`check`, `stats` and `find` on raw rows, against what transformers makes of them."""

import json
from pathlib import Path

import pytest

from batchlens.checks.report import NOT_RENDERED
from batchlens.core.reading.raw_text import RENDERED
from tests.support.chats import ANSWER, QUESTION, WRONG, turn
from tests.support.data import GPT2, SMOL, hf, save_lines
from tests.support.rules import faults, report_on

LIMIT = 64


def chat(n):
    question, answer = f"Row {n}:{' why' * (n * 7 % 45)}?", f"Because{' so' * (n * 5 % 17)}."
    return {"source": "ab"[n % 2], "messages": [turn("user", question), turn("assistant", answer)]}


ROWS = [chat(n) for n in range(60)]


def length(messages, prompts=False):
    encoded = hf(SMOL).apply_chat_template(messages, add_generation_prompt=prompts)
    return len(encoded["input_ids"])


@pytest.fixture
def run(cli):
    hf(SMOL)
    return lambda command, rows, *flags: cli(
        command, save_lines("raw.jsonl", rows), "--tokenizer", SMOL, *flags
    )


def expected_cuts():
    """The rows that lose their whole answer, and those that lose its end or its stop token."""
    whole = [n for n, row in enumerate(ROWS) if length(row["messages"][:1], True) >= LIMIT]
    some = [n for n, row in enumerate(ROWS) if length(row["messages"]) - 1 > LIMIT]
    return whole, sorted(set(some) - set(whole))


def test_stats_gives_the_lengths_and_what_a_limit_would_cut(run):
    lengths, (whole, end) = [length(row["messages"]) for row in ROWS], expected_cuts()
    assert whole and end and LIMIT + 1 in lengths
    result = run("stats", ROWS, "--max-seq-len", LIMIT, "--json").json
    (split,) = result["splits"]
    assert result["tokenized_by"] == split["tokenized_by"] == "batchlens"
    assert (split["tokens"], split["length"]["max"]) == (sum(lengths), max(lengths))
    prompts = sum(length(row["messages"][:1], True) for row in ROWS)
    assert split["trained_tokens"] == sum(lengths) - prompts
    assert split["max_seq_len"] == {
        "limit": LIMIT,
        "longer": sum(n > LIMIT for n in lengths),
        "loses_answer": len(whole),
        "loses_end": len(end),
    }
    printed = run("stats", ROWS, "--max-seq-len", LIMIT)
    assert f"{len(whole)} rows ({len(whole) / 60:.0%}) would lose the whole answer" in printed.out
    assert "tokenized by batchlens" in printed.out


def test_the_length_of_a_pair_is_that_of_its_longer_side(run):
    rows = [{"prompt": [QUESTION], "chosen": [WRONG], "rejected": [ANSWER]}]
    (split,) = run("stats", rows, "--json").json["splits"]
    assert split["length"]["max"] == length([QUESTION, ANSWER]) > length([QUESTION, WRONG])


def test_find_measures_the_rendering_and_still_sees_the_fields(run):
    wanted = [n for n, r in enumerate(ROWS) if length(r["messages"]) > 70 and r["source"] == "b"]
    result = run("find", ROWS, "--where", 'length > 70 and source == "b"', "--json").json
    assert (result["indices"], result["tokenized_by"]) == (wanted, "batchlens")
    (match,) = run("find", ROWS, "--text", "user\nRow 7:", "--json").json["matches"]
    ids = hf(SMOL).apply_chat_template(ROWS[7]["messages"])["input_ids"]
    assert (match["index"], hf(SMOL).decode(ids[match["position"]])) == (7, "user")
    assert run("find", ROWS, "--regex", "^b$", "--json").json["count"] == 30
    assert run("find", ROWS, "--ids", *ids[-12:], "--json").json["indices"][0] <= 7
    assert "tokenized_by" not in run("find", ROWS, "--where", 'source == "a"', "--json").json


def test_a_row_without_a_rendering_is_left_out_and_never_clean(run):
    rows = [*ROWS[:3], ROWS[3] | {"tools": "[{"}, *ROWS[4:6]]
    for command, *flags in (["check"], ["stats"], ["find", "--where", "length < 500"]):
        result = run(command, rows, *flags, "--json")
        assert (result.status, json.loads(result.out)["complete"]) == (1, False)
        assert [each["count"] for each in json.loads(result.out)["left_out"]] == [1]
    assert run("find", rows, "--text", "Row 3:", "--json").json["indices"] == [3]
    (split,) = json.loads(run("stats", rows[3:4], "--max-seq-len", 8, "--json").out)["splits"]
    assert (split["samples"], split["unreadable"]) == (0, 1)


def test_a_report_says_whose_tokens_it_judged():
    report = report_on(ROWS, SMOL)
    assert report.ok and RENDERED in report.notes
    assert report.as_json()["tokenized_by"] == "batchlens"
    assert NOT_RENDERED in report_on(ROWS).notes
    assert "tokenized_by" not in report_on(ROWS).as_json()
    assert any("no chat template" in note for note in report_on(ROWS, GPT2).notes)


def test_a_collator_takes_the_place_of_our_rendering():
    def collate(rows):
        return {"input_ids": [[5, 6, 7] for _ in rows]}

    assert "tokenized_by" not in report_on(ROWS, SMOL, collate=collate).as_json()


def test_a_model_that_is_too_short_for_a_row():
    Path("model").mkdir()
    config = {"model_type": "llama", "vocab_size": 49152, "max_position_embeddings": 80}
    Path("model/config.json").write_text(json.dumps(config))
    longer = [n for n, row in enumerate(ROWS) if length(row["messages"]) > 80]
    assert faults(ROWS, SMOL, model="model") == {"too-long": longer}
    assert "too-long" not in faults(ROWS, SMOL, model="model", max_seq_len=80)


def test_the_cache_depends_on_the_template_and_the_limit(cli):
    hf(SMOL).save_pretrained("tokenizer")
    path = save_lines("raw.jsonl", ROWS)

    def stats(*flags):
        return cli("stats", path, "--tokenizer", "tokenizer", "--json", *flags).json["splits"][0]

    before = stats()["tokens"]
    assert stats("--max-seq-len", 1)["max_seq_len"]["longer"] == len(ROWS)
    template = Path("tokenizer/chat_template.jinja")
    template.write_text("<|im_start|>" + template.read_text())
    assert stats()["tokens"] == before + len(ROWS)


def test_workers_give_the_same_result(run, monkeypatch):
    monkeypatch.setattr("batchlens.scan.raw_split._MAX_STEP_ROWS", 4)
    rows = [*ROWS, {"messages": []}, {"text": "Calm."}, ROWS[0]]
    for command in ("check", "stats"):
        flags = "--max-seq-len", LIMIT, "--no-cache", "--json", "--workers"
        alone, forked = (json.loads(run(command, rows, *flags, n).out) for n in (1, 2))
        assert alone == forked and alone["scanned"] == len(rows)
