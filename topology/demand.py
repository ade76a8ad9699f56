"""Works out what each router's own users exchange, from whatever its counters cover.

    leaf ──10── relay ──25── gateway          carried: what crosses a router's uplink
    own 10      own 15                        relayed: what the routers that route through it carry

A router's own traffic is what it carries less what it relays, under the routes of that same window. How much
it carries follows from its total in one of three ways:

| Its total covers                       | The relay's | It carries                  |
| -------------------------------------- | ----------- | --------------------------- |
| Every port, and so each byte twice     | 50          | half of the total           |
| batman-adv's own and forwarded traffic | 35          | half of the total plus own  |
| Its mesh ports only                    | 35          | the total less what it relays |

Where client ports count its own traffic and agree with that remainder, they are used instead, because they
stay right when the routes of some past window are not known.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from os import process_cpu_count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from schemas.columns import Ints, Mask, Singles, ranges
from topology.ports import PortSurvey, Side
from topology.routing import MAX_HOPS, Routes, on_a_loop
from topology.telemetry import RECENT_LAGS, MeshSeries, median_known

# So many routers times windows are worked on at once, by each of a few threads.
MOST_THREADS = 4
BLOCK_CELLS, LEAST_BLOCK_LAGS = 500_000, 72
AGREEMENT = 0.03
MISSING, INTERPOLATED, OBSERVED = range(3)


class Counted(NamedTuple):
    """What routers' counters give with no knowledge of routes: [router, lag], NaN where they do not."""

    carried: Singles
    on_mesh: Singles
    own: Singles
    net: Singles
    """Its users' download less their upload."""
    state: NDArray[np.uint8]


class Demand(NamedTuple):
    """Routers' own traffic over some windows."""

    lags: Ints
    own: Singles
    """[router, (total, net), lag]: zero where it is missing, and net is NaN where directions are unknown."""
    state: NDArray[np.uint8]
    """[router, lag]"""
    rerouted: Ints
    """The routers whose next hop, or whose set of routers behind them, was not always as it is now."""
    carried: Singles
    """[rerouted, lag]: what they really carried."""


