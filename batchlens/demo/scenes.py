"""Made-up landscapes, and what there is to say about each."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from batchlens.core.values import Array

_Colour = tuple[int, int, int]
# The top of the sky, its horizon, the sun or the moon, and the mountains.
_TIMES: dict[str, tuple[_Colour, _Colour, _Colour, _Colour]] = {
    "at sunset": ((70, 50, 140), (255, 160, 80), (255, 235, 150), (110, 60, 120)),
    "at noon": ((40, 120, 225), (185, 225, 255), (255, 245, 170), (95, 125, 170)),
    "at night": ((5, 10, 50), (50, 75, 145), (240, 240, 220), (25, 35, 85)),
    "at dawn": ((95, 140, 210), (255, 200, 190), (255, 250, 215), (135, 125, 175)),
}
_PAINTS = {"red": (225, 45, 50), "yellow": (255, 210, 40), "white": (250, 248, 240)}
_SUBJECTS = ("sailing boat", "balloon", "house")
_WOOD = (70, 40, 30)
_HORIZON = 0.66
_OVERSAMPLING = 2


class Scene(NamedTuple):
    subject: str
    paint: str
    time: str
    seed: int

    @classmethod
    def numbered(cls, number: int) -> Scene:
        paints, times = list(_PAINTS), list(_TIMES)
        return cls(
            _SUBJECTS[number % 3], paints[(number + number // 12) % 3], times[number % 4], number
        )

    def __str__(self) -> str:
        place = {"sailing boat": "on a lake", "balloon": "over the hills", "house": "in a meadow"}
        return f"a {self.paint} {self.subject} {place[self.subject]} {self.time}"

    def draw(self, width: int, height: int) -> Array:
        """uint8 `[height, width, 3]`."""
        random, wide, high = Random(self.seed), width * _OVERSAMPLING, height * _OVERSAMPLING
        top, horizon, sun, mountains = map(np.array, _TIMES[self.time])
        y, x = np.linspace(0, 1, high)[:, None], np.linspace(0, wide / high, wide)
        pixels = np.tile(top + (horizon - top) * (y / _HORIZON).clip(0, 1)[..., None], (1, wide, 1))
        sun_x, sun_y = random.uniform(0.15, 0.3), 0.4 if self.time == "at sunset" else 0.2
        pixels[np.hypot(x - sun_x, y - sun_y) < 0.1] = sun
        peaks = [random.uniform(0.36, 0.48) + 0.14 * (n % 2 == 0) for n in range(7)]
        pixels[y > np.interp(x, np.linspace(0.1, x[-1], 7), peaks)] = mountains
        if self.subject == "sailing boat":
            shore = int(_HORIZON * high)
            pixels[shore:] = pixels[shore : 2 * shore - high : -1] * 0.55 + (0, 35, 75)
        else:
            light = 0.45 if self.time == "at night" else 1
            for level, green in ((0, (70, 150, 75)), (0.14, (40, 115, 55))):
                hill = _HORIZON + level + 0.04 * np.sin(4 * x + random.uniform(0, 6))
                pixels[y > hill] = np.array(green) * light
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        self._draw_subject(ImageDraw.Draw(image), wide * random.uniform(0.55, 0.68), high)
        return np.asarray(image.reduce(_OVERSAMPLING))

    def _draw_subject(self, pen: ImageDraw.ImageDraw, middle: float, high: int) -> None:
        def at(*points: tuple[float, float]) -> list[tuple[float, float]]:
            return [(middle + x * high, y * high) for x, y in points]

        paint = _PAINTS[self.paint]
        if self.subject == "sailing boat":
            pen.polygon(at((0.01, 0.26), (0.25, 0.76), (0.01, 0.76)), paint)
            pen.polygon(at((-0.02, 0.36), (-0.02, 0.76), (-0.2, 0.76)), _PAINTS["white"])
            pen.polygon(at((-0.26, 0.79), (0.28, 0.79), (0.18, 0.89), (-0.17, 0.89)), _WOOD)
        elif self.subject == "balloon":
            pen.polygon(at((-0.16, 0.38), (0.16, 0.38), (0.04, 0.56), (-0.04, 0.56)), paint)
            pen.ellipse(at((-0.19, 0.08), (0.19, 0.47)), paint)
            pen.ellipse(at((-0.05, 0.08), (0.05, 0.55)), (235, 110, 50))
            pen.rectangle(at((-0.045, 0.59), (0.045, 0.67)), _WOOD)
        else:
            pen.rectangle(at((-0.19, 0.6), (0.19, 0.87)), paint)
            pen.polygon(at((-0.25, 0.6), (0, 0.38), (0.25, 0.6)), _WOOD)
            pen.rectangle(at((0.04, 0.69), (0.13, 0.87)), _WOOD)
            pen.rectangle(at((-0.13, 0.67), (-0.03, 0.77)), (110, 180, 235))
