"""Drives the app as a user would, and reads the screen that it composes."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

from rich.cells import cell_len
from textual.binding import Binding
from textual.events import Key

from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.request import EventSettings, Request, RunPart
from batchlens.tui.app import BatchlensApp
from batchlens.tui.attach.run_navigator import RunNavigator
from batchlens.tui.keymap import Keymap, binding_keys
from batchlens.tui.launch import browser_for, set_up_list
from batchlens.tui.screens.browser import Browser
from batchlens.tui.state.session import Session


def key_event(key):
    """A key is its character, or Textual's name for it."""
    if len(key) > 1 or key == " ":
        return Key("space", " ") if key in (" ", "space") else Key(key, None)
    (binding,) = Binding.make_bindings([Binding(binding_keys(key), "")])
    return Key(binding.key, key)


class Driver:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.session = app, pilot, app.session
        self.navigator, self.exported = app.session.navigator, app.session.exporter.paths

    async def settle(self):
        async def until_idle():
            await self.pilot.pause(0)
            while not self.app.is_idle:
                await self.pilot.pause(0.002)  # Spinning would keep the reader from running.
            await self.pilot.pause(0)

        for _ in range(2):  # A frame may ask for more, such as the rows that came into view.
            await asyncio.wait_for(until_idle(), 60)

    def send(self, key):
        # Pilot's own press waits until the process has used no CPU for a while.
        self.app.post_message(key_event(key))

    async def press(self, *keys):
        for key in keys:
            self.send(key)
            await self.settle()

    async def until(self, wanted):
        """For what arrives while the reader is still busy. pytest's timeout ends a vain wait."""
        while not (wanted() if callable(wanted) else wanted in self.text):
            await self.pilot.pause(0.01)

    async def enter(self, text):
        await self.press("ctrl+u", *text, "enter")

    async def click(self, text, **options):
        await self.pilot.click(offset=self.find(text), **options)
        await self.settle()

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips)

    def pane(self, name):
        region = self.app.browser.query_one(f"#{name}").region
        rows = self.strips[region.y : region.bottom]
        return "\n".join(strip.crop(region.x, region.right).text for strip in rows)

    def find(self, text):
        y, line = next((y, s.text) for y, s in enumerate(self.strips) if text in s.text)
        return cell_len(line[: line.index(text)]), y

    def style(self, text, offset=0):
        x, y = self.find(text)
        return next(iter(self.strips[y].crop(x + offset, x + offset + 1))).style

    @property
    def notices(self):
        return [notice.message for notice in self.app._notifications]


def listed(ui):
    return [match.place.index for match in ui.navigator.matches.items]


def headings(ui):
    return ui.pane("samples").splitlines()[1].strip("│┃").split()


async def choose(ui, key, name):
    await ui.press(key)
    ui.app.screen.query_one("Input").value = name
    await ui.settle()
    await ui.press("enter")


@asynccontextmanager
async def _driven(app, size, settle=True):
    app.session.load()
    try:
        async with app.run_test(size=size, notifications=True) as pilot:
            driver = Driver(app, pilot)
            if settle:
                await driver.settle()
            yield driver
    finally:
        app.session.close()


def running(
    source, size=(160, 45), start=None, folder=".", theme=None, settle=True, scan=False, **options
):
    keys = Keymap.parse(options.pop("keys", {}))
    table = options.pop("table", None)
    session = Session(Request(source, **options), start or 0, Path(folder), keys)
    if table is not None:  # As the command does, which also keeps the place.
        set_up_list(session, table, start is not None)
    if scan:
        session.triage_loader.when_loaded(lambda triage: triage.start_full_scan())
    return _driven(BatchlensApp(Browser(session), theme), size, settle)


async def browse_once(source, tokenizer):
    async with running(source, tokenizer=tokenizer) as ui:
        await ui.press("j", "e")
        assert "Answer 1." in ui.pane("text")
        assert ui.exported


def attached(size=(160, 45), data=None, table=None, **part):
    run = RunNavigator(Session(Request("run", part=RunPart(**part))), data and Request(data))
    if table is not None:
        set_up_list(run.session, table, has_start=False, keeps_place=False)
    return _driven(BatchlensApp(browser_for(run)), size)


DEMO = {
    "source": "batchlens.demo.events:Visits",
    "code": Code("batchlens.demo.events:Collator"),
    "events": EventSettings("batchlens.demo.events:EVENT_NAMES"),
}
