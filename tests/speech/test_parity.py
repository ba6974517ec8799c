import json
import shutil
from pathlib import Path

import jiwer
import numpy as np
import onnx
import pytest
import soundfile
import soxr

import batchlens
from batchlens.speech.export import assembly
from tests.support.data import save_dataset, save_lines
from tests.support.speech import TAUGHT, recordings, stored_rows

RESULTS = "models/onnx/bambara/parity.json"


@pytest.fixture
def parity(models, cli):
    def run(rows, *words):
        data = save_lines("clips.jsonl", rows) if isinstance(rows, list) else rows
        return cli("onnx", "parity", "--data", data, "--languages", "bambara", *words)

    return run


def listed(clips):
    return [{"audio": str(clip.path), "text": clip.text} for clip in clips]


def results():
    content = json.loads(Path(RESULTS).read_text())
    return content["_batchlens_parity"], content["clips"]


def test_a_sound_export_passes_and_its_wer_is_jiwers(parity, report):
    result = parity(listed(recordings("librivox")[1:3]))
    assert result.status == 0
    run, clips = results()
    references = [clip["reference"] for clip in clips]
    hypotheses = [clip["onnx"]["words"] for clip in clips]
    assert (
        run["wer"]["onnx"]
        == run["wer"]["pytorch"]
        == pytest.approx(100 * jiwer.wer(references, hypotheses))
    )
    assert run["cer"]["onnx"] == pytest.approx(100 * jiwer.cer(references, hypotheses))
    assert 0 < run["logit_difference"] < 1e-3
    assert "22 words. Identical tokens in 2 of 2 clips." in result.out
    assert "One word is worth 4.55 points, more than the tolerance" in result.out
    assert report("bambara")["validated"]
    assert report("bambara")["export"]["language_token"] == "<|en|>"
    assert "mismatches" not in run


def test_an_adapter_that_was_saved_over_since_the_export_is_named(parity):
    shutil.copy("adapters/fula/fula/adapter_model.safetensors", "adapters/bambara")
    result = parity(listed(recordings("cards")[:1]))
    message = "The files of the adapter adapters/bambara have changed since the model was exported."
    assert message in result.out and "batchlens onnx export --languages bambara" in result.out
    assert message in results()[0]["mismatches"]


def test_figures_against_another_adapter_do_not_validate_the_export(parity, report):
    config = Path("adapters/bambara/adapter_config.json")
    settings = json.loads(config.read_text())
    config.write_text(json.dumps(settings | {"lora_alpha": settings["lora_alpha"] + 0.001}))
    result = parity(listed(recordings("cards")[:1]))
    assert "WER +0.00 points" in result.out
    assert (result.status, report("bambara")["status"]) == (2, "incomplete")


def test_the_gate_fails_on_a_model_that_is_worse_and_leads_to_the_clip(parity, report):
    """The encoder's weights are rounded to a few levels, as a careless quantiser would."""
    path = Path("models/onnx/bambara/onnx/encoder_model.onnx")
    model = onnx.load(path)
    for weight in model.graph.initializer:
        if len(weight.dims) == 2 and 1536 in weight.dims:
            values = onnx.numpy_helper.to_array(weight)
            step = np.abs(values).max() / 6
            weight.raw_data = (np.round(values / step) * step).astype(np.float32).tobytes()
    path.unlink()
    assembly.save(model, path)
    # A model that has lost its way may talk on to the limit, which would take long.
    config = Path("models/onnx/bambara/config.json")
    settings = json.loads(config.read_text()) | {"max_target_positions": 40}
    config.unlink()
    config.write_text(json.dumps(settings))
    result = parity(listed(recordings("librivox")[1::3]))
    run, _ = results()
    assert (result.status, run["verdict"], report("bambara")["validated"]) == (1, "failed", False)
    assert run["wer"]["onnx"] > run["wer"]["pytorch"] + 2
    assert f"batchlens {RESULTS}" in result.out
    clips = batchlens.open(RESULTS)
    assert clips[0]["extra_errors"] >= max(clips[1]["extra_errors"], 1)


