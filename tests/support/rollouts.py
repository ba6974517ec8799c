"""One step of RL rollouts, and writers that store it as each trainer does.

`sampled` says what is true of each rollout, so a test takes its expected values from there.
"""

import io
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from tests.support.data import SMOL, hf, save_lines
from tests.support.layouts import Chats, pad

GROUPS, GROUP_SIZE, MAX_COMPLETION = 3, 4, 32
_TOOL = ("tool", '{"found": 3}')


class Rollout(NamedTuple):
    step: int
    group: int
    question: str
    answer: str
    prompt: list
    completion: list
    mask: list
    """For each token of the completion: 0 where a tool wrote it."""
    parts: dict
    advantage: float
    ending: str

    @property
    def reward(self):
        return sum(self.parts.values())

    @property
    def logprobs(self):
        """The trainer's. Each token has its own, so a value that is off by one token shows."""
        return [-(at + 1) / 64 for at in range(len(self.completion))]

    @property
    def sampler_logprobs(self):
        return [value - 1 / 256 for value in self.logprobs]

    @property
    def reference_logprobs(self):
        return [value - 1 / 8 for value in self.logprobs]

    @property
    def entropy(self):
        return [-2 * value for value in self.logprobs]

    @property
    def advantages(self):
        return [self.advantage * on for on in self.mask]

    def after_prompt(self, values, fill=0.0):
        return [fill] * len(self.prompt) + values


def sampled(step=1, tools=False, collapsed=False):
    """Three groups of four. Group 1 has equal rewards, and the last rollout is cut off.

    `tools`: the first of each group calls a tool. `collapsed`: every reward is 0.
    """
    rollouts = []
    for group, correct in enumerate([(1, 0, 1, 0), (1, 1, 1, 1), (step % 2, 1, 0, 0)]):
        question, members = f"What is {step} plus {group}?", []
        for number, is_right in enumerate(correct):
            is_cut = (group, number) == (GROUPS - 1, GROUP_SIZE - 1)
            answer = f"{('It is', 'That makes', 'I get', 'The sum is')[number]} "
            answer += f"{step + group + (collapsed or not is_right)}."
            answer = "Let me think" + " and think" * MAX_COMPLETION if is_cut else answer
            call = [("assistant", "Wait."), _TOOL] if tools and not number else []
            chat = Chats().chat(0, ("user", question), *call, ("assistant", answer))
            span = slice(chat.prompt, chat.prompt + MAX_COMPLETION if is_cut else None)
            answer = hf(SMOL).decode(chat.ids[span]) if is_cut else answer
            parts = {"correct": float(is_right), "format": 0.0 if is_cut else 0.5}
            parts = dict.fromkeys(parts, 0.0) if collapsed else parts
            tokens = chat.ids[: chat.prompt], chat.ids[span], chat.mask[span]
            ending = "length" if is_cut else "stop"
            members.append(Rollout(step, group, question, answer, *tokens, parts, 0.0, ending))
        mean = sum(each.reward for each in members) / GROUP_SIZE
        rollouts += [each._replace(advantage=each.reward - mean) for each in members]
    return rollouts


def _floats(rows):
    return pad(rows, 0.0, dtype=torch.float32)


def _column(rollouts, name):
    return [getattr(each, name) for each in rollouts]


def _ones(rows, left=False):
    return pad([[1] * len(row) for row in rows], left=left)


def _text(ids):
    return hf(SMOL).decode(ids, skip_special_tokens=True)


def _made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def _saved(content, path):
    torch.save(content, _made(path))
    return Path(path)


def _instance(module, name):
    """An empty object, and a context in which it is pickled as one of a library's class."""
    kind, modules = type(name, (), {"__module__": module}), {}
    for end in range(len(parts := module.split("."))):
        modules[path] = ModuleType(path := ".".join(parts[: end + 1]))
    setattr(modules[module], name, kind)
    return kind(), patch.dict(sys.modules, modules)


# TRL


def trl_batch(rollouts):
    """What `GRPOTrainer._generate_and_score_completions` returns. It has no rewards."""
    prompts, completions = _column(rollouts, "prompt"), _column(rollouts, "completion")
    batch = {
        "prompt_ids": pad(prompts, Chats().pad, left=True),
        "prompt_mask": _ones(prompts, left=True),
        "completion_ids": pad(completions, Chats().pad),
        "completion_mask": _ones(completions),
        "advantages": torch.tensor(_column(rollouts, "advantage")),
        "num_items_in_batch": torch.tensor(sum(sum(each.mask) for each in rollouts)),
        "old_per_token_logps": _floats(_column(rollouts, "logprobs")),
        "sampling_per_token_logps": _floats(_column(rollouts, "sampler_logprobs")),
        "ref_per_token_logps": _floats(_column(rollouts, "reference_logprobs")),
    }
    if not all(all(each.mask) for each in rollouts):
        batch["tool_mask"] = pad(_column(rollouts, "mask"), 1)
    return batch


