"""`check`, `stats` and `find` on raw rows, against what transformers makes of them."""

import json
from pathlib import Path

import pytest

from batchlens.checks.report import NOT_RENDERED
from batchlens.core.reading.raw_text import RENDERED
from batchlens.pretrained.tokenizer_search import load_tokenizer
from tests.support.chats import ANSWER, FOLLOW_UP, QUESTION, TEMPLATES, WRONG, small_tokenizer, turn
from tests.support.data import GPT2, SMOL, T5, hf, save_lines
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


def test_check_names_the_rows_that_a_limit_would_cut():
    findings = report_on(ROWS, SMOL, max_seq_len=LIMIT).findings
    assert [finding.rule for finding in findings] == ["truncated"] * 2
    assert tuple([place.index for place in f.where] for f in findings) == expected_cuts()
    first = findings[0].where[0]
    ids = hf(SMOL).apply_chat_template(ROWS[first.index]["messages"])["input_ids"]
    assert findings[0].excerpt.marked == hf(SMOL).decode(ids[LIMIT])
    assert report_on(ROWS, SMOL).skipped["truncated"] == "needs --max-seq-len"
    # Only a question that nothing answers is lost.
    unanswered = [{"messages": [QUESTION, ANSWER, turn("user", "And why not?")]}]
    assert faults(unanswered, SMOL, max_seq_len=length([QUESTION, ANSWER])) == {}


def test_a_pair_that_a_limit_leaves_equal_is_reported_once():
    def pair(start):
        sides = (
            [turn("assistant", f"{start} {word}, as the chart says.")] for word in ("Yes", "No")
        )
        return {"prompt": [QUESTION], **dict(zip(("chosen", "rejected"), sides, strict=True))}

    rows, limit = [pair("Well."), pair("Let me think about it.")], length([QUESTION], True) + 4
    assert faults(rows, SMOL) == {}
    assert faults(rows, SMOL, max_seq_len=limit) == {"pair-without-signal": [1], "truncated": [0]}


def test_faults_of_the_text_that_only_its_tokens_show():
    def answering(text):
        return [*ROWS[:4], {"messages": [QUESTION, turn("assistant", text)]}]

    assert faults(answering("Yes.<|im_end|>"), SMOL) == {"repeated-stop": [4]}
    assert faults(answering("ha " * 400), SMOL, notes=True) == {"repetition": [4]}
    assert faults([{"text": "Calm."}, {"text": "日本 {語} 日本 {語}"}], T5) == {
        "unknown-tokens": [1]
    }
    assert faults([{"text": "Calm."}, {"text": "<|im_start|>" * 2}], SMOL) == {"double-bos": [1]}


def test_a_template_whose_end_of_turn_does_not_stop_generation():
    hf(SMOL).save_pretrained("base")
    config = json.loads(Path("base/tokenizer_config.json").read_text())
    Path("base/tokenizer_config.json").write_text(
        json.dumps(config | {"eos_token": "<|endoftext|>"})
    )
    Path("base/generation_config.json").write_text(json.dumps({"eos_token_id": 0}))
    assert set(faults(ROWS, load_tokenizer("base"))) == {"stop-mismatch"}


def test_cut_off_rollouts_are_not_told_to_append_a_stop_token():
    rows = [{"prompt": [QUESTION], "completion": f"It is {n}", "advantage": 0.5} for n in range(9)]
    assert faults(rows, SMOL) == {}


@pytest.mark.slow
def test_healthy_chats_raise_nothing_under_any_stock_template():
    chats = [{"messages": [*row["messages"], *FOLLOW_UP]} for row in ROWS[:3]]
    pairs = [
        {"prompt": r["messages"][:1], "chosen": [ANSWER], "rejected": [WRONG]} for r in ROWS[:3]
    ]
    rendered, stock = 0, [file for file in TEMPLATES if not file.stem.endswith("_training")]
    for file in stock:
        theirs, ours = small_tokenizer(file.read_text(encoding="utf-8"))
        try:
            assert "Row 0" in theirs.apply_chat_template(chats[0]["messages"], tokenize=False)
        except Exception:  # It takes only content in parts.
            continue
        rendered += 1
        assert faults(pairs + chats, ours, max_seq_len=8192) == {}, file.name
    assert rendered > len(stock) / 2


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
