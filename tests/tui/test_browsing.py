import json
import os
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
import transformers
from textual import events

from batchlens.pretrained.tokenizer_file import FastTokenizer
from tests.support.app import running
from tests.support.data import (
    BERT,
    GPT2,
    SENTENCES,
    SMOL,
    T5,
    chat_row,
    chat_rows,
    hf,
    numbered_rows,
    save_dataset,
    save_lines,
)

TITLES = ("1 Samples", "2 Input / Target", "3 Timeline", "4 Tensors")


async def test_the_screen_at_80x24(sft):
    async with running(sft, (80, 24), title="sft") as ui:
        await ui.press("j", "space", "j")
        assert ui.text + "\n" == Path(__file__).with_name("screen_80x24.txt").read_text()


async def test_moving(sft):
    async with running(sft, start=20) as ui:
        for key, index in [
            *[("j", 21), ("up", 20), ("]", 24), ("[", 16), ("end", 49), ("j", 49), ("]", 49)],
            *[("[", 40), ("pageup", 1), ("home", 0), ("k", 0), ("[", 0), ("2", 0), ("J", 1)],
        ]:
            await ui.press(key)
            assert f"Answer {index}." in ui.pane("text"), key


async def test_go_to(sft):
    async with running(sft) as ui:
        await ui.press(":")
        await ui.enter("50")
        assert "Indices run from 0 to 49" in ui.text
        await ui.enter("[/x]")
        assert "'[/x]' is not an index" in ui.text
        await ui.enter("37")
        assert "Answer 37." in ui.pane("text")


async def test_a_far_index_is_reached_while_counting_goes_on():
    path = save_lines("a.jsonl", numbered_rows(60_000))
    async with running(path, start=59_000) as ui:
        assert "59000 5 6 7" in ui.pane("text")
        assert "60,000 samples" in ui.text
    async with running(path, start=60_000) as ui:
        assert ui.notices == ["Index 60000 is out of range. Indices run from 0 to 59999."]
        assert "#0" in ui.pane("text")


async def test_the_start_index_applies_to_the_dataset_that_is_then_chosen():
    save_dataset("d/a", numbered_rows(9)), save_dataset("d/b", numbered_rows(9))
    async with running("d", start=7) as ui:
        await ui.press("enter")
        assert "7 5 6 7" in ui.pane("text")


async def test_an_export_that_fails_as_the_app_closes_is_handed_back():
    async with running(numbered_rows(2), folder="/proc/none") as ui:
        ui.session.notices.warn("Not exported. is how this other notice happens to start.")
        ui.session.exporter.export()
        (notice,) = ui.session.close()
    assert notice.text.startswith("Not exported. Cannot write /proc/none")


async def test_a_trillion_samples_cost_one_screenful():
    class Huge:
        def __len__(self):
            return 10**12

        def __getitem__(self, index):
            seen.add(index)
            return {"input_ids": [index % 1000, 7]}

    seen = set()
    async with running(Huge()) as ui:
        await ui.press("end")
        assert "▸999999999999" in ui.pane("samples")
    assert len(seen) < 100


async def test_splits_keep_their_own_place_and_selection(sft):
    async with running(sft) as ui:
        await ui.press("j", "space", "s")
        assert "test (2 of 2 splits) · 10 samples" in ui.text
        assert "Answer 50." in ui.pane("text")
        assert "selected" not in ui.text
        await ui.press("s")
        assert "Answer 1." in ui.pane("text")
        assert "1 selected" in ui.text


async def test_an_empty_split_does_not_close_the_screen():
    async with running({"train": numbered_rows(2), "test": []}) as ui:
        await ui.press("s", "j", "end", "space", "]", "2", "j", "t", "4", "b", "enter", "e")
        assert "This split is empty" in ui.text
        assert ui.notices == ["There is nothing to export."]


async def test_the_loss_mask_is_drawn_in_colour_and_in_the_gutter(sft):
    async with running(sft) as ui:
        lines = ui.pane("text").splitlines()
        assert [line[3:12] for line in lines if "▌" in line] == ["Answer 0.", "north.<|i"]
        assert ui.style("Answer 0.").color != ui.style("You are").color
        assert ui.style("north.<|im_end|>", 8).reverse
        assert not ui.style("Face<|im_end|>", 8).reverse


