"""A mesh as it stood at one origin, and the series that a forecaster is given of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models.context import DAY, HOUR, Context, Horizon
from schemas.columns import Ints, Mask, Singles
from streams.rounds.mesh import Mesh
from streams.series.history import PEAK_HOURS, history_windows, hourly_peaks
from streams.series.keys import groups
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
CHUNK_ROUTERS, CHUNK_SERIES = 1_024, 128
# A larger mesh's round works its routers' own traffic out again if it is asked a what-if.
MAX_ROUTERS_KEPT = 20_000
# Of all routers together. Each takes 9 bytes.
MOST_HELD_WINDOWS = 100_000_000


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
        self._rebuilt: dict[SeriesReader, tuple[Ints, Singles]] = {}

    def with_flows(self, flows: Flows) -> Self:
        other = copy(self)
        other.flows = flows
        return other

    @property
    def shared_radios(self) -> Mask:
        """[radio]: it has several busy links, and so needs a forecast of its own."""
        is_shared: Mask = self.limits.airtime.sign() @ self.flows.is_busy.astype(np.float32) > 1
        return is_shared

    @contextmanager
    def read_whole(self) -> Iterator[None]:
        """Say that every series is about to be read. Their peaks are then rebuilt together, in one pass."""
        if self.horizon == DAY:
            relays = self.flows.relays_otherwise(history_windows(self.window_s))[self.in_graph]
            masks = {self._router_windows: relays, self._radio_windows: self.shared_radios}
            masks[self.flows.link_history] = self.flows.is_busy
            wanted: dict[SeriesReader, Ints] = {read: np.flatnonzero(mask) for read, mask in masks.items()}
            peaks = self._rebuild(wanted, PEAK_HOURS)
            self._rebuilt = {read: (rows, peaks[read]) for read, rows in wanted.items()}
        try:
            yield
        finally:
            self._rebuilt = {}
            if len(self.series) > MAX_ROUTERS_KEPT:
                self.flows.release()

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
        known, peaks = self._rebuilt.get(read) or (rows[:0], None)
        if peaks is not None and np.isin(rows, known).all():
            rebuilt = peaks.T[:, known.searchsorted(rows), : hours.max()].T
        else:
            rebuilt = self._rebuild({read: rows}, int(hours.max()))[read]
        values = np.full((hours.max(), *rebuilt.shape[1:]), np.nan, np.float32, order="F")
        values[: len(rebuilt)] = rebuilt
        if len(values) > len(rebuilt) and (guides != NO_SERIES).any():
            guide = self.history.peaks(self.origin_s // 3600, np.arange(len(values)) + 1, guides.clip(0))[0]
            guide = np.where(guides[:, None] != NO_SERIES, guide[..., :1], np.nan)
            lately, earlier = guide[: len(rebuilt)], guide[len(rebuilt) :]
            both = ~np.isnan(rebuilt + lately)
            own_sum, guide_sum = (np.where(both, each, 0).sum(axis=0) for each in (rebuilt, lately))
            values[len(rebuilt) :] = earlier * (own_sum / np.where(guide_sum > 0, guide_sum, np.nan))
        chosen = values.T[..., hours - 1].T
        return chosen, ~np.isnan(chosen[..., 0])

    def _rebuild(self, wanted: dict[SeriesReader, Ints], hours: int) -> dict[SeriesReader, Singles]:
        """The peaks [hour, row, feature] of each reader's rows, for so many hours or as far as windows reach.

        A large mesh's routers' own traffic is held for only some days at a time.
        """
        counts = np.bincount(np.arange(history_windows(self.window_s)) * self.window_s // 3600)[:hours]
        found = {
            read: np.empty((len(counts), len(rows), 3), np.float32, "F") for read, rows in wanted.items()
        }
        for some in groups(counts * len(self.flows.links.routers), MOST_HELD_WINDOWS):
            if some.start:
                self.flows.release()
            # A window in which a route changed draws on the one before it, so that is read too.
            lags = np.arange(counts[: some.start].sum(), counts[: some.stop].sum() + 1) + 1
            for read, rows in wanted.items():
                for at in (slice(first, first + CHUNK_SERIES) for first in range(0, len(rows), CHUNK_SERIES)):
                    values, observed = read(lags, rows[at])
                    found[read][some, at] = hourly_peaks(values[:-1], observed[:-1], counts[some])
        return found
