"""What a sample stores, above what the model expects."""

from tests.support.app import running
from tests.support.data import SMOL, hf, ours
from tests.support.rules import causal


async def test_each_sample_shows_its_own_difference():
    def row(header):
        text = f"<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>{header}So.<|im_end|>"
        return causal(hf(SMOL).encode(text))

    rows = [row("assistant[b]"), row("gpt\n"), row("assistant\n")]
    async with running(rows, (80, 24), tokenizer=ours(SMOL)) as ui:
        assert "assistant«[b»" in ui.text
        assert "assistant«↵»" in ui.text
        await ui.press("down")
        assert "<|im_start|>«gpt↵»" in ui.text and "<|im_start|>«assistant↵»" in ui.text
        await ui.press("down")
        assert "expected" not in ui.text
