"""The config, the adapters' places, manifests and text: what needs no model."""

import json
import shlex
import shutil
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import draft_folder, put_folder
from batchlens.installation import extra_command
from batchlens.speech.adapters import (
    MissingAdapterError,
    find_adapter,
    fingerprint,
    known_languages,
    mismatches,
)
from batchlens.speech.parity.clips import windows
from batchlens.speech.parity.manifest import is_manifest, read_manifest
from batchlens.speech.parity.scoring import normalised, scored
from batchlens.speech.project import ExportFlags, read_project
from batchlens.speech.report import LanguageResult, result_lines

GOOD = "model: {id: a/b}\npaths: {models: out}\n"


def write(path, text="{}", encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))
    return Path(path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Kɔ̀nɔ n'a ɲɛ́, ŋɔ̌mi!", "kɔ̀nɔ n'a ɲɛ́ ŋɔ̌mi"),
        ("Ɛ Ɔ Ɲ Ŋ Ɓ Ɗ Ƴ", "ɛ ɔ ɲ ŋ ɓ ɗ ƴ"),
        ("Ɓiɗɗo ƴam: «jam waali?»", "ɓiɗɗo ƴam jam waali"),
        ("k’an b‘a mʼi", "k'an b'a m'i"),
        ("'ba' ''so''", "ba so"),
        ("ba\u0301 mu\u00adso\u00a0ill-disposed", "b\u00e1 muso ill disposed"),
        ("ߒߞߏ ߞߊ߲", "ߒߞߏ ߞߊ߲"),
    ],
)
def test_the_normaliser_keeps_letters_tone_marks_and_apostrophes(text, words):
    assert normalised(text) == normalised(unicodedata.normalize("NFD", text)) == words


def test_a_wrong_tone_or_hook_is_one_error():
    reference = normalised("kɔ̀nɔ ɓe bá")
    assert scored(reference, "Kɔ̀nɔ ɓe ba\u0301.").edits == "==="
    assert scored(reference, "kɔ́nɔ be bá").edits == "SS="
    assert (scored(reference, "").edits, scored("", "a b").edits) == ("DDD", "II")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "configs/base_config.yaml does not exist"),
        ("", "has no model.id"),
        ("model: {id: a/b}", "has no paths.models"),
        ("model:\n\tid: hunter22", "line 2 is not valid YAML"),
        ("- a", "the top level should be a section"),
        ("model: a/b", "model should be a section with id"),
        ("model: {id: [a]}", "model.id should be text"),
        ("model: {id: a/b}\npaths: {models: '${NOT_SET}/m'}", "a variable that is not set"),
        (GOOD + "languages: [no]", "each of languages should be in quotes"),
        (GOOD + "languages: [../up]", "'../up' cannot name a language"),
        (GOOD + "language_tokens: sw", "language_tokens should be a section"),
        (GOOD + "parity: {tolerance: 2%}", "parity.tolerance should be a number"),
        (GOOD + "parity: {data: gone.csv}", "Cannot read gone.csv"),
    ],
)
def test_a_broken_config_is_named(cli, text, message):
    if text is not None:
        write("configs/base_config.yaml", text)
    result = cli("onnx", "export")
    assert (result.status, message in result.err) == (2, True), result.err
    assert "hunter22" not in result.err


def test_flags_win_over_the_config_and_can_stand_for_it():
    write(
        "my.yaml",
        GOOD + "languages: {fula: {}}\nlanguage_tokens: {Fula: ha, bambara: sw}",
        "utf-16",
    )
    project = read_project(ExportFlags("my.yaml", model="c/d", language_tokens={"bambara": "fr"}))
    assert (project.model, project.languages) == ("c/d", ["fula"])
    assert (project.token("fula"), project.token("bambara")) == ("ha", "fr")
    assert read_project(ExportFlags(model="c/d", out="o")).folder("fula") == Path("o/onnx/fula")


def test_finding_no_adapter_at_all_is_a_failure(cli):
    result = cli("onnx", "export", "--model", "a/b", "--out", "o")
    assert result.status == 2
    assert "bambara: skipped" in result.out
    assert "fula: skipped" in result.out
    assert "No adapter was found" in result.err