class Accounts:
    """Reads routers' counters, each in the way that suits what they cover."""

    def __init__(self, telemetry: MeshSeries, survey: PortSurvey, is_detached: Mask) -> None:
        """`is_detached` marks the routers that have lost their link into the mesh, and may be dead."""
        self.telemetry, self.counts_twice, self.is_detached = telemetry, survey.counts_twice, is_detached
        router, self.on_batman = telemetry.counters.router, survey.has(Side.OWN)
        self.counts_forwarded = self.on_batman & survey.has(Side.RELAYED)
        self.own_ports = np.flatnonzero(
            survey.side == np.where(self.on_batman[router], Side.OWN, Side.CLIENTS)
        )
        cells = router[self.own_ports], np.arange(len(self.own_ports))
        shape = len(telemetry.totals), len(self.own_ports)
        self.own_sum = csr_array((np.ones(shape[1], np.float32), cells), shape)
        self.knows_own = np.diff(self.own_sum.indptr) > 0
        has_other_ports = (
            survey.per_router(survey.is_busy & ~np.isin(survey.side, [Side.CLIENTS, Side.OWN])) > 0
        )
        self.covers_mesh = ~self.knows_own | (has_other_ports & (self.counts_forwarded | ~self.on_batman))
        self.recent = self.count(RECENT_LAGS)

    def count(self, lags: Ints) -> Counted:
        telemetry = self.telemetry
        total, total_net, observed = telemetry.rates(lags, telemetry.totals)
        # A window that is known counts 1, which is INTERPOLATED, and one that was also observed counts 2.
        state = (~np.isnan(total)).view(np.uint8) + observed
        ports = telemetry.rates(lags, telemetry.counters.series[self.own_ports])
        own, own_net = self.own_sum @ ports.total, self.own_sum @ ports.net
        own[~self.knows_own] = np.nan
        if lags[0] == 1:
            # The history fills a gap once it has ended. Until then a router is taken to go on as it was.
            for column in range(len(lags) - 2, -1, -1):
                gap = (state[:, column] == MISSING) & ~self.is_detached
                for values in (total, total_net, own, own_net):
                    values[gap, column] = values[gap, column + 1]

        def where(routers: Mask, values: Singles, others: Singles | float = np.nan) -> Singles:
            """Whole rows are copied several times quicker than `np.where` chooses cells."""
            chosen = np.array(np.broadcast_to(others, total.shape), np.float32)
            chosen[routers] = values[routers]
            return chosen

        has_clients = self.knows_own & ~self.on_batman
        on_mesh = where(self.covers_mesh, where(has_clients, total - own, total))
        # What two of a router's users send each other never reaches the mesh.
        carried = where(
            self.counts_twice, np.fmin(total / 2, on_mesh), where(self.counts_forwarded, (total + own) / 2)
        )
        # A client port sends what its users download.
        net = where(
            self.knows_own, where(has_clients, -own_net, own_net), where(~self.counts_twice, total_net)
        )
        return Counted(carried, on_mesh, own, net, state)

    def demand(self, past: PastRoutes, lags: Ints) -> Demand:
        """`lags` rise, and begin with RECENT_LAGS."""
        count, routes = len(self.knows_own), past.routes
        own, state = np.empty((count, 2, len(lags)), np.float32), np.empty((count, len(lags)), np.uint8)
        really_carried = np.empty((len(past.rerouted), len(lags)), np.float32)
        is_live = (self.recent.state != MISSING).any(axis=1)
        carried, relayed = balance(self.recent, past.relay(RECENT_LAGS))
        error = (self.recent.own - (carried - relayed)) / carried.clip(1)
        # Routes that were inferred from the last window need not have held in those before it.
        is_close = (np.abs(median_known(error)) <= AGREEMENT) | (np.abs(error[:, 0]) <= AGREEMENT / 10)
        agrees = is_close & (routes.next_hop >= 0)

        def fill(block: slice) -> None:
            counted = self.count(lags[block]) if block.start else self.recent
            carried, relayed = balance(counted, relay := past.relay(lags[block]))
            is_exact = agrees[:, None] & ~np.isnan(counted.own)
            # While a router behind it is silent, only the remainder holds that router's traffic.
            if (is_silent := (counted.state == MISSING) & is_live[:, None]).any():
                is_exact &= ~(relay(is_silent.astype(np.float32)) > 0)
            own[:, 0, block], own[:, 1, block] = own_traffic(counted, carried - relayed, is_exact)
            state[:, block], really_carried[:, block] = counted.state, carried[past.rerouted]

        with ThreadPoolExecutor(min(process_cpu_count() or 1, MOST_THREADS)) as pool:
            list((pool.map if count * len(lags) > BLOCK_CELLS else map)(fill, blocks(len(lags), count)))
        # In the window in which a route changed, the old and the new next hop each relayed some of the moved
        # traffic, and nothing says how much. Their own traffic is taken from the window before.
        router, column = past.mixed_windows(lags)
        router, column = router[~agrees[router]], column[~agrees[router]]
        own[router, :, column] = own[router, :, column + 1]
        return Demand(lags, own, state, past.rerouted, really_carried)


def own_traffic(counted: Counted, remainder: Singles, is_exact: Mask) -> tuple[Singles, Singles]:
    """The total and the net: from a router's own counters where those are exact, and else the remainder."""
    total = np.where(is_exact, counted.own, remainder)
    # Client ports also count what users send each other, which the mesh ports never see.
    np.copyto(total, counted.on_mesh, where=is_exact & (counted.on_mesh > 0) & (total > counted.on_mesh))
    # A remainder is split between the directions as the router's own counters are.
    net = counted.net * np.divide(
        total, counted.own, np.ones_like(total), where=~is_exact & (counted.own > 0)
    )
    net[total == 0] = 0
    return total, net


