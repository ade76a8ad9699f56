"""A mesh's whole history on a regular grid, and the training batches and contexts cut from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from models.context import DAY, HOUR, Context, Horizon
from models.network import Network, NetworkInput, TrainingBatch

HOUR_S = 3600


@dataclass(frozen=True)
class Panel:
    """An origin is a row number: that of the first window to forecast.

    values:   [time, node, feature], unscaled; NaN in gaps, and for rx and tx where only a total is known.
              Leave gaps unfilled, since a value interpolated across an origin would leak the future.
    observed: [time, node], True where measured
    edges:    [2, edge], with `weights` [edge], as in `Context`
    """

    node_ids: Sequence[str]
    start_s: int
    window_s: int
    values: NDArray[np.float32]
    observed: NDArray[np.bool_]
    edges: NDArray[np.int64]
    weights: NDArray[np.float32]
    horizon: Horizon = HOUR

    def peaks(self) -> Self:
        """The panel for the day ahead: each whole hour's busiest window. Windows must divide an hour.

        An hour with a gap keeps its busiest known window, but does not count as observed.
        """
        per_hour, skipped_s = HOUR_S // self.window_s, -self.start_s % HOUR_S
        first = skipped_s // self.window_s
        hours = max(len(self.values) - first, 0) // per_hour
        whole, shape = slice(first, first + hours * per_hour), (hours, per_hour, len(self.node_ids))
        values = np.full((hours, *self.values.shape[1:]), np.nan, np.float32)
        values[..., 0] = np.fmax.reduce(self.values[whole, :, 0].reshape(shape), 1)
        observed = np.logical_and.reduce(self.observed[whole].reshape(shape), 1)
        start_s = self.start_s + skipped_s
        return replace(self, start_s=start_s, window_s=HOUR_S, values=values, observed=observed, horizon=DAY)

    def until(self, row: int) -> Self:
        return replace(self, values=self.values[:row], observed=self.observed[:row])

    def rows(
        self, rows: NDArray[np.int64], nodes: slice = slice(None)
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Copy out values and their mask. Rows outside the panel are gaps."""
        inside = rows.clip(0, len(self.values) - 1)
        values, observed = self.values[inside, nodes], self.observed[inside, nodes]
        values[inside != rows], observed[inside != rows] = np.nan, False
        return values, observed

    def context(self, origin: int) -> Context:
        return Context(
            self.node_ids,
            self.start_s + origin * self.window_s,
            self.window_s,
            lambda lags, nodes: self.rows(origin - lags, nodes),
            self.edges,
            self.weights,
            self.horizon,
        )

    def batch(self, network: Network, origins: NDArray[np.int64]) -> TrainingBatch:
        """What `network` reads at each origin, and what followed, on its device."""
        history, observed = self.rows(origins[:, None] - network.lags(self.window_s))
        target, measured = self.rows(origins[:, None] + np.arange(self.horizon.steps))
        target[~measured] = np.nan

        def put(array: NDArray[np.generic]) -> torch.Tensor:
            return torch.as_tensor(array, device=network.device)

        origin_s = put(self.start_s + origins * self.window_s)
        graph = put(self.edges), put(self.weights)
        return TrainingBatch(
            NetworkInput(put(history), put(observed), origin_s, self.window_s, *graph), put(target)
        )
