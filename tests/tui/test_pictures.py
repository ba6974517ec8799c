"""Pictures on the screen."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rich.color import Color

from batchlens.demo import vision
from batchlens.tui.layout.half_blocks import xterm_numbers
from tests.support.app import running
from tests.support.pictures import halves, noise


def backgrounds(ui):
    styles = (segment.style for strip in ui.strips for segment in strip for _ in segment.text)
    return [tuple(s.bgcolor.get_truecolor()) for s in styles if s and s.bgcolor]


@pytest.mark.parametrize("size", [(160, 45), (80, 24)])
async def test_a_picture_beside_its_label_and_over_the_whole_screen(size):
    rows = [{"image": halves(1280, 640, left), "label": 1} for left in ((255, 0, 0), (0, 255, 0))]
    for number, row in enumerate(rows):
        row["image"].save(f"{number}.png")
        row["image"] = Path(f"{number}.png").read_bytes()
    async with running(rows, size) as ui:
        small = backgrounds(ui).count((255, 0, 0))
        assert small > 20 and "1280×640" in ui.pane("text")
        await ui.press("v")
        assert backgrounds(ui).count((255, 0, 0)) > max(small, size[0] * size[1] * 0.35)
        await ui.press("j", "e")
        assert (0, 255, 0) in backgrounds(ui) and (255, 0, 0) not in backgrounds(ui)
        np.testing.assert_array_equal(Image.open(ui.exported[0]), Image.open("1.png"))
        await ui.press("escape")
        assert "#1" in ui.pane("text")
        await ui.press("E", "up", "enter")
        assert Image.open(ui.exported[1]).size == (1280, 2 * 640 + 4)


async def test_a_row_of_a_batch_has_its_own_pictures_and_folded_placeholders():
    vision.write_processor(Path("processor"))
    batch = vision.collate([vision.Chats()[index] for index in range(3)])
    async with running(batch, tokenizer="processor", start=2) as ui:
        text = ui.pane("text")
        assert "image_pad" not in text and "pixel_values[416:656]" in text
        assert "1 280×168 · 60 tokens" in text and "2 224×196 · 56 tokens" in text
        assert "[464,1176]" in ui.pane("tensors")
        await ui.click("2 224×196")
        assert "<|image_pad|>" in ui.pane("text").splitlines()[-1]
        await ui.press("v")
        assert "2 of 2" in ui.text
        await ui.press("l")
        assert "1 of 2" in ui.text


async def test_without_colour_it_is_shaded(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with running([{"image": halves(64, 32, (255, 255, 255), (70, 70, 70))}]) as ui:
        assert "████░░░░" in ui.pane("text")


async def test_any_number_of_pictures_fits_any_screen():
    rows = [{"images": [Image.fromarray(noise(9 + n, 200 - 3 * n)) for n in range(40)]}]
    async with running(rows, (80, 24)) as ui:
        assert "1/40" in ui.pane("text")
        await ui.pilot.resize_terminal(30, 6)
        await ui.press("v", "G")
        assert ui.app.is_running


def test_each_of_the_256_colours_is_its_own_nearest():
    numbers = list(range(16, 256))
    colours = np.array([Color.from_ansi(number).get_truecolor() for number in numbers])
    assert xterm_numbers(colours).tolist() == numbers