@pytest.mark.parametrize("sign", [None, "adapters/bambara/x", "o/onnx/fula/x", ".env", "flag"])
def test_only_a_project_with_a_sign_of_the_usual_languages_hears_of_them(cli, sign, monkeypatch):
    monkeypatch.setattr(
        "batchlens.speech.jobs.LanguageJob.export", lambda job: LanguageResult(job.language)
    )
    adapter("adapters/en")
    if sign not in (None, "flag"):
        write(sign, "FULA_ADAPTER_PATH=")
    words = ["onnx", "export", "--model", "a/b", "--out", "o"]
    words += ["--language-token", "fula=ha"] if sign == "flag" else []
    result = cli(*words)
    assert (result.status, "fula: skipped" in result.out) == (0, bool(sign))
    assert ("en (2 of 3)" if sign else "en (1 of 1)") in result.err
    assert len(cli(*words, "--json").json["languages"]) == 3


def adapter(folder, weights="first", **settings):
    write(f"{folder}/adapter_config.json", json.dumps({"peft_type": "LORA", **settings}))
    return write(f"{folder}/adapter_model.safetensors", weights).parent


@pytest.mark.parametrize("older_report", [False, True])
def test_an_export_is_told_from_another_adapters_and_not_from_a_copys(older_report):
    old, copy = adapter("old", lora_alpha=8), adapter("copy", lora_alpha=8, peft_version="9")
    export = {"model": "a/b", "adapter": "old"}
    export |= {} if older_report else {"adapter_fingerprint": fingerprint(old)}
    assert mismatches(export, "a/b", old) == mismatches(export, "/saved/b", copy) == ()
    assert "the base a/b, and is compared with a/c" in mismatches(export, "a/c", old)[0]
    for other in (adapter("new", "second", lora_alpha=8), adapter("scaled", lora_alpha=16)):
        (message,) = mismatches(export, "a/b", other)
        assert f"from the adapter old, and is compared with a different one, {other}." in message
    shutil.rmtree(old)
    assert bool(mismatches(export, "a/b", copy)) == older_report


@pytest.mark.parametrize("action", ["export", "parity"])
def test_all_that_is_lacking_is_said_at_once(cli, action):
    message = cli("onnx", action).err
    assert all(part in message for part in ("--model", "model.id", "--out", "paths.models"))
    assert ("--data" in message) == (action == "parity")
    assert "--model" not in cli("onnx", action, "--model", "a/b").err


def test_prose_breaks_between_words_and_the_next_command_is_whole(monkeypatch):
    monkeypatch.setenv("EN_ADAPTER_PATH", "old one")
    project = read_project(ExportFlags(model="openai/whisper-tiny", out="my models"))
    result = LanguageResult("en", notes=("word " * 14 + "detected.",))
    lines = ["".join(text for text, _ in line) for line in result_lines(result, project, True, 80)]
    assert lines[2] == "  detected."
    assert shlex.split(lines[-1]) == [
        *("EN_ADAPTER_PATH=old one", "batchlens", "onnx", "parity"),
        *("--model", "openai/whisper-tiny", "--out", "my models"),
        *("--languages", "en", "--data", "MANIFEST"),
    ]


@pytest.mark.parametrize(
    ("receipt", "installer"), [("pipx_metadata.json", "pipx"), ("uv-receipt.toml", "uv tool")]
)
def test_the_extra_is_added_by_what_installed_batchlens(receipt, installer, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(write(f"env/{receipt}").parent))
    assert extra_command("speech") == f"{installer} install --force '.[speech]'"


