"""An uplink shares its router's forecast only while the two have had the same history."""

import numpy as np
import pytest

from tests.links.field import M, Newest, by_pair, round_of, route, steady

WINDOWS = 30
GRAPH = route("a", ["gw"], "gw"), route("gw", ["a"])


class Highest(Newest):
    """Forecasts each series' highest value, and counts the series."""

    series = 0

    def forecast(self, context):
        self.series += len(context.node_ids)
        values, _ = context.read(np.arange(1, WINDOWS + 1), slice(None))
        return np.tile(np.fmax.reduce(values)[None, ..., None], (context.horizon.steps, 1, 1, 4))


def leaf(local_windows=()):
    """It downloads 8 and uploads 2. In some windows its users also send each other 40."""
    for at in range(WINDOWS):
        local = 40 * (at in local_windows)
        yield from steady("a", 8, 2, [at], interface="mesh0")
        yield from steady("a", 2 + local, 8 + local, [at], interface="phy0-ap0")


@pytest.mark.parametrize(("local_windows", "series"), [((), 2), ((3,), 3), ((WINDOWS - 1,), 3)])
def test_a_link_never_takes_on_traffic_that_stayed_at_its_router(local_windows, series):
    model, gateway = Highest(), steady("gw", 2, 8, range(WINDOWS), interface="mesh0")
    link = by_pair(round_of(*GRAPH, *leaf(local_windows), gateway, windows=WINDOWS, forecaster=model))["a-gw"]
    found = [link[feature]["p50"][0] / M for feature in ("total", "forward", "reverse")]
    assert (found, model.series) == (pytest.approx([10, 2, 8]), series)
