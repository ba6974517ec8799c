"""What a real processor makes of a picture must come back as that picture."""

import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from batchlens.core.conventions.convention import Overrides
from batchlens.demo import vision
from batchlens.demo.scenes import Scene
from tests.support.pictures import galleries, noise, tokenizer_with

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SQUARE = {"size": {"shortest_edge": 28}, "crop_size": {"height": 28, "width": 28}}


def assert_same(gallery, images):
    assert [picture.problem for picture in gallery.pictures] == [None] * len(images)
    for picture, image in zip(gallery.pictures, images, strict=True):
        np.testing.assert_array_equal(picture.pixels, image)


def saved(batch):
    torch.save({name: torch.as_tensor(np.asarray(v)) for name, v in batch.items()}, "batch.pt")
    return "batch.pt"


@pytest.mark.parametrize(
    ("kind", "options", "guess"),
    [
        ("ViT", {}, "mean 0.5"),
        ("ViT", IMAGENET, "ImageNet"),
        ("CLIP", {"do_center_crop": False}, "CLIP"),
        ("ViT", {"do_normalize": False}, "0 to 1"),
        ("ViT", {"do_normalize": False, "do_rescale": False}, "0 to 255"),
    ],
)
def test_a_classifiers_colours_are_guessed(kind, options, guess):
    # The pale one fits the range of every normalization, so only its levels tell.
    images = [noise(32, 24), noise(32, 24, 1) // 8 + 140]
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(do_resize=False, **options)
    found = galleries(saved({**processor(images), "labels": [0, 1]}))
    for gallery, image in zip(found, images, strict=True):
        assert_same(gallery, [image])
        assert guess in str(gallery.pictures[0])


def test_the_processors_own_colours_win():
    options = {"image_mean": [0.1, 0.7, 0.3], "image_std": [0.4, 0.1, 0.9], "do_resize": False}
    processor = transformers.ViTImageProcessorPil(**options)
    processor.save_pretrained("model")
    transformers.ViTConfig().save_pretrained("model")
    path = saved({**processor([noise(32, 24)]), "labels": [0]})
    assert_same(galleries(path, model="model")[0], [noise(32, 24)])
    assert not np.array_equal(galleries(path)[0].pictures[0].pixels, noise(32, 24))


def test_bfloat16_is_near():
    processor = transformers.ViTImageProcessorPil(do_resize=False, **IMAGENET)
    values = processor([noise(32, 24)])["pixel_values"][0].astype(ml_dtypes.bfloat16)
    (picture,) = galleries([{"pixel_values": values, "label": 0}])[0].pictures
    assert np.abs(picture.pixels.astype(int) - noise(32, 24)).max() <= 1


def test_nan_is_marked():
    values = noise(16, 16).transpose(2, 0, 1) / 255
    values[1, 2, 3] = np.nan
    (picture,) = galleries([(values, 1)])[0].pictures
    assert picture.pixels[2, 3].tolist() == [255, 0, 255] and "NaN" in picture.problem
    np.testing.assert_array_equal(picture.pixels[3:], noise(16, 16)[3:])


def qwen(patch=14):
    class WithoutVideo(transformers.Qwen2VLProcessor):  # Its video processor needs torchvision.
        def check_argument_for_proper_class(self, name, argument):
            pass

    images = transformers.Qwen2VLImageProcessorPil(do_resize=False, patch_size=patch)
    sizes = [(4 * patch, 2 * patch), (2 * patch, 6 * patch), (6 * patch, 4 * patch)]
    return WithoutVideo(images, tokenizer_with("<|image_pad|>")), "<|image_pad|>", sizes


def llava():
    images, tokenizer = transformers.CLIPImageProcessorPil(**SQUARE), tokenizer_with("<image>")
    return transformers.LlavaProcessor(images, tokenizer, patch_size=14), "<image>", [(28, 28)] * 3


def gemma():
    names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    tokenizer = tokenizer_with(**names, image_token="<image_soft_token>")
    images = transformers.Gemma3ImageProcessorPil(size={"height": 28, "width": 28})
    processor = transformers.Gemma3Processor(images, tokenizer, image_seq_length=6)
    return processor, "<start_of_image>", [(28, 28)] * 3


def llava_next():
    grids = [[28, 56], [56, 28], [56, 56], [84, 28], [28, 84]]
    images = transformers.LlavaNextImageProcessorPil(**SQUARE, image_grid_pinpoints=grids)
    processor = transformers.LlavaNextProcessor(images, tokenizer_with("<image>"), patch_size=14)
    return processor, "<image>", [(56, 56), (28, 84), (56, 28)]


def idefics():
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 48}, max_image_size={"longest_edge": 16}
    )
    processor = transformers.Idefics3Processor(images, tokenizer_with(), image_seq_len=4)
    return processor, "<image>", [(48, 32), (16, 48), (48, 48)]


