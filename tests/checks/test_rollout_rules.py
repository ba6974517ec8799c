"""The rules on RL rollouts, in each trainer's own layout."""

import math

import numpy as np
import pytest
import torch

import batchlens
from tests.support.data import GPT2, SMOL, hf, save_lines
from tests.support.layouts import Chats, pad
from tests.support.rollouts import (
    WRITERS,
    openrlhf_experience,
    prime_rows,
    sampled,
    slime_dump,
    trl_batch,
    verl_batch,
    write_trl_log,
)
from tests.support.rules import faults, finding, places, report_on
from tests.support.scans import scan

WITH_TOKENS = [name for name in WRITERS if "log" not in name]
ALL = list(range(12))


def written(name, rollouts):
    return WRITERS[name]("run", rollouts)


def saved(batch):
    torch.save(batch, "batch.pt")
    return "batch.pt"


def in_one_step(*steps):
    rollouts = [each for step in steps for each in step]
    return [each._replace(step=1, group=n // 4) for n, each in enumerate(rollouts)]


def collapsed():
    return in_one_step(sampled(1, collapsed=True), sampled(2, collapsed=True))


def log(rewards, steps=1, **more):
    """Groups of four. `rewards` takes the step, the group and the number in it."""
    return [
        {"step": s, "prompt": f"Question {g}?", "completion": "Yes.", "reward": rewards(s, g, n)}
        | {name: value(s, g, n) for name, value in more.items()}
        for s in range(steps)
        for g in range(4)
        for n in range(4)
    ]


@pytest.mark.parametrize("tokenizer", [None, SMOL])
@pytest.mark.parametrize("name", WRITERS)
def test_a_healthy_step_raises_only_notes(name, tokenizer):
    path = written(name, sampled(tools=True))
    assert faults(path, tokenizer) == {}
    assert faults(path, tokenizer, notes=True)["no-advantage"] == [4, 5, 6, 7]


@pytest.mark.parametrize("name", WRITERS)
def test_a_healthy_folder_of_steps_raises_only_notes(name):
    for step in (1, 2, 3):
        written(name, sampled(step))
    assert faults("run", SMOL) == {}
    assert finding("no-advantage", "run").message.startswith("3 of 9 groups")


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in WITH_TOKENS])
def test_a_log_of_text_is_healthy_under_any_tokenizer_and_with_empty_answers(name):
    rollouts = sampled()
    rollouts[1] = rollouts[1]._replace(answer="", completion=[])
    rollouts[5] = rollouts[4]
    assert faults(written(name, rollouts), GPT2) == {}


@pytest.mark.parametrize("name", WRITERS)
def test_groups_that_all_have_equal_rewards(name):
    found = finding("no-advantage", written(name, collapsed()))
    assert (found.severity, found.count) == ("warning", 24)
    assert found.message.startswith("6 of 6 groups (100%) teach nothing.")
    assert ("The reward is always 0" in found.message) == (name not in ("TRL batch", "prime-rl"))
    assert "cut off" not in found.message and "same text" not in found.message


def test_the_constant_parts_of_the_reward_are_named():
    rollouts = [
        each._replace(parts={"correct": 0.0, "length": each.group / 8}) for each in collapsed()
    ]
    message = finding("no-advantage", write_trl_log("run", rollouts)).message
    assert "correct is always 0, length changes only with the prompt" in message


def test_groups_are_joined_over_blocks_and_kept_apart_by_step():
    rows = log(lambda step, group, n: float(n == 3 if step else group), steps=2)
    shuffled = [rows[n] for n in np.random.default_rng(0).permutation(32)]
    path = save_lines("log.jsonl", shuffled)
    for _ in ("scanned", "from the cache"):
        (found,) = scan(path, block_rows=3, cache=True).finish().report().findings
        assert found.message.startswith("4 of 8 groups") and found.severity == "info"
        assert found.hits.indices.tolist() == [n for n in range(32) if not shuffled[n]["step"]]


@pytest.mark.parametrize(
    ("dead", "where"), [(range(30, 40), "From step 30 on"), (range(9, 15), "In steps 9 to 14")]
)
def test_a_run_that_collapses(dead, where):
    rows = log(lambda step, group, n: float(step not in dead and n < group), steps=40)
    found = finding("no-advantage", save_lines("log.jsonl", rows))
    assert found.severity == "warning" and found.message.startswith(where)
    assert found.hits.indices.tolist() == [n for n, row in enumerate(rows) if row["step"] in dead]


def test_a_recorded_run_that_collapses():
    steps = [sampled(step, collapsed=step > 12) for step in range(1, 21)]
    with batchlens.tap(map(trl_batch, steps), "run", keep=20) as loader:
        for _ in loader:
            loader.log(loss=0.0)
    assert finding("no-advantage", "run").message.startswith("From step 12 on, 24 of 24 groups")


def test_a_long_run_in_which_most_groups_are_flat_by_chance():
    is_flat = np.random.default_rng(0).random((300, 4)) < 0.7
    rows = log(lambda step, group, n: float(is_flat[step, group] or n < 2), steps=300)
    assert faults(save_lines("log.jsonl", rows)) == {}


