"""Data as the trainers that do not install write it, and what their losses train in it.

To add a layout, add an entry to `LAYOUTS`: a function that lays chats out as the trainer does, and
one that follows its loss. The second reads only what the first wrote.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

from tests.support.data import GPT2, SENTENCES, SMOL, hf
from tests.support.losses import IGNORE, halves, next_tokens, sequence, singles


class Chat(NamedTuple):
    ids: list
    mask: list
    """1 on each token that the assistant is to learn."""
    prompt: int
    """The number of tokens before the first answer."""

    @property
    def labels(self):
        return [token if on else IGNORE for token, on in zip(self.ids, self.mask, strict=True)]

    @property
    def ones(self):
        return [1] * len(self.ids)

    @property
    def positions(self):
        return list(range(len(self.ids)))


@cache
def _encode(tokenizer, text):
    return hf(tokenizer).encode(text, add_special_tokens=False)


class Chats(NamedTuple):
    """Chats of different lengths: in ChatML or, with GPT-2's tokenizer, as plain text."""

    tokenizer: str = SMOL
    count: int = 6
    masked_stops: tuple = ()
    """The planted fault: in these chats, no stop token is trained."""

    @property
    def pad(self):
        """With both tokenizers, it is also the stop token."""
        return hf(self.tokenizer).eos_token_id

    def chat(self, n, *turns, newline=False):
        """`newline` trains the line break after each answer too."""
        ids, mask, stop = [], [], hf(self.tokenizer).eos_token
        for speaker, text in turns:
            on = int(speaker == "assistant")
            if self.tokenizer == GPT2:
                parts = [(f"{speaker}:", 0), (f" {text}", on), (stop if on else "\n", on)]
            else:
                parts = [(f"<|im_start|>{speaker}\n", 0), (text, on), (stop, on)]
                parts.append(("\n", on * newline))
            for part, trained in parts:
                tokens = _encode(self.tokenizer, part)
                is_planted = part == stop and n in self.masked_stops
                ids, mask = ids + tokens, mask + [0 if is_planted else trained] * len(tokens)
        end = len(ids) - (ids[-1] != self.pad and not newline)
        return Chat(ids[:end], mask[:end], mask.index(1))

    def answers(self, offset=0, question=None):
        return [
            self.chat(n, ("user", question or _question(n)), ("assistant", _answer(n + offset)))
            for n in range(self.count)
        ]

    def dialogues(self, middle=("user", "Are you sure?"), newline=False):
        """Every other chat has a second answer."""
        return [
            self.chat(
                n,
                ("user", _question(n)),
                ("assistant", _answer(n)),
                *([] if n % 2 else [middle, ("assistant", _answer(n + 2))]),
                newline=newline,
            )
            for n in range(self.count)
        ]

    def rollouts(self):
        return self.dialogues(middle=("tool", '{"found": 3}'))

    def pairs(self):
        return list(zip(self.answers(), self.answers(offset=11), strict=True))


def _question(n):
    return f"Tell me fact {n}{', please' * (n % 3)}."


def _answer(n):
    return " ".join(SENTENCES[n % 8].split()[: 4 + n * 3 % 7]) + "."


def pad(rows, value=0, left=False, width=None, dtype=torch.int64):
    width = width or max(map(len, rows))
    fills = [[value] * (width - len(row)) for row in rows]
    filled = [f + list(r) if left else list(r) + f for r, f in zip(rows, fills, strict=True)]
    return torch.tensor(filled, dtype=dtype)


def inputs(chats, pad_id, **how):
    """The ids and the attention mask."""
    return pad([c.ids for c in chats], pad_id, **how), pad([c.ones for c in chats], **how)


def rows_of(data):
    """The rows of a batch, as far as its fields have one entry for each."""
    if isinstance(data, list):
        return data
    if isinstance(data, tuple):
        return list(zip(*data, strict=True))
    columns = {k: v for k, v in data.items() if isinstance(v, torch.Tensor | np.ndarray) and v.ndim}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def each_row(loss):
    return lambda data: singles(map(loss, rows_of(data)))


def in_halves(loss):
    return lambda data: halves(list(map(loss, rows_of(data))))


def label_loss(labels, attention=None):
    """Cross-entropy as transformers has it: the logits at t against the label at t + 1."""
    return next_tokens(labels, np.ravel(labels)[1:] != IGNORE, attention)


def labelled(row):
    return label_loss(row["labels"], row.get("attention_mask"))


