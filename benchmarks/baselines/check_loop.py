"""Three checks in a loop over the samples, as people write them."""

import sys

from datasets import load_from_disk

untrained = out_of_range = full = 0
dataset = load_from_disk(sys.argv[1])
for index in range(len(dataset)):
    row = dataset[index]
    untrained += all(label == -100 for label in row["labels"])
    out_of_range += max(row["input_ids"]) >= 49_152
    full += sum(row["attention_mask"]) == 512
print(untrained, out_of_range, full)
