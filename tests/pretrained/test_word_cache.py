"""Texts that are tokenized word by word get the ids that the tokenizer gives them whole."""

import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from batchlens.pretrained.word_cache import WordCache, splits_at_spaces
from tests.support.data import BERT, GPT2, SENTENCES, SMOL, T5, hf, ours

# Groups of digits, punctuation with its line breaks, and a sign before a word, as in recent models.
RECENT = (
    r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PIECES = [
    *(*[" "] * 12, "  ", "\n", "\r\n", "\t", "\xa0", "\x85", "\x1c", "\u0301", "日本", "é", "🙂"),
    *("'s", "'", ".", "?!", "12345", "7", "<|im_end|>", "<|endoftext|>", "<|im", "<m>", "x" * 50),
    *SENTENCES[0].split(),
]


def backend(pattern=None, added=(), **components):
    own = Tokenizer.from_str(hf(SMOL).backend_tokenizer.to_str())
    if pattern:
        split = pre_tokenizers.Split(Regex(pattern), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        own.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
    for name, component in components.items():
        setattr(own, name, component)
    own.add_tokens(list(added))
    return own


def random_texts(seed):
    choose = random.Random(seed)
    return ["".join(choose.choices(PIECES, k=choose.randrange(30))) for _ in range(400)]


@pytest.mark.parametrize("name", [SMOL, GPT2, T5, BERT])
def test_a_batch_gets_the_ids_that_the_library_gives(name):
    theirs = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    for seed, add_special in enumerate((False, True, False)):
        texts = random_texts(seed)
        expected = [theirs.encode(text, add_special_tokens=add_special).ids for text in texts]
        assert ours(name).encode_batch(texts, add_special) == expected
    assert splits_at_spaces(theirs) == (name in (SMOL, GPT2))


def test_a_recent_tokenizer_with_added_tokens():
    added = [AddedToken("<m>", lstrip=True), AddedToken("  "), AddedToken(" keeper")]
    own, encoded = backend(RECENT, added, normalizer=normalizers.NFC()), []

    def encode(texts):
        encoded.extend(texts)
        return [each.ids for each in own.encode_batch(texts, add_special_tokens=False)]

    assert splits_at_spaces(own)
    cache, texts = WordCache(encode), random_texts(0)
    assert cache.encode_batch(texts) == encode(texts)
    encoded.clear()
    cache.encode_batch([SENTENCES[1]] * 50)
    assert encoded.count(" tokenizer") == 1


def test_a_tokenizer_that_looks_across_spaces_is_refused():
    assert not splits_at_spaces(backend(r"\p{L}+( \p{L}+)*|."))
    assert not splits_at_spaces(backend(added=["of the"]))
    assert not splits_at_spaces(backend(added=[AddedToken("<m>", rstrip=True)]))
    assert not splits_at_spaces(backend(normalizer=normalizers.Strip()))
