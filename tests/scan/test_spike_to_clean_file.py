"""From the spikes of a real SFTTrainer to the lines behind them, and to a run without spikes."""

import random
import shlex
from pathlib import Path

import pytest
import tokenizers
import transformers

import batchlens
from tests.support.data import save_lines

pytestmark = pytest.mark.slow

JUNK, TOO_LONG = (137, 201, 290), (20, 75)
NOUNS = ["tide", "wind", "moon", "rope", "sail", "mast", "keel", "deck"]
TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}> {% if message.role == 'assistant' %}"
    "{% generation %}{{ message.content }} <end> {% endgeneration %}"
    "{% else %}{{ message.content }} <end> {% endif %}{% endfor %}"
)


def chats():
    """A model soon learns the one answer. The questions differ, and are not trained."""
    draw = random.Random(0)
    for index in range(320):
        question = " ".join(draw.choices(NOUNS, k=200 if index in TOO_LONG else 9))
        answer = "we sail at dawn when the wind is fair"
        if index in JUNK:
            answer = " ".join(draw.choices(["click", "here", "buy", "cookies"], k=12))
        yield {
            "messages": [
                {"role": "user", "content": question},
                {"role": "assistant", "content": answer},
            ]
        }


def tokenizer_of(rows):
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    specials = ["<unk>", "<pad>", "<end>", "<user>", "<assistant>"]
    texts = [message["content"] for row in rows for message in row["messages"]]
    backend.train_from_iterator(
        texts, tokenizers.trainers.WordLevelTrainer(special_tokens=specials)
    )
    names = {"unk_token": "<unk>", "pad_token": "<pad>", "eos_token": "<end>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=TEMPLATE, **names
    )


def train(data, run, tokenizer, **options):
    import datasets
    import trl

    transformers.set_seed(0)
    size = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **size)
    arguments = trl.SFTConfig(
        "out",
        report_to=[],
        use_cpu=True,
        bf16=False,
        disable_tqdm=True,
        save_strategy="no",
        learning_rate=0.02,
        max_length=96,
        num_train_epochs=2,
        assistant_only_loss=True,
        **options,
    )
    dataset = datasets.Dataset.from_json(str(data), cache_dir="cache")
    model = transformers.LlamaForCausalLM(config)
    trainer = trl.SFTTrainer(model, arguments, train_dataset=dataset, processing_class=tokenizer)
    batchlens.tap(trainer, run).train()
    return trainer


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {"per_device_train_batch_size": 8},
        {"per_device_train_batch_size": 2, "packing": True},
        {"per_device_train_batch_size": 2, "packing": True, "packing_strategy": "wrapped"},
    ],
    ids=["padded", "packed", "wrapped"],
)
def test_three_junk_lines_are_found_and_dropped(options, cli):
    data, tokenizer = save_lines("chats.jsonl", chats()), tokenizer_of(chats())
    trainer = train(data, "run", tokenizer, **options)
    assert len(trainer.train_dataset) <= 318  # So its indices are not those of the file.

    report = cli("attach", "run", "--data", data, "--json").json
    assert {spike["ranked_by"] for spike in report["spikes"]} == {"loss"}
    tops = [spike["rows"][0]["source_indices"] for spike in report["spikes"]]
    assert set(JUNK) <= {index for indices in tops for index in indices}
    assert "packing" in options or all(len(indices) == 1 for indices in tops)
    assert report["data"]["suspects"] == list(JUNK)

    command = cli("attach", "run", "--data", data).out.splitlines()[-1].strip()
    assert command == report["data"]["drop_command"]
    _, *words = shlex.split(command)
    assert cli(*words).status == 0
    lines = data.read_bytes().splitlines(keepends=True)
    kept = [line for index, line in enumerate(lines) if index not in JUNK]
    assert Path(words[-1]).read_bytes() == b"".join(kept)

    train(words[-1], "again", tokenizer, **options)
    again = cli("attach", "again", "--data", words[-1], "--json").json
    assert again["data"]["suspects"] == [] and len(again["metrics"]["loss"]["steps"]) > 60
    # A window that begins inside an answer lacks its context, which may be a spike of its own.
    assert again["spikes"] == [] or "packing_strategy" in options