def test_adapters_are_found_where_they_are_and_never_borrowed(monkeypatch):
    for folder in ("adapters/wolof/lora", "runs/bambara", "many/a", "many/b"):
        write(f"{folder}/adapter_config.json")
    for language, folder in (("BAMBARA", "runs"), ("FULA", "runs"), ("DOGON", "many")):
        monkeypatch.setenv(f"{language}_ADAPTER_PATH", folder)
    languages = known_languages()
    assert languages == ["bambara", "dogon", "fula", "wolof"]
    assert find_adapter("wolof", languages) == Path("adapters/wolof/lora")
    assert find_adapter("bambara", languages) == Path("runs/bambara")
    with pytest.raises(BatchlensError, match="which FULA_ADAPTER_PATH names, holds no adapter"):
        find_adapter("fula", languages)
    with pytest.raises(MissingAdapterError, match="SONGHAI_ADAPTER_PATH is not set"):
        find_adapter("songhai", languages)
    with pytest.raises(BatchlensError, match="several adapters: a, b"):
        find_adapter("dogon", languages)


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("m.csv", 'audio,text\r\na.wav,"ɲɛ, so"\r\n\r\nb.wav,\r\n', "utf-8-sig"),
        ("m.csv", "Clips\n\nText ; Audio\nɲɛ, so;a.wav\n;b.wav\n;\n", "utf-16"),
        ("m.tsv", "path\tsentence\na.wav\tɲɛ, so\nb.wav\t\n", "utf-8"),
        (
            "m.jsonl",
            '{"audio":"a.wav","text":"ɲɛ, so"}\n\n{"audio":{"path":"b.wav"},"text":""}',
            "utf-8",
        ),
        ("m.json", '[{"audio":"a.wav","text":"ɲɛ, so"},\n{"audio":"b.wav","text":""}]', "utf-8"),
    ],
)
def test_manifests_as_people_save_them(name, text, encoding):
    path = write(name, text, encoding)
    assert is_manifest(path)
    entries = [(entry.audio, entry.text, entry.problem) for entry in read_manifest(path)]
    assert entries == [("a.wav", "ɲɛ, so", ""), ("b.wav", "", "")]


def test_a_bad_line_keeps_its_place():
    table = read_manifest(write("m.csv", "audio,text\na.wav,so\nb.wav,so, ji\nc.wav\n"))
    assert [e.problem for e in table] == ["", "has a ',' outside quotes", "has no text"]
    lines = read_manifest(write("m.jsonl", '{"audio":"a.wav","text":"so"}\n{"audio":\n'))
    assert (lines[1].line, lines[1].problem) == (2, "is not valid JSON")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('audio,text\na.wav,"so\nb.wav,ji\n', "quotes do not pair up by line 3"),
        ('audio,text\na.wav,"so\nb.wav,ji"\n', "quotes do not pair up by line 3"),
        ("a.wav,so\n", "no header with the columns audio and text"),
        ("audio,text\n", "lists no clips"),
        ("audio,text\na.wav,été\n", "is not UTF-8"),
    ],
)
def test_a_manifest_that_would_be_misread_is_refused(text, message):
    with pytest.raises(BatchlensError, match=message):
        read_manifest(write("m.csv", text, "latin-1"))


def test_long_audio_is_cut_in_a_pause_and_nothing_is_lost():
    samples = np.random.default_rng(0).normal(size=6100)
    samples[2500:2540] = 0
    parts = list(windows(samples, 3000))
    assert 2500 < len(parts[0]) < 2540
    assert all(750 <= len(part) <= 3000 for part in parts)
    assert np.array_equal(np.concatenate(parts), samples)


def test_a_folder_survives_a_stop_between_the_two_moves(monkeypatch):
    write("model/old")
    rename = Path.rename

    def stopped(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", stopped)
        with draft_folder(Path("model")) as draft:
            write(draft / "fresh")
            put_folder(draft, Path("model"))
    assert sorted(map(str, Path().rglob("*"))) == ["model", "model/old"]
    with draft_folder(Path("model")) as draft:
        write(draft / "fresh")
        put_folder(draft, Path("model"))
    assert sorted(map(str, Path().rglob("*"))) == ["model", "model/fresh"]


@pytest.mark.parametrize("action", ["export", "parity"])
def test_a_named_adapter_that_is_missing_is_a_failure(cli, action, monkeypatch):
    monkeypatch.setattr(
        f"batchlens.speech.jobs.LanguageJob.{action}", lambda job: LanguageResult(job.language)
    )
    adapter("adapters/bambara")
    write("clips.jsonl", '{"audio": "a.wav", "text": "a"}')
    words = ["onnx", action, "--model", "a/b", "--out", "o", "--data", "clips.jsonl"]
    assert cli(*words).status == 0
    monkeypatch.setenv("FULA_ADAPTER_PATH", "adaptres/fula")
    result = cli(*words)
    assert result.status == 2
    assert "adaptres/fula, which FULA_ADAPTER_PATH names, does not exist" in result.out
