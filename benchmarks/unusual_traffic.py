"""How often real traffic raises an `unusual` alert: `python -m benchmarks.unusual_traffic DATASET...`.

Every alert in a set's last week counts as false. Each set is scaled to a median of 10 Mbit/s, so that the
floor on negligible traffic hides none. To see what is caught, the same traffic is then cut off, or made
tenfold, at every hour of that week.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from meshcast.learning.dataset import Dataset
from models.forecaster import load_forecaster
from models.panel import Panel
from schemas.columns import Ints, Singles
from streams.rounds.unusual import RAISE_WINDOWS, Expectations

WEEK_S, MEDIAN_BPS = 7 * 86_400, 1e7


def measure(panel: Panel) -> str:
    model, series = load_forecaster(), np.arange(len(panel.node_ids))
    totals = panel.values[..., 0]
    scale = np.float32(MEDIAN_BPS / np.nanmedian(totals))
    origins = range(len(totals) - WEEK_S // panel.window_s, len(totals))

    def expected_at(origin: int) -> Expectations:
        quantiles = model.forecast(panel.context(origin))[:, :, 0].transpose(1, 2, 0) * scale
        quantiles[np.isnan(totals[origin - 1])] = np.nan
        return Expectations.of(series, quantiles)

    def read(origin: int, fault: int, factor: float, lags: Ints, rows: Ints) -> Singles:
        factors = np.where(origin - lags >= fault, factor, 1)[:, None]
        values: Singles = (panel.rows(origin - lags)[0][:, rows, 0] * factors * scale).astype(np.float32)
        return values

    fresh = {origin: expected_at(origin) for origin in origins}
    held, alarms = fresh[origins[0]], 0
    for origin in origins[1:]:
        before, held = held, held.after(partial(read, origin, 0, 1), fresh[origin])
        alarms += int((held.is_unusual & ~before.is_unusual).sum())

    def caught(factor: float) -> float:
        """A router that is let go takes a forecast that would have followed the fault, and so is missed."""
        found, nothing = [], Expectations.of(series, np.full((len(series), 4, 1), np.nan, np.float32))
        for fault in origins[: -RAISE_WINDOWS : 3600 // panel.window_s]:
            held = fresh[fault]
            for origin in range(fault + 1, fault + RAISE_WINDOWS + 1):
                held = held.after(partial(read, origin, fault, factor), nothing)
            found += held.is_unusual[(totals[fault - 1 : fault + RAISE_WINDOWS] > 0).all(axis=0)].tolist()
        return float(np.mean(found))

    return f"{len(series)} | {alarms / len(series):.2f} | {caught(0):.0%} | {caught(10):.0%}"


if __name__ == "__main__":
    print("| Data | Series | False alarms a series a week | Caught: no traffic | Caught: tenfold |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for folder in map(Path, sys.argv[1:]):
        print(f"| `{folder.name}` | {measure(Dataset.read([folder]).panel())} |", flush=True)
