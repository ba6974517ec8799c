import json
from pathlib import Path

import pytest
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2Processor

import batchlens
from batchlens import BatchlensError
from batchlens.pretrained import hub
from batchlens.pretrained.tokenizer_file import adopt_tokenizer
from batchlens.pretrained.tokenizer_search import load_tokenizer
from tests.support.data import hf, write_code

LETTERS = ["|", *"abcdefghijklmnopqrstuvwxyzɛ", "[UNK]", "[PAD]"]
VOCABULARY = {letter: number for number, letter in enumerate(LETTERS)}
TEXT = "hello bɛɛ see all"


def ctc_tokenizer(vocabulary=VOCABULARY, **options):
    Path("vocab.json").write_text(json.dumps(vocabulary))
    return Wav2Vec2CTCTokenizer("vocab.json", unk_token="[UNK]", pad_token="[PAD]", **options)


@pytest.mark.parametrize(
    ("vocabulary", "options"),
    [
        (VOCABULARY, {}),
        ({k.upper(): v for k, v in VOCABULARY.items()}, {"do_lower_case": True}),
        ({k.replace("|", "_"): v for k, v in VOCABULARY.items()}, {"word_delimiter_token": "_"}),
        ({"eng": {"a": 0}, "bam": VOCABULARY}, {"target_lang": "bam"}),
    ],
)
def test_labels_decode_whole(vocabulary, options, monkeypatch):
    monkeypatch.setattr(hub, "fetch", None)
    theirs = ctc_tokenizer(vocabulary, **options)
    processor = Wav2Vec2Processor(Wav2Vec2FeatureExtractor(), theirs)
    processor.save_pretrained("saved")
    ids = theirs(TEXT)["input_ids"]
    assert theirs.decode(ids, group_tokens=False) == TEXT
    for ours in (load_tokenizer("saved"), adopt_tokenizer(theirs), adopt_tokenizer(processor)):
        assert ours.decode(ids) == ours.decode(ids, skip_special=True) == TEXT
        assert ours.texts(ids) == list(TEXT)
        assert ours.encode(TEXT, add_special=True) == ids
        assert (ours.size, ours.specials.pad) == (len(theirs), theirs.pad_token_id)
        assert ours.specials.stops == set()


def test_a_vocabulary_alone():
    ids = ctc_tokenizer()(TEXT)["input_ids"]
    tokenizer = load_tokenizer("vocab.json")
    assert tokenizer.decode(ids) == TEXT
    assert tokenizer.specials.pad == VOCABULARY["[PAD]"]


@pytest.mark.slow
def test_from_the_hub():
    name = "facebook/wav2vec2-base-960h"
    ours = load_tokenizer(name)
    assert ours.decode(hf(name)("HELLO ALL")["input_ids"]) == "HELLO ALL"
    assert ours.size == len(hf(name))


def test_in_a_recorded_run():
    theirs = ctc_tokenizer()
    batch = {"input_ids": [theirs(TEXT)["input_ids"]]}
    with batchlens.tap([batch], "run", tokenizer=theirs) as loader:
        list(loader)
    assert batchlens.open("run").describe(0)["input"] == TEXT


@pytest.mark.slow
def test_from_the_users_code():
    ctc_tokenizer().save_pretrained("elsewhere/saved")
    write_code(f"""
        from transformers import AutoTokenizer

        def build():
            tokenizer = AutoTokenizer.from_pretrained("elsewhere/saved")
            return [{{"input_ids": tokenizer("{TEXT}")["input_ids"]}}], tokenizer
    """)
    assert batchlens.open("lens.py:build").describe(0)["input"] == TEXT


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [({"eng": {"a": 0}}, "several languages"), ({"a": "b"}, "not a mapping from letters to ids")],
)
def test_bad_vocabularies(vocabulary, message):
    Path("vocab.json").write_text(json.dumps(vocabulary))
    Path("tokenizer_config.json").write_text('{"tokenizer_class": "Wav2Vec2CTCTokenizer"}')
    with pytest.raises(BatchlensError, match=message):
        load_tokenizer(".")
