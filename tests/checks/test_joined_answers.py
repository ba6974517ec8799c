"""An answer that was rendered or tokenized on its own, and then put after its prompt."""

from functools import cache

import pytest
import transformers
from trl.trainer.dpo_trainer import DataCollatorForPreference

from tests.support.data import SMOL
from tests.support.rules import IM_END, causal, chat, cut, faults, finding, texts

ALL = list(range(8))
QUESTION = "<|im_start|>user\nWhy {n}?<|im_end|>\n"
HEADER, SYSTEM = "<|im_start|>assistant\n", "<|im_start|>system\nBe brief, please.<|im_end|>\n"
ANSWER = "{text}<|im_end|>"


@cache
def with_bos():
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    return tokenizer


def encoded(form, n):
    return with_bos().encode(form.format(n=n, text=texts(n + 1)[n]))


def joined(prompt, answer):
    return [causal(encoded(prompt, n) + encoded(answer, n), len(encoded(prompt, n))) for n in ALL]


def pairs(prompt, answer):
    return [
        {
            "prompt_ids": encoded(prompt, n),
            "chosen_ids": encoded(answer, n),
            "rejected_ids": encoded(answer, n + 9),
        }
        for n in ALL
    ]


def pair_batch(prompt, answer):
    return DataCollatorForPreference(pad_token_id=IM_END)(pairs(prompt, answer))


@pytest.mark.parametrize("layout", [joined, pairs, pair_batch])
@pytest.mark.parametrize(
    ("prompt", "answer", "rule", "message"),
    [
        (QUESTION + HEADER, ANSWER + "\n<|im_end|>", "repeated-stop", "is repeated"),
        ("<s>" + QUESTION + HEADER, "<s>" + ANSWER, "double-bos", "between the prompt"),
        (SYSTEM + QUESTION, SYSTEM + HEADER + ANSWER, "template-mismatch", "a system turn"),
    ],
)
def test_each_fault_has_one_finding(layout, prompt, answer, rule, message):
    assert faults(layout(prompt, answer), with_bos()) == {rule: ALL}
    assert message in finding(rule, layout(prompt, answer), with_bos()).message


@pytest.mark.parametrize("layout", [joined, pairs, pair_batch])
@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("<s>" + SYSTEM + QUESTION + HEADER, ANSWER + "\n"),
        (QUESTION + HEADER, ANSWER + "\n<|endoftext|>"),
        (QUESTION + SYSTEM + HEADER, ANSWER),
    ],
)
def test_healthy_look_alikes(layout, prompt, answer):
    assert faults(layout(prompt, answer), with_bos()) == {}


def test_rows_that_are_cut_inside_a_shared_prompt_are_not_called_duplicates():
    turns = [[("system", "Be brief. " * 12), ("user", text)] for text in texts(8)]
    rows = [cut(causal(chat(each)["input_ids"]), 24) for each in turns]
    assert faults(rows, SMOL) == {"truncated": ALL}
    copies = [cut(causal(chat([("user", text * 4)])["input_ids"]), 24) for text in texts(8) * 2]
    assert list(faults(copies, SMOL)) == ["truncated", "duplicate-samples"]
