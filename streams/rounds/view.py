"""A mesh as it stood at one origin, and the series that a forecaster is given of it."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models.context import DAY, HOUR, Context, Horizon
from schemas.columns import Ints, Mask, Singles
from streams.rounds.mesh import Mesh
from streams.series.history import history_windows, hourly_peaks
from streams.series.windows import WindowStatus
from topology.flows import Flows
from topology.limits import Limits
from topology.telemetry import NO_PEER, NO_SERIES, Counters, MeshSeries

Past = tuple[Singles, Mask]
"""Values [lag, series, feature] with NaN in gaps, and which of them [lag, series] were observed."""
SeriesReader = Callable[[Ints, Ints], Past]
"""From lags and rows to their history."""

# A router is warming while it has fewer usable windows than this, among three times as many.
WARM_WINDOWS = 24
# So few routers' windows stay in the cache while they are read.
CHUNK_ROUTERS = 1_024


class MeshView:
    """It shares nothing that the mesh goes on to change, so any thread may read it at any time.

    node_ids:  [router], sorted: those that have had traffic, with their `series` and `statuses`
    in_graph:  [router], the number of each in `flows.links`, or -1
    """

    def __init__(self, mesh: Mesh, origin_s: int, horizon: Horizon = HOUR) -> None:
        self.mesh, self.origin_s, self.window_s, self.horizon = mesh.name, origin_s, mesh.window_s, horizon
        self.history, self.origin = (
            mesh.traffic.history.frozen(),
            origin_s // mesh.window_s,
        )
        self.measured = mesh.context(origin_s)
        self.node_ids, self.series = np.array(self.measured.node_ids, object), mesh.routers(self.origin)
        self.statuses = self._statuses()
        links = mesh.links.snapshot()
        self.in_graph = links.find(self.node_ids)
        totals = np.full(len(links.routers), NO_SERIES)
        totals[self.in_graph[self.in_graph >= 0]] = self.series[self.in_graph >= 0]

        ports = mesh.traffic.ports(self.origin)
        is_share, router = ports.peer != "", np.full(ports.router.max(initial=0) + 1, -1)
        known = (self.series < len(router)) & (self.in_graph >= 0)
        router[self.series[known]] = self.in_graph[known]
        peer = np.full(len(ports), NO_PEER)
        peer[is_share] = links.find(ports.peer[is_share])
        counters = Counters(router[ports.router], ports.interface, peer, ports.series, ports.counted)
        counters = counters[(counters.router >= 0) & (~is_share | (peer >= 0))]
        read = partial(self.history.read, self.origin)
        telemetry = MeshSeries(
            origin_s * 1000, mesh.window_s * 1000, totals, counters, read, mesh.mesh_interfaces
        )
        self.flows = Flows(links, telemetry)
        self.limits = Limits(links, self.flows.survey.interface)

    def with_flows(self, flows: Flows) -> Self:
        other = copy(self)
        other.flows = flows
        return other

    def _statuses(self) -> NDArray[np.str_]:
        hour = np.arange(1, max(3600 // self.window_s, 2) + 1)
        state = self.history.cells(self.origin - hour, self.series)
        heard = ((state["status"] != WindowStatus.EMPTY) & (state["lookahead"] < hour[:, None])).any(axis=0)
        lags = np.arange(1, 3 * WARM_WINDOWS + 1)
        usable = np.empty((len(lags), len(heard)), bool)
        for rows in (slice(first, first + CHUNK_ROUTERS) for first in range(0, len(heard), CHUNK_ROUTERS)):
            usable[:, rows] = ~np.isnan(self.history.read(self.origin, lags, self.series[rows])[0][..., 0])
        return np.select(
            [~heard, ~usable[:2].any(axis=0), ~usable[0], usable.sum(axis=0) < WARM_WINDOWS],
            ["offline", "stale", "imputed", "warming"],
            "ok",
        )

    def router_context(self) -> Context:
        """Every router with the graph, as the model is given them."""
        everyone = np.arange(len(self.series))
        return replace(
            self.measured,
            window_s=self.horizon.step_s or self.window_s,
            read=lambda lags, nodes: self.router_history(lags, everyone[nodes]),
            horizon=self.horizon,
        )

    def lone_context(self, read: SeriesReader, rows: Ints) -> Context:
        """Some series that have no neighbours."""
        loops = np.tile(np.arange(len(rows)), (2, 1))
        return replace(
            self.router_context(),
            node_ids=rows.astype(str).tolist(),
            read=lambda lags, nodes: read(lags, rows[nodes]),
            edges=loops,
            weights=np.ones(len(rows), np.float32),
        )

    def router_history(self, lags: Ints, routers: Ints) -> Past:
        """Totals, rx and tx, in the horizon's steps. A relay's are rebuilt for the routes in force."""
        if self.horizon != DAY:
            return self._router_windows(lags, routers)
        values, observed = self.history.peaks(self.origin_s // 3600, lags, self.series[routers])
        rows = np.flatnonzero(
            self.flows.relays_otherwise(history_windows(self.window_s))[self.in_graph[routers]]
        )
        if len(rows):
            values[:, rows], observed[:, rows] = self._peaks(
                self._router_windows, lags, routers[rows], self.series[routers[rows]]
            )
        return values, observed

    def link_history(self, lags: Ints, links: Ints) -> Past:
        """Totals, forward and reverse, in the horizon's steps, rebuilt for the routes in force."""
        if self.horizon != DAY:
            return self.flows.link_history(lags, links)
        sender = self.flows.routes.sender[links]
        guides = np.where(sender >= 0, self.flows.telemetry.totals[sender], NO_SERIES)
        return self._peaks(self.flows.link_history, lags, links, guides)

    def radio_history(self, lags: Ints, radios: Ints) -> Past:
        """The share of each shared radio's time that its links took."""
        if self.horizon != DAY:
            return self._radio_windows(lags, radios)
        return self._peaks(self._radio_windows, lags, radios, np.full(len(radios), NO_SERIES))

    def _router_windows(self, lags: Ints, routers: Ints) -> Past:
        values, observed = self.history.read(self.origin, lags, self.series[routers])
        rows = np.flatnonzero(self.flows.relays_otherwise(int(lags.max()))[self.in_graph[routers]])
        if len(rows):
            change = np.zeros(observed.shape, np.float32)
            change[:, rows] = self.flows.relay_change(lags, self.in_graph[routers[rows]])
            # Relayed bytes are received and sent alike.
            for feature, share in zip(np.moveaxis(values, 2, 0), (1, 0.5, 0.5), strict=True):
                np.maximum(feature + share * change, 0, out=feature)
        return values, observed

    def _radio_windows(self, lags: Ints, radios: Ints) -> Past:
        airtime = self.limits.airtime[radios]
        links = np.unique(airtime.indices[self.flows.is_busy[airtime.indices]])
        loads, observed = self.flows.link_history(lags, links)
        values = np.full((len(lags), len(radios), loads.shape[2]), np.nan, np.float32)
        values[..., 0] = (airtime[:, links] @ loads[..., 0].T).T
        return values, (airtime[:, links] @ (~observed).T.astype(np.float32) == 0).T

    def _peaks(self, read: SeriesReader, hours: Ints, rows: Ints, guides: Ints) -> Past:
        """Each hour's busiest window. The peak of a sum is not the sum of the peaks, so this needs windows.

        Beyond their reach, a series follows the stored peaks of its guide, a router, in their usual ratio.
        """
        lags = np.arange(1, history_windows(self.window_s) + 1)
        lags = lags[(lags - 1) * self.window_s < 3600 * hours.max()]
        counts = np.bincount((lags - 1) * self.window_s // 3600)
        rebuilt = hourly_peaks(*read(lags, rows), counts)
        values = np.full((hours.max(), *rebuilt.shape[1:]), np.nan, np.float32, order="F")
        values[: len(counts)] = rebuilt
        if len(values) > len(counts) and (guides != NO_SERIES).any():
            guide = self.history.peaks(self.origin_s // 3600, np.arange(len(values)) + 1, guides.clip(0))[0]
            guide = np.where(guides[:, None] != NO_SERIES, guide[..., :1], np.nan)
            lately, earlier = guide[: len(counts)], guide[len(counts) :]
            both = ~np.isnan(rebuilt + lately)
            own_sum, guide_sum = (np.where(both, each, 0).sum(axis=0) for each in (rebuilt, lately))
            values[len(counts) :] = earlier * (own_sum / np.where(guide_sum > 0, guide_sum, np.nan))
        chosen = values.T[..., hours - 1].T
        return chosen, ~np.isnan(chosen[..., 0])
