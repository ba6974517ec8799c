"""Draw the pictures of the README and the docs from the demo: `make screenshot`."""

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
from batchlens.tui.screens.browser import Browser
from batchlens.tui.state.session import Session

HERE = Path(__file__).parent


async def shoot(name: str, request: Request, keys: Sequence[str], size: tuple[int, int]) -> None:
    session = Session(request)
    session.load()
    app = BatchlensApp(Browser(session))
    async with app.run_test(size=size) as pilot:
        for key in ("escape", *keys):
            await pilot.press(key)
            while not app.is_idle:
                await pilot.pause(0.01)
        await pilot.pause()
        picture = app.export_screenshot(title="batchlens demo")
    session.close()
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
    demo = "batchlens.demo.events"
    code, names = Code(f"{demo}:Collator", sys.executable), EventSettings(f"{demo}:EVENT_NAMES")
    request = Request(f"{demo}:Visits", title="demo", code=code, events=names)
    asyncio.run(shoot("events", request, "jjjcw2jj1", (150, 51)))


if __name__ == "__main__":
    main()
