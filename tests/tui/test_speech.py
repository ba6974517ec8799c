import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from batchlens.demo.speech import FAULTS, write_tokenizer
from batchlens.loaders.pipeline.code import Code
from batchlens.views.speech_axis import SoundAxis
from tests.support.app import running
from tests.support.data import WHISPER, ours, save_dataset
from tests.support.rules import faults, report_on
from tests.support.speech import collate, recordings, stored_rows

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "tests/speech/parity_version_1.json"
CLIPS, COLLATE = "batchlens.demo.speech:Clips", "batchlens.demo.speech:collate"


@pytest.fixture
def data():
    return save_dataset("data", stored_rows()[1:3], WHISPER)


@pytest.mark.parametrize("size", [(160, 45), (80, 24)])
async def test_a_spectrogram_stands_over_the_transcript(data, size):
    async with running(data, size) as ui:
        pane = ui.pane("text")
        assert pane.index("▀") < pane.index("┴0 s") < pane.index("<|en|>") < pane.index("young")
        assert ui.style("▀").color != ui.style("▀").bgcolor
        assert "3.0 s" in pane
        assert all(lane in ui.pane("timeline") for lane in ("sound", "silence", "27.0 s"))
        assert "32[80,3000]" in ui.pane("tensors") or "64[80,3000]" in ui.pane("tensors")
        await ui.press("t")
        assert "▀" not in ui.pane("text")


async def test_without_colour_it_is_drawn_in_shades(data, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with running(data, (80, 24)) as ui:
        assert set("░▒▓") <= set(ui.pane("text"))
        assert "▀" not in ui.pane("text")


async def test_the_picture_the_text_and_the_timeline_share_the_cursor(data):
    async with running(data) as ui:
        x, y = ui.find("┴2 s")
        await ui.pilot.click(offset=(x, y - 2))
        await ui.settle()
        assert ui.session.shown.axis.step_of(ui.navigator.position) == pytest.approx(200, abs=20)
        assert "▲" in ui.pane("text")
        await ui.click("<|en|>")
        assert ui.navigator.position == 1
        await ui.press("3", "l")
        assert ui.navigator.position > 1


async def test_a_saved_batch_in_bfloat16_with_a_nan():
    batch = collate(stored_rows()[:2])
    batch["input_features"] = batch["input_features"].bfloat16()
    batch["input_features"][1, 7, 3] = torch.nan
    torch.save(batch, "batch.pt")
    async with running("batch.pt", start=1, tokenizer=ours(WHISPER)) as ui:
        assert all(part in ui.pane("text") for part in ("▀", "young man", "⟨ignored ×"))
        assert "1 NaN at [7,3]" in ui.pane("tensors")


async def test_a_waveform_stands_over_its_text_and_takes_every_key():
    clip = recordings("cards")[0]
    rows = [
        {"audio": {"array": samples, "sampling_rate": 16000}, "sentence": clip.text}
        for samples in (clip.samples, np.zeros(2000, np.float32))
    ]
    async with running(save_dataset("raw", rows), (80, 24)) as ui:
        pane = ui.pane("text")
        assert pane.index("█") < pane.index("ten of clubs") < pane.index("16,000 Hz")
        await ui.press(*"2jl3l.+Ljj.,GzzJ2z")
        assert isinstance(ui.session.shown.axis, SoundAxis)
        assert (ui.navigator.index, "█" in ui.pane("text")) == (1, False)


async def test_the_demo_flips_to_its_collator_without_a_false_alarm():
    write_tokenizer(Path("tokenizer"))
    async with running(CLIPS, tokenizer="tokenizer", code=Code(COLLATE, sys.executable)) as ui:
        assert "<|startoftranscript|><|en|><|transcribe|><|0." in ui.pane("text")
        assert "segments" in ui.pane("timeline")
        assert "100% ━━━━━━  The ferry leaves" in ui.pane("samples")
        await ui.press("c")
        assert "Collator: cut the start token, which the model adds" in ui.pane("text")
        assert "▀" in ui.pane("text")


def test_the_demo_has_the_faults_that_were_planted():
    write_tokenizer(Path("tokenizer"))
    planted = {rule: [n for n in FAULTS if FAULTS[n] == rule] for rule in FAULTS.values()}
    planted["double-start"] = [16, 17, 18, 20, 21, 22, 23]
    assert faults(CLIPS, Path("tokenizer"), collate=COLLATE) == planted


def test_the_demo_and_parity_results_need_no_extra():
    blocked = "torch transformers peft onnx onnxruntime jiwer soundfile soxr yaml huggingface_hub"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked.split()}));"
        "import batchlens.tui.screens.browser; from batchlens.cli.main import main;"
        "sys.exit(main(['demo', 'speech']) or main(['check', sys.argv[1]]))"
    )
    out = subprocess.check_output([sys.executable, "-c", script, RESULTS], text=True)
    assert "I ni sɔgɔma" in out


