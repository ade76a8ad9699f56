"""The capacity graph: one link for each pair of routers that can reach each other."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from math import isnan
from typing import NamedTuple

from schemas.inputs import Antenna, Channel, Update
from schemas.limits import MAX_LINKS, MAX_NEIGHBORS, MAX_ROUTERS
from schemas.outputs import CapacitySource
from topology.capacity import NOMINAL_BPS, SOURCES, Estimate, Evidence, estimate
from topology.reports import UNKNOWN_QUALITY, Facts, Reports, has_position

LAPSE_MS = 15 * 60_000
GUESSES = SOURCES.index("quality")
NO_REPORTS = Reports()
Pair = tuple[str, str]
"""Two routers, in sorted order."""


class Link(NamedTuple):
    capacity_bps: float
    capacity_source: CapacitySource
    shannon_bps: float | None
    medium: str | None
    quality: float | None
    distance_m: float | None


class Graph:
    def __init__(self) -> None:
        self.reports: dict[str, Reports] = {}
        self.peers: dict[str, set[str]] = defaultdict(set)
        """For each router, those that it mentions or that mention it."""
        self.pairs = 0
        self.repairs: Counter[str] = Counter()
        self.unsaved: set[str] = set()
        self.unpublished: set[str] = set()
        """Routers whose description, or one of whose links as source, has changed."""
        self.version = 0
        """Rises whenever a link changes."""
        self._links: dict[Pair, Link] = {}
        self._stale: set[str] = set()

    def apply(self, update: Update) -> bool:
        """Take a record, unless it would pass a limit."""
        if isinstance(update, Channel):
            router, named = update.source, {update.target}
        elif isinstance(update, Antenna):
            router, named = update.node_id, {update.peer} if update.peer else set()
            if (update.latitude, update.longitude) != (None, None) and not has_position(update):
                self.repairs["unusable_position"] += 1
        else:
            router, named = update.node_id, {neighbor.node_id for neighbor in update.neighbors or ()}
        if not self.has_room(router, named, for_channel=isinstance(update, Channel)):
            return False
        reports = self.reports.get(router) or self.reports.setdefault(router, Reports())
        before = dict(reports.antenna) if isinstance(update, Antenna) else None
        reports.apply(update)
        if before is not None and values(before) != values(reports.antenna):
            self.unpublished.add(router)
        self.introduce(router, named)
        self.unsaved.add(router)
        return True

    def has_room(self, router: str, named: set[str], for_channel: bool) -> bool:
        new = named.difference(self.peers.get(router, ()))
        routers = len(self.peers) + sum(name not in self.peers for name in (router, *new))
        channels = len(self.reports.get(router, NO_REPORTS).channels) if new and for_channel else 0
        return routers <= MAX_ROUTERS and self.pairs + len(new) <= MAX_LINKS and channels < MAX_NEIGHBORS

    def introduce(self, router: str, named: Iterable[str]) -> None:
        peers = self.peers[router]
        for peer in named:
            if peer not in peers and peer != router:
                peers.add(peer)
                self.peers[peer].add(router)
                self.pairs += 1
        self._stale.add(router)

    def restore(self, reports: dict[str, Reports]) -> None:
        self.reports.update(reports)
        for router, known in reports.items():
            self.introduce(router, [*known.neighbors, *known.channels, *known.gains])
        self.unpublished.update(reports)

    def links(self) -> dict[Pair, Link]:
        """The links that are up. Only those next to a router that has reported since are worked out again."""
        pairs = iter({min((a, b), (b, a)) for a in self._stale for b in self.peers.get(a, ())})
        self._stale.clear()
        while some := list(islice(pairs, 10_000)):
            self.refresh(some)
        return self._links

    def refresh(self, pairs: list[Pair]) -> None:
        directions = [list(self.directions(*pair)) for pair in pairs]
        estimates = iter(estimate([evidence for known in directions for _, evidence in known]))
        for pair, known in zip(pairs, directions, strict=True):
            self.set_link(pair, choose(known, [next(estimates) for _ in known]) if known else None)
            if not known and not any(self.of(a).mentions(b) for a, b in (pair, pair[::-1])):
                self.separate(*pair)

    def set_link(self, pair: Pair, link: Link | None) -> None:
        if link != self._links.get(pair):
            self.version += 1
            self.unpublished.add(pair[0])
            if link is None:
                del self._links[pair]
            else:
                self._links[pair] = link

    def separate(self, a: str, b: str) -> None:
        self.pairs -= 1
        for router, peer in ((a, b), (b, a)):
            self.peers[router].discard(peer)
            if not self.peers[router] and router not in self.reports:
                del self.peers[router]

    def of(self, router: str) -> Reports:
        return self.reports.get(router, NO_REPORTS)

    def directions(self, a: str, b: str) -> Iterable[tuple[str | None, Evidence]]:
        """Yield the medium and evidence of each direction that was reported; nothing if the link is down."""
        ends = (self.of(a), a, self.of(b), b), (self.of(b), b, self.of(a), a)
        lists = [
            target in near.neighbors and far.listed_ms - near.listed_ms < LAPSE_MS
            for near, _, far, target in ends
        ]
        has_channel = any(target in near.channels for near, _, _, target in ends)
        if not (any(lists) or (has_channel and not any(near.listed_ms for near, *_ in ends))):
            return
        qualities = [near.neighbors[target] for (near, *_, target), up in zip(ends, lists, strict=True) if up]
        quality = min((value for value in qualities if value != UNKNOWN_QUALITY), default=None)
        for near, source, far, target in ends:
            media = near.channels.get(target, {}) if has_channel else {"": {}}
            for medium, facts in media.items():
                yield (
                    medium or None,
                    Evidence(
                        medium in ("radio", ""),
                        NOMINAL_BPS[medium or "radio"],
                        quality,
                        near.value("tx_power_dbm"),
                        near.gain_toward(target),
                        far.gain_toward(source),
                        *(near.value("position") or (None, None)),
                        *(far.value("position") or (None, None)),
                        **values(facts),
                    ),
                )

    def forget(self, router: str) -> None:
        """Remove a router, and all that others have said of it."""
        for peer in list(self.peers.get(router, ())):
            if reports := self.reports.get(peer):
                for said in (reports.neighbors, reports.channels, reports.gains):
                    said.pop(router, None)
                self.unsaved.add(peer)
            self.set_link(min((router, peer), (peer, router)), None)
            self.separate(router, peer)
        self.peers.pop(router, None)
        self.reports.pop(router, None)
        self.unsaved.add(router)
        self.unpublished.add(router)

    def forget_quiet(self, clock_ms: int, limit_ms: int, has_traffic: Callable[[str], bool]) -> None:
        """Forget the routers that are known from the graph alone, once they have long been quiet."""
        for router, reports in list(self.reports.items()):
            if has_traffic(router):
                continue
            if not reports.quiet_since_ms:
                reports.quiet_since_ms = clock_ms
                self.unsaved.add(router)
            elif clock_ms - reports.quiet_since_ms > limit_ms:
                self.forget(router)


def values(facts: Facts) -> dict[str, float]:
    return {name: value for name, (_, value) in facts.items()}


def choose(known: list[tuple[str | None, Evidence]], estimates: list[Estimate]) -> Link:
    """The best medium, in its weaker direction. A guess never overrules a measurement."""
    media: dict[str | None, list[Estimate]] = defaultdict(list)
    for (medium, _), figure in zip(known, estimates, strict=True):
        media[medium].append(figure)
    weaker = {
        medium: min(figures, key=lambda figure: (figure.source >= GUESSES, figure[:2]))
        for medium, figures in media.items()
    }
    medium = max(weaker, key=lambda name: (weaker[name].source < GUESSES, weaker[name].capacity_bps, name))
    figure = weaker[medium]
    bounds = [direction.shannon_bps for direction in media[medium] if not isnan(direction.shannon_bps)]
    distance_m = None if isnan(figure.distance_m) else figure.distance_m
    quality = known[0][1].quality
    return Link(
        figure.capacity_bps, SOURCES[figure.source], min(bounds, default=None), medium, quality, distance_m
    )
