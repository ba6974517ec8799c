"""The lengths of raw chats, as people get them: `datasets.map` with the chat template."""

import sys

from datasets import disable_progress_bars, load_dataset
from transformers import AutoTokenizer

path, name, cache = sys.argv[1:]
disable_progress_bars()
tokenizer = AutoTokenizer.from_pretrained(name)
chats = load_dataset("json", data_files=path, split="train", cache_dir=cache)
lengths = chats.map(
    lambda row: {"length": len(tokenizer.apply_chat_template(row["messages"])["input_ids"])},
    remove_columns=chats.column_names,
)
print(sum(lengths["length"]))
