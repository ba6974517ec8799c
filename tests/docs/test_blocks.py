"""Each page is followed from top to bottom, in a project of its own.

A `text` or `json` block shows what the block before it prints. To rewrite those from the real
output, or to fill an empty one: `UPDATE_DOCS=1 make test-all ARGS=tests/docs/test_blocks.py`.
"""

import ast
import io
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from tests.support import stores
from tests.support.docs import listed, outputs, project
from tests.support.docs.listed import entry_for, is_excused
from tests.support.docs.pages import BLOCKS, PAGES

_BLOCK_TABLES = (listed.EXCUSED_BLOCKS, listed.FILES, listed.LAYOUTS)


def is_run(block):
    if entry_for(block, listed.EXCUSED_BLOCKS):
        return False
    return block.language != "sh" or not all(map(is_excused, block.commands))


@pytest.fixture(scope="module")
def common(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHLENS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        project.write_common(folder)
    return folder


@pytest.fixture(scope="module")
def event_cache(tmp_path_factory):
    project.write_event_cache(folder := tmp_path_factory.mktemp("events"))
    return folder


@pytest.fixture
def contained(isolated):
    """Whatever a page names, it reaches no database, store or cluster but one of ours."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        stores.point_at(port := held.getsockname()[1])
        os.environ.update(
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            COLUMNS="100",
            PYTHONUNBUFFERED="1",  # Keeps stdout and stderr in the order that a terminal shows.
            CLICKHOUSE_HOST="127.0.0.1",
            CLICKHOUSE_PORT=str(port),
            NEO4J_URI=f"bolt://127.0.0.1:{port}",
            RAY_ADDRESS="local",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(),
            RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=str(200 << 20),
        )
        yield


def with_stand_ins(text):
    for words, other in listed.STAND_INS.items():
        text = text.replace(words, os.path.expandvars(other))
    foreign = re.search(r"\b(?!s3:|http://127\.0\.0\.1:)\w+://\S*|RAY_ADDRESS=(?!local)\S*", text)
    assert not foreign, f"{foreign[0]} is not ours: give it a stand-in in listed.py."
    return text


def without_stand_ins(output):
    """With the page's names for our own servers and folders."""
    for words, other in listed.PLACES.items():
        output = output.replace(os.path.expandvars(other), words)
    return output.replace(str(Path.cwd()), listed.PROJECT_FOLDER)


class Reader:
    """A shell that keeps its folder and its variables from one line to the next."""

    def __init__(self, home):
        self.folder = Path.cwd()
        # A page may write to ~/.bashrc.
        own = {"HOME": str(home), "HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")} | own

    def run(self, command, status=0):
        command, variables = with_stand_ins(command), dict(self.variables)
        if moved := re.fullmatch(r"cd (\S+)", command):
            self.folder = (self.folder / moved[1]).resolve(strict=True)
            return ""
        if exported := re.fullmatch(r"export (\w+)=([\w./:-]*)", command):
            self.variables[exported[1]] = exported[2]
        if command.startswith("batchlens doctor"):  # It asks only a database that is set up.
            variables = {k: v for k, v in variables.items() if not re.match("CLICKHOUSE|NEO4J", k)}
        if command.startswith("hf download"):
            del variables["HF_HUB_OFFLINE"]
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        log = f"{command}\n{done.stdout[-4000:]}"
        assert done.returncode == status, log
        assert not re.search("^batchlens: (?!Your code ran up to)", done.stdout, re.MULTILINE), log
        assert "cannot be read" not in done.stdout, log
        return done.stdout

    def follow(self, block):
        """Returns what a `sh` or `python` block printed."""
        if folder := entry_for(block, listed.LAYOUTS):
            assert_lists(block, Path(folder))
        elif block.language == "toml":
            name = file_of(block) or "block.toml"
            Path(name).write_text(with_stand_ins(block.text))
            command, wanted = listed.READERS.get(block.page, listed.DEFAULT_READER)
            out = self.run(f"{command} --config {name}")
            assert wanted in out and '"error"' not in out, out[:2000]
        elif file_of(block):
            for name in re.findall(r"^def (\w+)", block.text, re.MULTILINE):
                self.run(f"batchlens {block.file}:{name}")
        elif block.language == "sh":
            commands = (each for each in block.commands if not is_excused(each))
            return "".join(self.run(each, listed.STATUSES.get(each, 0)) for each in commands)
        elif block.language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                self._execute(block)
            return printed.getvalue()
        else:
            pytest.fail(f"{block} is not code, settings or output: say in listed.py what it is.")
        return None

    def _execute(self, block):
        tree = ast.parse("\n" * block.line + with_stand_ins(block.text))
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        variables = {name: project.VARIABLES[name]() for name in names & project.VARIABLES.keys()}
        run = re.search(r'\.(?:tap|lightning_callback)\(.*?"(.*?)"', block.text)
        with set_aside(Path(run[1])) if run else nullcontext():
            exec(compile(tree, block.page, "exec"), variables)
            if not run:
                return
            getattr(variables.get("loader"), "close", lambda: None)()
            assert json.loads(self.run(f"batchlens attach {run[1]} --json"))["metrics"]["loss"]


@contextmanager
def set_aside(run):
    """So that a block is judged by what it recorded itself."""
    run.mkdir(parents=True, exist_ok=True)
    aside = run.rename("aside")
    yield
    shutil.rmtree(run)
    aside.rename(run)


def file_of(block):
    return block.file or entry_for(block, listed.FILES)


def is_output(block):
    return block.language in ("text", "json") and not file_of(block)


def assert_lists(block, folder):
    parent = folder
    for line in block.text.splitlines():
        for name in line.strip().split("  ")[0].split(", "):
            inner = line.startswith(" ")
            found = list((parent if inner else folder).glob(name.replace("NAME", "*").rstrip("/")))
            assert found, f"{folder} has no {name}"
            parent = parent if inner else found[0]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(is_run, page.blocks))], ids=lambda page: page.name
)
def test_a_page_can_be_followed(page, common, contained, request, tmp_path):
    shutil.copytree(common, ".", dirs_exist_ok=True)
    with project.EXTRAS.get(page.name, nullcontext)(request):
        reader = Reader(tmp_path)
        for block in page.blocks:
            if file_of(block) and block.language != "toml":  # Settings apply from their block on.
                Path(file_of(block)).parent.mkdir(parents=True, exist_ok=True)
                Path(file_of(block)).write_text(with_stand_ins(block.text))
        printed, stale = None, {}
        for block in filter(is_run, page.blocks):
            print(f"Following {block}")
            if not is_output(block):
                printed = reader.follow(block)
                continue
            assert printed, f"{block} shows output, but the block before it printed none."
            real = outputs.as_shown(without_stand_ins(printed), block.language)
            if not outputs.matches(block.text, real):
                stale[block] = outputs.with_same_cuts(block.text, real)
    if stale and os.environ.get("UPDATE_DOCS"):
        outputs.rewrite(page, stale)
        return
    for block, real in stale.items():
        assert block.text == real, f"{block} is out of date. UPDATE_DOCS=1 rewrites it."


def test_nothing_is_listed_that_the_pages_no_longer_have():
    for key in (key for table in _BLOCK_TABLES for key in table):
        assert any(entry_for(block, {key: True}) for block in BLOCKS), key
    for words in (*listed.STAND_INS, *listed.STATUSES):
        assert any(words in block.text for block in BLOCKS), words
    assert {*listed.READERS, *project.EXTRAS} <= {page.name for page in PAGES}
