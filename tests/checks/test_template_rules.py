"""The data against the chat template, the generation config and the tokenizer."""

import copy
import json
from itertools import pairwise
from pydoc_data.topics import topics

import numpy as np
import pytest
import transformers
from tokenizers import AddedToken, Tokenizer

from batchlens.pretrained.tokenizer_file import FastTokenizer
from tests.support.chats import stock_template
from tests.support.data import BERT, GPT2, SMOL, T5, chat_rows, hf, save_lines
from tests.support.rules import (
    EOS,
    IM_END,
    NEWLINE,
    causal,
    chats,
    cut,
    documents,
    faults,
    finding,
    planted,
    report_on,
    stream,
    texts,
)
from tests.support.templates import prepared

ALL = list(range(8))
END_OF_TEXT = 0
ASKED = "<|im_start|>user\nWhy {n}?<|im_end|>\n"
PROMPT, REPLY = ASKED + "<|im_start|>assistant\n", "{text}<|im_end|>"


def encoded(form, n):
    return hf(SMOL).encode(form.format(n=n, text=texts(n + 1)[n]))


def rows(prompt=PROMPT, answer=REPLY):
    return [causal(encoded(prompt, n) + encoded(answer, n), len(encoded(prompt, n))) for n in ALL]


def halves(prompt=PROMPT, answer=REPLY):
    return [{"prompt_ids": encoded(prompt, n), "completion_ids": encoded(answer, n)} for n in ALL]


def model(*stops):
    transformers.LlamaConfig(vocab_size=49152).save_pretrained("model")
    transformers.GenerationConfig(eos_token_id=list(stops or [IM_END])).save_pretrained("model")
    return "model"


@pytest.mark.parametrize("layout", [rows, halves])
@pytest.mark.parametrize(
    ("prompt", "answer", "stored", "expected"),
    [
        (ASKED + "<|im_start|>assistant: ", REPLY, "<|im_start|>assistant:", PROMPT[-22:]),
        (ASKED + "<|im_start|>gpt\n", REPLY, "<|im_start|>gpt", PROMPT[-22:]),
        (PROMPT.replace(">\n", ">"), REPLY, "<|im_end|><|im_start|>", PROMPT[-33:]),
        (PROMPT.replace("<|im_end|>", ""), REPLY, "\n<|im_start|>", PROMPT[-33:]),
        (PROMPT.replace("user", " user"), REPLY, "<|im_start|> user", "<|im_start|>user\n"),
        (ASKED, REPLY, "<|im_end|>\n0. The", PROMPT[-33:]),
        (PROMPT, REPLY + "\n<|im_start|>assistant\n", PROMPT[-22:], ""),
        (PROMPT, "<|im_start|>assistant\n" + REPLY, PROMPT[-22:], ""),
    ],
)
def test_a_seam_that_the_template_would_not_write(layout, prompt, answer, stored, expected):
    assert faults(layout(prompt, answer), SMOL) == {"template-mismatch": ALL}
    difference = finding("template-mismatch", layout(prompt, answer), SMOL).difference
    assert difference.stored.startswith(stored)
    assert difference.expected == expected


def test_a_mismatch_names_the_system_prompt_that_serving_would_add():
    spaced = ASKED + "<|im_start|>assistant "
    assert "adds a system prompt" in finding("template-mismatch", rows(spaced), SMOL).message
    own = rows("<|im_start|>system\nBe odd.<|im_end|>\n" + spaced)
    assert "system" not in finding("template-mismatch", own, SMOL).message
    plain = copy.deepcopy(hf(SMOL))
    plain.chat_template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    assert "system" not in finding("template-mismatch", rows(spaced), plain).message


@pytest.mark.parametrize("layout", [rows, halves])
def test_an_end_of_text_before_the_end_of_turn(layout):
    data = layout(answer="{text}<|endoftext|><|im_end|>")
    assert faults(data, SMOL) == {"repeated-stop": ALL}
    assert "before the end of the turn" in finding("repeated-stop", data, SMOL).message


def test_an_end_of_text_before_padding_with_the_end_of_turn():
    data = rows(answer=REPLY + "<|endoftext|>")
    for row in data:
        row["input_ids"], row["labels"] = [*row["input_ids"], IM_END], [*row["labels"], -100]
        row["attention_mask"] = [1] * (len(row["labels"]) - 1) + [0]
    assert faults(data, SMOL) == {}


def test_answers_that_no_end_of_turn_follows_are_one_fault():
    data = rows(PROMPT + "Yes.\n" + PROMPT, "{text}")
    assert faults(data, SMOL) == {"template-mismatch": ALL}
    assert "lacks the end" in finding("template-mismatch", data, SMOL).message


