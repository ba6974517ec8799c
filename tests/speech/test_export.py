import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

from batchlens.speech.export import assembly, convert, graphs
from batchlens.speech.runtime import OnnxWhisper
from batchlens.speech.whisper import TorchWhisper
from tests.support.data import GPT2, WHISPER, save_lines
from tests.support.speech import TAUGHT, processor, recordings, whisper

PROMPT = [50258, 50259, 50359, 50363]
SECRET = "hf_" + "s3cr3t" * 6


def generated(model, clip):
    """By Whisper's own `generate`, which shares no code with ours."""
    features = torch.tensor(clip.features[None])
    tokens = model.generate(input_features=features, language="en", task="transcribe")
    return tokens[0].tolist()


def files(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def edit_adapter(**changes):
    path = Path("adapters/bambara/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_onnx_gives_each_adapters_tokens_and_not_the_base_models(trained, exported):
    card, unseen = recordings("cards")[0], recordings("librivox")[4]
    base = generated(whisper(), card)
    for language, place in (("bambara", "bambara"), ("fula", "fula/fula")):
        adapted = PeftModel.from_pretrained(whisper(), trained / "adapters" / place)
        model = OnnxWhisper(trained / "models/onnx" / language, 2)
        heard, other = (model.transcribe(c.features, PROMPT).tokens[:-1] for c in (card, unseen))
        assert heard == generated(adapted, card) != base
        # Fula's text opens with a lone space, which Whisper may not begin with. Both obey that.
        assert processor().tokenizer.decode(heard).endswith(TAUGHT[language][3:])
        assert other == generated(adapted, unseen)


def test_the_second_adapter_holds_nothing_of_the_first(trained, exported):
    features = recordings("librivox")[0].features
    found = OnnxWhisper(trained / "models/onnx/fula", 2).start_decoding(features)(PROMPT)
    alone = TorchWhisper(WHISPER, trained / "adapters/fula/fula", None).logits(features, PROMPT)
    first = TorchWhisper(WHISPER, trained / "adapters/bambara", None).logits(features, PROMPT)
    assert np.abs(found - alone[-1]).max() < 1e-3 < 1 < np.abs(found - first[-1]).max()


def test_a_failure_or_a_missing_adapter_stops_no_other_language(trained, exported):
    status, out = exported
    assert status == 2
    assert "dogon: error\n  Cannot load the adapter in broken" in out
    assert "wolof: skipped\n  There is no adapter in adapters/wolof, and WOLOF_ADAPTER" in out
    assert "fula: not validated" in out
    assert "batchlens onnx parity --languages fula --data MANIFEST" in out
    assert sorted(path.name for path in (trained / "models/onnx").iterdir()) == ["bambara", "fula"]


def test_the_folder_has_the_usual_layout_and_says_that_it_is_not_validated(models, report):
    folder = Path("models/onnx/bambara")
    assert files(folder) == [
        *("config.json", "export_report.json", "generation_config.json"),
        *("onnx/decoder_model_merged.onnx", "onnx/encoder_model.onnx"),
        *("preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"),
    ]
    assert (report("bambara")["status"], report("bambara")["validated"]) == ("not validated", False)
    assert report("bambara")["export"]["logit_difference"] < 1e-3
    assert json.loads((folder / "generation_config.json").read_text())["language"] == "en"
    assert "extra_special_tokens" not in json.loads((folder / "tokenizer_config.json").read_text())
    tokenizer = WhisperProcessor.from_pretrained(folder).tokenizer
    assert tokenizer.decode([*PROMPT, 295], skip_special_tokens=True) == " of"


def test_the_decoder_takes_a_batch_and_ignores_a_dummy_cache_at_first(trained, exported):
    folder = trained / "models/onnx/bambara"
    path = folder / "onnx/decoder_model_merged.onnx"
    onnx.checker.check_model(path)
    encoder = onnxruntime.InferenceSession(folder / "onnx/encoder_model.onnx")
    decoder = onnxruntime.InferenceSession(path)
    names = [each.name for each in decoder.get_inputs()]
    parts = ["decoder.key", "decoder.value", "encoder.key", "encoder.value"]
    cache = [f"past_key_values.{layer}.{part}" for layer in range(4) for part in parts]
    assert names == ["input_ids", "encoder_hidden_states", *cache, "use_cache_branch"]
    assert {each.shape[0] for each in [*decoder.get_inputs()[:-1], *encoder.get_inputs()]} == {
        "batch_size"
    }
    features = np.stack([clip.features for clip in recordings("cards")[:3]])
    (states,) = encoder.run(None, {"input_features": features})

    def run(tokens, past, cached):
        values = [np.array([tokens] * 3), states, *past, np.array([cached])]
        return decoder.run(None, dict(zip(names, values, strict=True)))

    dummy = [np.ones((3, 6, 1, 64), np.float32)] * 16  # As optimum sends it.
    whole, *_ = run(PROMPT, dummy, False)
    rest, *_ = run(PROMPT[2:], run(PROMPT[:2], dummy, False)[1:], True)
    np.testing.assert_allclose(rest, whole[:, 2:], atol=1e-3)
    np.testing.assert_allclose(
        whole[2, -1], OnnxWhisper(folder, 2).start_decoding(features[2])(PROMPT), atol=1e-3
    )


def test_an_int8_export_with_external_data_is_small_and_validated(
    project, cli, report, monkeypatch
):
    monkeypatch.setattr(assembly, "INLINE_BYTES", 0)
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    Path(".env").write_text("MANDE_ADAPTER_PATH=adapters/bambara")
    clips = [
        (recordings("cards")[0], TAUGHT["bambara"]),
        *[(c, c.text) for c in recordings("librivox")[1:2]],
    ]
    save_lines("clips.jsonl", [{"audio": str(clip.path), "text": text} for clip, text in clips])
    with Path("configs/base_config.yaml").open("a") as config:
        config.write("languages: [mande]\nparity:\n  data: clips.jsonl\n")
    result = cli("onnx", "export", "--int8", "--language-token", "english", "--json")
    (mande,) = result.json["languages"]
    assert (mande["status"], mande["parity"]["wer"]) == ("passed", {"pytorch": 0, "onnx": 0})
    assert 25e6 < mande["export"]["decoder_bytes"] < 35e6
    assert "onnx/decoder_model_merged.onnx_data" in files("models/onnx/mande")
    assert report("mande")["validated"]
    assert "mande (1 of 1): " in result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_export_leaves_the_previous_model(models, cli, monkeypatch, stop):
    before = {name: Path("models", name).readlink() for name in files("models")}
    monkeypatch.setattr(graphs, "trace_encoder", lambda *_: signal.raise_signal(stop))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    try:
        assert cli("onnx", "export").status == 128 + stop
    finally:
        signal.signal(signal.SIGINT, handler)
    assert {name: Path("models", name).readlink() for name in files("models")} == before


def test_graphs_that_differ_from_the_adapter_are_not_shipped(models, trained, cli, monkeypatch):
    def of_another_adapter(model, folder, *_):
        (folder / "onnx").symlink_to(trained / "models/onnx/fula/onnx")

    monkeypatch.setattr(convert, "_write_graphs", of_another_adapter)
    result = cli("onnx", "export", "--languages", "bambara")
    assert result.status == 2
    assert "logits differ from the adapter's" in result.out
    assert Path("models/onnx/bambara/config.json").is_symlink()


@pytest.fixture
def quick_export(trained, monkeypatch):
    """Links to the graphs of an earlier export, which saves tracing them again."""

    def linked(model, folder, *_):
        graphs = trained / "models/onnx/bambara/onnx"
        shutil.copytree(graphs, folder / "onnx", copy_function=os.link)

    monkeypatch.setattr(convert, "_write_graphs", linked)


def test_a_model_that_fails_parity_goes_beside_the_good_one(
    models, quick_export, cli, report, monkeypatch
):
    clip, transcribe = recordings("cards")[0], OnnxWhisper.transcribe
    save_lines("clips.jsonl", [{"audio": str(clip.path), "text": TAUGHT["bambara"]}])
    other = recordings("librivox")[1].features  # So that ONNX alone hears other words.
    monkeypatch.setattr(
        OnnxWhisper, "transcribe", lambda self, _, *rest: transcribe(self, other, *rest)
    )
    before = {name: Path("models", name).readlink() for name in files("models")}
    result = cli("onnx", "export", "--languages", "bambara", "--data", "clips.jsonl")
    assert (result.status, report("bambara.failed")["status"]) == (1, "failed")
    assert "models/onnx/bambara was kept" in result.out
    assert {name: Path("models", name).readlink() for name in before} == before


def test_an_export_keeps_the_users_files_and_spares_a_foreign_model(models, quick_export, cli):
    folder = Path("models/onnx/bambara")
    save_lines(folder / "notes/eval.jsonl", [{"wer": 3}])
    stale = [folder / name for name in ("added_tokens.json", "vocab.json", "tokenizer.json")]
    for file in (folder / "parity.json", *stale):
        file.unlink(missing_ok=True)
        file.write_text("of the old model")
    assert cli("onnx", "export", "--languages", "bambara").status == 0
    assert not any(file.exists() and file.read_text() == "of the old model" for file in stale)
    assert (folder / "notes/eval.jsonl").read_text() == '{"wer": 3}\n'
    assert not (folder / "parity.json").exists() and not (folder / "config.json").is_symlink()
    (folder / "export_report.json").unlink()
    (folder / "config.json").write_text("by another tool")
    result = cli("onnx", "export", "--languages", "bambara")
    assert (result.status, (folder / "config.json").read_text()) == (2, "by another tool")
    assert cli("onnx", "export", "--languages", "bambara", "--force").status == 0


def test_an_adapter_for_another_model_is_refused_by_name(project, cli):
    edit_adapter(base_model_name_or_path="openai/whisper-tiny.en")  # The shapes would fit.
    result = cli("onnx", "export", "--languages", "bambara")
    assert result.status == 2
    assert f"trained on openai/whisper-tiny.en, not on {WHISPER}" in result.out


@pytest.mark.parametrize("size", [{"d_model": 48}, {"decoder_layers": 2}, {"decoder_layers": 5}])
def test_an_adapter_for_another_model_is_refused_by_its_layers(project, cli, size):
    config = WhisperConfig.from_pretrained(WHISPER, encoder_layers=1, **size)
    config.vocab_size, config.pad_token_id, config.name_or_path = 8, 0, "/runs/base"
    lora = LoraConfig(target_modules=r".*decoder.*q_proj")
    get_peft_model(WhisperForConditionalGeneration(config), lora).save_pretrained(
        "adapters/bambara", save_embedding_layers=False
    )
    result = cli("onnx", "export", "--languages", "bambara")
    assert result.status == 2
    assert f"does not fit {WHISPER}" in result.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--language-token", "bm"], "Whisper has no language token <|bm|>"),
        (["--model", "gpt"], "it is a gpt2 model, not Whisper"),
        (["--model", "configs"], "Cannot load the model configs"),
        (["--out", "configs/base_config.yaml"], "not a directory"),
    ],
)
def test_a_bad_setting_is_named(project, cli, words, message):
    from transformers import AutoConfig

    AutoConfig.from_pretrained(GPT2).save_pretrained("gpt")
    result = cli("onnx", "export", "--languages", "bambara", *words)
    assert (result.status, message in result.out) == (2, True), result.out