async def test_parity_results_open_on_the_worst_clip_with_a_word_diff():
    async with running(RESULTS) as ui:
        rows = [row[1:-1].split() for row in ui.pane("text").splitlines()]
        assert " ".join(rows[3]) == "reference the ferry leaves the north bank at seven"
        assert " ".join(rows[5]).startswith("ONNX the ~fairy leaves -the north bank at ")
        assert ui.find("-the")[0] == ui.find("the  north")[0]
        assert ui.style("-the").reverse
        assert not ui.style("~fairy").reverse
        assert "ONNX has 3 more errors" in ui.pane("text")
        assert "failed: WER 14.3% in PyTorch, 42.9% in ONNX" in ui.pane("text")
        assert "errors" in ui.pane("samples") and "1→4 ✖ the ferry" in ui.pane("samples")
        assert "no faults found" not in ui.text
        await ui.press("j", *"2jt3l.")
        assert "+you" in ui.pane("text")


async def test_a_word_diff_wraps_and_scrolls_on_a_small_screen():
    async with running(RESULTS, (80, 24)) as ui:
        assert "~fairy" in ui.pane("text") and "~changed  -missing  +added" in ui.pane("text")
        assert "5 fields text, words" in ui.pane("tensors") and "all zero" not in ui.text
        await ui.press("!")
        assert "No findings" not in ui.text
        assert "failed: WER 14.3%" in ui.text and "✖ is a clip where ONNX" in ui.text
        await ui.press("escape", "2", *["pagedown"] * 4)
        assert "resampled from 44,100 Hz" in ui.pane("text")


@pytest.mark.parametrize(
    ("manifest", "text", "clip"),
    [
        ("set/clips.jsonl", '{"audio": "wav/a.wav", "text": "I ni ce"}', "set/wav/a.wav"),
        ("set/clips.jsonl", '{"audio": {"path": "a.flac"}, "text": "I ni ce"}', "set/a.flac"),
        ("set/test.tsv", "path\tsentence\na.mp3\tI ni ce", "set/clips/a.mp3"),
    ],
)
async def test_a_clip_manifest_opens_with_its_waveforms(manifest, text, clip):
    Path(clip).parent.mkdir(parents=True)
    Path(manifest).write_text(text + "\n")
    soundfile.write(clip, np.sin(np.arange(16_000) / 5) * np.linspace(0, 1, 16_000), 8000)
    async with running(manifest) as ui:
        assert ui.session.shown.axis.sound.seconds(ui.session.shown.axis.length) == "2.0 s"
        assert "I ni ce" in ui.pane("text") and "sound" in ui.pane("timeline")
        assert "audio files that the rows name were not opened" in report_on(manifest).notes[-1]
        await ui.press("e")
        assert "audio_file" not in ui.exported[0].read_text()
        Path(clip).unlink()
        await ui.press("r")
        assert "cannot be opened: no such file" in ui.pane("text")