def test_another_format_is_a_fault_against_a_model():
    alpaca = rows("Do as told.\n\n### Instruction:\nWhy {n}?\n\n### Response:\n")
    for data in (alpaca, rows("Q: Why {n}?\nA:"), [causal(row["input_ids"]) for row in alpaca]):
        assert faults(data, SMOL, model=model()) == {"template-mismatch": ALL}
        assert faults(data, SMOL) == {}
    found = finding("template-mismatch", chat_rows(20) + alpaca[:1], SMOL, model=model())
    assert (found.count, found.difference.stored[:16]) == (1, "### Instruction:")


def test_look_alikes_of_another_template():
    prose = [causal(encoded("{text}<|endoftext|>", n)) for n in range(24)]
    prose[3] = causal(encoded("Write\n### Instruction:\nx\n### Response:\ny<|endoftext|>", 0))
    joined = {key: [n for row in chats(60) for n in row[key]] for key in ("input_ids", "labels")}
    windows = [{key: joined[key][n * 37 :][:37] for key in joined} for n in range(60)]
    quoting = rows(PROMPT.replace("Why", "### Instruction:\nIs\n### Response:\n"))
    system = rows("<|im_start|>system\nBe odd.<|im_end|>\n" + PROMPT)
    for data in (prose, windows, quoting, system, rows(answer="\n\n" + REPLY), halves()):
        assert faults(data, SMOL, model=model(), select=["template-mismatch"]) == {}
    assert "template-mismatch" in report_on(documents(), GPT2, model=GPT2).skipped


def test_a_row_that_is_cut_in_a_header_is_no_mismatch():
    row = chats()[0]
    cuts = [cut(row, length) for length in range(1, len(row["labels"]))]
    assert faults(cuts, SMOL, select=["template-mismatch", "mask-misaligned"]) == {}


def test_a_missing_bos():
    _, rendered, backend, tokenizer = prepared("llama3", spelled=False)
    whole = [backend.encode(text).ids for *_, (text, _) in rendered[:2]]
    assert faults([causal(ids[1:]) for ids in whole], tokenizer) == {"template-mismatch": [0, 1]}


def test_white_space_that_the_tokenizer_itself_drops():
    _, rendered, backend, _ = prepared("phi3", spelled=True)
    backend = Tokenizer.from_str(backend.to_str())
    markers = ("<|user|>", "<|assistant|>", "<|end|>")
    backend.add_special_tokens([AddedToken(text, rstrip=True) for text in markers])
    config = {"eos_token": "</s>", "chat_template": stock_template("phi3")}
    ids = backend.encode(rendered[0][2][0]).ids
    assert "\n" not in backend.decode(ids, skip_special_tokens=False)
    assert faults([causal(ids)], FastTokenizer("phi", backend, config, ())) == {}


def test_the_report_puts_what_is_stored_above_what_is_expected(cli):
    data = save_lines("a.jsonl", rows(ASKED + "<|im_start|>assistant: "))
    lines = cli("check", data, "--tokenizer", SMOL).out.splitlines()
    stored, expected = next(pair for pair in pairwise(lines) if "  stored " in pair[0])
    assert stored.endswith("assistant«: »") and expected.endswith("assistant«↵»")
    assert stored.index("«") == expected.index("«")
    report = json.loads(cli("check", data, "--tokenizer", SMOL, "--json").out)
    assert report["findings"][0]["difference"]["expected"] == "<|im_start|>assistant\n"


def test_a_stop_that_generation_ignores():
    wrong = rows(answer="{text}<|endoftext|>")
    for data in (wrong, halves(answer="{text}<|endoftext|>\n"), [causal(wrong[0]["input_ids"])]):
        assert list(faults(data, SMOL, model=model())) == ["stop-mismatch"]
    assert faults(rows()[1:] + wrong[:1], SMOL, model=model()) == {"stop-mismatch": [7]}
    assert faults(wrong, SMOL, model=model(IM_END, END_OF_TEXT)) == {}


def test_look_alikes_of_a_wrong_stop():
    pretraining = [causal(encoded("{text}<|endoftext|>", n)) for n in ALL]
    for data in (rows(answer=REPLY + "\n<|endoftext|>"), pretraining):
        assert faults(data, SMOL, notes=True, model=model()) == {}
    both = rows(answer=REPLY + "<|endoftext|>")
    assert "stop-mismatch" not in faults(both, SMOL, notes=True, model=model(END_OF_TEXT))


