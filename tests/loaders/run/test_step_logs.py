import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import batchlens
from batchlens.cli.main import main
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.raw_text import titled_texts
from batchlens.core.rollouts.block import rollout_of
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request, RunPart
from tests.support import rollouts as written
from tests.support.data import SMOL, chat_rows, hf, ours, save_lines
from tests.support.rollouts import WRITERS, sampled

TOKENS = "ending logprob gap kl"
# What each trainer stores.
DUMPS = {
    "TRL batch": (written.write_trl_batch, f"advantage {TOKENS}"),
    "TRL log": (written.write_trl_log, "reward parts advantage"),
    "TRL log of text": (partial(written.write_trl_log, chat=False), "reward parts advantage"),
    "verl DataProto": (written.write_verl_proto, f"reward parts advantage {TOKENS}"),
    "verl log": (written.write_verl_log, "reward parts"),
    "verl log with uid": (partial(written.write_verl_log, uid=True), "reward"),
    "OpenRLHF": (written.write_openrlhf, f"reward advantage {TOKENS}"),
    "OpenRLHF, one each": (partial(written.write_openrlhf, each=1), f"reward advantage {TOKENS}"),
    "OpenRLHF, four each": (partial(written.write_openrlhf, each=4), f"reward advantage {TOKENS}"),
    "slime": (written.write_slime, "reward ending sampler"),
    "slime with parts": (partial(written.write_slime, parts=True), "reward parts ending sampler"),
    "prime-rl": (written.write_prime, "advantage ending logprob gap entropy"),
}


def opened(path, tokenizer=None, **part):
    return open_with_tokenizer(Request(path, tokenizer=tokenizer, part=RunPart(**part)))


def steps_of(dataset):
    return [int(dataset.split.sample(index)["step"]) for index in range(dataset.split.count())]


def found_fact(found, fact):
    if fact == "parts":
        return {name: values[0] for name, values in found.reward_parts.items()}
    if fact in ("reward", "advantage", "ending"):
        return getattr(found, f"{fact}s")[0]
    values = found.token_values("logprob" if fact == "sampler" else fact)
    return values[~np.isnan(values)].tolist()


def true_fact(true, fact):
    by_token = {
        "logprob": true.logprobs,
        "sampler": true.sampler_logprobs,
        "entropy": true.entropy,
        "gap": np.subtract(true.logprobs, true.sampler_logprobs),
        "kl": np.subtract(true.logprobs, true.reference_logprobs),
    }
    if fact in by_token:
        return np.compress(true.mask, by_token[fact]).tolist()
    return getattr(true, fact)


@pytest.mark.parametrize("name", DUMPS)
def test_a_dump_gives_what_its_trainer_stored(name):
    (write, stored), rollouts = DUMPS[name], sampled(3, tools=True)
    dataset = opened(write("logs", rollouts), ours(SMOL))
    assert dataset.convention.rollouts and dataset.split.count() == len(rollouts)
    groups = {}
    for index, true in enumerate(rollouts):
        found = rollout_of(dataset.reading(index))
        for fact in stored.split():
            assert found_fact(found, fact) == true_fact(true, fact), fact
        assert groups.setdefault(found.group_keys[0], len(groups)) == true.group


def test_openrlhf_s_reward_is_the_one_that_it_trains_on():
    experience = written.openrlhf_experience(sampled())
    experience["rewards"] = experience["rewards"] - 1
    assert rollout_of(opened(experience).reading(0)).rewards[0] == sampled()[0].reward - 1


def test_verl_s_endings_need_no_tokenizer():
    dataset = opened(written.write_verl_proto("logs", rollouts := sampled()))
    endings = [rollout_of(dataset.reading(index)).endings[0] for index in range(len(rollouts))]
    assert endings == [each.ending for each in rollouts]


def test_verl_s_text_is_a_prompt_and_its_completion():
    path, true = written.write_verl_log("logs", sampled()), sampled()[0]
    texts = dict(titled_texts(sample := opened(path).split.sample(0)))
    assert texts["output · completion"] == true.answer and true.question in texts["input · prompt"]
    (track,) = opened(path, ours(SMOL)).display_reading(0).tracks
    assert hf(SMOL).decode(track.ids[track.trained]) == true.answer
    assert hf(SMOL).decode(track.ids[~track.trained]) == sample["input"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_folder_is_a_run_in_the_order_of_its_steps(name):
    for step in (10, 2, 9):
        WRITERS[name]("logs", sampled(step))
    dataset = opened("logs")
    assert steps_of(dataset) == [2] * 12 + [9] * 12 + [10] * 12
    assert dataset.split.sample(13).batch_indices == range(12, 24)
    assert dataset.split.origin(13).step_id.step == 9 and not dataset.source.left_out
    assert steps_of(opened("logs", step=10)) == [10] * 12
    with pytest.raises(BatchlensError, match="nearest kept steps are 2 and 9"):
        opened("logs", step=5)
    report = batchlens.check("logs", tokenizer=ours(SMOL))
    assert [each.rule for each in report.findings if each.severity == "error"] == []


def test_the_scan_of_one_step_is_not_taken_for_another_s(capsys):
    for step in (1, 2):
        written.write_verl_log("logs", sampled(step, collapsed=step == 2))
    for flags, flat in [(["--step", "1"], 4), (["--step", "2"], 12)]:
        main(["check", "logs", "--json", *flags])
        (finding,) = json.loads(capsys.readouterr().out)["findings"]
        assert finding["count"] == flat


def test_one_rank_of_prime_rl_from_its_output_folder():
    written.write_prime("out/token_exports", sampled(4))
    split = opened("out", rank=1).split
    assert split.count() == 6 and str(split.origin(2)) == "step 4, rank 1, row 2"
    with pytest.raises(BatchlensError, match="no rank 2"):
        opened("out", rank=2)


def test_slime_s_evaluations_are_a_split():
    written.write_slime("logs", sampled(1))
    torch.save(written.slime_dump(sampled(1)[:4]), "logs/eval_1.pt")
    splits = opened("logs").source.splits
    assert {name: split.count() for name, split in splits.items()} == {"train": 12, "eval": 4}


@pytest.mark.parametrize("name", ["TRL log", "verl DataProto", "verl log", "slime"])
@pytest.mark.parametrize("share", [0, 0.02, 0.45])
def test_a_half_written_step_is_no_error_until_it_stays_so(name, share):
    WRITERS[name]("logs", sampled(1))
    path = WRITERS[name]("logs", sampled(2))
    path.write_bytes(kept := path.read_bytes()[: int(path.stat().st_size * share)])
    whole_lines = kept.count(b"\n") if name == "verl log" else 0
    assert steps_of(dataset := opened("logs")) == [1] * 12 + [2] * whole_lines
    assert "still being written" in dataset.source.notes[0]
    if kept:
        os.utime(path, (0, 0))
        with pytest.raises(BatchlensError, match=path.name):
            steps_of(opened("logs"))


def test_other_data_beside_the_logs_is_reported():
    for step in (1, 2):
        written.write_verl_log("logs", sampled(step))
    save_lines("logs/more.jsonl", chat_rows(2))
    (left_out,) = opened("logs").source.left_out
    assert "more.jsonl" in str(left_out)


def test_numbered_shards_are_no_run():
    for number in range(2):
        save_lines(f"chats/{number}.jsonl", chat_rows(2))
        Path("shards").mkdir(exist_ok=True)
        written.write_verl_log("logs", sampled(number + 5)).rename(f"shards/{number}.jsonl")
    assert opened("chats").split.origin(0) is None and opened("shards").split.origin(0) is None