def write_trl_batch(folder, rollouts):
    return _saved(trl_batch(rollouts), Path(folder, f"step_{rollouts[0].step}.pt"))


def write_trl_log(folder, rollouts, chat=True):
    """As `GRPOTrainer.log` does. TRL's folder is `completions` in the output folder."""
    import datasets
    import pyarrow.parquet

    def said(role, text):
        return [{"role": role, "content": text}] if chat else text

    table = {
        "step": _column(rollouts, "step"),
        "prompt": [said("user", each.question) for each in rollouts],
        "completion": [said("assistant", each.answer) for each in rollouts],
        **{name: [each.parts[name] for each in rollouts] for name in rollouts[0].parts},
        "advantage": _column(rollouts, "advantage"),
    }
    path = _made(Path(folder, f"completions_{rollouts[0].step:05d}.parquet"))
    pyarrow.parquet.write_table(datasets.Dataset.from_dict(table).data.table, path)
    return path


# verl


def verl_batch(rollouts):
    """The tensors of a `DataProto` after `compute_advantage`, and its `uid`."""
    own = trl_batch(rollouts)
    attention = torch.cat([own["prompt_mask"], own["completion_mask"]], dim=1)
    scores = _floats([[0.0] * (len(each.completion) - 1) + [each.reward] for each in rollouts])
    return {
        "prompts": own["prompt_ids"],
        "responses": own["completion_ids"],
        "response_mask": pad(_column(rollouts, "mask")),
        "input_ids": torch.cat([own["prompt_ids"], own["completion_ids"]], dim=1),
        "attention_mask": attention,
        "position_ids": (attention.cumsum(1) - 1).clip(min=0),
        "rollout_log_probs": own["sampling_per_token_logps"],
        "old_log_probs": own["old_per_token_logps"],
        "ref_log_prob": own["ref_per_token_logps"],
        "rm_scores": scores,
        "token_level_scores": scores,
        "token_level_rewards": scores,
        "advantages": _floats(_column(rollouts, "advantages")),
        "returns": _floats(_column(rollouts, "advantages")),
        "uid": np.array([f"step{each.step}-prompt{each.group}" for each in rollouts], object),
    }


def write_verl_proto(folder, rollouts):
    """As `DataProto.save_to_disk` does. `tests/loaders/formats/verl` has files of verl's own."""
    tensors = verl_batch(rollouts)
    parts = {name: np.array([r.parts[name] for r in rollouts]) for name in rollouts[0].parts}
    others = {"uid": tensors.pop("uid"), **parts}
    batch, modules = _instance("tensordict._td", "TensorDict")
    vars(batch).update(_tensordict=tensors, _batch_size=torch.Size([len(rollouts)]))
    with modules:
        torch.save(batch, saved := io.BytesIO())
    meta_info = {"temperature": 1.0, "reward_extra_keys": list(parts)}
    proto, modules = _instance("verl.protocol", "DataProto")
    type(proto).__getstate__ = lambda _: (saved.getvalue(), others, meta_info)
    path = _made(Path(folder, f"step_{rollouts[0].step}.pkl"))
    with modules:
        path.write_bytes(pickle.dumps(proto))
    return path


def write_verl_log(folder, rollouts, uid=False):
    """A file of `rollout_data_dir`. The newer trainer adds a `uid`: the group's, then numbers."""
    rows = [
        {"input": _text(each.prompt), "output": _text(each.completion)}
        | {"gts": str(each.step + each.group), "score": each.reward, "step": each.step}
        | ({"uid": f"5f0c-{each.group}_{number % GROUP_SIZE}_0"} if uid else each.parts)
        for number, each in enumerate(rollouts)
    ]
    return save_lines(Path(folder, f"{rollouts[0].step}.jsonl"), rows)


# OpenRLHF