def test_equal_rewards_teach_under_another_baseline():
    rows = log(lambda s, group, n: float(group), advantage=lambda s, group, n: group - 1.5)
    assert faults(save_lines("log.jsonl", rows), notes=True) == {}


def test_causes_that_the_data_shows():
    def message(rows):
        return finding("no-advantage", save_lines("log.jsonl", rows), SMOL).message

    def zero(*_):
        return 0.0

    assert "although their rewards differ" in message(log(lambda s, g, n: n / 2, advantage=zero))
    alone = log(lambda s, g, n: n / 2, advantage=zero, uid=lambda s, g, n: f"{g}-{n}")
    assert "only one rollout" in message(alone)
    assert "every rollout is cut off" in message(log(zero, finish_reason=lambda *_: "length"))
    answer = hf(SMOL).encode("That is hard to say. " * 4 + "<|im_end|>")
    same = [each._replace(completion=answer, mask=[1] * len(answer)) for each in collapsed()]
    assert "the same text" in message(prime_rows(same))


def cut_at(length):
    return [
        each._replace(completion=each.completion[:length], mask=each.mask[:length], ending="length")
        for each in sampled()
    ]


@pytest.mark.parametrize("tokenizer", [None, SMOL])
@pytest.mark.parametrize("name", WITH_TOKENS)
def test_every_rollout_is_cut_off(name, tokenizer):
    assert faults(written(name, cut_at(4)), tokenizer) == {"truncated": ALL}


@pytest.mark.parametrize("name", WITH_TOKENS)
def test_a_few_that_are_cut_off_are_a_note(name):
    found = finding("truncated", written(name, sampled()), SMOL)
    assert found.severity == "info" and [place.index for place in found.where] == [11]


@pytest.mark.parametrize("tokenizer", [None, SMOL])
def test_masks_that_were_cleared_are_no_error(tokenizer):
    few, every = trl_batch(sampled()), trl_batch(cut_at(4))
    few["completion_mask"][11] = every["completion_mask"][:] = 0
    assert faults(saved(few), tokenizer) == {}
    assert faults(saved(every), tokenizer) == {"truncated": ALL}
    whole = verl_batch(sampled())
    whole["response_mask"][:] = 0
    assert finding("no-targets", saved(whole), tokenizer).severity == "warning"


def test_rollouts_that_end_on_a_stop_string_or_were_aborted_need_no_stop_token():
    def ending_on(text, status):
        dump = slime_dump(sampled()[:11])
        for sample in dump["samples"]:
            more = hf(SMOL).encode(text)
            sample["tokens"] = sample["tokens"][:-1] + more
            sample["response_length"] += len(more) - 1
            sample |= {"status": status, "rollout_log_probs": None}
        return faults(saved(dump), SMOL)

    assert ending_on("</answer>", "completed") == ending_on(" So", "aborted") == {}
    assert list(ending_on(" So", "completed")) == ["eos-missing"]


def test_an_unpadded_rollout_that_ends_on_a_stop_string_is_not_called_cut_off(cli):
    rows = [
        {"prompt_ids": [5, 6], "completion_ids": hf(SMOL).encode(text), "advantages": 1.0}
        for text in ("<answer>4</answer>", "It is 4<|im_end|>", "It is not", "2 > 1 >")
    ]
    save_lines("a.jsonl", rows)
    found = cli("find", "a.jsonl", "--tokenizer", SMOL, "--where", 'ended == "stop"', "--json")
    assert [match["index"] for match in found.json["matches"]] == [0, 1]


@pytest.mark.parametrize("layout", ["TRL", "verl", "OpenRLHF"])
def test_prompts_that_are_padded_on_the_right(layout):
    rollouts = sampled()
    rollouts[:4] = [each._replace(prompt=each.prompt[3:]) for each in rollouts[:4]]
    prompts = pad([each.prompt for each in rollouts], Chats().pad)
    attended = pad([[1] * len(each.prompt) for each in rollouts])
    batch = trl_batch(rollouts) | {"prompt_ids": prompts, "prompt_mask": attended}
    ids = torch.cat([prompts, batch["completion_ids"]], dim=1)
    attention = torch.cat([attended, batch["completion_mask"]], dim=1)
    if layout == "verl":
        batch = verl_batch(rollouts) | {"prompts": prompts, "input_ids": ids}
        batch |= {"attention_mask": attention, "position_ids": attention.cumsum(1) - 1}
    elif layout == "OpenRLHF":
        batch = {"sequences": ids, "attention_mask": attention} | {
            "action_mask": batch["completion_mask"]
        }
    assert faults(saved(batch)) == {"attention-hole": [0, 1, 2, 3]}
    found = finding("attention-hole", saved(batch))
    assert "padded on the right" in found.message and "padding_side" in found.fix