def test_audio_of_any_rate_channels_and_length_is_transcribed_whole(parity):
    clip = recordings("librivox")[1]
    resampled = soxr.resample(clip.samples, 16000, 44100)
    soundfile.write("stereo.flac", np.stack([0 * resampled, resampled], 1), 44100)
    soundfile.write(
        "long.wav", np.concatenate([clip.samples, np.zeros(26 * 16000), clip.samples]), 16000
    )
    rows = [
        {"audio": "stereo.flac", "text": clip.text},
        {"audio": "long.wav", "text": f"{clip.text} " * 2},
    ]
    result = parity(rows)
    run, _ = results()
    assert (result.status, run["words"], run["wer"]["onnx"]) == (0, 24, 0)
    assert "stereo.flac (line 1): resampled from 44,100 Hz" in result.out
    assert "stereo.flac (line 1): mixed down to mono" in result.out
    assert "long.wav (line 2): over 30 s, so transcribed in parts" in result.out


def test_no_clip_is_left_out_without_a_word(parity, report):
    card, reading = recordings("cards")[0], recordings("librivox")[1]
    Path("noise.wav").write_text("not audio")
    soundfile.write("empty.wav", np.zeros(0), 16000)
    rows = [*listed([reading]), {"audio": str(card.path), "text": " "}]
    rows += [{"audio": name, "text": "a"} for name in ("noise.wav", "gone.wav", "empty.wav")]
    rows += [{"audio": "mute.wav"}, {"audio": "other.wav", "text": "a", "language": "ff"}]
    result = parity(rows)
    run, _ = results()
    assert (result.status, run["verdict"]) == (2, "incomplete")
    assert report("bambara")["validated"] is False
    assert run["wer"]["onnx"] == 25  # The two words heard in the card, against the reading's eight.
    assert run["left_out"] == [
        "noise.wav (line 3) is damaged, or is not WAV, FLAC, Ogg or MP3 audio.",
        "gone.wav (line 4) cannot be opened: no such file or directory.",
        "empty.wav (line 5) holds no sound.",
        "mute.wav (line 6) has no text.",
    ]
    assert all(line in result.out for line in run["left_out"])
    assert "(line 2): empty transcript" in result.out
    assert "Skipped 1 clip of another language: 1 ff" in result.out


def test_each_language_gets_its_own_clips_and_a_detected_token(models, cli):
    path = recordings("cards")[0].path
    lines = [f"{path};{TAUGHT['bambara']};bm", f"{path};{TAUGHT['fula']};Fula"]
    Path("clips.csv").write_text("\n".join(["audio;text;language", *lines]))
    bambara, fula = cli("onnx", "parity", "--data", "clips.csv", "--json").json["languages"]
    assert [each["parity"]["clips"] for each in (bambara, fula)] == [1, 1]
    assert bambara["parity"]["wer"]["onnx"] == 0
    assert fula["parity"]["identical_clips"] == 1
    assert "the one that PyTorch detected" in fula["notes"][-1]


def test_stored_features_and_labels_serve_as_data(parity):
    good = stored_rows()[1]
    short = {**good, "input_features": good["input_features"][:, :100]}
    result = parity(save_dataset("data", {"test": [good, short]}), "--split", "test")
    run, (clip,) = results()
    assert (clip["name"], clip["text"]) == ("test #0", recordings("librivox")[1].text)
    assert run["wer"]["onnx"] == 0
    assert "test #1 has features of float32[80,100], and the model takes [80, 3000]" in result.out


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "?"}, "Every transcript is empty"),
        ({"audio": "gone.wav"}, "No clip could be read.\n  gone.wav (line 1) cannot be opened"),
        ({"language": "wolof"}, "clips.jsonl has no clip in bambara"),
    ],
)
def test_data_that_gives_no_wer_is_no_pass(parity, report, row, message):
    result = parity([listed(recordings("cards"))[0] | row])
    assert (result.status, message in result.out) == (2, True), result.out
    assert not report("bambara")["validated"]


def test_a_missing_or_damaged_model_is_named(parity):
    rows = listed(recordings("cards"))
    assert (
        "batchlens onnx export --out elsewhere --languages bambara"
        in parity(rows, "--out", "elsewhere").out
    )
    path = Path("models/onnx/bambara/onnx/encoder_model.onnx")
    path.unlink()
    path.write_bytes(b"cut short")
    result = parity(rows)
    assert (result.status, f"Cannot load {path}" in result.out) == (2, True)
