"""A seq2seq sample has two lengths wherever it is measured."""

import pytest

from tests.support.app import running
from tests.support.data import T5, save_lines


def row(source, target):
    return {"input_ids": [*range(600, 599 + source), 1], "labels": [*range(900, 899 + target), 1]}


SIZES = [(40 + n % 30, min(4 + n % 25, 16)) for n in range(100)]
ROWS = [row(*sizes) for sizes in SIZES]


def test_stats_show_the_targets_that_pile_up(cli):
    save_lines("a.jsonl", ROWS)
    (split,) = cli("stats", "a.jsonl", "--json").json["splits"]
    inputs, targets = split["length"], split["target_length"]
    assert (inputs["min"], inputs["max"], inputs["piles_up"]) == (40, 69, False)
    assert (targets["min"], targets["max"], targets["piles_up"]) == (4, 16, True)
    assert (split["at_longest_share"], split["target_at_longest_share"]) == (0.03, 0.52)
    assert split["tokens"] == sum(map(sum, SIZES))
    assert split["trained_share"]["tenths"][9] == 100
    text = cli("stats", "a.jsonl").out
    assert "52% of the targets pile up at 16 tokens" in text and " 16 52 █" in text
    assert "3% of the inputs are as long as the longest" in text


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("target_length == 16", lambda source, target: target == 16),
        ("length == 41", lambda source, target: source == 41),
        ("input_length > 10 * target_length", lambda source, target: source > 10 * target),
        ("trained == 1", lambda source, target: True),
    ],
)
def test_find_by_either_length(cli, where, wanted):
    save_lines("a.jsonl", ROWS)
    found = cli("find", "a.jsonl", "--where", where, "--json").json["indices"]
    assert found == [n for n, sizes in enumerate(SIZES) if wanted(*sizes)]


def test_a_stored_length_column_keeps_its_name(cli):
    save_lines("a.jsonl", [{**each, "input_length": n / 2} for n, each in enumerate(ROWS)])
    result = cli("find", "a.jsonl", "--where", "input_length == 1.5")
    assert result.out == "3\n" and "batchlens's own" not in result.err


def test_causal_samples_have_no_target_length(cli):
    save_lines("a.jsonl", [{**each, "labels": each["input_ids"]} for each in ROWS])
    result = cli("find", "a.jsonl", "--where", "target_length > 3")
    assert result.status == 2 and "not seq2seq" in result.err


def test_show_counts_each_side_without_its_padding(cli):
    save_lines("a.jsonl", [{**each, "labels": [*each["labels"], -100]} for each in ROWS])
    first = cli("show", "a.jsonl", "--json").json["samples"][0]
    assert (first["input_tokens"], first["target_tokens"]) == (40, 4)
    assert "input 40, labels 5; without padding 40 and 4" in cli("show", "a.jsonl").out


async def test_the_app_shows_both_lengths_and_no_share():
    async with running(ROWS[:4], tokenizer=T5) as ui:
        heading, first = (line.split() for line in ui.pane("samples").splitlines()[1:3])
        assert " ".join(heading).strip("│┃ ") == "# in out" and {"40", "4"} <= set(first)
        assert "%" not in ui.pane("samples")
        assert "40 tokens in, 4 out" in ui.pane("text")
