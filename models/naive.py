"""Forecasters with nothing to learn: the yardsticks, and the worker's fallback. Needs no torch."""

import numpy as np
from numpy.typing import NDArray

from models.context import MIN_MEASURED_SHARE, QUANTILES, Context

RECENT_STEPS = 60
CHUNK_NODES = 2048
LEVELS = np.array(list(QUANTILES.values()))
# With too few changes to rank, the quantiles are these multiples of the last value.
MIN_CHANGES = 8
PRIOR_FACTORS = np.array([0.5, 1.0, 2.0, 4.0], np.float32)


def _newest(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """The first number along axis 0, or NaN."""
    newest: NDArray[np.float32] = np.take_along_axis(values, np.isfinite(values).argmax(0)[None], 0)[0]
    return newest


def _around(last: NDArray[np.float32], changes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Quantiles [..., quantile] centred on `last`, from the sizes of past `changes` [..., time]."""
    count = np.isfinite(changes).sum(-1, keepdims=True)
    # A change is as likely up as down, so p10 and p90 both lie at the sizes' 80th percentile.
    rank = np.minimum(np.abs(2 * LEVELS - 1) * (count + 1), count - 1).astype(np.int64)
    size = np.take_along_axis(np.sort(np.abs(changes)), rank, -1)
    spread = np.maximum(last[..., None] + np.sign(LEVELS - 0.5) * size, 0)
    return np.where(count >= MIN_CHANGES, spread, last[..., None] * PRIOR_FACTORS).astype(np.float32)


class LastValue:
    """The newest value, with quantiles from how far the series lately moved over each number of steps."""

    name = "last-value"

    def forecast(self, context: Context) -> NDArray[np.float32]:
        nodes, steps = len(context.node_ids), context.horizon.steps
        result = np.empty((steps, nodes, context.features, len(QUANTILES)), np.float32)
        for start in range(0, nodes, CHUNK_NODES):
            chunk = slice(start, min(start + CHUNK_NODES, nodes))
            values, observed = context.read(np.arange(1, RECENT_STEPS + 1), chunk)
            last, series = _newest(values), np.moveaxis(values, 0, -1).copy()
            for step in range(1, steps + 1):
                result[step - 1, chunk] = _around(last, series[..., step:] - series[..., :-step])
            # Between rare polls a series is filled in smoothly, so only its widest interval is honest.
            known = np.isfinite(values[..., 0]).sum(0)
            coarse = np.flatnonzero(observed.sum(0) < MIN_MEASURED_SHARE * known) + start
            ends = result[:, coarse]
            result[:, coarse] = np.where(LEVELS < 0.5, ends.min(0), ends.max(0))
        return result


class SameTimeYesterday:
    """A point forecast: the value a day earlier, or the newest one where that is missing."""

    name = "same-time-yesterday"

    def forecast(self, context: Context) -> NDArray[np.float32]:
        everyone = slice(0, len(context.node_ids))
        day_steps = max(1, 86_400 // context.window_s)
        yesterday, _ = context.read(day_steps - np.arange(context.horizon.steps) % day_steps, everyone)
        recent, _ = context.read(np.arange(1, RECENT_STEPS + 1), everyone)
        point = np.where(np.isfinite(yesterday), yesterday, _newest(recent))
        return np.repeat(point[..., None], len(QUANTILES), -1)
