"""Draw the pictures of the README and the docs from the demo: `make docs`."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from batchlens.demo import demo_folder
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.request import EventSettings, Request
from batchlens.tui.app import BatchlensApp
from batchlens.tui.attach.run_navigator import RunNavigator
from batchlens.tui.launch import browser_for
from batchlens.tui.screens.browser import Browser
from batchlens.tui.state.session import Session

HERE = Path(__file__).parent


async def shoot(
    name: str, request: Request, keys: Sequence[str], size: tuple[int, int], attach: bool = False
) -> None:
    session = Session(request)
    run = RunNavigator(session, None) if attach else None
    session.load()
    app = BatchlensApp(Browser(session) if run is None else browser_for(run))
    async with app.run_test(size=size) as pilot:
        for key in ("escape", *keys):
            await pilot.press(key)
            for _ in range(2):  # A frame may ask for more.
                await pilot.pause()
                while not app.is_idle:
                    await pilot.pause(0.01)
        await pilot.pause()
        picture = app.export_screenshot(title="batchlens demo")
    session.close()
    if run is not None:
        run.close()
    # The picture should fetch no font, and change only when the screen does.
    picture = re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    picture = picture.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas")  # No ligatures.
    picture = picture.replace("font-size: 20px", "font-size: 20.26px")  # Their cell, exactly.
    picture = picture.replace("<text ", '<text xml:space="preserve" ')
    (HERE / f"{name}.svg").write_text(re.sub(r"terminal-\d+", "terminal", picture))


def main() -> None:
    os.environ.pop("NO_COLOR", None)
    with demo_folder() as folder:
        asyncio.run(shoot("screenshot", Request(folder, title="demo"), "jj", (132, 40)))
    with demo_folder("rl") as folder:
        request = Request(folder, title="demo")
        asyncio.run(shoot("rollouts", request, "*", (150, 45), attach=True))
    demo = "batchlens.demo.events"
    code, names = Code(f"{demo}:Collator", sys.executable), EventSettings(f"{demo}:EVENT_NAMES")
    request = Request(f"{demo}:Visits", title="demo", code=code, events=names)
    asyncio.run(shoot("events", request, "jjjcw2jj1", (150, 51)))


if __name__ == "__main__":
    main()