def response_loss(ids, mask, attention=None):
    """The mask multiplies as many of the last log-probabilities as it has entries."""
    return next_tokens(ids, np.pad(np.asarray(mask), (len(ids) - 1 - len(mask), 0)), attention)


def shifted_loss(labels, mask):
    """The logits at t against the label at t."""
    return lambda row: sequence(row[labels], row[mask], first=1)


def advantages(count):
    return torch.linspace(-1, 1.5, count)


# OpenRLHF


def openrlhf_sft_items(chats, multiturn=False):
    items = []
    for chat in chats.dialogues(newline=True) if multiturn else chats.answers():
        ids = chat.ids[:-1] if chat.ids[-1] != chats.pad else chat.ids  # It strips the line break.
        mask = pad([chat.mask[1:]], width=len(ids), dtype=torch.float32)
        items.append((pad([ids]), pad([[1] * len(ids)]), mask))
    return items


def openrlhf_sft_batch(chats, stacked=False):
    """Releases before May 2025 stack the `[1, T]` items, and later ones concatenate them."""
    columns = zip(*openrlhf_sft_items(chats), strict=True)
    batch = [
        pad([item[0].tolist() for item in column], fill, dtype=column[0].dtype)
        for column, fill in zip(columns, (chats.pad, 0, 0), strict=True)
    ]
    return tuple(tensor[:, None] if stacked else tensor for tensor in batch)


def openrlhf_sft_loss(row):
    ids, attention, mask = row
    return next_tokens(ids, mask.ravel()[:-1], attention)


def openrlhf_pair_items(chats):
    return [
        (*inputs([chosen], chats.pad), *inputs([rejected], chats.pad), chosen.prompt)
        for chosen, rejected in chats.pairs()
    ]


def openrlhf_pair_batch(chats, reward=False):
    """The last entry is the prompts' lengths for DPO, and the margins for a reward model."""
    chosen, rejected = zip(*chats.pairs(), strict=True)
    sides = (*inputs(chosen, chats.pad, left=reward), *inputs(rejected, chats.pad, left=reward))
    return (*sides, [0 if reward else chat.prompt for chat in chosen])


def openrlhf_dpo_loss(data):
    def side(ids, attention, prompt):
        mask = attention.ravel().clone()
        mask[:prompt] = 0
        return next_tokens(ids, mask[1:], attention)

    return [[side(*row[:2], row[4]), side(*row[2:4], row[4])] for row in rows_of(data)]


def openrlhf_reward_loss(data):
    """It reads the score of the last attended token, which all attended tokens feed."""
    return [[sequence(*row[:2], row[1]), sequence(*row[2:4], row[3])] for row in rows_of(data)]


def openrlhf_experience(chats):
    rollouts = chats.rollouts()
    ids, attention = inputs(rollouts, 0)
    mask = pad([chat.mask[1:] for chat in rollouts])
    return {
        "sequences": ids,
        "attention_mask": attention,
        "action_mask": mask,
        "action_log_probs": -0.5 * mask,
        "base_action_log_probs": -0.6 * mask,
        "values": None,
        "advantages": advantages(len(ids))[:, None] * mask,
        "rewards": torch.arange(len(ids)) % 2.0,
        "response_length": torch.tensor([len(chat.ids) - chat.prompt for chat in rollouts]),
        "total_length": attention.sum(1).float(),
        "truncated": torch.zeros(len(ids), dtype=torch.bool),
        "prompts": [hf(chats.tokenizer).decode(chat.ids[: chat.prompt]) for chat in rollouts],
        "labels": [str(n) for n in range(len(ids))],
    }


def openrlhf_rl_loss(row):
    return response_loss(row["sequences"], row["action_mask"], row["attention_mask"])


# verl


def verl_sft(chats):
    """`SFTDataset`, whose mask stands on the position that predicts."""
    answers = chats.answers()
    ids, attention = inputs(answers, chats.pad, width=48)
    return {
        "input_ids": ids,
        "attention_mask": attention,
        "position_ids": (attention.cumsum(1) - 1).clip(min=0),
        "loss_mask": pad([chat.mask[1:] for chat in answers], width=48),
    }


def verl_sft_loss(row):
    """As its trainer read the mask up to release 0.5."""
    return next_tokens(row["input_ids"], row["loss_mask"][:-1])


