"""A forecast set against the links' capacities: what a round publishes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.context import QUANTILES
from schemas.columns import Columns, Floats, Ints, Mask, run_starts
from schemas.outputs import MAX_LISTED_LINKS
from streams.rounds.apportion import IDLE_BPS, link_loads
from streams.rounds.forecast import Forecast
from streams.rounds.links import NONE, Links, read_links
from streams.rounds.mesh import Mesh
from streams.rounds.ports import mesh_shares
from topology.links import SOURCES

Singles = NDArray[np.float32]
P50, P90, P99 = 1, 2, 3
LOG_ODDS = np.array([np.log(level / (1 - level)) for level in QUANTILES.values()], np.float32)
# A link with less of a router's total than this is idle. The floor keeps the router's capacity finite.
LEAST_SHARE = 1e-6


@dataclass
class Ends(Columns):
    """Each link as seen from each end that has a forecast: by router, and then its tightest link first."""

    node: Ints
    link: Ints
    share: Floats
    """The part of the router's total that crosses the link."""
    fills_at_bps: Floats
    """The total at which the link is full."""


@dataclass
class Outlook:
    """Arrays are [node] or [node, time], and NaN for a router that is offline or has no link."""

    forecast: Forecast
    routers: Ints
    """Each node's number in the mesh's roster."""
    links: Links
    ends: Ends
    bottleneck: Ints
    """The link that fills first, or NONE."""
    measured: Mask
    """Whether the router's interfaces told how much of its total is mesh traffic."""
    capacity_bps: Floats
    headroom_bps: Singles
    overload: Singles

    @property
    def load(self) -> Floats:
        """The median forecast over the capacity, [node, time]."""
        load: Floats = self.forecast.quantiles[:, 0, P50] / self.capacity_bps[:, None]
        return load

    @property
    def is_trusted(self) -> Mask:
        """Whether the capacity rests on something that was configured or measured."""
        trusted: Mask = ~np.append(self.links.is_guess, True)[self.bottleneck]
        return trusted

    def peer(self, node: int) -> str:
        """The router at the other end of the bottleneck."""
        return self.links.names[int(self.links.ends[:, self.bottleneck[node]].sum()) - node]

    def source(self, node: int) -> str:
        return SOURCES[int(self.links.source[self.bottleneck[node]])]

    def predictions(self, revision: int, nodes: slice = slice(None)) -> Iterator[dict[str, Any]]:
        """As `Forecast.predictions`, with the fields on capacity."""
        span = range(len(self.routers))[nodes]
        bounds = np.searchsorted(self.ends.node, np.arange(span.start, span.stop + 1))
        listed = self.listed_links(self.ends[bounds[0] : bounds[-1]])
        bounds, capacities = (bounds - bounds[0]).tolist(), self.capacity_bps[nodes].tolist()
        by_routes, by_interfaces = self.links.has_table[nodes].tolist(), self.measured[nodes].tolist()
        for at, record in enumerate(self.forecast.predictions(revision, nodes)):
            if own := listed[bounds[at] : min(bounds[at + 1], bounds[at] + MAX_LISTED_LINKS)]:
                basis = "routes" if by_routes[at] else "interfaces" if by_interfaces[at] else "neighbors"
                record["capacity_bps"] = capacities[at]
                record["capacity_source"] = own[0]["capacity_source"]
                record["capacity_basis"] = basis
                record["headroom_bps"] = self.headroom_bps[span.start + at]
                record["overload_probability"] = self.overload[span.start + at]
                record["links"] = own
            yield record

    def listed_links(self, ends: Ends) -> list[dict[str, Any]]:
        links = self.links
        columns = (
            links.far_end(ends.link, ends.node),
            links.capacity_bps[ends.link],
            links.source[ends.link],
            ends.share.round(6),
            links.uplink[ends.node] == ends.link,
        )
        return [
            {
                "peer": links.names[peer],
                "capacity_bps": capacity_bps,
                "capacity_source": SOURCES[source],
                "share": share,
                "uplink": is_uplink,
            }
            for peer, capacity_bps, source, share, is_uplink in zip(
                *(c.tolist() for c in columns), strict=True
            )
        ]


def assess(mesh: Mesh, forecast: Forecast, mesh_interfaces: str | None = None) -> Outlook:
    count, total = len(forecast.node_ids), forecast.quantiles[:, 0]
    numbers = mesh.traffic.roster.routers.numbers
    routers = np.array([numbers[node_id] for node_id in forecast.node_ids], np.int64)
    links = read_links(mesh.links.snapshot(), forecast.node_ids)
    cabled = np.bincount(links.ends[:, ~links.is_radio].ravel(), minlength=count)[:count] > 0
    shares = mesh_shares(mesh.traffic, forecast.origin_s * 1000, routers, cabled, mesh_interfaces)
    rates_bps = forecast.quantiles[:, :, P50].mean(axis=2, dtype=np.float64)
    ends = rank_ends(links, link_loads(links, rates_bps, shares), rates_bps[:, 0], total[:, P99].max(axis=1))

    tightest = ends[run_starts(ends.node)]
    bottleneck, capacity_bps = np.full(count, NONE), np.full(count, np.nan)
    bottleneck[tightest.node], capacity_bps[tightest.node] = tightest.link, tightest.fills_at_bps
    limit = capacity_bps.astype(np.float32)
    headroom_bps, overload = limit[:, None] - total[:, P90], exceedance(total, limit)
    return Outlook(
        forecast, routers, links, ends, bottleneck, ~np.isnan(shares), capacity_bps, headroom_bps, overload
    )


def rank_ends(links: Links, load_bps: Floats, total_bps: Floats, peak_bps: Singles) -> Ends:
    node, link = links.ends.ravel(), np.tile(np.arange(len(load_bps)), 2)
    is_forecast = np.isin(node, np.flatnonzero(~np.isnan(total_bps)), kind="table")
    node, link = node[is_forecast], link[is_forecast]
    share = np.minimum(load_bps[link] / np.maximum(total_bps[node], IDLE_BPS), 1)
    is_used = share >= LEAST_SHARE
    fills_at_bps = links.capacity_bps[link] / np.maximum(share, LEAST_SHARE)
    # A guessed capacity must not hide a known link that may fill, or that link could raise no alert.
    at_risk = is_used & ~links.is_guess[link] & (fills_at_bps * 0.5 <= peak_bps[node])
    order = np.lexsort([np.where(is_used, fills_at_bps, -fills_at_bps), ~at_risk, ~is_used, node])
    return Ends(node, link, share, fills_at_bps)[order]


def exceedance(quantiles: Singles, limit: Singles) -> Singles:
    """The probability [node, time] of passing `limit` [node], from quantiles [node, quantile, time].

    Its log-odds run straight between the quantiles and on beyond them, which gives exponential tails.
    """
    level = limit[:, None, None]
    lower = (quantiles[:, 1:-1] <= level).sum(axis=1, keepdims=True)
    low, high = (np.take_along_axis(quantiles, at, axis=1) for at in (lower, lower + 1))
    along = (level - low) / np.maximum(high - low, level * 1e-6)
    log_odds = LOG_ODDS[lower] + along * np.diff(LOG_ODDS)[lower]
    probability: Singles = (1 / (1 + np.exp(log_odds[:, 0].clip(-20, 20)))).round(3)
    return probability
