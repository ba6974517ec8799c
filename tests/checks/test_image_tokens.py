"""Image placeholders. A real model says which batches fit: it raises on the others."""

import pytest
import torch
import transformers

from tests.support.rules import faults, finding, report_on

IMAGE = 9
SIZES = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2}
TEXT = {**SIZES, "vocab_size": 400, "num_key_value_heads": 2, "pad_token_id": 0}
VISION = {**SIZES, "image_size": 16, "patch_size": 4}
CLIP, SIGLIP = ({**VISION, "model_type": f"{name}_vision_model"} for name in ("clip", "siglip"))
FULL = {"vision_feature_select_strategy": "full"}
MODELS = {
    "LLaVA": ("Llava", {"vision_config": CLIP}, 16),
    "LLaVA with its class token": ("Llava", {"vision_config": CLIP, **FULL}, 17),
    "LLaVA with SigLIP": ("Llava", {"vision_config": SIGLIP}, 15),
    "Gemma 3": ("Gemma3", {"mm_tokens_per_image": 4}, 4),
    "PaliGemma": ("PaliGemma", {"projection_dim": 16}, 16),
    "Idefics3": ("Idefics3", {}, 4),
    "SmolVLM": ("SmolVLM", {}, 4),
    "InternVL": ("InternVL", {"image_seq_length": 4}, 4),
}


def built(name):
    kind, options, tokens = MODELS[name]
    token = "image_token_index" if kind in ("Llava", "Gemma3", "PaliGemma") else "image_token_id"
    options = {"text_config": dict(TEXT), "vision_config": VISION, token: IMAGE, **options}
    options["vision_config"] = dict(options["vision_config"])
    config = getattr(transformers, f"{kind}Config")(**options)
    return getattr(transformers, f"{kind}ForConditionalGeneration")(config).eval(), tokens


def text(*counts):
    rows = [[300 + n, *[IMAGE] * count] for n, count in enumerate(counts)]
    return {"input_ids": torch.tensor([row + list(range(311, 360 - len(row))) for row in rows])}


def raises(model, batch):
    try:
        with torch.no_grad():
            model(**batch)
    except (RuntimeError, ValueError):
        return True
    return False


@pytest.mark.parametrize("name", MODELS)
def test_a_fixed_count_for_each_tile(name):
    model, tokens = built(name)
    pixels = torch.rand(4, 3, 16, 16)
    if name in ("Idefics3", "SmolVLM"):  # Each row has its own tiles, padded with blank ones.
        blank = torch.zeros(1, 3, 16, 16)
        pixels = torch.cat([pixels[:1], blank, pixels[1:], blank]).view(3, 2, 3, 16, 16)
    for lost, found in ((0, {}), (2, {"image-tokens-mismatch": [1]})):
        batch = {**text(tokens, 2 * tokens - lost, tokens), "pixel_values": pixels}
        assert raises(model, batch) == bool(lost)
        assert faults(batch, model=model) == found
    note = f"it has {2 * tokens - 2}, and pixel_values needs {2 * tokens}"
    assert finding("image-tokens-mismatch", batch, model=model).note == note


def test_stored_samples_against_a_saved_config():
    built("LLaVA")[0].config.save_pretrained("llava")
    rows = [
        {"input_ids": ids, "pixel_values": torch.rand(3, 16, 16)}
        for ids in text(16, 12, 1)["input_ids"]
    ]
    rows.append({"input_ids": text(0)["input_ids"][0]})
    assert faults(rows, model="llava") == {"image-tokens-mismatch": [1]}
    assert "image-tokens-mismatch" in report_on(rows).skipped
    transformers.LlavaNextConfig().save_pretrained(
        "next"
    )  # Its count depends on the image's shape.
    assert "image-tokens-mismatch" in report_on(rows, model="next").skipped


@pytest.mark.parametrize(
    ("counts", "needs", "wrong"),
    [
        ((4, 0, 22), (4, 6, 16), []),
        ((4, 5, 16), (4, 6, 16), [1]),
        ((0, 6, 16), (4, 6, 16), [0]),
        ((4, 0, 20), (4, 6, 16), [2]),
        ((4, 3, 8), (4, 6, 16, 8), [1]),
        ((3, 22, 7), (4, 6, 16, 8), [0, 2]),
        ((4, 23, 8), (4, 6, 16, 8), [1]),
    ],
)
def test_the_wrong_row_of_a_batch_that_lists_its_grids_together(counts, needs, wrong):
    transformers.Qwen2VLConfig(image_token_id=IMAGE).save_pretrained("qwen")
    batch = {**text(*counts), "image_grid_thw": torch.tensor([[1, 2, 2 * n] for n in needs])}
    assert faults(batch, model="qwen").get("image-tokens-mismatch", []) == wrong


def test_no_row_is_blamed_for_a_whole_image_that_could_be_any_rows():
    batch = {**text(16, 16), "pixel_values": torch.rand(3, 3, 16, 16)}
    note = finding("image-tokens-mismatch", batch, model=built("LLaVA")[0]).note
    assert note == "its batch has 32, and pixel_values needs 48"