@pytest.mark.parametrize("name", WITH_TOKENS)
def test_tool_output_that_is_trained(name):
    rollouts = [each._replace(mask=[1] * len(each.mask)) for each in sampled(tools=True)]
    path = written(name, rollouts)
    assert faults(path, SMOL) == {"tool-supervised": [0, 4, 8]}
    assert finding("tool-supervised", path, SMOL).excerpt.marked.startswith("{")


def with_completion(text):
    rollouts, ids = sampled(), hf(SMOL).encode(text)
    rollouts[2] = rollouts[2]._replace(completion=ids, mask=[1] * len(ids))
    return saved(trl_batch(rollouts))


def test_the_environment_as_a_user_and_a_result_that_the_model_made_up():
    turn = "\n<|im_start|>{}\nThat is wrong.<|im_end|>\n<|im_start|>assistant\n4.<|im_end|>"
    found = finding("tool-supervised", with_completion("3.<|im_end|>" + turn.format("user")), SMOL)
    assert "user turn" in found.message and found.count == 1
    made_up = with_completion("It says:" + turn.format("tool"))
    assert "tool-supervised" not in faults(made_up, SMOL)


@pytest.mark.parametrize("layout", [trl_batch, verl_batch, openrlhf_experience])
def test_a_sampler_that_disagrees_is_found_at_its_first_token(layout):
    rollouts = sampled()
    batch, prompt = layout(rollouts), len(rollouts[0].prompt) * (layout is openrlhf_experience)
    name = "sampling_per_token_logps" if layout is trl_batch else "rollout_log_probs"
    start = prompt - 1 + 2 if prompt else 2
    batch[name][[3, 11], start : start + 3] -= 2
    assert faults(saved(batch), SMOL) == {"logprob-mismatch": [3, 11]}
    found = finding("logprob-mismatch", saved(batch))
    assert [position for *_, position in places(found)] == [prompt + 2] * 2
    assert found.message.endswith("disagree. In #3: the sampler has -2.05, and the trainer -0.05.")


def test_masked_tokens_and_nan_from_the_sampler_are_not_compared():
    batch = verl_batch(sampled(tools=True))
    batch["rollout_log_probs"][batch["response_mask"] == 0] = -30.0
    batch["old_log_probs"][batch["response_mask"] == 0] = -math.inf
    batch["rollout_log_probs"][1, :2] = math.nan
    assert faults(saved(batch), SMOL) == {}
    batch["old_log_probs"][1, 0] = math.nan
    assert faults(saved(batch), SMOL) == {"non-finite": [1]}


def long_rollouts():
    noise = np.random.default_rng(0)
    trainer = -noise.exponential(1.0, (16, 1000))
    return {
        "prompt_ids": torch.tensor(noise.integers(100, 999, (16, 9))),
        "completion_ids": torch.tensor(noise.integers(100, 999, (16, 1000))).index_fill(
            1, torch.tensor(999), 2
        ),
        "old_per_token_logps": torch.tensor(trainer),
        "sampling_per_token_logps": torch.tensor(trainer + noise.laplace(0, 0.03, trainer.shape)),
    }


@pytest.mark.parametrize(("rows", "severity"), [([5], "info"), ([2, 5, 7], "warning")])
def test_lone_tokens_are_a_note_while_they_are_rare(rows, severity):
    batch = long_rollouts()
    batch["sampling_per_token_logps"][rows, 700] -= 9
    found = finding("logprob-mismatch", saved(batch))
    assert (found.severity, places(found)) == (severity, [(n, "completion_ids", 700) for n in rows])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda values: values.roll(1, 1), ": the sampler's are one token late."),
        (lambda values: values.roll(-1, 1), ": the sampler's are one token early."),
        (torch.zeros_like, ": the sampler's are all 0."),
        (lambda values: values * 1.4, "disagree."),
    ],
    ids=["late", "early", "zeros", "scaled"],
)
def test_the_cause_of_a_gap_is_named_only_if_it_shows(change, cause):
    batch = long_rollouts()
    batch["sampling_per_token_logps"] = change(batch["sampling_per_token_logps"])
    found = finding("logprob-mismatch", saved(batch))
    assert found.count == 16 and found.summary.endswith(cause)


def test_only_a_mask_without_a_role_is_not_checked():
    batch = verl_batch(sampled())
    mask = batch["response_mask"]
    batch |= {"rollout_is_weights": mask * 0.9, "kl": mask / 8, "was_clipped": mask == 0}
    assert faults(saved(batch)) == {}
    assert faults(saved(batch | {"info_mask": mask})) == {"not-checked": ALL}


def test_a_reward_function_that_did_not_apply_is_no_fault():
    rollouts = sampled()
    rollouts[:4] = [e._replace(parts={**e.parts, "format": math.nan}) for e in rollouts[:4]]
    assert faults(write_trl_log("run", rollouts)) == {}


def test_the_rules_do_not_run_on_other_data():
    rows = [{"input_ids": chat.ids, "loss_mask": chat.mask} for chat in Chats().rollouts()]
    skipped = report_on(rows, SMOL).skipped
    for name in ("no-advantage", "tool-supervised", "logprob-mismatch"):
        assert skipped[name] == "needs RL rollouts"
