"""What each port's counters tell: which link they measure, and which count a router's own users.

A port's name is the weakest evidence, since `wlan1` is a backhaul on one router and a hotspot on the next.
It is asked only where the inventory, the link records and the counters themselves say nothing.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from schemas.columns import Columns, Ints, Mask, Names, Singles, ranges, run_starts
from topology.links import NO_ROUTE, Links
from topology.routing import NO_LINK, find_links
from topology.telemetry import NO_PEER, RECENT_LAGS, MeshSeries, Rates, mean_known, median_known

# Where a router's rx and tx differ by less than this share, every byte that came in was counted going out.
BALANCE = 0.05
# The two ends of a link are polled at different moments, so single windows agree less than their mean.
MIRROR_MEAN_ERROR, MIRROR_WINDOW_ERROR = 0.03, 0.15
# Only a port that relays can have over half of its router's total: the same bytes come in and go out on it.
OVER_HALF = 0.52
MAX_PORT_PAIRS = 1_024
IDLE_BPS = 1e4


class Side(IntEnum):
    """What a port faces."""

    UNKNOWN = 0
    MESH = 1
    CLIENTS = 2
    UPLINK = 3
    OWN = 4
    """batman-adv's bat0, which receives what the router's users download."""
    RELAYED = 5
    """batman-adv's count of what it forwards."""


NAMED = {
    Side.OWN: re.compile(r"bat\d+"),
    Side.RELAYED: re.compile(r"bat\d+\.forward"),
    Side.MESH: re.compile(r".*(mesh|ibss|adhoc|wds|backhaul|ptp).*"),
    Side.CLIENTS: re.compile(r"(.*[^a-z])?(ap|owe)([^a-z].*)?|.*(client|guest|hotspot).*"),
    Side.UPLINK: re.compile(r"(.*[^a-z])?(w?wan|dsl|lte)([^a-z].*)?|.*uplink.*"),
}


class Metering(IntEnum):
    """How a link comes to have counters of its own, the best first."""

    PEER = 0
    PORT = 1
    MIRROR = 2


@dataclass
class Meters(Columns):
    """The counters that measure links, sorted by link. A link that has several carries their sum."""

    link: Ints
    end: Ints
    """0 if the counter is at the link's source, and 1 if at its target."""
    counter: Ints
    metering: Ints


