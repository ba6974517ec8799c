"""Word and character errors, on text that keeps its tone marks and apostrophes."""

from __future__ import annotations

import re
import unicodedata

import jiwer

from batchlens.speech.parity.results import DELETED, INSERTED, SAME, SUBSTITUTED, Hypothesis

_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ´`", "'"))
_QUOTE = re.compile(r"(?<![^ '])'+|'+(?![^ '])")
_EDITS = {"equal": SAME, "substitute": SUBSTITUTED, "delete": DELETED, "insert": INSERTED}


def _normalise_character(character: str) -> str:
    kind = unicodedata.category(character)
    if kind[0] in "LMN" or character == "'":
        return character
    return "" if kind == "Cf" and character != "\u200b" else " "  # A soft hyphen splits no word.


def normalised(text: str) -> str:
    """Lower case, NFC, no punctuation. Whisper's own normaliser would split `kɔ̀nɔ` and `n'a`."""
    spaced = "".join(map(_normalise_character, text.lower().translate(_APOSTROPHES)))
    return unicodedata.normalize("NFC", " ".join(_QUOTE.sub("", spaced).split()))


def scored(reference: str, text: str, seconds: float = 0) -> Hypothesis:
    """Against a normalised reference. If that is empty, every word is an insertion."""
    words = normalised(text)
    edits = "".join(
        _EDITS[run.type]
        * max(run.ref_end_idx - run.ref_start_idx, run.hyp_end_idx - run.hyp_start_idx)
        for run in jiwer.process_words(reference, words).alignments[0]
    )
    letters = jiwer.process_characters(reference, words)
    errors = letters.substitutions + letters.deletions + letters.insertions
    return Hypothesis(text, words, edits, errors, seconds)