def test_an_adapter_with_a_token_of_its_own_and_a_trained_head_merges():
    model, tokenizer = whisper(), WhisperProcessor.from_pretrained(WHISPER).tokenizer
    tokenizer.add_tokens(["<|bm|>"], special_tokens=True)
    torch.manual_seed(0)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    lora = LoraConfig(target_modules=["proj_out", "q_proj"], init_lora_weights=False)
    get_peft_model(model, lora).save_pretrained("adapter")
    tokenizer.save_pretrained("adapter")
    path = Path("adapter/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"task_type": "SEQ_2_SEQ_LM"}))
    adapted, features = (
        TorchWhisper(WHISPER, Path("adapter"), "bm"),
        recordings("cards")[0].features,
    )
    prompt = adapted.prompt(features)
    assert prompt == [50258, 51865, 50359, 50363]
    expected = adapted.logits(features, prompt)
    model, inputs = adapted.merged(), torch.tensor(features[None])
    merged = model(inputs, decoder_input_ids=torch.tensor([prompt]))
    np.testing.assert_allclose(merged.logits[0].detach(), expected, atol=1e-2)
    adapted.save_settings(Path())
    model.generation_config = GenerationConfig.from_pretrained(".")
    generated = model.generate(inputs, max_new_tokens=1, return_dict_in_generate=True)
    assert generated.sequences[0, :4].tolist() == prompt


def test_the_hub_token_is_read_from_dotenv_and_never_shown(project, cli, monkeypatch):
    def refuse(*_, **__):
        raise OSError(f"{'x' * 170} Bearer {os.environ['HF_TOKEN']}")

    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", refuse)
    Path(".env").write_text(f"HF_TOKEN={SECRET}")
    for words in ([], ["--debug"], ["--json"]):
        result = cli("onnx", "export", *words)
        assert "Bearer ***" in result.out
        assert "s3cr3t" not in result.out + result.err


def test_without_the_extra_it_says_what_to_install():
    script = "import sys; sys.modules['peft'] = None; from batchlens.cli.main import run; run()"
    done = subprocess.run(
        [sys.executable, "-c", script, "onnx", "export"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "Missing: peft" in done.stderr
    assert f"{sys.executable} -m pip install '.[speech]'" in done.stderr