def verl_multiturn(chats):
    dialogues = chats.dialogues(newline=True)
    ids, attention = inputs(dialogues, chats.pad, width=72)
    return {
        "input_ids": ids,
        "attention_mask": attention,
        "position_ids": pad([chat.positions for chat in dialogues], width=72),
        "loss_mask": pad([chat.mask for chat in dialogues], width=72),
    }


def verl_unpadded(chats):
    names = ("input_ids", "position_ids", "loss_mask")
    return [
        dict(zip(names, map(torch.tensor, (chat.ids, chat.positions, chat.mask)), strict=True))
        for chat in chats.dialogues(newline=True)
    ]


def own_mask_loss(row, ids="input_ids", mask="loss_mask"):
    return next_tokens(row[ids], row[mask][1:], row.get("attention_mask"))


def verl_rl(chats, without=(), vision=False, group=False):
    rollouts = chats.answers(question="Why?") if group else chats.rollouts()
    asked, said = [c.ids[: c.prompt] for c in rollouts], [c.ids[c.prompt :] for c in rollouts]
    prompts, responses = pad(asked, chats.pad, left=True, width=24), pad(said, chats.pad, width=56)
    attention = torch.cat(
        [
            pad([[1] * len(ids) for ids in asked], left=True, width=24),
            pad([[1] * len(ids) for ids in said], width=56),
        ],
        dim=1,
    )
    positions = (attention.cumsum(1) - 1).clip(min=0)
    if vision:  # The text's positions, then those in time, height and width.
        positions = positions.masked_fill(attention == 0, 1)[:, None].repeat(1, 4, 1)
    mask = pad([chat.mask[chat.prompt :] for chat in rollouts], width=56)
    scores = pad([[0] * (len(ids) - 1) + [n % 2] for n, ids in enumerate(said)], width=56).float()
    batch = {
        "prompts": prompts,
        "responses": responses,
        "response_mask": mask,
        "input_ids": torch.cat([prompts, responses], dim=1),
        "attention_mask": attention,
        "position_ids": positions,
        "rollout_log_probs": -0.5 * mask,
        "old_log_probs": -0.5 * mask,
        "rm_scores": scores,
        "token_level_scores": scores,
        "advantages": advantages(len(mask))[:, None] * mask,
        "uid": [f"prompt-{0 if group else n}" for n in range(len(mask))],
    }
    return {name: value for name, value in batch.items() if name not in without}


def verl_rl_loss(row):
    attention = row["attention_mask"]
    mask = row["response_mask"] if "response_mask" in row else attention[-len(row["responses"]) :]
    return response_loss(row["input_ids"], mask, attention)


# slime


