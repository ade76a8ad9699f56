"""Forecasts an uplink along with its router, wherever the two have had the same history but for a factor.

A leaf's only link carries its total, and a relay that counts each byte twice has double its uplink's load.
The model knows no units, so forecasting both would be the same work done twice. Only the link's directions
are new, and those go to the model as a second pair beside rx and tx.
"""

from dataclasses import replace

import numpy as np

from models.context import FEATURES, Context
from schemas.columns import Ints, Singles
from streams.rounds.view import MeshView, Past
from topology.routing import NO_LINK
from topology.telemetry import RECENT_LAGS

TOLERANCE = 0.02
"""How far apart the two may be: in each recent window, and on average over all that the model reads."""


class Uplinks:
    """link:  [router], its uplink
    share: [router], that link's load over its total; NaN once the two have been seen to differ
    """

    def __init__(self, view: MeshView) -> None:
        self.view, self.link = view, np.append(view.flows.routes.uplink, NO_LINK)[view.in_graph]
        self.share = np.full(len(self.link), np.nan, np.float32)
        rows = np.flatnonzero(np.append(view.flows.is_busy, False)[self.link])
        total = view.router_history(RECENT_LAGS, rows)[0][..., 0]
        load = view.link_history(RECENT_LAGS, self.link[rows])[0][..., 0]
        share = np.nansum(load, axis=0) / np.nansum(total, axis=0).clip(1e-9)
        is_apart = (np.abs(load - share * total) > TOLERANCE * load) | (np.isnan(load) != np.isnan(total))
        self.share[rows] = np.where((share > 0) & ~is_apart.any(axis=0), share, np.nan)

    def context(self) -> Context:
        everyone = np.arange(len(self.link))
        return replace(
            self.view.router_context(),
            read=lambda lags, nodes: self.history(lags, everyone[nodes]),
            features=len(FEATURES) + 2,
        )

    def history(self, lags: Ints, routers: Ints) -> Past:
        """Totals, rx and tx; then the uplink's forward and reverse, scaled to add up to that total."""
        own, observed = self.view.router_history(lags, routers)
        values = np.full((len(FEATURES) + 2, len(routers), len(lags)), np.nan, np.float32)
        values[: len(FEATURES)] = own.T
        if len(rows := np.flatnonzero(self.share[routers] > 0)):
            alike = routers[rows]
            loads = self.view.link_history(lags, self.link[alike])[0].T / self.share[alike, None]
            total = values[0, rows]
            # `fmax` passes over a gap and `minimum` does not, so a window that only one has counts in full.
            high, low = np.fmax(loads[0], total), np.minimum(loads[0], total)
            high_sum, low_sum = (np.fmax(each, 0).sum(axis=1) for each in (high, low))
            self.share[alike[low_sum < (1 - TOLERANCE) * high_sum]] = np.nan
            values[len(FEATURES) :, rows] = loads[1:]
        return values.T, observed

    def forecasts(self, quantiles: Singles) -> tuple[Ints, Singles]:
        """From the routers' [router, feature, ...], the links that are settled and their quantiles."""
        rows = np.flatnonzero((self.share > 0) & ~np.isnan(quantiles[:, 0, 0, 0]))
        return self.link[rows], quantiles[rows[:, None], [0, -2, -1]] * self.share[rows, None, None, None]