def test_a_base_model_that_does_not_stop_on_the_end_of_turn():
    found = finding("stop-mismatch", rows(), SMOL, model=model(END_OF_TEXT))
    assert found.severity == "info"  # Trainer adds the tokenizer's EOS.
    base = copy.deepcopy(hf(SMOL))
    base.eos_token = "<|endoftext|>"
    assert faults(rows(), base, model=model(END_OF_TEXT)) == {"stop-mismatch": ALL}


def made_by(name):
    prose = [text for text in " ".join(topics.values()).split("\n\n") if 200 < len(text) < 900]
    return [causal([*hf(name).encode(text), hf(name).eos_token_id], 3) for text in prose[:400:10]]


@pytest.mark.parametrize(("maker", "reader"), [(SMOL, GPT2), (GPT2, SMOL), (T5, BERT)])
def test_ids_of_another_tokenizer(maker, reader):
    found = set(faults(made_by(maker), reader)) - {"id-out-of-range"}
    assert found == {"tokenizer-mismatch"}
    difference = finding("tokenizer-mismatch", made_by(maker), reader).difference
    assert difference.stored != difference.expected


def test_a_tokenizer_that_is_not_the_models():
    def found(tokenizer, folder):
        transformers.LlamaConfig(vocab_size=60000).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return faults(documents(), GPT2, model=folder)

    assert found(hf(SMOL), "other") == {"tokenizer-mismatch": []}
    assert found(hf(GPT2), "same") == {}


def test_the_rules_that_it_silences_say_so_or_speak_when_it_is_ignored():
    report = report_on(made_by(SMOL), GPT2, select=["eos-missing"])
    assert not report.findings and "--select tokenizer-mismatch" in report.notes[0]
    (found,) = report_on(made_by(SMOL), GPT2, ignore=["tokenizer-mismatch"]).findings
    assert found.rule == "eos-missing" and 'Every target ends on "#" (id 2)' in found.message


def test_a_later_shard_of_another_tokenizer_is_among_the_rows_tried():
    data = made_by(GPT2) * 10 + made_by(SMOL) * 40
    report = report_on(data, GPT2, select=["tokenizer-mismatch"])
    assert report.findings[0].where[0].index >= 400
    assert 32 < report.sampled["tokenizer-mismatch"] < 64
    assert "tokenizer-mismatch ran on a spread of" in repr(report)


def test_look_alikes_of_another_tokenizer():
    def pieces(*parts):
        return causal([token for part in parts for token in hf(GPT2).encode(part)] + [EOS])

    words = [word for text in texts(8) for word in text.split() if len(word) > 6]
    joined = [pieces("Say: ", word, "\n", "\n", "so ", text) for word in words for text in texts(2)]
    letters = [pieces("Spell it: ", *word) for word in words]
    inside_a_word = [pieces(text, " light", "house", "keep", "er") for text in texts()]
    for data in (joined, letters, inside_a_word, list(map(causal, stream(7, 60)))):
        assert faults(data, GPT2, select=["tokenizer-mismatch"]) == {}
    marked = [{"input_ids": [101, 7, 1, *hf(BERT).encode(t)[1:4], 2, 2054, 102]} for t in texts()]
    assert faults(marked, BERT, select=["tokenizer-mismatch"]) == {}
    noise = transformers.DataCollatorForLanguageModeling(
        hf(BERT), mask_replace_prob=0.0, random_replace_prob=1.0, mlm_probability=0.3, seed=1
    )
    assert faults(noise([dict(hf(BERT)(text)) for text in texts()]), BERT) == {}


def with_run(token, length, trained=True):
    def change(row):
        row["input_ids"][-4:-4] = [token] * length
        row["labels"][-4:-4] = [token if trained else -100] * length
        row["attention_mask"] += [1] * length

    return change


@pytest.mark.parametrize("length", range(16, 20))
def test_a_trained_run_of_one_special_token(length):
    data = planted(chats(), with_run(hf(SMOL).convert_tokens_to_ids("<filename>"), length), 2, 5)
    assert faults(data, SMOL) == {"special-token-run": [2, 5]}
    assert finding("special-token-run", data, SMOL).note == f"<filename> is there {length} times"


def test_look_alikes_of_a_run():
    special = hf(SMOL).convert_tokens_to_ids("<filename>")
    for change in (with_run(special, 40, False), with_run(special, 15), with_run(NEWLINE, 40)):
        assert faults(planted(chats(), change, 2), SMOL) == {}
    filler = hf(T5).convert_tokens_to_ids("<extra_id_0>")
    target = {"input_ids": [5, 6, 1], "labels": np.array([7, *[filler] * 20, 1])}
    assert faults([target], T5) == {"special-token-run": [0]}
