"""The measured series of a graph's routers, as the code on flows reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from schemas.columns import Columns, Ints, Mask, Names, Singles

NO_SERIES = NO_PEER = -1
# What ports face, which of them mirror each other and where the routes run are judged on these windows.
RECENT_LAGS = np.arange(1, 13)


@dataclass
class Counters(Columns):
    """The series below a router's total: each port's, and each neighbour's share of a port."""

    router: Ints
    interface: Names
    peer: Ints
    """A router, or NO_PEER for a whole port."""
    series: Ints
    counted: Mask
    """Whether it is part of its router's total."""


class Rates(NamedTuple):
    """Arrays [series, lag] in bit/s, with NaN where nothing is known.

    The two directions are held as their sum and their difference, because relaying adds to rx and tx alike
    and so leaves the difference alone.
    """

    total: Singles
    net: Singles
    """rx less tx. On a link, forward less reverse."""
    observed: Mask
    """False where a value was interpolated or is missing."""


@dataclass(frozen=True)
class MeshSeries:
    """One mesh at one origin. Routers are numbered as in its `Links`, and lag 1 ends at the origin."""

    origin_ms: int
    window_ms: int
    totals: Ints
    """[router]: the series of its total, or NO_SERIES."""
    counters: Counters
    read: Callable[[Ints, Ints], tuple[Singles, Mask]]
    """From lags and series to values [lag, series, (total, rx, tx)], and which of them were observed."""
    mesh_interfaces: str | None = None
    """The operator's glob patterns, with commas, for the ports that carry links."""

    def rates(self, lags: Ints, series: Ints) -> Rates:
        values, observed = self.read(lags, series.clip(0))
        total, net = np.ascontiguousarray(values[..., 0].T), (values[..., 1] - values[..., 2]).T
        absent = series == NO_SERIES
        total[absent] = net[absent] = np.nan
        return Rates(total, net, observed.T & ~absent[:, None])


def mean_known(values: Singles) -> Singles:
    """The mean of each row's numbers, or NaN for a row that has none."""
    count = (~np.isnan(values)).sum(axis=1)
    mean: Singles = (np.nansum(values, axis=1) / np.where(count, count, np.nan)).astype(np.float32)
    return mean


def median_known(values: Singles) -> Singles:
    """The same with the median. Sorting moves NaN to a row's end."""
    middle = (~np.isnan(values)).sum(axis=1, keepdims=True) // 2
    return np.take_along_axis(np.sort(values), middle, axis=1)[:, 0]


def newest_known(values: Singles) -> Singles:
    """Each row's first number, which is its newest since lags rise, or NaN."""
    return np.take_along_axis(values, (~np.isnan(values)).argmax(axis=1, keepdims=True), axis=1)[:, 0]