async def test_float_weights_shade_the_text():
    row = {
        "input_ids": hf(GPT2)("zero one two three")["input_ids"],
        "loss_weights": [0, 0.1, 0.5, 1.0],
    }
    async with running([row], tokenizer=GPT2) as ui:
        assert len({ui.style("▌ zero one two three", x).color for x in (2, 7, 11, 15)}) == 4


async def test_a_long_input_leaves_its_target_in_view():
    rows = [dict(hf(T5)(" ".join(SENTENCES * 3), text_target="the gist"))]
    async with running(rows, (80, 24), tokenizer=T5) as ui:
        assert "The lighthouse" in ui.pane("text")
        assert "▌ the gist</s>" in ui.pane("text")


async def test_packed_documents():
    rows = [{"input_ids": hf(GPT2)(text)["input_ids"]} for text in SENTENCES[:3]]
    async with running(transformers.DataCollatorWithFlattening()(rows), tokenizer=GPT2) as ui:
        assert "document 3 of 3" in ui.pane("text")
        assert ui.pane("timeline").count("┣") == 3


async def test_text_and_timeline_share_one_cursor(sft):
    ids = chat_rows(1)[0]["input_ids"]
    user = ids.index(1, 1)
    async with running(sft) as ui:
        await ui.press("3", "j", ".")
        assert f"position {user} · id 1 · <|im_start|> · not trained" in ui.pane("text")
        assert ui.style("<|im_start|>user").reverse
        before = ui.pane("timeline").splitlines()[1].index("│", 1)
        await ui.press("2", "l", "l")
        assert ui.pane("timeline").splitlines()[1].index("│", 1) > before
        await ui.press("t")
        assert [str(user + 2), "198", "Ċ", "-100", "1"] in [
            line.strip("│┃").split() for line in ui.pane("text").splitlines()
        ]


async def test_a_long_sample_is_decoded_only_where_it_is_looked_at(monkeypatch):
    ids = np.resize(hf(SMOL)(" ".join(SENTENCES) + " 日本語\n")["input_ids"], 131_072)
    ids[-1] = hf(SMOL)(" zebra")["input_ids"][0]
    decoded, original = [], FastTokenizer._decode
    monkeypatch.setattr(
        FastTokenizer, "_decode", lambda s, t, k: (decoded.extend(t), original(s, t, k))[1]
    )
    async with running([{"input_ids": ids, "labels": ids}], tokenizer=SMOL) as ui:
        await ui.press("2", "pagedown", "pagedown", "end")
        assert "position 131071" in ui.pane("text")
        assert hf(SMOL).decode(ids[-1:]) in ui.pane("text")
        assert "\ufffd" not in ui.text.replace(hf(SMOL).decode(ids[-4:]), "")
        await ui.press("3", "+", "+")
        assert "98,304-131,071 of 131,072" in ui.pane("timeline")
        await ui.press("H")
        assert "90,112-122,879" in ui.pane("timeline")
    assert len(decoded) < 20_000


async def test_tensors_for_the_sample_and_the_batch_and_their_values():
    mel = torch.arange(2 * 3 * 40).reshape(2, 3, 40) / 8
    mel[1, 2, 0] = torch.nan
    batch = {"input_ids": torch.ones(2, 4).long(), "mel": mel, "id": ["[b]", "c"]}
    async with running(batch) as ui:
        await ui.press("4", "j")
        assert "float32[3,40]" in ui.pane("tensors")
        await ui.press("b")
        assert "1 NaN at [1,2,0]" in ui.pane("tensors")
        await ui.press("enter", "j", "l")
        assert "[0,1,1] = 5.125" in ui.text
        await ui.press("end", "m")
        assert "[1,2,39] = 29.875" in ui.text
        assert "1,2  !█" in ui.text
        await ui.press("escape", "j", "enter")
        assert "0: '[b]'" in ui.text


async def test_zoom(sft):
    async with running(sft, (80, 24)) as ui:
        for number, title in enumerate(TITLES, 1):
            await ui.press(str(number), "z")
            assert [t for t in TITLES if t in ui.text] == [title]
            assert ui.app.focused.size == (80, 22)
            await ui.press("z")
        await ui.press("z", "tab")
        assert [t for t in TITLES if t in ui.text] == [TITLES[0]]
        await ui.press("j", "escape")
        assert all(title in ui.text for title in TITLES)
        assert "Answer 1." in ui.pane("text")


