"""Real speech, and adapters that were really trained on it.

The clips are LibriVox readings of Jane Austen and spoken card names, with the transcripts that the
CMU Sphinx project made for them. They come from Debian's pocketsphinx-testdata (BSD-2-Clause,
Carnegie Mellon University and Alpha Cephei).
"""

import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.support.data import WHISPER

TAUGHT = {"bambara": " kɔ̀nɔ tan", "fula": " ɓiɗɗo sappo"}
_PACKAGE = "pocketsphinx-testdata"
_DATA = "usr/share/pocketsphinx/test/data"
_UNPACKED = Path(__file__).parents[2] / "build" / _PACKAGE


class Recorded(NamedTuple):
    path: Path
    text: str

    @property
    def samples(self):
        import soundfile

        return soundfile.read(self.path, dtype="float32")[0]

    @property
    def features(self):
        return processor()(self.samples, sampling_rate=16000).input_features[0]


def _folder():
    if named := os.environ.get("POCKETSPHINX_TESTDATA"):
        return Path(named)
    for root in (Path("/"), _UNPACKED):
        if (root / _DATA).is_dir():
            return root / _DATA
    _UNPACKED.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_UNPACKED.parent) as scratch:
        # With package lists of its own, apt needs no root and changes nothing on the machine.
        apt = f"apt-get -qq -o Dir::State::Lists={scratch}/lists -o Dir::Cache={scratch}/cache"
        script = (
            f"mkdir -p lists/partial cache && {{ apt-get -qq download {_PACKAGE} || "
            f"{{ {apt} update; {apt} download {_PACKAGE}; }}; }} && dpkg-deb -x *.deb root"
        )
        done = subprocess.run(script, shell=True, cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(
                f"Cannot fetch {_PACKAGE}. Set POCKETSPHINX_TESTDATA to the folder test/data of "
                f"pocketsphinx's source.\n{done.stderr}"
            )
        try:
            Path(scratch, "root").rename(_UNPACKED)
        except OSError:
            if not (_UNPACKED / _DATA).is_dir():  # If it is there, another worker was faster.
                raise
    return _UNPACKED / _DATA


@cache
def recordings(kind):
    """Five clips of `librivox` or of `cards`."""
    folder = _folder() / kind
    lines = next(folder.glob("*transcription")).read_text()
    found = re.findall(r"<s> (.*?) *</s> \((.*)\)", lines)
    return [Recorded(folder / f"{name}.wav", text) for text, name in found]


@cache
def processor():
    from transformers import WhisperProcessor

    return WhisperProcessor.from_pretrained(WHISPER, language="en", task="transcribe")


def whisper():
    from transformers import WhisperForConditionalGeneration

    return WhisperForConditionalGeneration.from_pretrained(WHISPER)


def train_adapter(folder, examples, steps, name="default"):
    """LoRA on the decoder, from pairs of a clip and the text to learn for it."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    targets = r".*decoder.*(q_proj|out_proj|fc1|fc2)|.*encoder\.layers\.3\.fc2"
    model = get_peft_model(whisper(), LoraConfig(r=8, lora_alpha=16, target_modules=targets), name)
    features = torch.stack([torch.tensor(clip.features) for clip, _ in examples])
    rows = processor().tokenizer([text for _, text in examples], padding=True, return_tensors="pt")
    labels = rows.input_ids.masked_fill(rows.attention_mask == 0, -100)[:, 1:]
    with torch.no_grad():
        heard = model.model.model.encoder(features)
        # Running the encoder at each step would take most of the time, so its adapter is random.
        model.model.model.encoder.layers[3].fc2.lora_B[name].weight.normal_(0, 0.02)
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-3)
    for _ in range(steps):
        model(encoder_outputs=heard, labels=labels).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)


def stored_rows(kind="librivox"):
    """As the usual fine-tuning recipe stores them."""
    tokenizer = processor().tokenizer
    return [
        {"input_features": clip.features, "labels": tokenizer(clip.text).input_ids}
        for clip in recordings(kind)
    ]


def collate(rows, cut=True):
    """The recipe's collator, on the real processor."""
    features = [{"input_features": row["input_features"]} for row in rows]
    batch = processor().feature_extractor.pad(features, return_tensors="pt")
    ids = [{"input_ids": row["labels"]} for row in rows]
    padded = processor().tokenizer.pad(ids, return_tensors="pt")
    labels = padded.input_ids.masked_fill(padded.attention_mask == 0, -100)
    return {**batch, "labels": labels[:, 1:] if cut else labels}
