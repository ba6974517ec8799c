import pytest

from tests.support.scoring import score_here


@pytest.fixture
def requests(monkeypatch):
    return score_here(monkeypatch)


@pytest.fixture
def score(cli, requests):
    def run(*words, source="d.jsonl"):
        return cli("score", source, "--model", "model", "--json", *words)

    return run
