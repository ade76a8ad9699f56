"""The routers and origins of a panel to train or test on, and forecasts at them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from models.context import HORIZON_STEPS, QUANTILES, Forecaster
from models.metrics import Floats, Scores, router_sums, scores
from models.network import RECENT_STEPS, Network, TrainingBatch
from models.panel import Panel

Rows = NDArray[np.int64]
FORECAST_SERIES = 2048
MAX_ROUTERS, PATCH_ROUTERS = 512, 32


def sample_routers(panel: Panel, seed: int = 0, limit: int = MAX_ROUTERS) -> Panel:
    """At most `limit` routers, since a training step takes every router of its origin.

    They come in connected patches, so that most of them keep their neighbours.
    """
    nodes = len(panel.node_ids)
    if nodes <= limit:
        return panel
    source, target = panel.edges
    chosen = np.zeros(nodes, np.bool_)
    for first in np.random.default_rng(seed).permutation(nodes):
        room = min(PATCH_ROUTERS, limit - int(chosen.sum()))
        if not room:
            break
        frontier = np.array([first])
        while len(frontier := frontier[~chosen[frontier]][:room]):
            chosen[frontier], room = True, room - len(frontier)
            frontier = np.unique(target[np.isin(source, frontier)])
    inside = chosen[source] & chosen[target]
    return replace(
        panel,
        node_ids=[panel.node_ids[node] for node in np.flatnonzero(chosen).tolist()],
        values=panel.values[:, chosen],
        observed=panel.observed[:, chosen],
        edges=(np.cumsum(chosen) - 1)[panel.edges[:, inside]],
        weights=panel.weights[inside],
    )


def usable_origins(measured: NDArray[np.bool_], first: int, end: int, steps: int = HORIZON_STEPS) -> Rows:
    """Origins whose targets lie in rows `first` to `end`, with something measured on both sides of them."""
    origins = np.arange(max(first, 1), end - steps + 1)
    before = np.concatenate([[0], np.cumsum(measured.any(1))])
    history = before[origins] - before[np.maximum(origins - RECENT_STEPS, 0)]
    return origins.compress((history > 0) & (before[origins + steps] > before[origins]))


def thin(origins: Rows, count: int) -> Rows:
    """One origin from each of `count` equal stretches. A fixed stride could hit the same hour every day."""
    if count >= len(origins):
        return origins
    bounds = np.linspace(0, len(origins), max(count, 1) + 1).astype(np.int64)
    return origins[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]


def newest(values: Floats) -> Floats:
    """The last number along the time axis of [..., time, node], or NaN."""
    back = np.isfinite(values)[..., ::-1, :].argmax(-2, keepdims=True)
    return np.take_along_axis(values, -1 - back, -2)[..., 0, :]


def batch_origins(panel: Panel, device: torch.device) -> int:
    """A CPU learns more from many small steps; a GPU takes large ones at no extra cost."""
    series = 2048 if device.type == "cuda" else 128
    return min(64, max(1, series // len(panel.node_ids)))


def draw(network: Network, panel: Panel, origins: Rows, size: int, rng: np.random.Generator) -> TrainingBatch:
    return panel.batch(network, rng.choice(origins, size))


@dataclass(frozen=True)
class Holdout:
    """Total traffic after some origins, for scoring every model on the same targets.

    actual: [origin, time, node]; NaN where unmeasured, and for a router with no recent history
    last:   [origin, node]
    """

    panel: Panel
    origins: Rows
    actual: Floats
    last: Floats

    @classmethod
    def at(cls, panel: Panel, origins: Rows) -> Self:
        around = np.arange(-RECENT_STEPS, panel.horizon.steps)
        total = np.stack([panel.rows(origin + around)[0][..., 0] for origin in origins])
        last, measured = (
            newest(total[:, :RECENT_STEPS]),
            panel.observed[origins[:, None] + around[RECENT_STEPS:]],
        )
        actual = np.where(measured & np.isfinite(last)[:, None], total[:, RECENT_STEPS:], np.nan)
        return cls(panel, origins, actual, last)

    def forecast(self, model: Network | Forecaster) -> Floats:
        """[origin, time, node, quantile]. A network takes many origins at once, which is faster."""
        if not isinstance(model, Network):
            return np.stack([model.forecast(self.panel.context(origin))[:, :, 0] for origin in self.origins])
        size = max(1, FORECAST_SERIES // len(self.panel.node_ids))
        with torch.no_grad():
            parts = [
                model.eval()(self.panel.batch(model, self.origins[first : first + size]).inputs)[:, :, :, 0]
                for first in range(0, len(self.origins), size)
            ]
        return torch.cat(parts).clamp(min=0).cpu().expand(-1, -1, -1, len(QUANTILES)).numpy()

    def scores(self, forecast: Floats) -> Scores:
        return scores(router_sums(forecast, self.actual, self.last))
