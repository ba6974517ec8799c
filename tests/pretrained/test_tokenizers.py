import json
import os
import shutil
import socket
from pathlib import Path

import pytest

import batchlens
from batchlens import BatchlensError
from batchlens.pretrained import hub
from batchlens.pretrained.tokenizer_search import (
    candidates,
    is_ready,
    load_tokenizer,
    remember_tokenizer,
)
from tests.support.data import BERT, GPT2, SMOL, T5, WHISPER, hf, save_lines

HELLO = [{"input_ids": [15496, 995]}]


@pytest.fixture
def no_network(monkeypatch):
    hf(GPT2), hf(T5)
    monkeypatch.setattr(hub, "fetch", lambda *_: pytest.fail("It went to the network."))


def decoded(source, **options):
    return batchlens.open(source, **options).describe(0)["input"]


@pytest.mark.parametrize("place", ["p/data", "p/data/tokenizer", "p", "p/tokenizer"])
def test_found_in_or_beside_the_data(place, no_network):
    save_lines("p/data/a.jsonl", HELLO)
    hf(GPT2).save_pretrained(place)
    assert (
        decoded("p/data") == decoded("p/data/a.jsonl") == decoded("p/data/*.jsonl") == "Hello world"
    )


@pytest.mark.parametrize("name", [GPT2, "gpt2", "saved", "saved/tokenizer.json"])
def test_named_without_the_network(name, no_network):
    hf(GPT2).save_pretrained("saved")
    assert load_tokenizer(name).decode(HELLO[0]["input_ids"]) == "Hello world"


def test_the_order_of_choice(no_network):
    path = save_lines("d/a.jsonl", HELLO)
    assert decoded(path) is decoded(path, model="src.model:MyT5") is None
    assert decoded(path, model=GPT2) == "Hello world"
    remember_tokenizer(path, GPT2)
    assert decoded(path) == "Hello world"
    hf(T5).save_pretrained("d")
    assert decoded(path) == "Hello world"
    assert decoded(path, model=GPT2) == decoded(path, tokenizer=T5) == hf(T5).decode([15496, 995])


def test_candidates_are_checkpoints_and_the_hub_cache(no_network):
    hf(GPT2).save_pretrained("runs/exp1/checkpoint-500")
    found = {candidate.name: candidate.origin for candidate in candidates(Path("data"))}
    assert (found["runs/exp1/checkpoint-500"], found[T5]) == ("nearby", "hub cache")


def test_tokens_that_only_the_configuration_adds():
    hf(GPT2).save_pretrained("t")
    added = {"added_tokens_decoder": {"50257": {"content": "<tool>", "special": True}}}
    Path("t/tokenizer_config.json").write_text(json.dumps({**added, "pad_token": "<pad>"}))
    tokenizer = load_tokenizer("t")
    assert tokenizer.decode([50257, 50258]) == "<tool><pad>"
    assert (tokenizer.size, tokenizer.specials.pad) == (50259, 50258)


@pytest.mark.parametrize("options", [{"sort_keys": True}, {"indent": 1}, {}])
def test_a_tokenizer_file_in_another_order_or_spacing(options):
    content = json.loads(hf(SMOL).backend_tokenizer.to_str())
    for keys in (list(content), sorted(content, key=lambda key: key == "decoder")):
        Path("t.json").write_text(json.dumps({key: content[key] for key in keys}, **options))
        assert load_tokenizer("t.json").decode([28120, 905, 2]) == "hello world<|im_end|>"


def test_older_files_are_converted_once(monkeypatch):
    Path("old").mkdir()
    vocabulary = hf(BERT).convert_ids_to_tokens(range(len(hf(BERT))))
    Path("old/vocab.txt").write_text("\n".join(vocabulary) + "\n")
    Path("old/tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    ids = hf(BERT)("Unbelievably so")["input_ids"]
    assert load_tokenizer("old").decode(ids) == "[CLS] unbelievably so [SEP]"
    monkeypatch.setattr(hub, "fetch", None)
    assert load_tokenizer("old").decode(ids, skip_special=True) == "unbelievably so"


@pytest.fixture
def empty_hub(tmp_path):
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"):
        os.environ.pop(name, None)
    os.environ["HF_HOME"] = str(tmp_path / "hf")
    return tmp_path / "hf"


def test_a_download_takes_only_the_tokenizer(empty_hub):
    assert load_tokenizer(GPT2).decode([15496]) == "Hello"
    assert {path.suffix for path in empty_hub.glob("hub/*/snapshots/*/*")} == {".json"}
    shutil.rmtree(empty_hub)
    os.environ["HF_HUB_OFFLINE"] = "1"
    with pytest.raises(BatchlensError, match="not in the hub cache, and HF_HUB_OFFLINE is set"):
        load_tokenizer(GPT2)


@pytest.fixture
def bare_snapshot(request):
    """What `tokenizers.Tokenizer.from_pretrained` leaves in the hub cache."""
    hf(SMOL)
    full = hub.snapshots(SMOL)[0]
    repository = request.getfixturevalue("empty_hub") / "hub" / full.parent.parent.name
    (snapshot := repository / "snapshots" / full.name).mkdir(parents=True)
    shutil.copy(full / "tokenizer.json", snapshot)
    return snapshot


@pytest.mark.slow
def test_the_configuration_of_a_bare_snapshot_is_fetched_once(bare_snapshot, monkeypatch):
    assert load_tokenizer(SMOL, download=False).chat_templates is None
    assert not is_ready(SMOL)
    tokenizer = load_tokenizer(SMOL)
    assert tokenizer.specials.generation_stops == tokenizer.specials.turn_ends == {2}
    assert hub.snapshots(SMOL) == [bare_snapshot]
    monkeypatch.setattr(hub, "fetch", None)
    assert is_ready(SMOL)
    assert load_tokenizer(SMOL).specials.pad == hf(SMOL).pad_token_id


@pytest.mark.slow
def test_a_bare_snapshot_opens_without_the_hub(bare_snapshot, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert load_tokenizer(SMOL).decode([28120]) == "hello"
    monkeypatch.setattr(hub, "fetch", None)
    assert load_tokenizer(SMOL).decode([28120]) == "hello"
    shutil.rmtree(os.environ["BATCHLENS_CACHE_DIR"])
    os.environ["HF_HUB_OFFLINE"] = "1"
    assert load_tokenizer(SMOL).decode([28120]) == "hello"


def test_a_hub_that_never_answers(empty_hub):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(BatchlensError, match="the hub did not answer"):
            load_tokenizer(GPT2)


def test_bad_tokenizers():
    Path("empty").mkdir()
    Path("cut").mkdir()
    Path("cut/tokenizer.json").write_text('{"version": ')
    for name, message in {
        "empty": "empty holds no tokenizer",
        "./no/such": "./no/such does not exist",
        "cut": "tokenizer.json is not a readable tokenizer",
    }.items():
        with pytest.raises(BatchlensError, match=message):
            load_tokenizer(name)


@pytest.mark.parametrize("name", [SMOL, GPT2, WHISPER])
def test_a_bpe_file_has_the_pieces_and_ids_of_transformers(name):
    tokenizer, ids = load_tokenizer(name), range(len(hf(name)))
    assert list(map(tokenizer.piece, ids)) == hf(name).convert_ids_to_tokens(list(ids))
    text = f"Unmergeable words{hf(name).eos_token}"
    assert tokenizer.encode(text, add_special=False) == hf(name).encode(
        text, add_special_tokens=False
    )
