"""Image files, as the usual libraries store them."""

import io
import json
from pathlib import Path

import datasets
import numpy as np
import pytest
import webdataset
from PIL import Image

import batchlens
from tests.support.pictures import galleries, noise

IMAGES = [noise(20, 12, seed) for seed in range(3)]


def encoded(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def pixels_in(source):
    return [[picture.pixels.tolist() for picture in each.pictures] for each in galleries(source)]


@pytest.mark.parametrize(("save", "path"), [("save_to_disk", "data"), ("to_parquet", "a.parquet")])
def test_the_image_feature(save, path):
    a, b, c = map(Image.fromarray, IMAGES)
    features = datasets.Features(image=datasets.Image(), more=datasets.List(datasets.Image()))
    getattr(datasets.Dataset.from_dict({"image": [a, b], "more": [[b, c], []]}, features), save)(
        path
    )
    assert pixels_in(path) == [[image.tolist() for image in IMAGES], [IMAGES[1].tolist()]]


def test_webdataset():
    with webdataset.TarWriter("a.tar") as writer:
        writer.write({"__key__": "0", "jpg": Image.fromarray(IMAGES[0]), "cls": 3})
    (theirs,) = webdataset.WebDataset("a.tar", shardshuffle=False).decode("rgb8")
    assert pixels_in("a.tar") == [[theirs["jpg"].tolist()]]


def test_a_file_beside_the_data():
    Image.fromarray(IMAGES[0]).save("a.png")
    rows = [{"image": name, "text": "A picture."} for name in ("a.png", "gone.png")]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (found,), (missing,) = (gallery.pictures for gallery in galleries("rows.jsonl"))
    np.testing.assert_array_equal(found.pixels, IMAGES[0])
    assert "cannot be opened" in missing.problem


def test_a_photo_is_turned_upright_as_datasets_does():
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = {"bytes": encoded(Image.fromarray(IMAGES[0]), "JPEG", exif=exif), "path": None}
    (picture,) = galleries([{"image": stored}])[0].pictures
    np.testing.assert_array_equal(picture.pixels, datasets.Image().decode_example(stored))
    assert picture.size == (12, 20)


def test_sixteen_bits_are_not_cut_off():
    depths = Image.fromarray(np.array([[1000, 1200, 2000]], np.uint16))
    assert pixels_in([{"depth": encoded(depths)}]) == [[[[[0] * 3, [51] * 3, [255] * 3]]]]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (lambda: encoded(Image.new("1", (10_000, 10_000))), "10,000×10,000 is over the limit"),
        (lambda: encoded(Image.fromarray(IMAGES[0]))[:200], "cannot be decoded"),
        (lambda: encoded(Image.fromarray(IMAGES[0]), "EPS"), "not a whole JPEG"),
    ],
)
def test_a_file_that_is_not_shown_says_why(content, problem):
    (picture,) = galleries([{"image": content()}])[0].pictures
    assert picture.pixels is None and problem in picture.problem


def test_other_data_has_no_pictures():
    sample = {"input_features": np.ones((1, 80, 80)), "blob": b"BM is text", "image_id": "a"}
    sample |= {"past_values": np.ones((32, 32, 3)), "attention_mask": np.ones((1, 16, 16))}
    assert pixels_in([sample]) == [[]]


def test_export():
    files = [encoded(Image.fromarray(image)) for image in IMAGES]
    data = batchlens.open([{"images": files[:2]}, {"images": files[2:]}, {"images": []}])
    data.export("one.png", [1])
    np.testing.assert_array_equal(Image.open("one.png"), IMAGES[2])
    data.export("all.png", [0, 1])
    sheet = np.asarray(Image.open("all.png"))[..., :3]
    np.testing.assert_array_equal([sheet[:12, :20], sheet[:12, -20:], sheet[-12:, :20]], IMAGES)
    with pytest.raises(batchlens.BatchlensError, match="no pictures"):
        data.export("none.png", [2])


def test_show_lists_them_and_asks_for_no_tokens(capsys):
    batchlens.open([{"image": encoded(Image.fromarray(IMAGES[0])), "label": 1}]).show([0])
    printed = capsys.readouterr().out
    assert "image · 20×12 · PNG RGB" in printed and "No token ids" not in printed
