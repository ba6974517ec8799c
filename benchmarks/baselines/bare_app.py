"""The least that any such viewer must do: Textual, one label, one Arrow row decoded.

Each key then repaints the whole screen with other plain text.
"""

import sys

import pyarrow as pa
from textual.app import App, ComposeResult
from textual.widgets import Label
from tokenizers import Tokenizer

shard, tokenizer_file = sys.argv[1:]
rows = pa.ipc.open_stream(pa.memory_map(shard)).read_next_batch()["input_ids"]
tokenizer = Tokenizer.from_file(tokenizer_file)


class Bare(App[None]):
    CSS = "Label { width: 100%; height: 100%; }"
    row = 0

    def compose(self) -> ComposeResult:
        yield Label(tokenizer.decode(rows[0].as_py()), markup=False)

    def on_key(self) -> None:
        self.row += 1
        self.query_one(Label).update(f"#{self.row} · " + tokenizer.decode(rows[self.row].as_py()))


Bare().run()
