"""The link table: all that a mesh's routers have reported of their radios, links and routes.

Records wait until somebody asks for the links. Then they are merged in one go, and only the links next to a
router that said something new are worked out again.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Floats, Ints, Mask, Names, run_starts
from schemas.limits import MAX_INTERFACES, MAX_LINKS, MAX_NAMES, MAX_ROUTERS
from topology import route_log
from topology.facts import FIRST, PART, SECOND, Facts, Statements
from topology.links import GATEWAY, NO_ROUTE, Links, RouteLog
from topology.records import ANTENNA_NUMBERS, Topology
from topology.reports import (
    FACES,
    FIELD,
    HEARD,
    LAYOUTS,
    LISTED,
    NODE_FIELDS,
    QUALITY,
    RADIO,
    SIDE,
    WITHDRAWN,
    LinkRows,
    Mentions,
    has_position,
    names_in,
    take_apart,
    work_out,
)

SLICE_RECORDS = 200_000
TABLE_FULL = f"A mesh may have {MAX_ROUTERS:,} routers, {MAX_LINKS:,} links and {MAX_NAMES:,} names in all."


class Quota(NamedTuple):
    limit: int
    taken: Ints
    """Sorted."""


class LinkTable:
    def __init__(self) -> None:
        self.names = pa.array([""])
        """Sorted. Facts hold a name's place here, so they are renumbered when names come or go."""
        self.facts = {name: Facts.empty() for name in LAYOUTS}
        self.clock_ms = 0
        """The time of the last tidying."""
        self.repairs: Counter[str] = Counter()
        self.version = 0
        """Rises whenever the facts change."""
        self.erasures = 0
        """Rises when facts are dropped that must not come back from an earlier save."""
        self._waiting: list[Topology] = []
        self._room = 0
        """How many more names the waiting records may mention before a limit could be in reach."""
        self._quotas: list[Quota] | None = None
        self._thin_at = route_log.ROOM_FOR_REPEATS
        self._stale = np.ones(1, bool)
        """For each name, whether its links have to be worked out again."""
        self._rows: LinkRows | None = None
        self._snapshot: Links | None = None

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or len(self.facts["nodes"]))

    def apply(self, topology: Topology) -> Topology:
        """Take records in any order. Return those that would pass a limit, which are not taken."""
        refused = Topology()
        if not len(topology):
            return refused
        if len(topology) > SLICE_RECORDS:
            # Slices bound the memory, and in the order of time none is late for the log of routes.
            order = np.argsort(topology.time_ms, kind="stable")
            slices = np.array_split(order, len(order) // SLICE_RECORDS + 1)
            return Topology.join(self.apply(topology[rows]) for rows in slices)
        topology = topology.with_short_routes()
        used = topology.table.schema.names
        if "latitude" in used or "longitude" in used:
            is_given = ~np.isnan(np.fmax(topology.numbers("latitude"), topology.numbers("longitude")))
            self.repairs += Counter(unusable_position=int((is_given & ~has_position(topology)).sum()))
        listed = len(topology.column("neighbors").flatten()) if "neighbors" in used else 0
        mentions = 4 * len(topology) + listed
        if mentions <= self._room:
            self._quotas = None
        elif (is_over := self._over_limit(topology)).any():
            topology, refused = topology[~is_over], topology[is_over]
        self._room -= mentions
        self._waiting += [topology] if len(topology) else []
        return refused

    def update(self) -> None:
        """Merge the records that wait."""
        if not self._waiting:
            return
        topology, self._waiting = Topology.join(self._waiting), []
        topology = Topology(topology.table.combine_chunks())
        self.merge(take_apart(topology, Mentions(*self.number(names_in(topology))), self.clock_ms))

    def number(self, columns: list[pa.Array]) -> list[Ints]:
        """The number of each name, after making room for the new ones."""
        texts = pa.concat_arrays(columns)
        numbers = pc.index_in(texts, self.names)
        if numbers.null_count:
            self._renumber(texts.unique())
            numbers = pc.index_in(texts, self.names)
        return np.split(np.asarray(numbers, np.int64), np.cumsum([len(each) for each in columns[:-1]]))

    def merge(self, statements: dict[str, Statements]) -> None:
        changed = {name: self.facts[name].merge(said) for name, said in statements.items()}
        if not any(map(len, changed.values())):
            return
        self._stale[changed["nodes"] >> FIRST] = self._stale[speaker(changed["pairs"])] = True
        self._withdraw()
        if len(log := self.facts["log"]) > self._thin_at:
            route_log.thin(log)
            self._thin_at = max(route_log.ROOM_FOR_REPEATS, len(log) * 5 // 4)
        self._touch()

    def _withdraw(self) -> None:
        """Drop each neighbour that its router's newest list does not have."""
        pairs = self.facts["pairs"]
        rows = np.flatnonzero(pairs.key & FIELD == QUALITY)
        rows = rows[pairs.time_ms[rows] < self.node_times(LISTED)[speaker(pairs.key[rows])]]
        if len(rows):
            # It is still a router, so that a route through it is not taken for one that leaves the mesh.
            neighbor = speaker(pairs.key[rows] ^ 1 << SIDE)
            noted = Statements(neighbor << FIRST | WITHDRAWN, pairs.time_ms[rows], np.zeros(len(rows)))
            self.facts["nodes"].merge(noted)
            pairs.drop(rows)

    def _touch(self) -> None:
        self.version += 1
        self._snapshot = self._quotas = None

    def _renumber(self, more: pa.Array) -> None:
        """Keep the names that facts use, and add some more."""
        used = np.arange(len(self.names)) == 0
        for name, layout in LAYOUTS.items():
            layout.mark(self.facts[name], used)
        names = pa.concat_arrays([self.names.filter(used), more]).unique().sort()
        numbers = np.asarray(pc.index_in(self.names, names).fill_null(0), np.int64)
        for name, layout in LAYOUTS.items():
            layout.renumber(self.facts[name], numbers)
        self.names, self._stale, self._rows = names, np.ones(len(names), bool), None
        self._touch()

    def _over_limit(self, topology: Topology) -> Mask:
        """The records that bring a router, link, port or name for which those before them left no room."""
        routers, links, ports, names = quotas = self._quotas or self._count()
        columns = names_in(topology)
        # New names get the numbers after those of the known ones.
        numbers = pa.concat_arrays([self.names, *columns]).dictionary_encode().indices[len(self.names) :]
        named = np.asarray(numbers, np.int64)
        said = Mentions(*np.split(named, np.cumsum([len(each) for each in columns[:-1]])))
        own, listed, routed = (
            np.arange(len(topology)),
            *(topology.entries(n)[0] for n in ("neighbors", "routes")),
        )
        row, far = np.append(own, listed), np.append(said.peer, said.neighbor)
        row, far = row[far > 0], far[far > 0]
        near, faced = said.router[row], np.asarray(topology.column("faces").is_valid())
        wanted = (
            (routers, np.append(own, row), np.append(said.router, far)),
            (links, row, np.minimum(near, far) << 32 | np.maximum(near, far)),
            (ports, own[faced], (said.router << 32 | said.interface)[faced]),
            (names, np.concatenate([own, own, own, own, listed, routed]), named),
        )
        is_over, brings_news = np.zeros((2, len(topology)), bool)
        for quota, rows, keys in wanted:
            is_new = np.append(quota.taken, -1)[quota.taken.searchsorted(keys)] != keys
            new, which = np.unique(keys[is_new], return_inverse=True)
            brings_news[rows[is_new]] = True
            if len(new) > (room := max(quota.limit - len(quota.taken), 0)):
                first = np.full(len(new), len(topology))
                np.minimum.at(first, which, rows[is_new])
                is_over[rows[is_new][first[which] >= np.sort(first)[room]]] = True
        # A full mesh comes here with every batch, and need not be counted again while nothing is added.
        self._quotas = None if (brings_news & ~is_over).any() else quotas
        self._room = min(quota.limit - len(quota.taken) for quota in quotas)
        return is_over

    def _count(self) -> list[Quota]:
        self.update()
        if len(self.names) > MAX_NAMES // 2:
            self._expire_withdrawn(np.inf)
            self._renumber(pa.array([""]))
        pairs, ports = (self._ends(name) for name in ("pairs", "ports"))
        return [
            Quota(MAX_ROUTERS, np.flatnonzero(self._is_router())),
            Quota(MAX_LINKS, pairs[0] << 32 | pairs[1]),
            Quota(MAX_INTERFACES, ports[0] << 32 | ports[1]),
            Quota(MAX_NAMES, np.arange(len(self.names))),
        ]

    def _ends(self, table: str) -> Ints:
        """[2, n]: each pair of names of which the table holds facts."""
        both = self.facts[table].key >> SECOND
        return np.stack(np.divmod(both[run_starts(both)], PART + 1))

    def _is_router(self) -> Mask:
        """For each name, whether it has reported or is mentioned as the end of a link."""
        found = self.node_times(HEARD) > 0
        found[self._ends("pairs")] = True
        return found

    def node_times(self, field: int) -> Ints:
        """For each name, the time of that fact, or 0."""
        nodes, time_ms = self.facts["nodes"], np.zeros(len(self.names), np.int64)
        rows = np.flatnonzero(nodes.key & FIELD == field)
        time_ms[nodes.key[rows] >> FIRST] = nodes.time_ms[rows]
        return time_ms

    def node_values(self) -> dict[str, Floats]:
        """For each field and name, its value, or NaN."""
        nodes, values = self.facts["nodes"], np.full((len(NODE_FIELDS), len(self.names)), np.nan)
        values[nodes.key & FIELD, nodes.key >> FIRST] = nodes.value
        return dict(zip(NODE_FIELDS, values, strict=True))

    def rows(self) -> LinkRows:
        """The links that are up, with all that is known of them."""
        self.update()
        stale, pairs = self._stale, self.facts["pairs"]
        if self._rows is None or stale.any():
            chosen = np.flatnonzero(stale[pairs.key >> FIRST] | stale[pairs.key >> SECOND & PART])
            rows = work_out(pairs[chosen], self.node_values(), self.node_times(LISTED))
            if (old := self._rows) is not None:
                rows = LinkRows.join([old[np.flatnonzero(~(stale[old.source] | stale[old.target]))], rows])
                rows = rows[np.argsort(rows.source << SECOND | rows.target, kind="stable")]
            self._rows, stale[:] = rows, False
        return self._rows

    def snapshot(self) -> Links:
        rows = self.rows()
        if self._snapshot is None:
            self._snapshot = self._take_snapshot(rows)
        return self._snapshot

    def _take_snapshot(self, rows: LinkRows) -> Links:
        names: Names = self.names.to_numpy(zero_copy_only=False)
        log, is_router, nodes = route_log.changes(self.facts["log"]), self._is_router(), self.node_values()
        hops = log.next_hop[log.next_hop >= 0]
        is_router[hops] |= self.node_times(WITHDRAWN)[hops] > 0
        # A next hop that is no router lies outside the mesh. The negative ones index themselves, at the end.
        index = np.append(np.where(is_router, np.cumsum(is_router) - 1, GATEWAY), [NO_ROUTE, GATEWAY])
        hop = np.where(log.next_hop == log.router, GATEWAY, index[log.next_hop])
        log = route_log.without_repeats(RouteLog(index[log.router], log.time_ms, hop))
        next_hop, is_last = np.full(is_router.sum(), NO_ROUTE), np.diff(log.router, append=-1) != 0
        next_hop[log.router[is_last]] = log.next_hop[is_last]
        faces = map(FACES.__getitem__, self.facts["ports"].value.astype(np.int64).tolist())
        return Links(
            routers=names[is_router],
            ends=index[np.stack([rows.source, rows.target])],
            capacity_bps=np.minimum(rows.forward_bps, rows.reverse_bps),
            directed_bps=np.stack([rows.forward_bps, rows.reverse_bps]),
            capacity_source=rows.capacity_source,
            duplex=rows.duplex,
            is_radio=rows.medium <= RADIO,
            quality=rows.quality,
            interface=names[np.stack([rows.source_interface, rows.target_interface])],
            next_hop=next_hop,
            route_log=log,
            faces=dict(zip(zip(*names[self._ends("ports")], strict=True), faces, strict=True)),
            label=names[np.nan_to_num(nodes["name"][is_router]).astype(np.int64)],
            position=np.stack([nodes[name][is_router] for name in ANTENNA_NUMBERS[2:]], axis=1),
        )

    def tidy(self, clock_ms: int, history_ms: int, gone: Collection[str], active: Collection[str]) -> None:
        """Forget the routers that are `gone`, and those not `active` that were quiet for the whole history.

        All that others have said of them goes too.
        """
        if self.is_empty:
            return
        self.update()
        nodes, log = self.facts["nodes"], self.facts["log"]
        if not self.clock_ms:
            # What came before the clock was known has been quiet from now on, at the earliest.
            heard = nodes[nodes.key & FIELD == HEARD]
            nodes.merge(Statements(heard.key, np.full(len(heard), clock_ms), heard.value))
        self.clock_ms, heard_ms = clock_ms, self.node_times(HEARD)
        is_gone, is_active = (
            np.asarray(pc.is_in(self.names, pa.array(names, pa.string()))) for names in (gone, active)
        )
        is_gone |= (heard_ms > 0) & (heard_ms < clock_ms - history_ms) & ~is_active
        if is_gone.any():
            for facts in self.facts.values():
                facts.drop(is_gone[facts.key >> FIRST])
            self.facts["pairs"].drop(is_gone[self.facts["pairs"].key >> SECOND & PART])
            log.value[(log.value >= 0) & is_gone[np.maximum(log.value, 0).astype(np.int64)]] = NO_ROUTE
            self._stale |= is_gone
            self.erasures += 1
        route_log.expire(log, clock_ms - history_ms)
        self._expire_withdrawn(clock_ms - history_ms if self.node_times(HEARD).any() else np.inf)
        self._touch()

    def _expire_withdrawn(self, before_ms: float) -> None:
        nodes = self.facts["nodes"]
        is_old = (nodes.key & FIELD == WITHDRAWN) & (nodes.time_ms < before_ms)
        nodes.drop(is_old & ~np.isin(nodes.key >> FIRST, self.facts["log"].value.astype(np.int64)))


def speaker(key: Ints) -> Ints:
    """The router that stated a fact of a pair."""
    return np.where(key >> SIDE & 1, key >> SECOND & PART, key >> FIRST)
