"""Every way in which the test departs from running a page as it is written.

A new `sh`, `python` or `toml` block needs no entry: it runs in the project of `project.py`, and
must succeed with no warning from batchlens. Nor does a `text` or `json` block that shows the
output of the block before it. Any other block fails until it is listed here.
"""

import re

# Lines that are not run, by a pattern of their start.
EXCUSED_COMMANDS = {
    r"(\S*python3? -m |\S*/)?(pipx?|uv|venv) ": "It installs, and so changes the machine.",
    r"git ": "It needs the repository's host, or changes the clone.",
    r"make\b|\.ci/run": "It builds an environment, or runs these tests. Targets must exist.",
}

# Blocks that are not run, by their page and their start.
EXCUSED_BLOCKS = {
    ("docs/architecture.md", ""): "Diagrams.",
    ("docs/speech.md", "import { env"): "It needs Node.js and transformers.js.",
}

# What is run in place of some words: our own servers, and smaller jobs. `$NAME` is a variable of
# the page's environment. An output shows the places under the page's names again.
PLACES = {
    "https://host": "$TEST_SITE",
    "/mnt/corpus": "data/corpus",
    "prod.": "$CLICKHOUSE_DATABASE.",
}
STAND_INS = PLACES | {
    "10.0.0.5:6379": "local",
    "openai/whisper-small": "openai/whisper-tiny",
    "python train.py": "python train.py --pause 0 --steps 40",
    "python make_cache.py": "python make_cache.py --events 1000",
}

# Commands that are meant to end with another status than 0.
STATUSES = {
    "batchlens check answers.frames": 1,
    'batchlens check --script "train.py --config sft.yaml"': 1,
    "batchlens check data/demo": 1,
    "batchlens check data/demo --select no-targets --json": 1,
}

# The command that reads a page's `toml` blocks, through --config, and some of what it must print.
DEFAULT_READER = ("batchlens show --idx 0", "")
READERS = {
    "docs/databases.md": ("batchlens show cached.jsonl --context --json", "wallet-7"),
    "docs/events.md": ("batchlens export lens.py:pipeline --out -", '"Trade"'),
    "docs/export.md": ("batchlens export lens.py:pipeline --out -", '"addresses"'),
}

# Patterns of what differs from run to run in an output that a page shows.
VARYING = (
    r"(?<=finished )\d\d:\d\d:\d\d",  # When a run ended.
    r"(?<=MB) +[\d.]+ s\b",  # How long a transcription took.
    r"\b\d(?:\.\d)?e-0\d\b",  # A rounding error, which depends on the CPU.
    r"(?<=Loss \d\.\d\d)\d",  # So does a loss's last digit.
)

# What an output calls the folder that the page runs in.
PROJECT_FOLDER = "/home/me/project"

# Blocks that are a file, but have no comment to say so.
FILES = {
    ("docs/databases.md", "[clickhouse]\ntable"): "batchlens.toml",
    ("docs/speech.md", '{"audio"'): "clips.jsonl",
}

# Blocks that list a folder, and the folder.
LAYOUTS = {("docs/recording.md", "batchlens-run.json"): "runs/exp1"}

# Inline code that only looks like a command or a flag of ours, or a file of this repository.
FOREIGN = {
    "--append-eod",
    "--save-debug-rollout-data",
    "--no-deps",
    "--python-version",
    "batchlens batch 1",
}


def entry_for(block, table):
    keys = (key for key in table if key[0] == block.page and block.text.startswith(key[1]))
    return table.get(next(keys, None))


def is_excused(command):
    return any(re.match(pattern, command) for pattern in EXCUSED_COMMANDS)