async def test_mouse(sft):
    async with running(sft) as ui:
        await ui.click("Question 6?")
        assert "Answer 6." in ui.pane("text")
        await ui.click("committee")
        assert "Ġcommittee · trained" in ui.pane("text")
        x, y = ui.find("3 Timeline")
        await ui.pilot.click(offset=(x + 10, y + 1))
        await ui.settle()
        assert ui.navigator.position == 0
        await ui.click("Select")
        assert "1 selected" in ui.text
        await ui.pilot._post_mouse_events([events.MouseScrollDown], offset=(10, 10))
        await ui.settle()
        assert ("Question 2?" in ui.pane("samples"), ui.navigator.index) == (False, 6)


async def test_help_and_palette(sft):
    async with running(sft, (160, 110)) as ui:
        await ui.press("?")
        assert "Export the current batch" in ui.text and "Padding that is trained" in ui.text
        assert "Next span or event in this lane" in ui.text
        await ui.press("escape")
        before = ui.style("You are").bgcolor
        for command in ("Theme: light", "Next split"):
            await ui.press("ctrl+p")
            await ui.pilot.press(*command)
            await ui.until(lambda command=command: ui.text.count(command) == 2)
            await ui.press("enter")
        assert ui.style("You are").bgcolor != before
        assert "test (2 of 2 splits)" in ui.text


def exports(ui):
    return [json.loads(path.read_text())["sample_indices"] for path in ui.exported]


async def test_e_exports_the_window_or_the_selection_and_replaces_nothing(sft):
    async with running(sft, start=11, folder="out") as ui:
        await ui.press("e", "e", "end", "e", "space", "home", "space", "e")
        assert exports(ui) == [[*range(8, 16)], [*range(8, 16)], [48, 49], [0, 49]]
        assert ui.notices[0] == f"Exported 8 samples to {Path.cwd()}/out/batch-train-8-15.json"
    assert len(list(Path("out").iterdir())) == 4


async def test_e_exports_a_saved_batch_whole():
    async with running({"input_ids": torch.ones(12, 3).long()}) as ui:
        await ui.press("e")
        assert exports(ui) == [[*range(12)]]


async def test_an_unwritable_folder_and_then_a_choice_of_path(sft):
    async with running(sft, folder="/proc/none", batch_size=2) as ui:
        await ui.press("e")
        assert ui.notices[0].startswith(
            "Not exported. Cannot write /proc/none/batch-train-0-1.json"
        )
        await ui.press("E", "up")
        assert "batch-train-0-1.pt" in ui.text
        await ui.enter("[b]")
    assert [row["labels"].tolist() for row in torch.load("[b].pt")] == [
        r["labels"] for r in chat_rows(2)
    ]


async def test_choosing_a_tokenizer_is_remembered():
    save_dataset("data", chat_rows(3))
    hf(SMOL).save_pretrained("runs/exp/checkpoint-9")
    async with running("data") as ui:
        assert "No tokenizer, so these are ids. Press T" in ui.pane("text")
        await ui.press("j", "T")
        await ui.enter("./nowhere")
        assert "./nowhere does not exist" in ui.pane("text")
        await ui.press("T")
        assert "runs/exp/checkpoint-9" in ui.text
        await ui.enter("exp/check")
        assert "Answer 1." in ui.pane("text")
        await ui.press("r")
        assert "Answer 1." in ui.pane("text")
    async with running("data") as ui:
        assert "exp/checkpoint-9 · causal" in ui.text


async def test_a_tokenizer_that_cannot_be_found_leaves_the_ids_on_screen():
    os.environ["HF_HUB_OFFLINE"] = "1"
    async with running(numbered_rows(2), tokenizer="nobody/nothing") as ui:
        assert "Tokenizer not found: nobody/nothing" in ui.pane("text")
        assert "0 5 6 7" in ui.pane("text")


