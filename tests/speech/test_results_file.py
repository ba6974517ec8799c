"""parity_version_1.json is a released format. It is never rewritten."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from batchlens.speech.parity.results import Hypothesis, word_diff
from batchlens.speech.parity.results_file import KEY, read_parity, write_parity

VERSION_1 = Path(__file__).with_name("parity_version_1.json")


@pytest.fixture
def parity():
    return read_parity(json.loads(VERSION_1.read_bytes()), "results")


def test_version_1_opens_worst_clip_first(cli, parity):
    result = cli("show", VERSION_1, "--json")
    assert [result.json[key] for key in ("format", "split", "count")] == ["parity", "bambara", 4]
    assert "The WER excludes 1 clip: gone.wav (line 4) cannot be opened" in result.err
    names = [clip.name.split(".")[0] for clip in parity.clips]
    assert names == ["ferry", "pause", "rain", "greeting"]
    assert (parity.words, parity.verdict, parity.relative) == (14, "failed", pytest.approx(2))
    assert parity.wer("onnx") == pytest.approx(100 * 6 / 14)


@pytest.mark.parametrize("words", [["show"], ["check"], ["stats"], ["export", "--out", "-"]])
def test_the_other_commands_take_it(cli, words):
    result = cli(words[0], VERSION_1, *words[1:])
    assert (result.status, "parity_version_1.json" in result.out) == (0, True), result.err


def test_what_is_written_reads_back_in_order(parity):
    shuffled = replace(parity, clips=parity.clips[::-1])
    assert read_parity(json.loads(write_parity(shuffled)), "results") == parity


def test_the_diff_shows_the_errors_that_were_counted(parity):
    for clip in parity.clips:
        columns = word_diff(clip)
        words = [column.onnx for column in columns if column.onnx]
        assert " ".join(word.text for word in words).split() == clip.onnx.words.split()
        assert sum(word.edit != "=" for word in words) == clip.onnx.errors
        assert " ".join(column.reference for column in columns).split() == clip.reference.split()


@pytest.mark.parametrize(("more", "verdict"), [(-5, "passed"), (2, "passed"), (3, "failed")])
def test_the_gate_fails_only_beyond_the_tolerance(parity, more, verdict):
    def hypothesis(errors):
        return Hypothesis("", "a " * 100, "S" * errors + "=" * (100 - errors), 0)

    clip = replace(
        parity.clips[0], reference="a " * 100, pytorch=hypothesis(7), onnx=hypothesis(7 + more)
    )
    assert replace(parity, clips=[clip], left_out=()).verdict == verdict


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[KEY].update(version=2), "version 2, and this batchlens reads 1"),
        (lambda content: content["clips"][0].pop("onnx"), "damaged parity results"),
        (lambda content: content["clips"][0].update(reference="one"), "damaged parity results"),
        (lambda content: content["clips"].clear(), "damaged parity results"),
    ],
)
def test_a_later_version_or_damage_is_named(cli, damage, message):
    damage(content := json.loads(VERSION_1.read_bytes()))
    Path("parity.json").write_text(json.dumps(content))
    result = cli("show", "parity.json")
    assert (result.status, message in result.err) == (2, True)
