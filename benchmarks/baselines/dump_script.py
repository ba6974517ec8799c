"""How people dump a batch without batchlens."""

import json
import sys
from pathlib import Path

import torch

source, out = sys.argv[1:]
with Path(out).open("w") as stream:
    json.dump({name: tensor.tolist() for name, tensor in torch.load(source).items()}, stream)
