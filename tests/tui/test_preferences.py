import os
import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import pytest

import batchlens.tui
from batchlens.core.errors import BatchlensError
from batchlens.tui.keymap import DEFAULT_KEYS, FIXED_KEYS, Keymap, binding_keys
from batchlens.tui.preferences import Preferences
from tests.support.app import running
from tests.support.data import numbered_rows
from tests.support.terminal import Terminal

BATCHLENS = Path(sys.executable).with_name("batchlens")


def write_personal_file(text):
    path = Path(os.environ["XDG_CONFIG_HOME"], "batchlens/batchlens.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_every_bound_key_has_a_name_in_the_guide_or_is_fixed():
    modules = [
        import_module(m.name) for m in walk_packages(batchlens.tui.__path__, "batchlens.tui.")
    ]
    classes = {c for m in modules for c in vars(m).values() if isinstance(c, type)}
    ours = (vars(c).get("BINDINGS", []) for c in classes if c.__module__.startswith("batchlens"))
    bound = {(b.id, b.key) for bindings in ours for b in bindings}
    bound -= {(None, key) for key in FIXED_KEYS} | {("=", "="), ("ctrl+q", "ctrl+q")}
    assert bound == {(name, binding_keys(key)) for name, key in DEFAULT_KEYS.items()}
    guide = Path(__file__).parents[2].joinpath("docs/guide.md").read_text()
    assert {n for n in DEFAULT_KEYS if not n.startswith("pane-")} <= set(
        re.findall(r"`(.+?)`", guide)
    )


async def test_moved_keys_act_and_are_shown_and_the_old_ones_do_nothing():
    keys = {"export": "ctrl+s", "down": "k f5", "up": "j", "tokenizer": "é", "pane-2": "u"}
    async with running(numbered_rows(9), (160, 60), keys=keys) as ui:
        assert "^s Export batch" in ui.text
        assert "Press é to choose" in ui.text
        assert "u Input / Target" in ui.text
        await ui.press("e", "k", "f5", "down", "j")
        assert (ui.navigator.index, ui.exported) == (2, [])
        await ui.press("ctrl+s")
        await ui.click("Export batch")
        assert len(ui.exported) == 2
        await ui.press("?")
        assert re.search(r"\^s +Export the current batch", ui.text)


async def test_a_moved_key_keeps_its_place_in_the_key_bar_and_works_on_every_screen():
    keys = {"select": ",", "previous-span": ";", "quit": "Q"}
    async with running(numbered_rows(9), (80, 24), keys=keys) as ui:
        assert "e Export batch  , Select  / Find" in ui.text
        await ui.press(",", "!", "q")
        assert "Detail" in ui.text
        await ui.press("Q")
        assert "1 selected" in ui.text


async def test_an_extra_key_works_until_the_user_takes_it():
    rows = [{"input_ids": [*range(100)], "labels": [*range(100)]}]
    async with running(rows) as ui:
        await ui.press("3", "=")
        assert "0-49 of 100" in ui.pane("timeline")
    async with running(rows, keys={"export": "= ctrl+q"}) as ui:
        await ui.press("3", "=", "ctrl+q")
        assert len(ui.exported) == 2


async def test_typed_text_is_not_remapped():
    async with running(numbered_rows(9), keys={"pane-3": "7", "select": "3"}) as ui:
        await ui.press(":", "3", "enter", "3")
        assert list(ui.navigator.selection) == [3]
    async with running(numbered_rows(9), keys={"palette": "7"}) as ui:
        await ui.press(":", "7", "enter", "ctrl+p")
        assert (ui.navigator.index, ui.app.screen) == (7, ui.app.browser)
        await ui.press("7")
        await ui.until("Search for commands")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exprt": "u"}, "Did you mean export?"),
        ({"export": "x"}, "x is the key of both export and cancel"),
        ({"export": "u", "copy": "u"}, "both export and copy"),
        ({"export": "Enter"}, "fixed meaning"),
        ({"export": "ctrl+i"}, "not a key that a terminal sends"),
        ({"export": ""}, "not a key"),
    ],
)
def test_a_bad_key_is_refused(keys, message):
    with pytest.raises(BatchlensError, match=re.escape(message)):
        Keymap.parse(keys)


@pytest.mark.parametrize("text", ["theme = 'light'", "keys = 3", "[keys]\nexport = 'x'", "[keys"])
def test_a_mistake_in_the_personal_file_names_it(text):
    write_personal_file(text)
    with pytest.raises(BatchlensError, match=r"config/batchlens/batchlens\.toml"):
        Preferences.load()


def test_the_flag_wins_over_the_project_and_that_over_the_personal_file(sft):
    write_personal_file("[keys]\nexport = 'u'\nquit = ['Q', 'f10']\nhelp = 'f1'")
    Path("batchlens.toml").write_text("[keys]\nexport = ['ctrl+s', 'v']\nhelp = 'f2'")
    with Terminal([BATCHLENS, sft, "--keys", "help=f3"]) as terminal:
        terminal.wait_for("f3 Help  Q Quit")
        terminal.send("qu\x13vQ")
        assert terminal.wait_for_exit() == 0
    assert len(list(Path().glob("*.json"))) == 2


async def test_a_theme_from_the_palette_is_remembered_and_one_from_a_flag_is_not():
    async with running(numbered_rows(2), theme=Preferences.load("colour-blind").theme) as ui:
        assert Preferences.load().theme == "dark"
        await ui.press("ctrl+p", *"light")
        await ui.until(lambda: "Theme: light" in ui.text and "Theme: dark" not in ui.text)
        await ui.press("enter")
        await ui.until(lambda: ui.app.theme == "light")
    assert (Preferences.load().theme, Preferences.load("dark").theme) == ("light", "dark")
    with Terminal([BATCHLENS, "demo"]) as terminal:
        terminal.wait_for("Multiply by")
        assert terminal.screen.buffer[1][0].bg == "ffffff"
