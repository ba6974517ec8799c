"""Healthy chats under each of TRL's templates, and the same chats with a fault planted."""

import pytest
from transformers import GPT2Config

from tests.support.chats import RESULT
from tests.support.rules import causal, faults, finding
from tests.support.templates import NAMES, OTHERS, prepared, rendered, trained_rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    GPT2Config(
        vocab_size=9000, n_positions=8192, bos_token_id=None, eos_token_id=None
    ).save_pretrained(folder)
    return folder


def last_answers(source, chats, backend):
    """As TRL masks a prompt and completion, where the prompt is a prefix of the whole chat."""
    for messages, tools, (text, _) in chats:
        prompt, _ = rendered(source, messages[:-1], tools, add_generation_prompt=True)
        if text.startswith(prompt):
            encoding = backend.encode(text)
            yield causal(encoding.ids, encoding.char_to_token(len(prompt)))


@pytest.mark.parametrize("name", NAMES[len(OTHERS) :])
def test_healthy_chats_raise_nothing(name, model):
    source, chats, backend, tokenizer = prepared(name, spelled=False)
    rows = [causal(backend.encode(text).ids) for *_, (text, _) in chats]
    rows += last_answers(source, chats, backend)
    if name.startswith("glm") and "endgeneration" not in source:
        # These end no last answer, so the rows are healthy only once a trainer has added the stop.
        assert "Append <|user|>" in finding("eos-missing", rows, tokenizer).fix
        stop = [backend.token_to_id("<|user|>")]
        rows = [{key: row[key] + stop for key in ("input_ids", "labels")} for row in rows]
    if "endgeneration" in source:
        rows += trained_rows(chats, backend)
    rows = [{key: row[key] for key in ("input_ids", "labels")} for row in rows]
    assert faults(rows, tokenizer, model=model, ignore=["duplicate-samples"]) == {}


@pytest.mark.parametrize("name", [each for each in NAMES if "_training" in str(each)])
def test_rollouts_with_and_without_their_tool_results_trained(name):
    _, chats, backend, tokenizer = prepared(name, spelled=False)
    chats = [c for c in chats if RESULT["content"] in c[2][0] and c[0][-2]["role"] == "tool"]
    for row in trained_rows(chats, backend):
        trained = [at for at, label in enumerate(row["labels"]) if label >= 0]
        ids, first, end = row["input_ids"], trained[0], trained[-1] + 1
        rollout = {"prompt_ids": ids[:first], "completion_ids": ids[first:end], "advantages": 1.0}
        mask = [int(label >= 0) for label in row["labels"][first:end]]
        assert faults([rollout | {"tool_mask": mask}], tokenizer) == {}
        assert faults([rollout], tokenizer) == {"tool-supervised": [0]}


@pytest.mark.parametrize("spelled", [False, True])
@pytest.mark.parametrize("name", [*OTHERS, "llama3_1", "gemma3", "phi3", "mistral_v3"])
def test_a_tab_before_an_answer(name, spelled):
    _, chats, backend, tokenizer = prepared(name, spelled)
    text, seam = chats[0][2][0], tokenizer.chat_format.seams[0]
    wrong = text.replace(seam.lead + seam.header, f"{seam.lead}\t{seam.header}")
    rows = [causal(backend.encode(each).ids, 4) for each in (text, wrong)]
    found = finding("template-mismatch", rows, tokenizer)
    assert [place.index for place in found.where] == [1]
    assert "\t" in found.difference.stored