async def test_failures_are_drawn_in_their_pane_and_r_tries_again():
    async with running("a.jsonl") as ui:
        assert "a.jsonl does not exist" in ui.pane("text")
        await ui.press(*"jesT:Et", "space", "end", "]", "y")
        Path("a.jsonl").write_text('{"input_ids": [1]}\nnope\n{"input_ids": [77]}\n')
        await ui.press("r", "j")
        assert "Sample 1 cannot be read" in ui.pane("text")
        assert "✖ cannot be read" in ui.pane("samples")
        await ui.press("j")
        assert "77" in ui.pane("text")


async def test_a_file_that_is_rewritten_while_open():
    torch.save({"input_ids": torch.arange(3000).reshape(300, 10)}, "a.pt")
    async with running("a.pt") as ui:
        torch.save({"input_ids": torch.full((2, 1), 77)}, "a.pt")
        await ui.press("end")
        assert "has changed since it was opened" in ui.pane("text")
        await ui.press("r")
        assert "#1 · 1 token" in ui.pane("text")


async def test_data_is_shown_as_text():
    text = "[/INST] [CLS] [bold]x \x1b[2J \x9b \u202e 日本語 👨‍👩‍👧"
    row = {**chat_row(text, "ok"), "[/red]\x1b": text}
    path = Path("[/b]\x1b.json".replace("/", ""))
    path.write_text(json.dumps({"train": [row], "[/i]\x1b": [row]}))
    async with running(path, tokenizer=SMOL) as ui:
        assert "[/INST] [CLS] [bold]x ⟨ESC⟩[2J ⟨U+009B⟩ ⟨U+202E⟩ 日本語 👨‍👩‍👧" in ui.pane("text")
        for key in ("s", "e", "t", "E", "escape", "4", "end", "enter"):
            await ui.press(key)
            assert not {"\x1b", "\x9b", "\u202e"} & set(ui.text)
            assert {strip.cell_length for strip in ui.strips} == {160}
        assert "[/red]⟨ESC⟩ · str" in ui.text


async def test_copy(sft):
    async with running(sft) as ui:
        await ui.press("y")
        assert ui.app.clipboard == hf(SMOL).decode(chat_rows(1)[0]["input_ids"])


ODD_ROWS = [
    {"input_ids": [], "labels": []},
    {"input_ids": [5], "labels": [5, 6, 7], "attention_mask": [0]},
    {"input_ids": [2] * 3000, "labels": [-100] * 3000, "position_ids": [0] * 3000},
    {"input_ids": [10**9, -5, 198, 198, 17097], "labels": None, "loss_mask": [float("nan")] * 5},
    {"input_ids": "text", "e": np.empty((0, 3)), "r": [[1.0], []], "c": np.ones(2, "c8"), "d": {}},
    {},
]


@pytest.mark.parametrize("kind", ["chat", "odd", "seq2seq", "pairs", "shifted", "text"])
async def test_random_keys_and_sizes(kind):
    ids = hf(BERT)(SENTENCES)["input_ids"]
    rows = {
        "chat": chat_rows(20),
        "odd": ODD_ROWS + chat_rows(2),
        "seq2seq": [{"input_ids": row * 90, "labels": [*row[:4], -100]} for row in ids] + ODD_ROWS,
        "pairs": [{"prompt_ids": [], "chosen_ids": row, "rejected_ids": row[:1]} for row in ids]
        + ODD_ROWS,
        "shifted": [{"input_ids": row[:-1], "labels": row[1:]} for row in ids] + ODD_ROWS,
        "text": [{"text": sentence * 40} for sentence in SENTENCES] + ODD_ROWS,
    }[kind]
    random = Random(kind)
    keys = [*"jkhlJJJKKtzbm1234HL[]+-.,0", "space", "enter", "escape", "tab"]
    keys += ["end", "home", "pagedown", "pageup"]
    async with running(rows, (80, 24), tokenizer=SMOL, skip_special=kind == "chat") as ui:
        for step in range(200):
            if step % 40 == 39:
                await ui.pilot.resize_terminal(random.randint(12, 120), random.randint(4, 40))
            elif step % 10 == 9:
                await ui.pilot.click(offset=tuple(random.randrange(n - 1) for n in ui.app.size))
            await ui.press(random.choice(keys))
            assert ui.session.shown.error is None
            assert {strip.cell_length for strip in ui.strips} == {ui.app.size.width}