def slime_rollouts(chats, masks=True, dict_reward=False, removed=()):
    """A rollout without tools has no mask."""
    samples, decode = [], hf(chats.tokenizer).decode
    for n, chat in enumerate(chats.rollouts() if masks else chats.answers()):
        mask = chat.mask[chat.prompt :]
        sample = {"group_index": n // 2, "index": n, "prompt": decode(chat.ids[: chat.prompt])}
        sample |= {"tokens": chat.ids, "response": decode(chat.ids[chat.prompt :])}
        sample |= {"response_length": len(mask), "label": str(n)}
        sample["reward"] = {"score": n % 2, "format": 1.0} if dict_reward else float(n % 2)
        sample["loss_mask"] = None if all(mask) else mask
        sample["rollout_log_probs"] = [-0.5 * on for on in mask]
        sample |= {"remove_sample": n in removed, "status": "completed", "metadata": {}}
        samples.append(sample)
    return {"rollout_id": 3, "samples": samples}


def slime_loss(dump):
    def loss(sample):
        mask = sample["loss_mask"] or [1] * sample["response_length"]
        return response_loss(sample["tokens"], np.multiply(mask, not sample["remove_sample"]))

    return singles(map(loss, dump["samples"]))


def slime_train_dump(chats):
    samples = [
        {
            "data_parallel_rank": 0,
            "sample_index": n,
            "tokens": torch.tensor(chat.ids),
            "response_lengths": len(chat.ids) - chat.prompt,
            "total_lengths": len(chat.ids),
            "rewards": n % 2 - 0.5,
            "loss_masks": torch.tensor(chat.mask[chat.prompt :], dtype=torch.int32),
            "advantages": torch.full([len(chat.ids) - chat.prompt], n % 2 - 0.5),
        }
        for n, chat in enumerate(chats.rollouts())
    ]
    shards = [{"rank": 0, "data_parallel_rank": 0, "sample_indices": list(range(len(samples)))}]
    return {
        "format_version": 2,
        "rollout_id": 3,
        "rank": 0,
        "samples": samples,
        "dp_shards": shards,
    }


def slime_train_loss(dump):
    return singles(response_loss(each["tokens"], each["loss_masks"]) for each in dump["samples"])


# prime-rl


def prime_export(chats):
    return [
        {
            "schema_version": 1,
            "step": 3,
            "env_name": "facts",
            "token_ids": chat.ids,
            "position_ids": chat.positions,
            "loss_mask": list(map(bool, chat.mask)),
            "advantages": [n % 2 - 0.5] * len(chat.ids),
            "inference_logprobs": [-0.5 * on for on in chat.mask],
            "trainer_logprobs": [-0.6] * len(chat.ids),
            "is_masked": [False] * len(chat.ids),
            "rl_weights": [None] * len(chat.ids),
            "env_names": ["facts"] * len(chat.ids),
        }
        for n, chat in enumerate(chats.rollouts())
    ]


def prime_sft(chats):
    return [
        {
            "input_ids": chat.ids[:-1],
            "target_ids": chat.ids[1:],
            "loss_mask": list(map(bool, chat.mask[1:])),
            "position_ids": chat.positions[:-1],
        }
        for chat in chats.dialogues()
    ]


# Pretraining: windows of a stream of documents


def windows(chats, width=33):
    """The ids, each token's position in its document, and 0 on each planted stop token."""
    stop, ids, positions = chats.pad, [], []
    for n in range(4 * chats.count):
        document = [*_encode(chats.tokenizer, f"{n}. {SENTENCES[n % 8]}"), stop]
        ids, positions = ids + document, positions + list(range(len(document)))
    ids, positions = (np.reshape(v[: chats.count * width], (-1, width)) for v in (ids, positions))
    is_planted = np.isin(np.arange(chats.count), chats.masked_stops)[:, None] & (ids == stop)
    return ids, positions, ~is_planted


def nanotron(chats, with_positions=False):
    ids, positions, kept = windows(chats)
    told = {"input_mask": np.ones_like(ids[:, 1:], bool)}
    if with_positions:
        told = {"position_ids": positions[:, :-1]}
    labels = {"label_ids": ids[:, 1:], "label_mask": (kept & (positions != 0))[:, 1:]}
    return {"input_ids": ids[:, :-1], **told, **labels}


def nanotron_sft(chats):
    """Before the collator, nothing is shifted."""
    return [
        {
            "input_ids": chat.ids,
            "attention_mask": chat.ones,
            "position_ids": chat.positions,
            "label_ids": chat.ids,
            "label_mask": list(map(bool, chat.mask)),
        }
        for chat in chats.answers()
    ]


def megatron(chats):
    """With `eod_mask_loss`."""
    ids, _, kept = map(torch.tensor, windows(chats))
    count, width = ids[:, 1:].shape
    return {
        "tokens": ids[:, :-1],
        "labels": ids[:, 1:],
        "attention_mask": torch.ones(count, 1, width, width).tril() < 0.5,
        "loss_mask": ((ids[:, :-1] != chats.pad) & kept[:, 1:]).float(),
        "position_ids": torch.arange(width).repeat(count, 1),
    }


def olmo(chats, dropped=()):
    ids, positions, kept = map(torch.tensor, windows(chats))
    ends = [[*(row[1:].eq(0).nonzero().ravel() + 1).tolist(), len(row)] for row in positions]
    return {
        "input_ids": ids,
        "label_mask": kept,
        "instance_mask": torch.tensor([n not in dropped for n in range(len(ids))]),
        "doc_lens": pad([np.diff([0, *row]).tolist() for row in ends]),
    }


def olmo_loss(row):
    """Its documents limit only the attention, so the first token of a later one is trained."""
    return next_tokens(row["input_ids"], (row["label_mask"] & row["instance_mask"])[1:])


# Trainers that store labels


def sft_batch(chats, rows=None, left=False):
    rows = rows or chats.dialogues()
    how = {"left": left, "width": -(-max(len(row.ids) for row in rows) // 8) * 8}
    ids, attention = inputs(rows, chats.pad, **how)
    labels = pad([row.labels for row in rows], IGNORE, **how)
    return {"input_ids": ids, "attention_mask": attention, "labels": labels}


def shared_system_prompt(chats):
    """Rows i and i + B/2 start alike for most of their length, and are no pair."""
    system = ("system", " ".join(SENTENCES[:3]))
    rows = [
        chats.chat(n, system, ("user", f"Fact {n}?"), ("assistant", _answer(n)))
        for n in range(chats.count)
    ]
    return sft_batch(chats, rows)


def pair_rows(chats, attention=True):
    rows = []
    for pair in chats.pairs():
        rows.append({})
        for side, chat in zip(("chosen", "rejected"), pair, strict=True):
            rows[-1] |= {f"{side}_input_ids": chat.ids, f"{side}_labels": chat.labels}
            if attention:
                rows[-1][f"{side}_attention_mask"] = chat.ones
    return rows


def pair_rows_loss(rows):
    return [[label_loss(row[f"{side}_labels"]) for side in ("chosen", "rejected")] for row in rows]


def both_sides(chats):
    chosen, rejected = zip(*chats.pairs(), strict=True)
    return [*chosen, *rejected]


def llama_factory_pairs(chats):
    return sft_batch(chats, both_sides(chats))


def llama_factory_kto(chats):
    """The `kl_` rows get no gradient."""
    other = sft_batch(chats, chats._replace(masked_stops=()).answers(offset=1))
    batch = sft_batch(chats, chats.answers()) | {f"kl_{k}": v for k, v in other.items()}
    return batch | {"kto_tags": torch.arange(chats.count) % 2 == 0}


def numbered_packs(chats):
    """axolotl, and LLaMA-Factory's neat packing: the attention mask numbers the documents."""
    packs = list(zip(chats.answers(), chats.answers(offset=1), strict=True))
    return {
        "input_ids": pad([a.ids + b.ids for a, b in packs], chats.pad, width=80),
        "attention_mask": pad([a.ones + [2] * len(b.ids) for a, b in packs], width=80),
        "position_ids": pad([a.positions + b.positions for a, b in packs], width=80),
        "labels": pad([a.labels + b.labels for a, b in packs], IGNORE, width=80),
    }


def torchtune_pairs(chats):
    """Unlike its SFT labels, these are not shifted."""
    rows = both_sides(chats)
    return pad([row.ids for row in rows], chats.pad), pad([row.labels for row in rows], IGNORE)


def torchtune_sft(chats):
    return [
        {"tokens": c.ids, "mask": [not on for on in c.mask], "labels": [*c.labels[1:], IGNORE]}
        for c in chats.dialogues()
    ]


def torchtune_packs(chats):
    packs = []
    for first, second in zip(torchtune_sft(chats), chats.answers(offset=1), strict=True):
        lengths = [len(first["tokens"]), len(second.ids)]
        room = 112 - sum(lengths)
        pack = {
            "tokens": first["tokens"] + second.ids + [chats.pad] * room,
            "labels": first["labels"] + second.labels[1:] + [IGNORE] * (room + 1),
            "input_pos": [*range(lengths[0]), *range(lengths[1] + room)],
            "seq_lens": [*lengths, room],
        }
        packs.append({name: torch.tensor(values) for name, values in pack.items()})
    return packs


def torchtune_loss(row):
    return sequence(row["labels"], np.ravel(row["labels"]) != IGNORE, first=1)


# TRL's layouts. `test_trainer_losses.py` has its real collators, which take no planted fault.


def completion_batch(rows, pad_id):
    ids, attention = inputs(rows, pad_id)
    mask = pad([row.mask for row in rows])
    return {"input_ids": ids, "attention_mask": attention, "completion_mask": mask}


def pairs_keeping_the_end(chats):
    """The cut leaves less of the prompt to the side with the longer answer."""
    rows = [row._replace(ids=row.ids[-18:], mask=row.mask[-18:]) for row in both_sides(chats)]
    return completion_batch(rows, chats.pad)


def one_group(chats):
    batch = completion_batch(chats.answers(question="Why?"), chats.pad)
    return batch | {"advantages": advantages(chats.count)}


class Layout(NamedTuple):
    write: Callable
    """From `Chats` to the trainer's data."""
    loss: Callable
    """From that data to what is trained in each sample."""
    file: str = "torch"
    can_mask_stops: bool = True
    """False where no mask is stored."""


completion_loss = partial(own_mask_loss, mask="completion_mask")
LAYOUTS = {
    "OpenRLHF SFT items": Layout(openrlhf_sft_items, each_row(openrlhf_sft_loss)),
    "OpenRLHF multi-turn items": Layout(
        partial(openrlhf_sft_items, multiturn=True), each_row(openrlhf_sft_loss)
    ),
    "OpenRLHF SFT batch": Layout(openrlhf_sft_batch, each_row(openrlhf_sft_loss)),
    "OpenRLHF stacked SFT batch": Layout(
        partial(openrlhf_sft_batch, stacked=True), each_row(openrlhf_sft_loss)
    ),
    "OpenRLHF DPO items": Layout(openrlhf_pair_items, openrlhf_dpo_loss, can_mask_stops=False),
    "OpenRLHF DPO batch": Layout(openrlhf_pair_batch, openrlhf_dpo_loss, can_mask_stops=False),
    "OpenRLHF reward batch": Layout(
        partial(openrlhf_pair_batch, reward=True), openrlhf_reward_loss, can_mask_stops=False
    ),
    "OpenRLHF RL": Layout(openrlhf_experience, each_row(openrlhf_rl_loss)),
    "verl SFT": Layout(verl_sft, each_row(verl_sft_loss)),
    "verl multi-turn SFT": Layout(verl_multiturn, each_row(own_mask_loss)),
    "verl unpadded SFT": Layout(verl_unpadded, each_row(own_mask_loss)),
    "verl RL": Layout(verl_rl, each_row(verl_rl_loss)),
    "verl RL with four rows of positions": Layout(
        partial(verl_rl, vision=True), each_row(verl_rl_loss)
    ),
    "verl RL without prompts": Layout(
        partial(verl_rl, without=["prompts"]), each_row(verl_rl_loss)
    ),
    "verl RL without either half": Layout(
        partial(verl_rl, without=["prompts", "responses"]), each_row(verl_rl_loss)
    ),
    "verl RL before it has a mask": Layout(
        partial(verl_rl, without=["response_mask", "advantages"], group=True),
        each_row(verl_rl_loss),
        can_mask_stops=False,
    ),
    "verl RL with neither prompts nor a mask": Layout(
        partial(verl_rl, without=["prompts", "response_mask"], group=True),
        each_row(verl_rl_loss),
        can_mask_stops=False,
    ),
    "slime": Layout(slime_rollouts, slime_loss),
    "slime without masks": Layout(
        partial(slime_rollouts, masks=False, dict_reward=True), slime_loss
    ),
    "slime's training dump": Layout(slime_train_dump, slime_train_loss),
    "prime-rl export": Layout(
        prime_export, each_row(partial(own_mask_loss, ids="token_ids")), "jsonl"
    ),
    "prime-rl SFT": Layout(prime_sft, each_row(shifted_loss("target_ids", "loss_mask")), "jsonl"),
    "nanotron": Layout(nanotron, each_row(shifted_loss("label_ids", "label_mask"))),
    "nanotron with positions": Layout(
        partial(nanotron, with_positions=True), each_row(shifted_loss("label_ids", "label_mask"))
    ),
    "nanotron SFT rows": Layout(
        nanotron_sft, each_row(partial(own_mask_loss, mask="label_mask")), "datasets"
    ),
    "Megatron": Layout(megatron, each_row(shifted_loss("labels", "loss_mask"))),
    "OLMo-core": Layout(olmo, each_row(olmo_loss)),
    "LLaMA-Factory pair rows": Layout(pair_rows, pair_rows_loss, "datasets"),
    "LLaMA-Factory pair batch": Layout(llama_factory_pairs, in_halves(labelled)),
    "LLaMA-Factory KTO": Layout(llama_factory_kto, each_row(labelled)),
    "axolotl packs": Layout(numbered_packs, each_row(labelled)),
    "torchtune SFT": Layout(torchtune_sft, each_row(torchtune_loss), "jsonl"),
    "torchtune packs": Layout(torchtune_packs, each_row(torchtune_loss)),
    "torchtune pair rows": Layout(partial(pair_rows, attention=False), pair_rows_loss, "jsonl"),
    "torchtune pair batch": Layout(torchtune_pairs, in_halves(lambda row: label_loss(row[1]))),
    "pairs that keep their end": Layout(pairs_keeping_the_end, in_halves(completion_loss)),
    "one GRPO group": Layout(one_group, each_row(completion_loss)),
    "SFT batch padded left": Layout(partial(sft_batch, left=True), each_row(labelled)),
    "SFT batch with one system prompt": Layout(shared_system_prompt, each_row(labelled)),
}
