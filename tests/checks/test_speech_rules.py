"""On real speech, through the real processor."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import WhisperConfig, WhisperFeatureExtractor

from tests.support.data import WHISPER, hf, ours, save_dataset, write_code
from tests.support.rules import faults, finding, places, report_on
from tests.support.speech import collate, processor, recordings, stored_rows

START, ENGLISH, TRANSCRIBE, NO_TIMES, END = 50258, 50259, 50359, 50363, 50257


@pytest.fixture
def rows():
    return stored_rows() + stored_rows("cards")


def ids(text):
    return hf(WHISPER)(text, add_special_tokens=False).input_ids


def features(samples, bins=80, **options):
    extractor = WhisperFeatureExtractor(feature_size=bins)
    return extractor(samples, sampling_rate=16000, **options).input_features[0]


@pytest.mark.parametrize("options", [{}, {"tokenizer": WHISPER}, {"model": WHISPER}])
def test_healthy_data_gives_nothing_at_either_stage(rows, options):
    ours(WHISPER)
    assert faults(rows, **options) == {}
    assert faults(save_dataset("data", rows), **options) == {}
    assert faults(collate(rows), **options) == {}


def test_healthy_variants_give_nothing(rows):
    for row, clip in zip(rows, recordings("librivox"), strict=False):
        made = processor()(clip.samples, sampling_rate=16000, return_attention_mask=True)
        row["attention_mask"] = made.attention_mask[0]
        timed = ids(f"<|0.00|> {clip.text}<|2.50|><|2.50|> again<|2.90|>")
        row["labels"] = [START, ENGLISH, TRANSCRIBE, *timed, END]
    rows[0]["labels"] = ids("<|startofprev|> said before") + rows[0]["labels"]
    rows[1]["labels"] = [START, *ids("<|nocaptions|>"), END]
    assert faults(rows[:5], WHISPER, model=WHISPER) == {}


@pytest.mark.parametrize(
    ("token", "found"), [("decoder_start", {}), ("bos", {"double-start": [*range(10)]})]
)
def test_double_start_after_a_collator_that_tests_for_the_wrong_token(rows, token, found):
    write_code(f"""
        from transformers import WhisperConfig, WhisperProcessor

        def collate(rows):
            processor = WhisperProcessor.from_pretrained("{WHISPER}")
            features = [{{"input_features": row["input_features"]}} for row in rows]
            batch = processor.feature_extractor.pad(features, return_tensors="pt")
            stored = [{{"input_ids": row["labels"]}} for row in rows]
            ids = processor.tokenizer.pad(stored, return_tensors="pt")
            labels = ids.input_ids.masked_fill(ids.attention_mask == 0, -100)
            start = WhisperConfig.from_pretrained("{WHISPER}").{token}_token_id
            batch["labels"] = labels[:, 1:] if (labels[:, 0] == start).all() else labels
            return batch
    """)
    assert faults(save_dataset("data", rows, WHISPER), collate="lens.py:collate") == found


@pytest.mark.parametrize("tokenizer", [WHISPER, None])
def test_double_start_in_a_saved_batch(rows, tokenizer):
    batch = collate(rows[:2], cut=False)
    assert faults(batch, tokenizer) == {"double-start": [0, 1]}
    assert places(finding("double-start", batch, tokenizer))[0] == (0, "labels", 0)
    ready = {**collate(rows[:2]), "decoder_input_ids": batch["labels"][:, :-1].clamp(min=0)}
    assert faults(ready, tokenizer) == {}
    shifted = torch.nn.functional.pad(batch["labels"][:, :-1].clamp(min=0), (1, 0), value=START)
    assert faults({**batch, "decoder_input_ids": shifted}, tokenizer) == {"double-start": [0, 1]}


def test_prefix_missing(rows):
    rows[2]["labels"] = hf(WHISPER)("no language was set").input_ids
    rows[4]["labels"][1] = hf(WHISPER).convert_tokens_to_ids("<|bm|>")
    del rows[6]["labels"][2]
    assert faults(rows, WHISPER) == faults(collate(rows), WHISPER) == {"prefix-missing": [2, 4, 6]}
    assert "no language or task token" in finding("prefix-missing", rows, WHISPER).message


def test_prefix_missing_leaves_a_masked_prefix_and_english_only_models_alone(rows):
    batch = collate(rows)
    batch["labels"][:, :3] = -100
    assert faults(batch, WHISPER) == {}
    # The English-only vocabulary is one token shorter, and has the same marks after it.
    hf(WHISPER).save_pretrained("english")
    saved = json.loads((file := Path("english/tokenizer.json")).read_text())
    marks = {token["content"] for token in saved["added_tokens"]}
    vocabulary = saved["model"]["vocab"].items()
    saved["model"]["vocab"] = {t: n for t, n in vocabulary if n < END - 1 and t not in marks}
    for token in saved["added_tokens"]:
        token["id"] -= 1
    file.write_text(json.dumps(saved))
    for row in rows:
        row["labels"] = [START - 1, NO_TIMES - 1, *row["labels"][4:-1], END - 1]
    report = report_on(rows, Path("english"))
    assert report.ok
    assert report.skipped["prefix-missing"] == "the model is English-only"


def test_mel_shape(rows):
    samples = recordings("cards")[0].samples
    wide = [
        {**row, "input_features": features(c.samples, 128)}
        for row, c in zip(rows, recordings("librivox"), strict=False)
    ]
    assert faults(wide) == faults(wide, WHISPER) == {}
    assert faults(wide, model=WHISPER) == {"mel-shape": [0, 1, 2, 3, 4]}
    message = finding("mel-shape", wide, model=WHISPER).message
    assert f"float32[128,3000], and {WHISPER} takes [80,3000]" in message
    WhisperConfig.from_pretrained(WHISPER, num_mel_bins=128).save_pretrained("v3")
    assert faults(wide, WHISPER, model="v3") == {}
    rows[3] = wide[3]
    assert faults(rows) == faults(rows, WHISPER) == {"mel-shape": [3]}
    rows[5]["input_features"] = features(samples, padding="longest")
    rows[7]["input_features"] = rows[7]["input_features"].T.copy()
    assert sorted(faults(save_dataset("data", rows), WHISPER)["mel-shape"]) == [3, 5, 7]


def test_mel_shape_leaves_other_models_features_alone(rows):
    for length, row in zip(range(98, 198, 10), rows, strict=True):
        row["input_features"] = row["input_features"][:, :length].T.copy()
    assert faults(rows) == {}


@pytest.mark.parametrize("tokenizer", [WHISPER, None])
def test_silent_audio(rows, tokenizer):
    rows[1]["input_features"] = rows[2]["input_features"] = features(np.zeros(48000))
    rows[2]["labels"] = processor().tokenizer("").input_ids
    rows[3]["input_features"] = features(recordings("cards")[0].samples[4000:4800] / 100)
    assert faults(rows, tokenizer) == faults(collate(rows), tokenizer) == {"silent-audio": [1]}


@pytest.mark.parametrize("options", [{"tokenizer": WHISPER}, {"model": WHISPER}])
def test_labels_may_have_448_tokens(rows, options):
    words = ids(" ".join(map(str, range(600))))
    for row, length in ((rows[1], 449), (rows[2], 448)):
        row["labels"] = [START, ENGLISH, TRANSCRIBE, NO_TIMES, *words[: length - 5], END]
    assert faults(rows, **options) == {"too-long": [1]}
    assert places(finding("too-long", rows, **options)) == [(1, "labels", 448)]
