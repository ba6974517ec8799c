"""From a recorded row back to the samples that it was made from, by their text.

The row is decoded, and a sample's texts are looked for in it. So the source is not tokenized, and
the job may have used any template. `sequences` and `sample_texts` prepare the two sides, `probes`
picks the pairs that are worth a look, `placement` aligns them, `parts` chooses, and `members`
says which of them made the spike.
"""
