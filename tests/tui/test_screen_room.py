"""What the screen gives its room to, and the help for the data at hand."""

import pytest

from tests.support.app import running
from tests.support.data import BERT, SMOL, hf, save_lines
from tests.support.rules import causal, chat, dialogue, texts

SYSTEM = "You are a careful assistant. " + " ".join(texts(8)[4:])


def classified(fields):
    row = {**hf(BERT)("A fine film."), "label": 1} | {f"note_{n}": n for n in range(fields)}
    return save_lines("data.jsonl", [row, row | {"label": 0}])


async def test_a_solid_timeline_and_a_short_text_give_their_rows_to_tensors():
    async with running(classified(7), (80, 24), tokenizer=BERT) as ui:
        assert "▆" not in ui.text and "3 Timeline" in ui.text
        assert "a fine film" in ui.pane("text") and "note_6" in ui.pane("tensors")
        await ui.press("3")
        assert "input" in ui.pane("timeline")


def pair(joined):
    def ids(text):
        return hf(SMOL).encode(text)

    prompt = ids(f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\nWhich harbour?")
    prompt += ids("<|im_end|>\n<|im_start|>assistant\n")
    start = " ".join(texts(4))
    sides = {"chosen": "Lisbon", "rejected": "Nowhere"}
    sides = {side: ids(f"{start}{word}. {start}<|im_end|>") for side, word in sides.items()}
    if not joined:
        return {"prompt_ids": prompt} | {f"{side}_ids": each for side, each in sides.items()}
    rows = {side: causal(prompt + each, len(prompt)) for side, each in sides.items()}
    return {f"{side}_{name}": row[name] for side, row in rows.items() for name in row}


@pytest.mark.parametrize("joined", [False, True])
async def test_a_pair_shows_where_its_answers_part(joined):
    async with running(save_lines("data.jsonl", [pair(joined)]), (80, 24), tokenizer=SMOL) as ui:
        text = ui.pane("text")
        assert "Lisbon" in text and "Nowhere" in text and "careful" not in text
        assert joined or "Which harbour?" in text
        await ui.press("2")
        assert "careful" in ui.pane("text")


async def test_a_raw_pair_shows_both_answers_below_its_notice():
    row = {"prompt": [{"role": "user", "content": "Which harbour?"}]}
    for side, word in {"chosen": "Lisbon", "rejected": "Nowhere"}.items():
        row[side] = [{"role": "assistant", "content": f"{word}. {SYSTEM}"}]
    async with running(save_lines("data.jsonl", [row]), (80, 24), tokenizer=SMOL) as ui:
        assert "Lisbon" in ui.pane("text") and "Nowhere" in ui.pane("text")


async def test_the_dot_goes_from_turn_to_turn():
    row = chat(dialogue(1))
    turns = [at for at, token in enumerate(row["input_ids"]) if token == 1]
    async with running(save_lines("data.jsonl", [row]), tokenizer=SMOL) as ui:
        await ui.press("2")
        for key, turn in zip("....,", (1, 2, 3, 0, 3), strict=True):
            await ui.press(key)
            assert ui.navigator.position == turns[turn]


async def test_the_help_starts_with_moving_and_has_only_keys_that_apply(sft):
    async with running(sft, (160, 120)) as ui:
        await ui.press("?")
        places = [ui.text.index(title) for title in ("Move", "Find and sort", "The app", "Marks")]
        assert places == sorted(places) and "Next split" in ui.text
        for absent in ("or collated", "databases", "by time", "another dataset", "--model"):
            assert absent not in ui.text


def test_piped_show_marks_the_trained_spans(cli):
    save_lines("data.jsonl", [chat([("user", "Hi"), ("assistant", "Hello."), ("user", "Bye")])])
    out = cli("show", "data.jsonl", "--tokenizer", SMOL).out
    assert "«Hello.<|im_end|>»↵" in out and out.count("«") == 1


async def test_a_table_is_not_said_to_lack_a_tokenizer():
    async with running(save_lines("table.jsonl", [{"age": 31.5, "height": 1.8}])) as ui:
        assert "tokeniz" not in ui.text.splitlines()[0]
    async with running(save_lines("texts.jsonl", [{"text": "A fine film."}])) as ui:
        assert "no tokenizer · not tokenized" in ui.text.splitlines()[0]