def blocks(lags: int, routers: int) -> Iterator[slice]:
    yield slice(0, len(RECENT_LAGS))
    size = max(BLOCK_CELLS // max(routers, 1), LEAST_BLOCK_LAGS)
    yield from (slice(start, start + size) for start in range(len(RECENT_LAGS), lags, size))


class Relay(NamedTuple):
    """Called with values [router, lag], it sums for each router those of the routers that route through it.

    Most routes are always as they are now, so that is one sparse product, which the few others then correct.
    """

    now: csr_array
    router: Ints
    column: Ints
    hop_now: Ints
    hop_then: Ints

    def __call__(self, values: Singles, routers: Ints | None = None) -> Singles:
        """With sorted `routers`, only their rows."""
        sums: Singles = (self.now if routers is None else self.now[routers]) @ values
        moved = values[self.router, self.column]
        for hop, amount in ((self.hop_now, -moved), (self.hop_then, moved)):
            row = hop if routers is None else np.where(np.isin(hop, routers), routers.searchsorted(hop), -1)
            np.add.at(sums, (row[row >= 0], self.column[row >= 0]), amount[row >= 0])
        return sums

    def next_hops(self, routers: Ints) -> Ints:
        """Those that relayed for any of these routers in some window, or do now."""
        is_chosen = np.zeros(self.now.shape[0], bool)
        is_chosen[routers] = True
        found = self.now @ is_chosen.astype(np.float32) > 0
        found[self.hop_then[is_chosen[self.router] & (self.hop_then >= 0)]] = True
        return np.flatnonzero(found)


def balance(counted: Counted, relay: Relay) -> tuple[Singles, Singles]:
    """What each router carried and relayed. Each pass settles one more hop, from the leaves inwards."""
    is_open = np.isnan(counted.carried)
    from_mesh = is_open & ~np.isnan(counted.on_mesh)
    start = counted.carried.copy()
    np.copyto(start, counted.own, where=is_open)
    np.copyto(start, counted.on_mesh, where=from_mesh)
    np.fmax(start, 0, out=start)
    carried, relayed, depends = start.copy(), relay(start), is_open.any(axis=1)
    rows = relay.next_hops(np.arange(len(start)))
    for _ in range(MAX_HOPS):
        rows = rows[depends[rows]]
        is_less = from_mesh[rows].astype(np.float32)
        # What came from below also went up, so the uplink had at least half, whatever the errors below.
        least = (given := start[rows]) / 2 * is_less
        better = np.maximum(given + (is_open[rows] - 2 * is_less) * relayed[rows], least)
        changed = rows[(better != carried[rows]).any(axis=1)]
        if not len(changed):
            break
        carried[rows], rows = better, relay.next_hops(changed)
        relayed[rows] = relay(carried, rows)
    return carried, relayed


class PastRoutes:
    """The routes as they were reported over the last `depth` windows, beside those now in force.

    A window goes by the route at its middle. Before its first report, a router is taken to have routed as it
    then said; one that has never said, as it does now.
    """

    def __init__(self, routes: Routes, telemetry: MeshSeries, depth: int) -> None:
        self.routes, self.origin_ms, self.window_ms = routes, telemetry.origin_ms, telemetry.window_ms
        log = routes.links.route_log
        # An empty table that is no gateway's says nothing.
        log = log[(log.next_hop >= 0) | (routes.links.next_hop[log.router] >= 0)]
        continues = np.diff(log.router, append=-1) == 0
        # Each entry held from lag `newest` to lag `oldest`.
        oldest = np.floor((self.origin_ms - log.time_ms) / self.window_ms + 0.5).astype(np.int64)
        newest = np.where(continues, np.roll(oldest, -1) + 1, 1).clip(1)
        oldest = np.where(np.roll(continues, 1), oldest.clip(max=depth), depth)
        differed = (log.next_hop != routes.next_hop[log.router]) & (newest <= oldest)
        # Traffic cannot have gone round a loop that is still being reported.
        differed &= continues | ~on_a_loop(routes.links.next_hop)[log.router]
        self.detours, self.newest, self.oldest = log[differed], newest[differed], oldest[differed]
        self.changes, self.left = log[1:][continues[:-1]], log.next_hop[continues]
        ends = np.concatenate([self.detours.router, self.detours.next_hop])
        self.rerouted = np.flatnonzero(routes.on_the_way_from(ends))
        routed = np.flatnonzero(routes.next_hop >= 0)
        cells, shape = (routes.next_hop[routed], routed), (len(routes.next_hop),) * 2
        self.children = csr_array((np.ones(len(routed), np.float32), cells), shape)

    def detour_cells(self, lags: Ints) -> tuple[Ints, Ints, Ints]:
        """Each router and column of `lags` in which the next hop was another than now, with that next hop."""
        first, end = np.searchsorted(lags, self.newest), np.searchsorted(lags, self.oldest, "right")
        entry = np.repeat(np.arange(len(first)), end - first)
        return self.detours.router[entry], ranges(first, end - first), self.detours.next_hop[entry]

    def relay(self, lags: Ints) -> Relay:
        router, column, next_hop = self.detour_cells(lags)
        return Relay(self.children, router, column, self.routes.next_hop[router], next_hop)

    def mixed_windows(self, lags: Ints) -> tuple[Ints, Ints]:
        """The old and new next hop of each change, with each column of `lags` in which it may have come.

        A change is reported at the next poll, and so may be up to a window older than its record.
        """
        age = (self.origin_ms - self.changes.time_ms) / self.window_ms
        lag = np.tile(np.ceil(np.concatenate([age + 0.1, age + 0.9])).astype(np.int64), 2)
        router = np.concatenate([self.left, self.left, self.changes.next_hop, self.changes.next_hop])
        is_read = np.isin(lag, lags[:-1]) & (router >= 0)
        return router[is_read], np.searchsorted(lags, lag[is_read])
