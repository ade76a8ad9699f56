"""Finds traffic that stays far outside its forecast.

A forecast follows the traffic within a window or two, so the newest one cannot tell. Each router is held to
the last forecast from before it strayed:

    far above  - - - - - - - - x  x  x  x  x  x - - - - - - - -
    forecast    x  x  x  x  x                    x  x  x  x
    far below  - - - - - - - - - - - - - - - - - - - - - - - - -
                            |  1  2  3  4  5  6  1  2  3
                            held              raised   cleared
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from schemas.columns import Columns, Ints, Mask, Singles
from streams.rounds.round import P10, P50, P99

FAR_ABOVE, FAR_BELOW = 1.5, 3.0
"""Far is this many times the forecast's highest p99, or its lowest p10 divided by this."""
# An idle router's forecast is next to nothing, and any multiple of that is still nothing.
NEGLIGIBLE_BPS = 1e4
RAISE_WINDOWS, CLEAR_WINDOWS = 6, 3
SETTLED_WINDOWS = 72
"""After so many, the new level counts as the usual one."""
# Traffic that switches on and off at random is far from any forecast, but at a level that it often has.
PAST_LAGS, COMMON_SHARE, ALIKE_FACTOR = np.arange(RAISE_WINDOWS + 2, 2017), 0.05, 1.5

TotalsReader = Callable[[Ints, Ints], Singles]
"""From lags and series to their measured totals [lag, series], with NaN in gaps."""


@dataclass
class Expectations(Columns):
    """What each router's total is held to; NaN where nothing is."""

    series: Ints
    low_bps: Singles
    median_bps: Singles
    high_bps: Singles
    far: Ints
    """How many windows have been far outside."""
    near: Ints
    """How many in a row have not, since it was first held."""

    @classmethod
    def of(cls, series: Ints, quantiles: Singles) -> Self:
        """From forecasts of the total, [router, quantile, step]."""
        low, high = quantiles[:, P10].min(axis=1), quantiles[:, P99].max(axis=1)
        return cls(series, low, quantiles[:, P50].mean(axis=1), high, *np.zeros((2, len(series)), np.int64))

    @property
    def is_unusual(self) -> Mask:
        return self.far >= RAISE_WINDOWS

    def after(self, read: TotalsReader, fresh: Self) -> Self:
        """Take one more window, and the expectations from the forecast that followed it."""
        last_bps = read(np.array([1]), self.series)[0]
        is_known = ~np.isnan(last_bps)
        is_far = (last_bps > FAR_ABOVE * self.high_bps + NEGLIGIBLE_BPS) | (
            last_bps < self.low_bps / FAR_BELOW - NEGLIGIBLE_BPS
        )
        # A change that begins in mid-window is not far yet, but the next forecast would already allow for it.
        has_strayed = (last_bps > self.high_bps) | (last_bps < self.low_bps)
        is_start = has_strayed & (self.far == 0) & (self.near == 0)
        far, near = self.far + is_far, np.where(is_far, 0, self.near + is_known)
        is_suspect = is_far | is_start | (~is_known & (self.far > 0))
        stays = np.where(self.is_unusual, (near < CLEAR_WINDOWS) & (far < SETTLED_WINDOWS), is_suspect)
        if len(rows := np.flatnonzero(stays & is_far & (far == RAISE_WINDOWS))):
            past_bps, now_bps = read(PAST_LAGS, self.series[rows]), last_bps[rows]
            is_high = now_bps > self.high_bps[rows]
            is_alike = np.where(
                is_high, past_bps >= now_bps / ALIKE_FACTOR, past_bps <= now_bps * ALIKE_FACTOR
            )
            stays[rows] = is_alike.sum(axis=0) <= COMMON_SHARE * (~np.isnan(past_bps)).sum(axis=0)
        held = type(self)(self.series, self.low_bps, self.median_bps, self.high_bps, far, near)
        return held.where(stays, fresh)

    def where(self, kept: Mask, other: Self) -> Self:
        others = other.arrays()
        return type(self)(**{name: np.where(kept, own, others[name]) for name, own in self.arrays().items()})
