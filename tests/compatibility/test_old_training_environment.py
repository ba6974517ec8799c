"""The user's code and the tap on NumPy 1 and transformers 4, seen from this newer environment.

`make test-training` builds that environment, and names its interpreter in TEST_TRAINING_PYTHON.
"""

import json
import os
import shutil
import subprocess

import pytest

import batchlens
from tests.support.data import SENTENCES, SMOL, T5, hf, write_code
from tests.support.event_project import PROJECT
from tests.support.runs import curve, kept, run_state

PYTHON = os.environ.get("TEST_TRAINING_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="`make test-training` runs these")


def old(script):
    """What the script leaves in `result`. A warning from the tap fails the test."""
    prelude = "import json, numpy, torch, transformers; torch.set_num_threads(1)\n"
    prelude += "assert (numpy.__version__[:2], transformers.__version__[:2]) == ('1.', '4.')\n"
    write_code(script, "job.py")
    ending = "exec(open('job.py').read()); print(json.dumps(result))"
    done = subprocess.run([PYTHON, "-c", prelude + ending], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "batchlens:" not in done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_event_project(cli, databases_down):
    for path in (*PROJECT.glob("*.py"), PROJECT / "batchlens.toml"):
        shutil.copy(path, ".")
    expected = old("""
        import runpy, sys
        sys.argv[1:] = ["cache", "--samples", "2", "--events", "300"]
        runpy.run_path("make_cache.py", run_name="__main__")
        import lens
        loader = lens.pipeline(None, None, "cache")
        batch = loader.collate_fn([loader.dataset[0], loader.dataset[1]])
        result = {name: value.tolist() for name, value in batch.items() if torch.is_tensor(value)}
    """)
    words = ("--python", PYTHON, "--cache-dir", "cache", "--idx", 0, 1)
    dump = cli("export", *words, "--all", "--out", "-").json
    for name in expected.keys() - {"ohlc_indices", "ohlc_price_tensors"}:
        assert dump[name] == expected[name], name
    assert len(dump["raw_events"][0]) == 300


def test_a_transformers_collator_on_numpy_samples(cli):
    hf(T5)
    write_code(f"""
        import numpy, torch, transformers

        def pipeline():
            tokenizer = transformers.AutoTokenizer.from_pretrained({T5!r})
            rows = [tokenizer(text, text_target=text[:len(text) // 2]) for text in {SENTENCES}]
            rows = [{{name: numpy.array(ids) for name, ids in row.items()}} for row in rows]
            rows = [row | {{"weight": numpy.float32(0.5)}} for row in rows]
            collate = transformers.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=8)
            return torch.utils.data.DataLoader(rows, 8, collate_fn=collate)
    """)
    expected = old("""
        import lens
        result = {name: value.tolist() for name, value in next(iter(lens.pipeline())).items()}
    """)
    dump = cli("export", "lens.py:pipeline", "--python", PYTHON, "--idx", "0:8", "--out", "-").json
    assert {name: dump[name] for name in expected} == expected
    assert dump["decoded"][0]["input"].startswith(SENTENCES[0])


@pytest.mark.parametrize("kind", ["AutoTokenizer", "TokenizersBackend"])
def test_a_transformers_collator_on_stored_samples(cli, sft, kind):
    """The samples come from NumPy 2, and the tokenizer was saved by transformers 5."""
    import transformers

    getattr(transformers, kind).from_pretrained(sft).save_pretrained("saved")
    words = ("--collate", "transformers:DataCollatorForSeq2Seq", "--python", PYTHON)
    words += ("--tokenizer", "saved")
    dump = cli("export", sft, *words, "--idx", 0, 1, "--out", "-").json
    rows = [batchlens.open(sft)[index]["labels"].tolist() for index in (0, 1)]
    width = max(map(len, rows))
    assert len(rows[0]) != len(rows[1])
    assert dump["labels"] == [row + [-100] * (width - len(row)) for row in rows]


def test_the_tap_in_a_plain_loop(cli):
    old("""
        import batchlens
        x = torch.ones(2).bfloat16()
        rows = [{"input_ids": numpy.arange(n, n + 4), "x": x} for n in range(80)]
        loader = batchlens.tap(torch.utils.data.DataLoader(rows, 2), "run", keep=2)
        for step, batch in enumerate(loader):
            by_row = torch.tensor([2.0, 40.0 if step == 30 else 2.0], requires_grad=True)
            loader.log(loss=by_row, lr=numpy.float32(0.5))
        result = None
    """)
    assert (kept(), run_state().state) == ([29, 30, 38, 39], "finished")
    assert set(curve(name="lr").values()) == {0.5}
    (spike,) = cli("attach", "run", "--json").json["spikes"]
    assert (spike["step"], spike["rows"][0]["row"]) == (30, 1)
    dump = cli("export", "run", "--step", 30, "--out", "-").json
    assert dump["input_ids"] == [[60, 61, 62, 63], [61, 62, 63, 64]]
    assert dump["_batchlens"]["fields"]["x"]["dtype"] == "bfloat16"


def test_the_tap_in_a_trainer(cli):
    hf(SMOL)
    plain, tapped = old(f"""
        import batchlens
        tokenizer = transformers.AutoTokenizer.from_pretrained({SMOL!r})

        def train(wrap):
            transformers.set_seed(0)
            config = transformers.GPT2Config(len(tokenizer), n_embd=8, n_layer=1, n_head=1)
            arguments = transformers.TrainingArguments(
                "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=2,
                logging_steps=1, save_strategy="no", report_to=[], use_cpu=True,
            )
            trainer = wrap(transformers.Trainer(
                transformers.GPT2LMHeadModel(config), arguments,
                transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
                [tokenizer(text) for text in {SENTENCES}], processing_class=tokenizer,
            ))
            trainer.train()
            return [line["loss"] for line in trainer.state.log_history if "loss" in line]

        result = train(lambda it: it), train(lambda it: batchlens.tap(it, "run"))
    """)
    assert tapped == plain
    assert kept() == [1, 1, 2, 2]
    assert curve() == pytest.approx(dict(enumerate(plain, 1)), abs=1e-4)  # It logs 4 decimals.
    shown = cli("show", "run", "--idx", "0:", "--json").json
    assert all(any(text in row["input"] for row in shown["samples"]) for text in SENTENCES)


def test_a_script(cli):
    hf(T5)
    write_code(
        f"""
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained({T5!r})
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained({T5!r}, device_map="auto")
        tokenizer.add_tokens(["<new>"])
        model.resize_token_embeddings(len(tokenizer))
        assert model.device.type == "meta"
        rows = [dict(tokenizer(text, text_target=text[:20]), text=text) for text in {SENTENCES}]
        arguments = transformers.Seq2SeqTrainingArguments("out", fp16=True, report_to="all")
        collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
        transformers.Seq2SeqTrainer(model, arguments, collator, rows, tokenizer=tokenizer).train()
        """,
        "train.py",
    )
    words = ("--script", "train.py", "--python", PYTHON)
    dump = cli("export", *words, "--idx", 0, "--out", "-").json
    assert dump["input_ids"] == [hf(T5)(SENTENCES[0])["input_ids"]]
    assert dump["decoder_input_ids"] == [[0, *dump["labels"][0][:-1]]]
    assert "embedding 32,101" in cli("check", *words).out
