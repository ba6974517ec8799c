"""Image files: decoding them within a limit, and writing a PNG."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import Array
from batchlens.pictures.colours import stretching, true_colours
from batchlens.pictures.picture import MAX_PIXELS, Picture

SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff")
# Only these are tried. Pillow would hand some others, such as EPS, to another program.
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")
_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*", re.S
)
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)
_GAP = 4


def is_image_file(content: bytes) -> bool:
    return _MAGIC.match(content) is not None


def decoded(source: str, content: bytes, longest: int | None, budget: int = MAX_PIXELS) -> Picture:
    """Shrunk to `longest` pixels a side. One of over `budget` pixels is not decoded."""
    over = f"over the limit of {MAX_PIXELS:,} pixels a sample"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of its size, which has a lower limit here.
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            size, facts = image.size, (f"{image.format} {image.mode}",)
            if size[0] * size[1] > budget:
                return Picture(source, problem=f"{size[0]:,}×{size[1]:,} is {over}")
            if longest:
                image.draft(None, (longest, longest))
            if image.getexif().get(_ORIENTATION) in _SIDEWAYS:
                size = size[1], size[0]
            pixels = rgb_of(ImageOps.exif_transpose(image) or image, longest)
    except Image.DecompressionBombError:
        return Picture(source, problem=over)
    except UnidentifiedImageError:
        return Picture(source, problem=f"not a whole {', '.join(_FORMATS[:-1])} or TIFF file")
    except Exception as error:  # Pillow's decoders raise many kinds.
        return Picture(source, problem=f"cannot be decoded: {reason(error)}")
    return Picture(source, pixels, size, facts, encoded=content)


def rgb_of(image: Image.Image, longest: int | None) -> Array:
    if image.mode.startswith(("I", "F")):  # Converting would cut these off at 255.
        values = np.asarray(image)[..., None]
        scale = stretching(float(np.nanmin(values)), float(np.nanmax(values)))
        image = Image.fromarray(true_colours(values, scale)[0])
    image = image.convert("RGB")
    if longest:
        image.thumbnail((longest, longest), Image.Resampling.BOX)
    return np.asarray(image)


def resized(pixels: Array, width: int, height: int) -> Array:
    """Enlarged pixels stay sharp squares, and shrunk ones are averaged."""
    method = Image.Resampling.NEAREST if width > pixels.shape[1] else Image.Resampling.BOX
    return np.asarray(Image.fromarray(pixels).resize((width, height), method))


def png(rows: Sequence[Sequence[Array]]) -> bytes:
    """The pictures at their own size. Where there are several, the gaps are transparent."""
    heights = [max(pixels.shape[0] for pixels in row) + _GAP for row in rows]
    width = max(sum(pixels.shape[1] + _GAP for pixels in row) for row in rows) - _GAP
    if width * (sum(heights) - _GAP) > MAX_PIXELS:
        raise too_many_pixels()
    sheet = Image.new("RGBA" if rows[1:] or rows[0][1:] else "RGB", (width, sum(heights) - _GAP))
    for number, row in enumerate(rows):
        left, top = 0, sum(heights[:number])
        for pixels in row:
            sheet.paste(Image.fromarray(pixels), (left, top))
            left += pixels.shape[1] + _GAP
    sheet.save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def too_many_pixels() -> BatchlensError:
    return BatchlensError(
        f"The PNG would have over {MAX_PIXELS:,} pixels.", "Export fewer samples."
    )
