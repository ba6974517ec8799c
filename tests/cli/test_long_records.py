"""`show` prints the two ends of what is far too long to read."""

import pytest

from batchlens.export import printout
from batchlens.views.passage import Passage
from tests.support.data import save_lines


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    limits = {"token": (100, 3), "character": (100, 5), "text": (10, 2)}
    monkeypatch.setattr(printout, "_LIMITS", limits)


def words(result):
    return " ".join(result.out.split())


def test_only_the_ends_of_a_long_row_are_decoded(cli, monkeypatch):
    ids = list(range(1000, 2000))
    save_lines("a.jsonl", [{"input_ids": ids, "labels": [-100] * 500 + ids[500:]}])
    pieces, decoded = Passage.pieces, []

    def counted(passage, start, stop):
        decoded.append(stop - start)
        return pieces(passage, start, stop)

    monkeypatch.setattr(Passage, "pieces", counted)
    shown = words(cli("show", "a.jsonl"))
    assert "1000 1001 1002 ⟨994 tokens left out; --json has them all⟩ «1997 1998 1999" in shown
    assert "1500 1501 1502 ⟨494 tokens left out; --json has them all⟩ 1997 1998 1999" in shown
    assert sum(decoded) == 6
    assert cli("show", "a.jsonl", "--json").json["samples"][0]["input_ids"] == ids


def test_a_row_at_the_limit_is_whole(cli):
    save_lines("a.jsonl", [{"input_ids": list(range(1000, 1100))}])
    assert " ".join(map(str, range(1000, 1100))) in words(cli("show", "a.jsonl"))


def test_long_text_and_long_chats(cli):
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"turn{n}"} for n in range(30)]
    save_lines("a.jsonl", [{"text": f"first{'-' * 500}final"}])
    save_lines("b.jsonl", [{"messages": turns}])
    text, chat = (words(cli("show", name)) for name in ("a.jsonl", "b.jsonl"))
    assert "first ⟨500 characters left out; --json has them all⟩ final" in text
    assert "turn1 ⟨26 texts left out; --json has them all⟩ user turn28" in chat
