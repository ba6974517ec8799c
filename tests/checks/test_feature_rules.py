"""Pictures, sound and time series, against the models and processors of transformers."""

import json
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
import transformers
from transformers import image_transforms, image_utils

from batchlens.core.errors import BatchlensError
from tests.support.data import WHISPER, hf
from tests.support.rules import faults, finding, planted, report_on
from tests.support.speech import recordings, stored_rows

HALVES = [0.5] * 3, [0.5] * 3
IMAGENET = image_utils.IMAGENET_DEFAULT_MEAN, image_utils.IMAGENET_DEFAULT_STD
ALL = list(range(12))


def picture(seed, brightest=255):
    return np.random.default_rng(seed).integers(0, brightest + 1, (3, 16, 16), np.uint8)


def processed(pixels, statistics=HALVES, scale=1 / 255):
    """The two steps of an image processor that set the scale."""
    pixels = image_transforms.rescale(pixels, scale)
    return image_transforms.normalize(pixels, *statistics) if statistics else pixels


def pictures(make):
    return [{"pixel_values": make(picture(n)), "labels": n % 3} for n in ALL]


def vit(statistics=HALVES, **settings):
    transformers.ViTConfig().save_pretrained("vit")
    settings |= {"image_mean": statistics[0], "image_std": statistics[1]}
    Path("vit/preprocessor_config.json").write_text(json.dumps(settings))
    return "vit"


def summary(data, **options):
    return finding("feature-scale", data, **options).summary


@pytest.mark.parametrize("statistics", [HALVES, IMAGENET, None])
def test_pictures_that_were_rescaled_twice_or_never(statistics):
    assert faults(pictures(lambda p: processed(p, statistics))) == {}
    twice = pictures(lambda p: processed(p / 255, statistics))
    assert faults(twice) == faults(datasets.Dataset.from_list(twice)) == {"feature-scale": ALL}
    assert "divided by 255 twice" in summary(twice, model=vit())
    never = transformers.default_data_collator(pictures(lambda p: processed(p, statistics, 1)))
    assert summary(never) == "The pictures were not divided by 255."


@pytest.mark.parametrize(
    ("own", "models", "expected"),
    [
        (IMAGENET, HALVES, "are on another scale: the processor of vit gives -1 to 1."),
        (None, HALVES, "are from 0 to 1, and the processor of vit gives -1 to 1."),
        (HALVES, IMAGENET, "are from -1 to 1, and the processor of vit gives -2.12 to 2.64."),
    ],
)
def test_pictures_against_the_models_processor(own, models, expected):
    assert faults(pictures(lambda p: processed(p, models)), model=vit(models)) == {}
    assert summary(pictures(lambda p: processed(p, own)), model="vit") == f"The pictures {expected}"