class PortSurvey:
    """What the last few windows show of a mesh's ports.

    meters:       the counters that measure links
    interface:    [2, link], the port at each end, where a link record or a neighbour's counters name it
    side:         [counter], UNKNOWN also for one that is idle, or no part of its router's total
    bps:          [counter], the mean of both directions together
    counts_twice: [router], whether its total holds each byte as it comes in, and again as it goes out
    has_uplink:   [router], whether much of its traffic seems to leave the mesh there
    """

    def __init__(self, links: Links, telemetry: MeshSeries, totals: Rates) -> None:
        """`totals` are the routers', over RECENT_LAGS."""
        self.links, self.counters = links, telemetry.counters
        self.rates = telemetry.rates(RECENT_LAGS, self.counters.series)
        self.bps = mean_known(self.rates.total)
        total_bps = mean_known(totals.total)
        self.share = self.bps / total_bps[self.counters.router].clip(1)
        self.has_one_link = np.bincount(links.ends.ravel(), minlength=len(links.routers)) == 1
        self.is_port = ~np.isnan(self.bps) & (self.counters.peer == NO_PEER)
        self.is_busy = self.is_port & self.counters.counted & (self.bps > 0)

        self.interface, shares = self._neighbours_shares()
        # A port is known by one number, so that link ends and counters can be matched.
        names = pa.array(np.concatenate([self.counters.interface, *self.interface]), pa.string())
        names = names.dictionary_encode()
        distinct, codes = names.dictionary.to_pylist(), names.indices.to_numpy().astype(np.int64)
        keys = np.concatenate([self.counters.router, *links.ends]) * len(distinct) + codes
        self.name, (self.port, end_port) = codes[: len(self.bps)], np.split(keys, [len(self.bps)])
        self.end_port = end_port.reshape(2, -1)
        self.named = np.array([side_by_name(name) for name in distinct], np.int64)[self.name]
        chosen = np.array([is_chosen(name, telemetry.mesh_interfaces) for name in distinct], bool)[self.name]

        stated = self._stated_sides()
        self.side = self._known_sides(stated, chosen)
        told = Meters.join([shares, self._dedicated_ports()])
        mirrored = self._mirrored_ports(told)
        self.side[mirrored.counter] = Side.MESH
        self.meters = self._best(Meters.join([told, mirrored]))

        imbalance = median_known(np.abs(totals.net) / totals.total.clip(1))
        is_balanced = imbalance <= BALANCE
        is_physical = self.is_busy & (self.side < Side.OWN)
        passes_on = is_balanced & (self.per_router(is_physical) > 1)
        self._infer_sides(is_physical, passes_on, np.isnan(imbalance), self.per_router(chosen) > 0)

        # A relay's rx and tx nearly agree too when its client ports are not counted, and halving that would
        # hide load. A collector treats its routers alike, so whole routers count twice only if most agree.
        is_whole = (self.per_router(self.is_port & self.counters.counted) == 0) & (total_bps > 0)
        is_whole &= ~np.isnan(imbalance)
        most_agree = 2 * (is_whole & is_balanced).sum() > is_whole.sum()
        self.counts_twice = passes_on & (self.per_router(is_physical & (self.side != Side.MESH)) > 0)
        self.counts_twice |= is_whole & is_balanced & most_agree
        # A customer's router calls its link into the mesh `wan` too, but has no other port for the mesh.
        is_believed = (stated == Side.UPLINK) | self.has(Side.MESH)[self.counters.router]
        self.has_uplink = self.per_router((self.side == Side.UPLINK) & (self.share > 0.25) & is_believed) > 0

    def per_router(self, values: Singles | Mask) -> Singles:
        """Sum values [counter] over each router's counters."""
        return np.bincount(self.counters.router, values, len(self.links.routers)).astype(np.float32)

    def has(self, side: Side) -> Mask:
        return self.per_router(self.side == side) > 0

    def _neighbours_shares(self) -> tuple[Names, Meters]:
        link = find_links(self.links, self.counters.router, self.counters.peer)
        counter = np.flatnonzero((link != NO_LINK) & ~np.isnan(self.bps))
        link = link[counter]
        end = (self.links.ends[1, link] == self.counters.router[counter]).astype(np.int64)
        interface = self.links.interface.copy()
        unnamed = interface[end, link] == ""
        interface[end[unnamed], link[unnamed]] = self.counters.interface[counter[unnamed]]
        return interface, Meters(link, end, counter, np.full(len(link), Metering.PEER))

    def _stated_sides(self) -> Ints:
        """What the inventory says."""
        faces = self.links.faces
        if not faces:
            return np.zeros(len(self.bps), np.int64)
        ports = zip(self.links.routers[self.counters.router], self.counters.interface, strict=True)
        return np.array([Side[faces.get(port, "unknown").upper()] for port in ports], np.int64)

    def _known_sides(self, stated: Ints, is_chosen: Mask) -> Ints:
        is_batman = self.is_port & (self.named >= Side.OWN)
        carries_link = is_chosen | np.isin(self.port, self.end_port)
        return np.select(
            [is_batman, ~self.is_busy, stated != Side.UNKNOWN, carries_link],
            [self.named, Side.UNKNOWN, stated, Side.MESH],
            Side.UNKNOWN,
        )

    def _dedicated_ports(self) -> Meters:
        """The ports that carry one link alone."""
        links, ports, router = self.links, np.flatnonzero(self.is_port), self.counters.router
        # With no routes to go by, a router's only mesh port is taken for the port of its only link.
        is_mesh = (
            self.is_port & self.counters.counted & ((self.named == Side.MESH) | (self.side == Side.MESH))
        )
        only_port = np.full(len(links.routers), -1)
        only_port[router[is_mesh]] = self.port[is_mesh]
        is_plain = self.has_one_link & (self.per_router(is_mesh) == 1) & (links.next_hop == NO_ROUTE)
        is_implied = is_plain[links.ends] & (self.interface == "")
        end_port = np.where(is_implied, only_port[links.ends], self.end_port)
        _, which, uses = np.unique(end_port, return_inverse=True, return_counts=True)
        # A radio may also be carrying those of its router's radio links that name no port.
        may_share = np.isin(links.ends, links.ends[(self.interface == "") & links.is_radio]) & links.is_radio
        end, link = np.nonzero((uses[which].reshape(2, -1) == 1) & (is_implied | ~may_share))
        _, at, counter = np.intersect1d(end_port[end, link], self.port[ports], True, return_indices=True)
        return Meters(link[at], end[at], ports[counter], np.full(len(at), Metering.PORT))

    def _mirrored_ports(self, told: Meters) -> Meters:
        """Pairs of ports, at a link's two ends, of which each receives what the other sends."""
        is_free = (self.side == Side.MESH) | ((self.side == Side.UNKNOWN) & (self.named != Side.CLIENTS))
        is_free &= self.is_busy & (self.bps > IDLE_BPS)
        # The shared radios of two relays in a row look alike, but each of them carries two links.
        is_free &= (self.share <= OVER_HALF) | self.has_one_link[self.counters.router]
        is_free[told.counter] = False
        link, a, b = self._port_pairs(np.flatnonzero(is_free), told.link)
        total, net = self.rates.total, self.rates.net
        close = np.abs(self.bps[a] - self.bps[b]) <= MIRROR_WINDOW_ERROR * self.bps[a]
        link, a, b = link[close], a[close], b[close]
        apart = np.stack([total[a] - total[b], net[a] + net[b]]) / self.bps[a, None]
        window_error = mean_known(np.abs(apart).max(axis=0))
        mean_error = np.maximum(*(np.abs(mean_known(each)) for each in apart))
        fits = (window_error <= MIRROR_WINDOW_ERROR) & (mean_error <= MIRROR_MEAN_ERROR)
        # A gateway with one router behind it also mirrors that router's client port, the wrong way round.
        misfit = window_error + (self.named[a] == Side.UPLINK) + (self.named[b] == Side.UPLINK)
        pairs = np.flatnonzero(fits)[np.argsort(misfit[fits], kind="stable")]
        # A link takes its best pair, and a port measures only the link that it mirrors best.
        pairs = pairs[comes_first(link[pairs])]
        pairs = pairs[comes_first(a[pairs], b[pairs])]
        ends, counter = np.repeat([0, 1], len(pairs)), np.concatenate([a[pairs], b[pairs]])
        return Meters(np.tile(link[pairs], 2), ends, counter, np.full(len(ends), Metering.MIRROR))

    def _port_pairs(self, ports: Ints, metered: Ints) -> tuple[Ints, Ints, Ints]:
        """For each link without a meter, each of its source's `ports` with each of its target's."""
        ports = ports[np.argsort(self.counters.router[ports], kind="stable")]
        count = np.bincount(self.counters.router[ports], minlength=len(self.links.routers))
        first, (source, target) = np.cumsum(count) - count, self.links.ends
        pairs = count[source] * count[target]
        pairs[metered] = pairs[pairs > MAX_PORT_PAIRS] = 0
        link = np.repeat(np.arange(len(pairs)), pairs)
        a, b = np.divmod(ranges(np.zeros_like(pairs), pairs), count[target[link]])
        return link, ports[first[source[link]] + a], ports[first[target[link]] + b]

    def _best(self, meters: Meters) -> Meters:
        """Keep each link's best kind of meter, at the end that has reported more of the last windows."""
        missed = np.isnan(self.rates.total[meters.counter]) @ (1 / RECENT_LAGS)
        meters = meters[np.lexsort([meters.end, missed, meters.metering, meters.link])]
        starts = run_starts(meters.link)
        best = meters[np.repeat(starts, np.diff(starts, append=len(meters)))]
        return meters[(meters.end == best.end) & (meters.metering == best.metering)]

    def _infer_sides(self, is_physical: Mask, passes_on: Mask, is_undirected: Mask, is_told: Mask) -> None:
        """Place the other ports. `is_told` marks the routers whose mesh ports the operator has all named."""
        router, share = self.counters.router, self.share

        def place(ports: Mask, side: Ints | Side) -> None:
            self.side = np.where(ports & is_physical & (self.side == Side.UNKNOWN), side, self.side)

        place(passes_on[router] & (share > OVER_HALF) & (self.named != Side.CLIENTS), Side.MESH)
        place(is_physical, self.named)
        # A leaf's two ports look alike, so it goes by what ports of the same name are on other routers.
        votes = np.bincount(self.name, (self.side == Side.MESH) - (self.side > Side.MESH) * 10.0)[self.name]
        place((votes > 0) & ~self.has(Side.MESH)[router], Side.MESH)
        # All that users exchange crosses the mesh ports too, so those have half or more if none is missing.
        on_mesh = self.per_router(np.where(self.side == Side.MESH, share, 0))
        is_complete = (passes_on | is_undirected) & (on_mesh > 0.5 - BALANCE / 2)
        place((is_told | is_complete)[router], Side.CLIENTS)


def side_by_name(interface: str) -> Side:
    return next((side for side, name in NAMED.items() if name.fullmatch(interface.lower())), Side.UNKNOWN)


def is_chosen(interface: str, patterns: str | None) -> bool:
    return any(fnmatchcase(interface.lower(), each.strip()) for each in (patterns or "").lower().split(","))


def comes_first(*columns: Ints) -> Mask:
    """The rows none of whose values is in an earlier row."""
    values = np.stack(columns, axis=1)
    first = np.zeros(values.size, bool)
    first[np.unique(values, return_index=True)[1]] = True
    return np.asarray(first.reshape(values.shape).all(axis=1))
