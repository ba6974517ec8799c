"""Train a tiny GPT-2 on made-up sentences. One batch holds a row of scraped junk."""

import argparse
import random
import time

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

import batchlens

WHO = ["The baker", "A sailor", "My neighbour", "The old doctor", "Her brother", "A tired student"]
DID = ["painted", "carried", "repaired", "sold", "found", "borrowed"]
WHAT = ["a wooden boat", "the red bicycle", "two chairs", "an iron gate", "the long ladder"]
WHEN = ["on Monday", "before dawn", "after lunch", "last winter", "during the storm"]
JUNK = "<div id=x9F>QmFzZTY0IGlzIG5vdCBwcm9zZQ==&nbsp;0xDEADBEEF</div>"
BATCH_SIZE, POISONED_ROW = 8, 3


def story(draw):
    sentences = range(draw.randint(2, 4))
    return " ".join(" ".join(map(draw.choice, (WHO, DID, WHAT, WHEN))) + "." for _ in sentences)


def make_tokenizer(texts):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<pad>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>")


def main(folder, steps, pause):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    draw = random.Random(0)
    texts = [story(draw) for _ in range(steps * BATCH_SIZE)]
    tokenizer = make_tokenizer(texts)
    texts[steps * 2 // 3 * BATCH_SIZE + POISONED_ROW] += " " + JUNK

    def collate(texts):
        batch = tokenizer([text + "</s>" for text in texts], padding=True, return_tensors="pt")
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        return batch

    size = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 256}
    config = GPT2Config(vocab_size=len(tokenizer), bos_token_id=1, eos_token_id=1, **size)
    model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    loader = torch.utils.data.DataLoader(texts, BATCH_SIZE, collate_fn=collate)

    loader = batchlens.tap(loader, folder, tokenizer=tokenizer)
    print(f"Training. In another terminal: batchlens attach {folder}", flush=True)
    for batch in loader:
        labels = batch.pop("labels")[:, 1:]
        logits = model(**batch).logits[:, :-1]
        losses = torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none")
        loss = losses.sum() / (labels != -100).sum()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loader.log(loss=loss, token_loss=losses, grad_norm=norm)
        time.sleep(pause)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="runs/tiny")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--pause", type=float, default=0.1, help="seconds a step, to watch it")
    main(**vars(parser.parse_args()))
