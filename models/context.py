"""What a forecaster is given and what it returns. Needs no torch, so that the core can build it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

HORIZON_STEPS = 12
QUANTILES = {"p10": 0.1, "p50": 0.5, "p90": 0.9, "p99": 0.99}
FEATURES = ("total", "rx", "tx")
# Fourteen days, and half a day more so that the oldest day has a lead-in.
HISTORY_S = 14 * 86_400 + 43_200
MIN_MEASURED_SHARE = 0.6
"""A series with fewer of its values measured, and more interpolated, is polled less than once a window."""


class Horizon(NamedTuple):
    """How far ahead a forecast looks, and in what steps."""

    name: str
    steps: int
    step_s: int | None
    """None where a step is a window. A longer step stands for its busiest window."""


HOUR = Horizon("hour", HORIZON_STEPS, None)
DAY = Horizon("day", 24, 3600)
HORIZONS = {horizon.name: horizon for horizon in (HOUR, DAY)}
PEAK_HISTORY_S = 42 * 86_400

Reader = Callable[[NDArray[np.int64], slice], tuple[NDArray[np.float32], NDArray[np.bool_]]]


@dataclass(frozen=True)
class Context:
    """One mesh at one origin.

    `read(lags, nodes)` copies out only what a model asks for, because the whole history of a large mesh
    takes gigabytes. Lag 1 is the window that ends at the origin. It returns:

    values:   [time, node, feature], unscaled, one row per lag; NaN in gaps and beyond the history, and
              for rx and tx where only a total is known
    observed: [time, node], True where measured and False where interpolated or missing
    """

    node_ids: Sequence[str]
    origin_s: int
    window_s: int
    read: Reader
    edges: NDArray[np.int64]
    """[2, edge]: both directions of each link, and a self-loop for each node."""
    weights: NDArray[np.float32]
    """[edge]: capacities, symmetrically normalised."""
    horizon: Horizon = HOUR
    """With `DAY`, `window_s` is an hour, and `read` gives each hour's busiest window."""
    features: int = len(FEATURES)
    """How many `read` gives, and a forecast has. Those past FEATURES are pairs that add up to the total."""


class Forecaster(Protocol):
    @property
    def name(self) -> str:
        """What a prediction record gives as its `model`."""

    def forecast(self, context: Context) -> NDArray[np.float32]:
        """Return [time, node, feature, quantile] in the input's units: non-negative and ordered.

        NaN for a series with nothing to go on, and for a feature that the model does not forecast.
        """
