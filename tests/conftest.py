import json
import os
import signal
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from batchlens.cli.main import main
from tests.support import databases
from tests.support.data import SMOL, chat_rows, save_dataset

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
_FOREIGN = ("NO_COLOR", "FORCE_COLOR", "TMUX", "VIRTUAL_ENV", "CONDA_PREFIX")

# By the start of their ids: the long runs, which `make test` leaves to `make test-all`.
_SLOW = (
    "tests/checks/test_collators.py",
    "tests/checks/test_data_rules.py::test_the_users_own_module",
    "tests/checks/test_feature_rules.py::test_the_clips_that_are_too_short",
    "tests/checks/test_feature_rules.py::test_whisper_features",
    "tests/checks/test_speech_rules.py",
    "tests/cli/test_completion.py",
    "tests/cli/test_long_records.py",
    "tests/docs/test_blocks.py",
    "tests/examples/test_databases_demo.py",
    "tests/examples/test_event_dump.py",
    "tests/examples/test_event_project.py",
    "tests/examples/test_plugin.py",
    "tests/export/test_long_exports.py",
    "tests/loaders/database/test_connections.py",
    "tests/loaders/database/test_table_commands.py::test_browsing_a_table_that_freezes",
    "tests/loaders/database/test_table_source.py",
    "tests/loaders/formats/test_contract.py::test_every_format_over_http",
    "tests/loaders/formats/test_damage.py::test_input_past_a_limit",
    "tests/loaders/formats/test_damage.py::test_seeded",
    "tests/loaders/formats/test_json.py::test_lazy_reading",
    "tests/loaders/formats/test_long_rows.py",
    "tests/loaders/formats/test_pt.py::test_a_long_list",
    "tests/loaders/pipeline/test_collators.py",
    "tests/loaders/pipeline/test_live.py",
    "tests/loaders/pipeline/test_misbehaviour.py",
    "tests/loaders/pipeline/test_naming.py::test_arguments_are_filled",
    "tests/loaders/pipeline/test_naming.py::test_splits_with_a_tokenizer",
    "tests/loaders/remote/test_access.py::test_secrets",
    "tests/loaders/remote/test_cached_scans.py",
    "tests/loaders/remote/test_reading.py",
    "tests/pretrained/test_tokenizers.py::test_a_hub_that_never_answers",
    "tests/pretrained/test_tokenizers.py::test_older_files",
    "tests/runs/test_folder.py",
    "tests/runs/test_harmless.py",
    "tests/runs/test_long_runs.py",
    "tests/runs/test_rank_loss.py",
    "tests/runs/test_trainers.py",
    "tests/scan/ray/",
    "tests/scan/test_scan.py::test_findings_depend_on_neither",
    "tests/scan/test_scan.py::test_no_corrupt_field",
    "tests/scan/test_source_rows.py",
    "tests/scoring/test_losses.py",
    "tests/speech/test_export.py",
    "tests/speech/test_parity.py",
    "tests/test_package.py",
    "tests/tui/test_attach.py",
    "tests/tui/test_attach_rl.py",
    "tests/tui/test_browsing.py::test_help_and_palette",
    "tests/tui/test_browsing.py::test_random_keys",
    "tests/tui/test_endurance.py",
    "tests/tui/test_interruptions.py",
    "tests/tui/test_pipelines.py",
    "tests/tui/test_preferences.py",
    "tests/tui/test_rollout_list.py",
    "tests/tui/test_shading.py",
    "tests/tui/test_speech.py",
    "tests/tui/test_step_logs.py",
    "tests/tui/test_table.py",
    "tests/tui/test_terminal.py",
    "tests/tui/test_triage.py",
)
# Each of these runs on one worker, which builds its cluster, models or environment once.
_GROUPS = ("tests/scan/ray/", "tests/speech/", "tests/test_package.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(_SLOW):
            item.add_marker(pytest.mark.slow)
        for group in filter(item.nodeid.startswith, _GROUPS):
            item.add_marker(pytest.mark.xdist_group(Path(group).stem))


def pytest_make_parametrize_id(val, argname):
    """Workers must collect the same ids, and the bytes of an archive hold the time of writing."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in an empty folder, with an empty cache and none of the user's settings."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(("BATCHLENS_", "CLICKHOUSE_", "NEO4J_")) or name in _FOREIGN:
            del os.environ[name]
    os.environ["BATCHLENS_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path / "config")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def sft(tmp_path_factory):
    """A `datasets` folder of chats in two splits, with SmolLM2's tokenizer saved in it."""
    folder = tmp_path_factory.mktemp("data") / "sft"
    rows = chat_rows(60)
    return save_dataset(folder, {"train": rows[:50], "test": rows[50:]}, tokenizer=SMOL)


@pytest.fixture
def databases_down():
    """Settings that point at a port of our own, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        lines = ["CLICKHOUSE_HOST=127.0.0.1", f"CLICKHOUSE_PORT={port}", "CLICKHOUSE_USER=me"]
        lines += ["CLICKHOUSE_PASSWORD=hunter22", f"NEO4J_URI=bolt://127.0.0.1:{port}"]
        Path(".env").write_text("\n".join(lines))
        yield port


@pytest.fixture(scope="session")
def clickhouse_server():
    yield from databases.shared_clickhouse()


@pytest.fixture(scope="session")
def bolt_server():
    yield from databases.shared_bolt()


@pytest.fixture
def clickhouse(clickhouse_server, isolated):
    """A client that may write, in an empty database. The environment points there."""
    yield from databases.empty_database(clickhouse_server)


@pytest.fixture
def bolt(bolt_server, isolated):
    """Runs Cypher that may write. The environment points there. Nodes marked `demo` go after."""
    yield from databases.tidied_graph(bolt_server)


class Result:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capfd):
    def run(*words):
        capfd.readouterr()
        status = main([str(word) for word in words])
        return Result(status, *capfd.readouterr())

    return run
