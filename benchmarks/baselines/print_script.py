"""How people look at a sample without batchlens."""

import sys

from datasets import load_from_disk
from transformers import AutoTokenizer

folder, tokenizer = sys.argv[1:]
print(AutoTokenizer.from_pretrained(tokenizer).decode(load_from_disk(folder)[0]["input_ids"]))
input()
