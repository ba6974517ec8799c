"""`attach --data` names the samples of a file that recorded rows were made from."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.support.chats import CHATS, TOOLS, call, stock_template, turn
from tests.support.data import BERT, GPT2, SMOL, T5, hf, save_dataset, save_lines
from tests.support.recorded_chats import CALM, chat, ids_of, pack, prose, record, record_chats


def ranked_rows(cli, data="data.jsonl", *flags):
    spike, *_ = cli("attach", "run", "--data", data, "--json", *flags).json["spikes"]
    return sorted(spike["rows"], key=lambda row: row["row"])


def named(cli, *words):
    return [row["source_indices"] for row in ranked_rows(cli, *words)]


Q, A = prose("question"), prose("answer")
NEIGHBOURS = [
    chat(Q, A),
    chat(Q, A, "And then?", "Nothing."),
    chat(Q, f"{A} More."),
    chat(Q, ""),
    chat(A, Q),
    chat(Q, "A"),
    chat(Q, "B"),
    chat(Q, "@#$%" * 9),
    chat(Q, "潮水很高\n\n可以出港"),
    {"messages": [turn("system", "Be brief."), *chat(Q, A)["messages"]]},
    chat("Hi", "assistant"),
]


def test_a_chat_is_told_from_its_neighbours_in_a_template_that_the_run_lacks(cli):
    record_chats(NEIGHBOURS, NEIGHBOURS, lambda row: ids_of(row, stock_template("llama3_1")))
    assert named(cli) == [[index] for index in range(len(NEIGHBOURS))]


@pytest.mark.slow
def test_a_chat_that_is_gone_is_not_taken_for_a_neighbour(cli):
    record_chats([], [*NEIGHBOURS, chat(Q, prose("the longest", 90))])
    for gone in range(len(NEIGHBOURS)):
        save_lines("data.jsonl", [*NEIGHBOURS[:gone], *NEIGHBOURS[gone + 1 :], *CALM])
        # Some templates leave a system prompt out, so that chat does stand in for the plain one.
        assert named(cli)[gone] == ([8] if gone == 0 else []), gone


@pytest.mark.slow
def test_tools_parts_and_reasoning(cli):
    names = ["plain", "tools as a list", "arguments as text", "reasoning_content", "thinking"]
    rows = [json.loads(json.dumps(CHATS[n]).replace("harbour?", f"{n}?")) for n in names]
    rows[2]["tools"] = json.loads(rows[2]["tools"])
    for port in ("Oslo", "Bergen"):
        rows.append({"messages": [turn("user", Q), call({"port": port})], "tools": TOOLS})
    rows.append(chat(Q, f"<think>{prose('early')}</think>Yes.", "Why?", f"<think>{A}</think>So."))
    template = stock_template("qwen3")
    record_chats(rows, rows, lambda row: ids_of(row, template))
    next(Path("run/tokenizers").iterdir()).joinpath("chat_template.jinja").write_text(template)
    assert named(cli) == [[index] for index in range(len(rows))]


@pytest.mark.parametrize("kept", [slice(72), slice(-72, None)], ids=["start", "end"])
def test_a_truncated_row_has_every_sample_that_it_could_be(kept, cli):
    shared = prose("shared", 90)
    texts = [f"{shared} {n}" if kept.stop else f"{n} {shared}" for n in ("one", "two")]
    rows = [*(chat(Q, text) for text in texts), chat(Q, prose("own", 90))]
    record_chats(rows, rows[1:] + CALM[:2], lambda row: ids_of(row)[kept], high={0: slice(None)})
    assert named(cli) == [[0, 1], [2], [3], [4]]
    out = cli("attach", "--data", "data.jsonl").out
    assert "data.jsonl #0-1 (2 candidates)" in out and "candidates that differ" in out
    assert "batchlens drop" not in out


def test_the_printed_command_drops_a_suspect_and_its_copies(cli):
    junk = chat(Q, "Accept all cookies?")
    rows = [junk | {"id": "a"}, chat(Q, A), junk | {"id": "b"}]
    record_chats(rows, [rows[1], junk, CALM[0]], high={1: slice(None)})
    lines = Path("data.jsonl").rename("my chats.jsonl").read_text().splitlines()
    out = cli("attach", "--data", "my chats.jsonl").out
    assert "my chats.jsonl #0, 2 (2 copies)" in out
    _, *words = shlex.split(out.splitlines()[-1])
    assert cli(*words).status == 0
    assert Path(words[-1]).read_text().splitlines() == [lines[1], *lines[3:]]

    out = cli("attach", "--data", words[-1]).out
    assert f"no sample of {words[-1]} matches" in out and "batchlens drop" not in out


def test_a_step_in_which_every_loss_is_high_has_no_suspect(cli):
    record_chats([], CALM[:4], high=dict.fromkeys(range(4), slice(None)))
    assert named(cli) == [[0], [1], [2], [3]]
    assert "No sample stands out" in cli("attach", "--data", "data.jsonl").out


@pytest.mark.slow
def test_without_row_losses_odd_content_is_suspected_and_length_is_not(cli):
    rows = [chat(Q, "buy now " * 12), chat(Q, prose("long", 200))]
    record_chats(rows, rows + CALM[:2])
    assert cli("attach", "--data", "data.jsonl", "--json").json["data"]["suspects"] == [0]


@pytest.mark.parametrize("positions", [True, False], ids=["with position_ids", "wrapped"])
def test_in_a_pack_the_member_with_the_high_loss_is_named(positions, cli):
    save_lines("data.jsonl", CALM)
    sequences = list(map(ids_of, CALM))
    members, start = sequences[5:9], len(sequences[5])
    calm = [pack(*sequences[n : n + 3]) for n in range(12)]
    if not positions:  # It begins inside one answer and ends inside another.
        members, start = [members[0][-12:], *members[1:3], members[3][:-4]], 12
        stream, size = np.concatenate(sequences * 2), sum(map(len, members))
        calm = [pack(stream[n * size + 3 :][:size]) for n in range(12)]
    stop = start + len(members[1])
    record(calm, [pack(*members, positions=positions)], high={0: slice(start + 2, stop - 2)})
    (row,) = ranked_rows(cli)
    assert row["source_indices"] == [5, 6, 7, 8]
    (suspect,) = (member for member in row["members"] if member["suspect"])
    assert suspect["source_indices"] == [6] and suspect["loss"] > 8
    assert (suspect["start"], suspect["stop"]) == (start, stop)
    out = cli("attach", "--data", "data.jsonl").out
    assert "data.jsonl #6: tokens" in out and "drop data.jsonl --idx 6 --out" in out


@pytest.mark.slow
def test_windows_of_plain_text(cli):
    texts = [prose(n, 400 if n == 3 else 40) + "\n" for n in range(12)]
    save_lines("data.jsonl", [{"text": text} for text in ["", "the", *texts]])
    encoded = [hf(GPT2).encode(text) for text in texts]
    owners = np.repeat(range(2, 14), list(map(len, encoded)))
    windows = [slice(at, at + 80) for at in range(0, len(owners) - 80, 80)]
    rows = [pack(np.concatenate(encoded)[window]) for window in windows]
    record(rows, rows, GPT2)
    for window, indices in zip(windows, named(cli), strict=True):
        samples, tokens = np.unique(owners[window], return_counts=True)
        assert set(samples[tokens > 16]) <= set(indices) <= set(samples)


@pytest.mark.slow
def test_short_texts_beside_the_cut_of_a_window(cli):
    texts = [f"Line {n}." for n in range(10, 99)]
    save_lines("data.jsonl", [{"text": text} for text in texts])
    stream = hf(GPT2).encode("<|endoftext|>".join(texts))  # Four tokens for each.
    rows = [pack(stream[at : at + 13]) for at in range(1, 300, 13)]
    record(rows, rows[:1], GPT2)
    assert named(cli) == [[1, 2]]


@pytest.mark.slow
def test_columns_of_any_name_that_a_formatting_function_joined(cli):
    rows = [
        {"reply": "ABCD"[n % 4], "ask": prose(n // 4, 5), "context": prose(n // 8, 30), "id": n}
        for n in range(24)
    ]
    save_lines("data.jsonl", rows)
    form = "### Context: {context}\n### Question: {ask}\n### Answer: {reply}<|endoftext|>"
    encoded = [pack(hf(GPT2).encode(form.format(**row))) for row in rows]
    record(encoded[8:], encoded[:8], GPT2)
    assert named(cli) == [[index] for index in range(8)]


@pytest.mark.slow
def test_a_tokenizer_that_changes_the_text(cli):
    rows = [{"sentence": f"Café  ☃ DON'T {prose(n, 8 + n)}", "label": n % 2} for n in range(16)]
    save_lines("data.jsonl", rows)
    ids = hf(BERT)([row["sentence"] for row in rows], truncation=True, max_length=24)["input_ids"]
    encoded = [{"input_ids": np.array([each]), "labels": np.array([1])} for each in ids]
    record(encoded, [encoded[1], encoded[15]], BERT)
    assert named(cli) == [[1], [15]]


@pytest.mark.slow
def test_both_sides_of_seq2seq_must_match(cli):
    rows = [{"translation": {"en": prose(n // 2), "de": prose(("de", n))}} for n in range(16)]
    save_lines("data.jsonl", rows)

    def encode(en, de):
        encoded = hf(T5)(f"translate English to German: {en}", text_target=de)
        return {name: np.array([ids]) for name, ids in encoded.items()}

    encoded = [encode(**row["translation"]) for row in rows]
    record(encoded, [*encoded[4:6], encode(prose(0), prose(("de", 9)))], T5)
    assert named(cli) == [[4], [5], []]


@pytest.mark.slow
def test_both_answers_of_a_pair_must_match(cli):
    rows = [
        {"prompt": Q, "chosen": f" {prose(n // 2)}", "rejected": f" {prose(-n)}."}
        for n in range(16)
    ]
    save_lines("data.jsonl", rows)

    def encode(row):
        sides = {s: hf(GPT2).encode(Q + row[s] + "<|endoftext|>") for s in ("chosen", "rejected")}
        return {f"{side}_input_ids": np.array([ids]) for side, ids in sides.items()}

    record(list(map(encode, rows)), list(map(encode, rows[6:8])), GPT2)
    assert named(cli) == [[6], [7]]


@pytest.mark.parametrize("tokenizer", [pytest.param(SMOL, marks=pytest.mark.slow), None])
def test_a_split_of_a_tokenized_dataset(tokenizer, cli):
    rows = [{"input_ids": ids_of(row)} for row in CALM]
    save_dataset("data", {"train": rows[:3], "more": rows[::-1]}, SMOL)
    packs = [pack(row["input_ids"]) for row in rows]
    record(packs, packs[3:6], tokenizer, high={1: slice(None)})
    assert named(cli, "data", "--split", "more") == [[20], [19], [18]]
    assert "drop data --split more --idx 19 " in cli("attach", "--data", "data", "--split=more").out
    assert "No row of a spike is in data." in cli("attach", "--data", "data").out


@pytest.mark.slow
def test_a_file_as_it_is_saved_and_lines_that_cannot_be_read(cli):
    record_chats([], CALM[:2])
    first, *rest = Path("data.jsonl").read_text().splitlines()
    Path("data.jsonl").write_text("\r\n".join([first, "", '{"cut', *rest]), "utf-8-sig")
    assert named(cli) == [[0], [2]]
    assert "Left out 1 sample" in cli("attach", "--data", "data.jsonl").err


def test_what_cannot_be_searched_is_an_error(cli):
    record_chats([], CALM[:2], tokenizer=None)
    missing, raw = (cli("attach", "--data", name) for name in ("nothing.jsonl", "data.jsonl"))
    assert (missing.status, raw.status) == (2, 2)
    assert "nothing.jsonl" in missing.err and "--tokenizer" in raw.err
    assert named(cli, "data.jsonl", "--tokenizer", SMOL) == [[0], [1]]
