import numpy as np
import pytest
import torch

from batchlens.pretrained.tokenizer_search import load_tokenizer
from batchlens.themes.palette import palette
from tests.support.app import running
from tests.support.data import SMOL

DARK = palette("dark")
PROMPT = "<|im_start|>user\nUse <think> and </think>. Sum?<|im_end|>\n<|im_start|>assistant\n"
PARTS = {
    "<think>pondering it</think> calling now<|im_end|>": 1,
    "\n<|im_start|>tool\nreturned seven<|im_end|>\n<|im_start|>assistant\n": 0,
    "final wrong answer<|im_end|>": 1,
}


def encode(text):
    return load_tokenizer(SMOL, True).encode_batch([text], False)[0]


def rollout(gap=0.0):
    prompt, parts = encode(PROMPT), [encode(text) for text in PARTS]
    answer = [token for part in parts for token in part]
    mask = [flag for part, flag in zip(parts, PARTS.values(), strict=True) for _ in part]
    trainer = np.full(len(answer), -0.1, "f")
    trainer[answer.index(encode(" answer")[0])] = -9
    sampler = trainer.copy()
    sampler[answer.index(encode(" wrong")[0])] -= gap
    return prompt, answer, mask, trainer, sampler


def as_trl(prompt, answer, mask, trainer, sampler):
    return {
        "prompt_ids": [2, 2, *prompt],
        "prompt_mask": [0, 0] + [1] * len(prompt),
        "completion_ids": [*answer, 2],
        "completion_mask": [1] * len(answer) + [0],
        "tool_mask": [*mask, 1],
        "advantages": -1.0,
        "old_per_token_logps": [*trainer, -30],
        "sampling_per_token_logps": [*sampler, 0],
    }


def as_openrlhf(prompt, answer, mask, trainer, sampler):
    def predicting(values):
        return [0] * (len(prompt) - 1) + [*values, 0]

    return {
        "sequences": [*prompt, *answer, 2],
        "attention_mask": [1] * len(prompt + answer) + [0],
        "action_mask": predicting(mask),
        "advantages": predicting([-1.0] * len(answer)),
        "action_log_probs": predicting(trainer),
        "rollout_log_probs": predicting(sampler),
    }


def as_slime(prompt, answer, mask, trainer, sampler):
    return {
        "tokens": prompt + answer,
        "response_length": len(answer),
        "loss_mask": mask,
        "advantages": [-1.0] * len(answer),
        "log_probs": list(trainer),
        "rollout_log_probs": list(sampler),
    }


def saved(layout=as_trl, gap=0.0, **changes):
    row = layout(*rollout(gap)) | changes
    torch.save({name: torch.tensor(np.array([value] * 2)) for name, value in row.items()}, "b.pt")
    return "b.pt"


@pytest.mark.parametrize("layout", [as_trl, as_openrlhf, as_slime])
async def test_each_value_lies_on_its_own_token(layout):
    async with running(saved(layout, gap=5), tokenizer=SMOL) as ui:
        await ui.press("2", "z")
        assert "log-prob gap -4 -1 -0.25 +0.25 +1 +4" in ui.pane("text")
        assert ui.style("+4 ").bgcolor == DARK["gain-3"].bgcolor
        assert ui.style(" wrong", 1).bgcolor == DARK["gain-3"].bgcolor
        assert ui.style(" answer", 1).bgcolor == DARK["trained"].bgcolor
        await ui.press("W")
        assert "Ġwrong · log-prob gap 5 ·" in ui.text
        await ui.press("V")
        assert "log-prob gap" not in ui.text
        await ui.press("V")
        assert ui.style("final").bgcolor == DARK["loss-2"].bgcolor
        assert ui.style("returned").bgcolor == DARK["text"].bgcolor
        await ui.press("W")  # All tokens have the same advantage.
        assert "Ġanswer · log-prob -9 ·" in ui.text


async def test_reasoning_and_tool_output_are_marked_and_have_lanes():
    async with running(saved(), tokenizer=SMOL) as ui:
        lanes = {
            line[1:14].strip(): line.split()[-2] for line in ui.pane("timeline").split("\n")[1:-1]
        }
        first, tool, last = (len(encode(text)) for text in PARTS)
        assert lanes == {
            "prompt": str(len(encode(PROMPT))),
            "generated": str(first + last),
            "reasoning": str(len(encode("<think>pondering it</think>"))),
            "tool output": str(tool),
            "padding": "3",
        }
        await ui.press("2", "z")
        assert ui.style("pondering").italic
        assert not ui.style("calling").italic
        assert not ui.style("Sum?").italic
        assert ui.style("returned").color == DARK["tool"].color


async def test_tool_output_that_is_trained_keeps_its_lane():
    _, answer, *_ = rollout()
    async with running(saved(tool_mask=[1] * (len(answer) + 1)), tokenizer=SMOL) as ui:
        assert "tool output" in ui.pane("timeline")
        assert "trained" in ui.pane("timeline")


async def test_data_without_such_values_does_not_offer_the_keys(sft):
    async with running(sft) as ui:
        before = ui.text
        await ui.press("V", "W")
        assert ui.text == before
        assert "Shade" not in before


async def test_the_whole_scale_fits_a_small_screen():
    async with running(saved(gap=5), (80, 24), tokenizer=SMOL) as ui:
        assert "gap -4 -1 -0.25 +0.25 +1 +4" in ui.pane("text")
