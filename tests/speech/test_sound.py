import numpy as np
import pytest

from batchlens.views.speech_axis import speech_axis
from batchlens.views.tensor_stats import sample_stats
from tests.support.data import WHISPER, hf, readings
from tests.support.speech import processor, recordings

TONE = np.sin(np.arange(16000) * 2 * np.pi * 300 / 16000).astype(np.float32)


def axis_of(row, tokenizer=None):
    return speech_axis(readings([row], tokenizer)[0])


def spans(axis, name):
    (lane,) = (lane for lane in axis.lanes if lane.name == name)
    return np.stack([lane.starts, lane.stops], 1) / 100


def mel(samples, **options):
    return processor()(samples, sampling_rate=16000, **options)


def test_lanes_of_real_speech_with_a_pause_and_timestamps():
    speech = recordings("librivox")[1].samples
    seconds = len(speech) / 16000
    text = "<|startofprev|><|9.00|> a<|startoftranscript|><|0.00|> one<|3.00|><|5.00|> two<|8.00|>"
    labels = hf(WHISPER)(text, add_special_tokens=False).input_ids
    features = mel(np.concatenate([speech, np.zeros(32000), speech])).input_features
    axis = axis_of({"input_features": features, "labels": labels}, WHISPER)
    assert spans(axis, "padding")[0] == pytest.approx([2 * seconds + 2, 30], abs=0.05)
    assert any(a <= seconds and b >= seconds + 2 for a, b in spans(axis, "silence"))
    assert np.diff(spans(axis, "sound")).sum() > seconds
    assert spans(axis, "segments").tolist() == [[0, 3], [5, 8]]
    assert axis.step_of(len(labels) - 3) == 500


def test_an_attention_mask_says_where_the_padding_starts():
    made = mel(np.append(TONE, np.zeros(16000)), return_attention_mask=True)
    row = {"input_features": made.input_features[0], "labels": [5, 6]}
    assert axis_of(row).sound.end == pytest.approx(100, abs=3)
    assert axis_of({**row, "attention_mask": made.attention_mask[0]}).sound.end == 200


def test_low_tones_are_drawn_low_either_way_round_and_padding_is_not_in_the_stats():
    features = mel(TONE).input_features[0]
    for stored in (features, features.T):
        (reading,) = readings([{"input_features": stored, "labels": [5, 6]}])
        assert speech_axis(reading).sound.shades(8, 10)[:, 5].argmax() >= 6
        assert sample_stats(reading)[0].notes[-1].text.startswith("2,89")


@pytest.mark.parametrize(
    ("row", "rate", "frames"),
    [
        ({"input_values": TONE, "labels": [5, 6]}, 16000, 100),
        ({"audio": {"array": TONE, "sampling_rate": 8000}, "text": "a"}, 8000, 200),
        ({"waveform": np.stack([TONE, TONE]), "sample_rate": 32000}, 32000, 50),
    ],
)
def test_waveforms(row, rate, frames):
    sound = axis_of(row).sound
    assert (sound.rate, sound.end) == (rate, frames)
    assert sound.outline(4, 10).all()


def test_a_wav_file_inside_a_row():
    clip = recordings("cards")[0]
    sound = axis_of({"audio": {"bytes": clip.path.read_bytes(), "path": "a.wav"}}).sound
    assert sound.frames == -(-len(clip.samples) // 160)
    assert sound.values.max() == pytest.approx(clip.samples.max())


@pytest.mark.parametrize(
    "row",
    [
        {"pixel_values": np.ones((128, 1176), np.float32), "labels": [5, 6]},
        {"input_features": np.ones(20, np.float32), "labels": 1},
        {"input_features": np.ones((24, 7), np.float32), "labels": 1},
        {"audio": {"bytes": b"ID3 and so on"}},
        {"audio": "a.wav"},
    ],
)
def test_what_is_no_audio_is_not_drawn_as_audio(row):
    assert axis_of(row) is None
