"""Scores of forecasts. `actual` is NaN wherever nothing was measured; with no target left, a score is NaN."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.context import QUANTILES

Floats = NDArray[np.floating[Any]]
LEVELS = np.array(list(QUANTILES.values()))
P10, P50, P90, P99 = range(len(LEVELS))
# The paper leaves traffic below this out of MAPE.
MAPE_FLOOR = 10.0
# Keeps one perfectly forecast router from pulling a geometric mean to zero.
MIN_RATIO = 1e-3


def _mean(values: Floats) -> float:
    return float(values.mean()) if values.size else np.nan


def point_errors(forecast: Floats, actual: Floats, mape_floor: float = MAPE_FLOOR) -> dict[str, float]:
    """MAE, RMSE and masked MAPE in percent: equations 17 to 19."""
    measured = np.isfinite(actual)
    truth = actual[measured].astype(np.float64)
    error = np.abs(forecast[measured] - truth)
    large = (truth >= mape_floor) & (truth > 0)
    return {
        "MAE": _mean(error),
        "RMSE": _mean(error**2) ** 0.5,
        "MAPE": 100 * _mean(error[large] / truth[large]),
    }


def pinball(forecast: Floats, actual: Floats) -> Floats:
    """Twice the mean loss of p10, p50 and p90, so that a point forecast scores its absolute error."""
    error, levels = actual[..., None] - forecast[..., :P99], LEVELS[:P99]
    loss: Floats = 2 * np.maximum(levels * error, (levels - 1) * error).mean(-1)
    return loss


class Scores(NamedTuple):
    """`pinball` and `mae` are each router's ratio to the last value's error, in the geometric mean."""

    pinball: float
    mae: float
    coverage: float
    """The share of targets from p10 to p90."""
    above_p99: float
    targets: int


def router_sums(forecast: Floats, actual: Floats, last: Floats) -> Floats:
    """The totals [node, 6] that `scores` needs. Those of several origins add up.

    forecast: [..., time, node, quantile]
    actual:   [..., time, node]
    last:     [..., node], the newest value before the origin; a router without one is not scored
    """
    last_error = np.abs(actual.astype(np.float64) - last[..., None, :])
    terms = [
        pinball(forecast, actual),
        np.abs(actual - forecast[..., P50]),
        (forecast[..., P10] <= actual) & (actual <= forecast[..., P90]),
        actual > forecast[..., P99],
        np.ones_like(actual),
        last_error,
    ]
    counted = np.where(np.isfinite(last_error)[..., None], np.stack(terms, -1), 0)
    sums: Floats = counted.sum(tuple(range(actual.ndim - 1)))
    return sums


def scores(sums: Floats) -> Scores:
    loss, error, inside, above, targets, last_error = sums.T
    moved, count = last_error > 0, int(targets.sum())

    def ratio(total: Floats) -> float:
        ratios = (total[moved] / last_error[moved]).clip(MIN_RATIO)
        return float(np.exp(_mean(np.log(ratios))))

    def share(hits: Floats) -> float:
        return float(hits.sum()) / count if count else np.nan

    return Scores(ratio(loss), ratio(error), share(inside), share(above), count)