FAMILIES = [qwen, lambda: qwen(16), llava, gemma, llava_next, idefics]


def processed(family, counts):
    processor, token, sizes = family()
    images = iter(noise(*size, seed) for seed, size in enumerate(sizes))
    rows = [[next(images) for _ in range(count)] for count in counts]
    texts = [f"Look: {token * count} What is it?" for count in counts]
    nested = [list(map(Image.fromarray, row)) for row in rows]
    given = nested if family in (gemma, idefics) else [each for row in nested for each in row]
    return processor, rows, dict(processor(text=texts, images=given, padding=True))


# With (2, 0, 1) there are as many pictures as rows, and yet not one for each.
@pytest.mark.parametrize("counts", [(1, 2), (2, 0, 1), (3,)], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_row_gets_its_own_pictures(family, counts):
    processor, rows, batch = processed(family, counts)
    found = galleries(saved(batch), tokenizer=processor.tokenizer)
    for gallery, images, ids in zip(found, rows, batch["input_ids"], strict=True):
        assert_same(gallery, images)
        token = processor.tokenizer.image_token_id if family is gemma else processor.image_token_id
        spans = [picture.placeholders for picture in gallery.pictures]
        taken = [at for span in spans for at in span if ids[at] == token]
        assert taken == np.flatnonzero(np.array(ids) == token).tolist()


@pytest.mark.parametrize("family", [qwen, llava, gemma, llava_next])
def test_without_a_tokenizer(family):
    _, rows, batch = processed(family, (2, 0, 1))
    for gallery, images in zip(galleries(saved(batch)), rows, strict=True):
        assert_same(gallery, images)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sample_by_itself(family):
    processor, (images,), batch = processed(family, (2,))
    sample = {name: np.asarray(value) for name, value in batch.items()}
    sample |= {name: sample[name][0] for name in ("input_ids", "attention_mask")}
    assert_same(galleries([sample, sample], tokenizer=processor.tokenizer)[1], images)


def test_a_truncated_row_does_not_take_the_next_rows_picture():
    processor, rows, batch = processed(qwen, (1, 1, 1))
    ids = np.array(batch["input_ids"])
    ids[1, np.flatnonzero(ids[1] == processor.image_token_id)[-1]] = 0
    found = galleries(saved(batch | {"input_ids": ids}), tokenizer=processor.tokenizer)
    for gallery, images in zip(found, rows, strict=True):
        assert_same(gallery, images)
    own = found[1].reading.sample["pixel_values"]
    np.testing.assert_array_equal(own, processor.image_processor(rows[1])["pixel_values"])


def test_a_pair_shows_its_pictures_once():
    processor, token, sizes = qwen()
    images = [noise(*size, seed) for seed, size in enumerate(sizes[:2])]
    texts = [f"Look, {n}: {token} It is {word}" for word in ("good", "bad!") for n in range(2)]
    batch = dict(processor(text=texts, images=images * 2, padding=True))
    ids = np.array(batch["input_ids"])
    batch["completion_mask"] = np.array(batch["attention_mask"]) * (ids != processor.image_token_id)
    options = {"tokenizer": processor.tokenizer, "overrides": Overrides(convention="preference")}
    for gallery, image in zip(galleries(saved(batch), **options), images, strict=True):
        assert_same(gallery, [image])


def test_the_overview_and_tiles_are_the_models():
    processor, ((image,),), batch = processed(idefics, (1,))
    (picture,) = galleries(saved(batch), tokenizer=processor.tokenizer)[0].pictures
    np.testing.assert_array_equal(picture.parts["tile at row 2, column 3"], image[16:, 32:])
    overview = Image.fromarray(image).resize((16, 16), Image.Resampling.LANCZOS)
    np.testing.assert_array_equal(picture.parts["overview"], overview)


def test_patches_that_do_not_fill_their_grid():
    processor, _, batch = processed(qwen, (1,))
    batch["pixel_values"] = batch["pixel_values"][:-1]
    (picture,) = galleries(saved(batch), tokenizer=processor.tokenizer)[0].pictures
    assert (picture.pixels, picture.problem) == (None, "7 patches do not fill a grid of 1×2×4")


def test_the_demo_is_laid_out_as_qwen_does_it():
    sample = vision.Chats()[0]
    theirs = qwen()[0].image_processor([Scene.numbered(0).draw(224, 196)])
    for name in ("pixel_values", "image_grid_thw"):
        np.testing.assert_allclose(sample[name], theirs[name], atol=1e-5)


def test_patches_without_their_grid_are_not_drawn_as_a_grey_picture():
    _, _, batch = processed(qwen, (1,))
    del batch["image_grid_thw"]
    (picture,) = galleries(saved(batch))[0].pictures
    assert picture.pixels is None and "no image_grid_thw" in picture.problem
