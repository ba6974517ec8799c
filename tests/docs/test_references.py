"""What the pages name exists: commands, flags, make targets, extras, files and links."""

import os
import re
import shlex
from importlib import import_module
from itertools import takewhile

import pytest
import tomli

from batchlens.cli import COMMANDS
from batchlens.cli.main import main
from tests.support.docs.listed import FOREIGN
from tests.support.docs.pages import PAGES, ROOT, Page

_SOURCES = ("batchlens", "tui", "loaders", "themes", "tests", "examples", "benchmarks", "docs")
_SHELL = re.compile(r"\|\|?|&&|2?>>?.*")
_OURS = re.compile(r"^(?:python -m )?(batchlens(?: .*|$))|[$<]\((batchlens [^)]*)\)")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands_of(page):
    return [*page.spans, *(command for block in page.blocks for command in block.commands)]


def words_of(command):
    """With a value for each placeholder, and without what the shell would take."""
    command = re.sub(r"\[([A-Z]+)\]", r"\1", re.sub(r"\bN\b", "3", command))
    return list(takewhile(lambda word: not _SHELL.fullmatch(word), shlex.split(command)[1:]))


@pytest.fixture
def parse(monkeypatch):
    """The real entry point, with commands that do nothing."""
    for name in ("browse", *COMMANDS):
        monkeypatch.setattr(import_module(f"batchlens.cli.{name}"), "run", lambda args: 0)

    def status(words):
        try:
            return main(words)
        except SystemExit as ending:  # --help and --version.
            return ending.code

    return status


@each_page
def test_every_command_parses(page, parse, capsys):
    for command in commands_of(page):
        if command not in FOREIGN and (found := _OURS.search(command)):
            words = words_of(found[1] or found[2])
            assert parse(words) == 0, f"{command}\n{capsys.readouterr().err}"
            # A word that is no command would be taken for a source.
            assert not (words and re.fullmatch("[a-z]+", words[0])) or words[0] in COMMANDS, command


@each_page
def test_every_flag_exists(page, parse, capsys):
    for words in ([], *([name] for name in COMMANDS)):
        parse([*words, "--help"])
    known = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    spans = (span for span in page.spans if span.startswith("--"))
    assert {flag for span in spans for flag in re.findall(r"--[\w-]+", span)} <= known | FOREIGN


@each_page
def test_make_targets_and_extras_exist(page):
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    extras = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for command in commands_of(page):
        assert set(re.findall(r"^make ([a-z-]+)", command)) <= set(targets), command
        for names in re.findall(r"install .*(?:\.|batchlens)\[([\w,]+)\]", command):
            assert set(names.split(",")) <= extras.keys(), command


@each_page
def test_the_files_that_it_names_exist(page):
    homes = (ROOT, ROOT / "batchlens", (ROOT / page.name).parent)
    folders = {*_SOURCES, ".ci", *os.listdir(ROOT / "batchlens")}  # noqa: PTH208
    modules = {path.name for folder in _SOURCES for path in (ROOT / folder).rglob("*.py")}
    for span in set(page.spans) - FOREIGN:
        if re.fullmatch(r"[\w.-]+/[\w./-]*", span) and span.partition("/")[0] in folders:
            assert any((home / span).exists() for home in homes), span
        elif re.fullmatch(r"\w+\.py", span):
            assert span in modules, span


@each_page
def test_links_and_anchors(page):
    for link in (link for link in page.links if "://" not in link):
        path, _, anchor = link.partition("#")
        target = ((ROOT / page.name).parent / path if path else ROOT / page.name).resolve()
        assert target.exists(), link
        assert not anchor or anchor in Page(str(target)).anchors, link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", Page("README.md").text, re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES if page.name.startswith("docs/")]


@each_page
def test_every_fence_was_understood(page):
    assert "```" not in page.prose
