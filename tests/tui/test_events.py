from itertools import pairwise

import numpy as np

from batchlens.loaders.request import EventSettings
from batchlens.tui.layout.lanes import lane_colours
from batchlens.views.timeline import Lane
from tests.support.app import running
from tests.support.events import NAMES, START, batch, trades


def test_neighbouring_lanes_differ_in_colour():
    lanes = [Lane(f"Type{n}", "event", np.arange(0), np.arange(0)) for n in range(60)]
    assert all(a != b for a, b in pairwise(lane_colours(lanes).values()))


async def test_targets_payloads_and_a_carried_zoom_at_120x30():
    events = [{**e, "event_type": f"Type{e['n'] % 20}"} for e in trades(200)]
    rows = [{"event_sequence": events, "labels": np.arange(15.0).reshape(3, 5) + n} for n in (0, 1)]
    axes = EventSettings(horizons=[30, 60, 90, 120, 150], quantiles=[0.1, 0.5, 0.9])
    async with running(rows, (120, 30), events=axes) as ui:
        assert "150 s 4 9 14" in " ".join(ui.pane("events").split())
        assert "relative_ts" not in ui.pane("events").splitlines()[2].split("│")[1]
        await ui.press("3", "+", "J")
        assert ui.navigator.index == 1
        assert "zoom ×2, 0 shows all" in ui.pane("timeline")
        await ui.press("0")
        assert "zoom" not in ui.pane("timeline")


async def test_rounding_leads_the_banners_and_a_field_opens_with_its_columns():
    fields = batch()
    real = fields["attention_mask"]
    fields["timestamps_float"] = np.float32((fields["timestamps_float"] + 60) * real)
    fields["t_cutoffs"] = [START + 69] * 3
    fields = {"trade_features": fields.pop("trade_numerical_features") * [2.5, 0, 7], **fields}
    async with running(fields, (160, 45), events=EventSettings(NAMES)) as ui:
        assert "timestamps_float is float32" in ui.pane("events").splitlines()[1]
        await ui.press("4", "enter")
        assert "column 1 · all zero · at 3 Trade events" in ui.text


async def test_the_header_does_not_deny_a_marked_row():
    fields = batch()  # One event is rounded past the cutoff, which no rule holds against it.
    fields["timestamps_float"] = np.tile(
        np.float32(START + 70 - 86400 * np.arange(4)[::-1]), (3, 1)
    )
    fields["t_cutoffs"] = [START + 70] * 3
    async with running(fields, (160, 45)) as ui:
        assert "✖" in ui.pane("samples")
        assert not ui.session.triage.result.report.findings
        assert "no faults found" not in ui.text