def test_a_live_model_brings_the_processor_of_its_folder():
    sizes = {"hidden_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1, "image_size": 16}
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(vit())
    model = transformers.ViTModel.from_pretrained("vit")
    assert faults(pictures(processed), model=model) == {}
    assert "gives -1 to 1" in summary(pictures(lambda p: processed(p, None)), model=model)


def test_a_hub_model_of_pictures_needs_no_tokenizer(monkeypatch):
    snapshots = Path("hub/models--acme--vit/snapshots").absolute()
    snapshots.mkdir(parents=True)
    Path(vit()).rename(snapshots / "0")
    monkeypatch.setenv("HF_HUB_CACHE", str(snapshots.parent.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "acme/vit gives" in summary(pictures(lambda p: processed(p, None)), model="acme/vit")
    transformers.BertConfig().save_pretrained(snapshots / "0")
    with pytest.raises(BatchlensError, match="Tokenizer not found"):
        report_on(pictures(processed), model="acme/vit")


def test_pictures_that_only_look_wrong():
    model = vit(IMAGENET)
    for brightest in (0, 1, 4, 20):
        dark = [{"pixel_values": processed(picture(n, brightest), IMAGENET)} for n in ALL]
        assert faults(dark[:1]) == faults(dark[:1], model=model) == {}
    assert faults(dark, model=model) == {}
    assert faults(pictures(lambda p: processed(p // 4 + 90, IMAGENET)), model=model) == {}
    assert faults(pictures(lambda p: np.float32(p > 128))) == {}
    rows = pictures(lambda p: processed(p, IMAGENET))
    assert (
        faults(
            planted(rows, lambda r: r.update(pixel_values=r["pixel_values"] * 3), 1, 5), model=model
        )
        == {}
    )
    assert faults(pictures(np.float32), model=vit(do_rescale=False, do_normalize=False)) == {}


def test_bytes_are_a_fault_only_in_a_batch():
    rows = pictures(np.uint8)
    assert faults(rows) == faults(rows, model=vit()) == {}
    assert faults(transformers.default_data_collator(rows), model="vit") == {"feature-scale": ALL}


@pytest.mark.parametrize(
    "settings", [{"image_std": None}, {"rescale_factor": "x"}, {"offset": True}]
)
def test_a_processor_that_is_not_understood_is_left_out(settings):
    known = {"image_mean": HALVES[0], "image_std": HALVES[1]}
    Path(vit(), "preprocessor_config.json").write_text(json.dumps(known | settings))
    assert faults(pictures(lambda p: processed(p, IMAGENET)), model="vit") == {}


def wav2vec2(normalize):
    """Saved by the processor, as a training script does."""
    Path("vocab.json").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "|": 2, "a": 3}))
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    tokenizer = transformers.Wav2Vec2CTCTokenizer("vocab.json")
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(f"ctc-{normalize}")
    transformers.Wav2Vec2Config().save_pretrained(f"ctc-{normalize}")
    clips = [clip.samples for clip in recordings("librivox")]
    rows = [{"input_values": v} for v in extractor(clips, sampling_rate=16000).input_values]
    return f"ctc-{normalize}", rows, dict(extractor.pad(rows, return_tensors="pt"))


def test_waveforms_against_the_feature_extractor():
    (normalizing, normalized, batch), (plain, raw, raw_batch) = wav2vec2(True), wav2vec2(False)
    for data, model in ((normalized, normalizing), (batch, normalizing), (raw, plain)):
        assert faults(data) == faults(data, model=model) == {}
    assert summary(raw_batch, model=normalizing).startswith("The sound is not normalized")
    assert summary(normalized, model=plain).startswith("The sound is normalized")
    assert "16-bit" in summary([{"input_values": row["input_values"] * 2**15} for row in raw])
    assert faults([{"input_values": np.int16(row["input_values"] * 2**15)} for row in raw]) == {}


def test_whisper_features_of_sound_that_was_not_scaled():
    extract, rows = transformers.WhisperFeatureExtractor(), stored_rows()[:3]
    for peak, found in ((1e-3, {}), (1, {}), (2**15, {"feature-scale": [0, 1, 2]})):
        for row, clip in zip(
            rows := [dict(row) for row in rows], recordings("librivox"), strict=False
        ):
            samples = clip.samples / np.abs(clip.samples).max() * peak
            row["input_features"] = extract(samples, sampling_rate=16000).input_features[0]
        assert faults(rows, hf(WHISPER)) == found


TINY = {"vocab_size": 8, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY |= {"intermediate_size": 8}


def ctc_model(kind):
    """The model, the name of its input, and the shape of one step of that."""
    if kind == "w2v-BERT":
        config = transformers.Wav2Vec2BertConfig(**TINY, add_adapter=True)
        return transformers.Wav2Vec2BertForCTC(config), "input_features", (160,)
    if kind == "Parakeet":
        encoder = {**TINY, "subsampling_conv_channels": 4}
        config = transformers.ParakeetCTCConfig(
            encoder_config=encoder, vocab_size=8, pad_token_id=7
        )
        return transformers.ParakeetForCTC(config), "input_features", (80,)
    adapter = {"add_adapter": kind == "adapter", "num_adapter_layers": 1}
    config = transformers.Wav2Vec2Config(**TINY, **adapter, conv_dim=[4] * 7)
    return transformers.Wav2Vec2ForCTC(config), "input_values", ()


@pytest.mark.parametrize(
    ("kind", "steps"), [("wav2vec2", 320), ("adapter", 640), ("w2v-BERT", 2), ("Parakeet", 8)]
)
def test_the_clips_that_are_too_short_are_those_with_an_infinite_loss(kind, steps):
    model, name, shape = ctc_model(kind)
    random, rows, infinite = np.random.default_rng(0), [], []
    for n in range(24):
        sound = random.normal(size=(random.integers(5 * steps, 10 * steps), *shape))
        rows.append({name: np.float32(sound), "labels": np.append(random.integers(1, 3, 5), 4)})
        with torch.no_grad():
            logits = model.eval()(torch.tensor(rows[-1][name])[None]).logits[0]
        labels = torch.tensor(rows[-1]["labels"])
        if torch.ctc_loss(logits.log_softmax(-1)[:, None], labels, [len(logits)], [6]).isinf():
            infinite.append(n)
    assert 4 < len(infinite) < 20
    assert faults(rows, model=model) == {"audio-too-short": infinite}
    extractor = transformers.SequenceFeatureExtractor((*shape, 1)[0], 16000, 0.0)
    extractor.model_input_names = [name]
    batch = extractor.pad([{name: row[name]} for row in rows], return_tensors="pt")
    batch["labels"] = torch.tensor([[*row["labels"], -100, -100] for row in rows])
    assert faults(dict(batch), model=model) == {"audio-too-short": infinite}


def test_the_frames_come_from_a_saved_config():
    rows = [{"input_values": np.sin(np.arange(3200.0)), "labels": [5, 6, 6, 7, 8, 9, 9, 5]}]
    transformers.Wav2Vec2Config(architectures=["Wav2Vec2ForPreTraining"]).save_pretrained("base")
    note = finding("audio-too-short", rows, model="base").note
    assert note == "it gives 9 frames, and its 8 labels need 10"
    transformers.SpeechT5Config().save_pretrained("decoder")
    assert "audio-too-short" in report_on(rows, model="decoder").skipped


def forecasts(series, early=0, context=16, horizon=6, stride=5):
    return [
        {"past_values": series[t - context : t], "future_values": series[t - early :][:horizon]}
        for t in range(context, len(series) - horizon, stride)
    ]


RANDOM = np.random.default_rng(0)
WALK = RANDOM.normal(size=(200, 3)).cumsum(0, np.float32)
COUNTS = RANDOM.poisson(6, 200)


@pytest.mark.parametrize("series", [WALK, WALK[:, 0], COUNTS], ids=["channels", "one", "counts"])
@pytest.mark.parametrize("early", [1, 4, 6, 15, 16])
def test_a_future_that_starts_inside_its_past(series, early):
    rows = forecasts(series, early)
    for data in (rows, datasets.Dataset.from_list(rows), transformers.default_data_collator(rows)):
        assert faults(data) == {"target-in-input": list(range(len(rows)))}
    found, steps = finding("target-in-input", rows), min(early, 6)
    assert found.summary.startswith(f"The future starts {early} step")
    assert (
        found.note == f"future_values[:{steps}] is past_values[{16 - early}:{16 - early + steps}]"
    )


def test_windows_of_several_lengths_and_with_their_channels_first():
    rows = forecasts(WALK, 2) + forecasts(WALK, 2, context=20)
    assert finding("target-in-input", rows).count == len(rows)
    turned = [{name: values.T for name, values in row.items()} for row in rows]
    assert finding("target-in-input", turned).count == len(rows)


HEALTHY_SERIES = {
    "a walk": WALK,
    "counts": COUNTS,
    "constant": np.full(200, 2.5),
    "periodic": np.tile(WALK[:7, 0], 30),
    "mostly zero": COUNTS * (RANDOM.random(200) < 0.05),
    "filled forward": np.repeat(WALK[:40, 0], 5),
    "on and off": RANDOM.integers(0, 2, 200),
}


@pytest.mark.parametrize("name", HEALTHY_SERIES)
def test_windows_that_do_not_overlap(name):
    rows = forecasts(HEALTHY_SERIES[name])
    assert faults(rows, select=["target-in-input"]) == {}
    assert all(faults([row], select=["target-in-input"]) == {} for row in rows[:8])