def openrlhf_experience(rollouts):
    """The fields of an `Experience`. Entry t of those that are one short is about token t+1."""

    def shifted(name):
        return _floats([each.after_prompt(getattr(each, name))[1:] for each in rollouts])

    rows = [each.prompt + each.completion for each in rollouts]
    rewards = torch.tensor(_column(rollouts, "reward"))
    parts = {name: torch.tensor([r.parts[name] for r in rollouts]) for name in rollouts[0].parts}
    return {
        "sequences": pad(rows),
        "attention_mask": _ones(rows),
        "action_mask": shifted("mask").long(),
        "action_log_probs": shifted("logprobs"),
        "base_action_log_probs": shifted("reference_logprobs"),
        "rollout_log_probs": shifted("sampler_logprobs"),
        "values": None,
        "returns": shifted("advantages"),
        "advantages": shifted("advantages"),
        "kl": shifted("mask") / 8,
        "rewards": rewards,
        "scores": parts["correct"],
        "response_length": torch.tensor([len(each.completion) for each in rollouts]),
        "truncated": torch.tensor([each.ending == "length" for each in rollouts]),
        "total_length": _ones(rows).sum(1).float(),
        "index": list(range(len(rows))),
        "prompts": [hf(SMOL).decode(each.prompt) for each in rollouts],
        "labels": [str(each.step + each.group) for each in rollouts],
        "images": [None] * len(rows),
        "mm_train_inputs": [None] * len(rows),
        "info": {"reward": rewards, "score": parts["correct"], **parts},
    }


def write_openrlhf(folder, rollouts, each=None):
    """One pickled `Experience`, or a list of them with `each` rollouts in one."""
    empty, modules = _instance("openrlhf.trainer.ppo_utils.experience", "Experience")
    experiences = []
    for start in range(0, len(rollouts), size := each or len(rollouts)):
        experiences.append(type(empty)())
        vars(experiences[-1]).update(openrlhf_experience(rollouts[start : start + size]))
    with modules:
        path = Path(folder, f"step_{rollouts[0].step}.pt")
        return _saved(experiences if each else experiences[0], path)


# slime


def slime_dump(rollouts, parts=False):
    """A sample's own `rollout_id` names its episode. Only the dump's is the step."""
    samples = [
        {
            "group_index": each.step * GROUPS + each.group,
            "index": each.step * len(rollouts) + number,
            "rollout_id": each.step * len(rollouts) + number,
            "prompt": hf(SMOL).decode(each.prompt),
            "tokens": each.prompt + each.completion,
            "response": hf(SMOL).decode(each.completion),
            "response_length": len(each.completion),
            "label": str(each.step + each.group),
            "reward": {"score": each.reward, **each.parts} if parts else each.reward,
            "loss_mask": None if all(each.mask) else each.mask,
            "weight_versions": [str(each.step)],
            "rollout_log_probs": each.sampler_logprobs,
            "remove_sample": False,
            "status": "truncated" if each.ending == "length" else "completed",
            "metadata": {},
        }
        for number, each in enumerate(rollouts)
    ]
    return {"rollout_id": rollouts[0].step, "samples": samples}


def write_slime(folder, rollouts, parts=False):
    return _saved(slime_dump(rollouts, parts), Path(folder, f"{rollouts[0].step}.pt"))


# prime-rl


def prime_rows(rollouts, rank=0):
    """It has neither rewards nor groups. A value that is not finite is null."""
    return [
        {
            "schema_version": 1,
            "step": each.step,
            "rank": rank,
            "micro_step": number,
            "env_name": "sums",
            "token_ids": (ids := each.prompt + each.completion),
            "position_ids": list(range(len(ids))),
            "loss_mask": list(map(bool, each.after_prompt(each.mask))),
            "advantages": [each.advantage] * len(ids),
            "inference_logprobs": each.after_prompt(each.sampler_logprobs),
            "trainer_logprobs": each.after_prompt(each.logprobs, -1.0 if number else None),
            "entropy": each.after_prompt(each.entropy),
            "is_masked": [False] * len(ids),
            "rl_weights": [None] * len(ids),
        }
        for number, each in enumerate(rollouts)
    ]


def write_prime(folder, rollouts, ranks=2):
    """Its folder is `token_exports`. Each rank gets a run of the rollouts, so groups span ranks."""
    step, size = Path(folder, f"step_{rollouts[0].step}"), len(rollouts) // ranks
    for rank in range(ranks):
        rows = prime_rows(rollouts[rank * size : (rank + 1) * size], rank)
        save_lines(step / f"rank_{rank}.jsonl", rows)
    (step / "STABLE").touch()
    return step


WRITERS = {
    "TRL batch": write_trl_batch,
    "TRL log": write_trl_log,
    "verl DataProto": write_verl_proto,
    "verl log": write_verl_log,
    "OpenRLHF": write_openrlhf,
    "slime": write_slime,
    "prime-rl": write_prime,
}
"""Each takes a folder and the rollouts of one step, and returns the path that it wrote."""
