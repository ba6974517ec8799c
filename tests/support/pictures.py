"""Pictures, and the real processors that make a model's input of them."""

import numpy as np
from PIL import Image

from batchlens.loaders.opening import open_dataset
from batchlens.loaders.pictures import gallery_in
from batchlens.loaders.request import Request


def noise(width, height, seed=0):
    """No two pixels are related, so any that is out of place shows."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def halves(width, height, left=(255, 0, 0), right=(0, 0, 255)):
    image = Image.new("RGB", (width, height), right)
    image.paste(left, (0, 0, width // 2, height))
    return image


def galleries(source, **options):
    dataset = open_dataset(Request(source, **options), None)
    dataset = dataset.with_tokenizer(dataset.wanted_tokenizer())
    dataset.split.reaches(100)
    return [gallery_in(dataset, dataset.display_reading(n)) for n in range(dataset.split.known)]


def tokenizer_with(*special, **named):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(special))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", extra_special_tokens=named
    )
