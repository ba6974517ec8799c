import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchlens.pretrained.tokenizer_file import adopt_tokenizer
from batchlens.views.passage import Passage, PieceKind
from tests.support.data import BERT, GPT2, SMOL, T5, WHISPER, hf, ours, readings

NAMES = [T5, GPT2, BERT, SMOL]
TEXTS = [
    "Hello , world . It 's fine , isn't it ?",
    "日本語のテキストです。東京タワー！",
    "Family 👨‍👩‍👧‍👦, flag 🇲🇱, thumbs 👍🏽 🎉",
    "  two spaces\tand a tab\n\nand lines\r\n",
    "[CLS] [/INST] <|im_end|> </s> <extra_id_0> <|endoftext|>",
    "",
]


def reference(name, ids, skip=False):
    return hf(name).decode(ids, skip_special_tokens=skip, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("name", NAMES)
def test_text_equals_transformers(name, text, skip):
    ids = hf(name)(text)["input_ids"]
    assert ours(name).decode(ids, skip) == reference(name, ids, skip)
    assert "".join(ours(name).texts(ids, skip)) == reference(name, ids, skip)


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data(), skip=st.booleans())
def test_any_ids_equal_transformers(name, data, skip):
    token = st.integers(0, 300) | st.integers(0, len(hf(name)) - 1)
    ids = data.draw(st.lists(token, max_size=60))
    shares = ours(name).texts(ids, skip)
    assert len(shares) == len(ids)
    assert "".join(shares) == ours(name).decode(ids, skip) == reference(name, ids, skip)


@pytest.mark.parametrize("name", [*NAMES, WHISPER])
def test_size_and_special_tokens_equal_transformers(name):
    for tokenizer in (ours(name), adopt_tokenizer(hf(name))):
        assert tokenizer.size == len(hf(name))
        assert tokenizer.specials.pad == hf(name).pad_token_id
        assert tokenizer.specials.mask == hf(name).mask_token_id
        assert hf(name).eos_token_id in (*tokenizer.specials.stops, None)
        assert tokenizer.encoder_decoder == (name in (T5, WHISPER))


def test_whisper_timestamps_are_kept():
    ids = hf(WHISPER).convert_tokens_to_ids(["<|startoftranscript|>", "<|0.00|>", "hi", "<|1.00|>"])
    assert ours(WHISPER).decode(ids) == "<|startoftranscript|><|0.00|>hi<|1.00|>"


def test_ids_outside_the_vocabulary_are_shown():
    hello, world = hf(GPT2)("Hello world")["input_ids"]
    ids = np.array([hello, 50257, -100, 2**40, world])
    assert ours(GPT2).decode(ids) == "Hello⟨50257⟩⟨-100⟩⟨1099511627776⟩ world"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("window", [1, 7, 64])
def test_windows_join_to_the_whole_text(name, window):
    ids = hf(name)(" ".join(TEXTS[:4] * 3))["input_ids"]
    (reading,) = readings([{"input_ids": ids}], name)
    passage = Passage(reading, reading.tracks[0])
    pieces = [p for at in range(0, len(ids), window) for p in passage.pieces(at, at + window)]
    assert "".join(piece.text for piece in pieces) == reference(name, ids)


def shown(row, name=SMOL):
    (reading,) = readings([row], name)
    passage = Passage(reading, reading.tracks[-1])
    return passage.pieces(0, len(passage))


def test_padding_folds():
    pieces = shown({"input_ids": [28120, *[2] * 300], "attention_mask": [1, 1, *[0] * 299]})
    assert [piece.text for piece in pieces] == ["hello", "<|im_end|>", "⟨pad × 299⟩"]


def test_a_fold_hides_neither_other_tokens_nor_trained_padding():
    row = {
        "input_ids": [28120, 905, 2, 2, 905, 2, 2, 2, 2],
        "attention_mask": [1, 1, 0, 0, 0, 0, 0, 0, 0],
        "labels": [28120, 905, -100, -100, -100, 2, 2, -100, -100],
    }
    assert [(piece.text, piece.weight) for piece in shown(row)[2:]] == [
        ("⟨pad × 2⟩", 0),
        (" world", 0),
        ("⟨pad × 2⟩", 1),
        ("⟨pad × 2⟩", 0),
    ]


def test_a_label_that_is_not_its_token_is_spelled_out():
    ids = hf(BERT)("the cat sat down")["input_ids"]
    labels = [-100, -100, ids[2], -100, -100, -100]
    ids[2] = hf(BERT).mask_token_id
    pieces = shown({"input_ids": ids, "labels": labels}, BERT)
    assert "".join(piece.text for piece in pieces) == "[CLS] the [MASK]→cat sat down [SEP]"
    assert [piece.kind for piece in pieces if piece.weight] == [PieceKind.SPECIAL, PieceKind.LABEL]
