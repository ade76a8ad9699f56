"""One mesh: its traffic, its graph and its rounds. The worker and the offline commands both drive this."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from models.context import Context
from schemas.columns import Ints, Mask
from streams.batch import Batch, Readings, Refusal
from streams.rounds.clock import AMEND_MS_PER_ROUTER, RoundClock
from streams.series.history import PAGE_WINDOWS
from streams.series.samples import HOLD_MS
from streams.series.traffic import MeshTraffic
from streams.series.windows import Windows
from topology.adjacency import normalised_adjacency
from topology.table import TABLE_FULL, LinkTable

# Settling looks at every series, so the more there are, the less often it is worth it between rounds.
SERIES_PER_IDLE_MS = 10
BACKLOG_SAMPLES = 400_000


@dataclass
class Step:
    """What a mesh has to publish."""

    windows: Windows | None = None
    origin_s: int | None = None
    """Set when a round is due."""
    forgotten: list[str] = field(default_factory=list)
    ports: Windows | None = None
    """The windows of ports and neighbours' shares, which `windows` leaves out."""
    refusals: list[tuple[int, Refusal]] = field(default_factory=list)
    """Traffic records that turned out to be unusable, each with its input partition."""


class Mesh:
    def __init__(
        self,
        name: str,
        window_s: int,
        interfaces: str | None = None,
        grace_s: float | None = None,
        mesh_interfaces: str | None = None,
    ) -> None:
        self.mesh_interfaces = mesh_interfaces
        self.name, self.window_s = name, window_s
        self.traffic = MeshTraffic(name, window_s, interfaces)
        self.links = LinkTable()
        self.clock = RoundClock(window_s * 1000, None if grace_s is None else round(grace_s * 1000))
        self.tidied = 0
        """The origin at which silent routers and old windows were last dropped."""
        self.settled_at_ms = self.routes_due_at_ms = 0
        self.graph_changed = True

    @property
    def repairs(self) -> Counter[str]:
        return self.traffic.repairs + self.links.repairs

    def take_repairs(self) -> Counter[str]:
        """The repairs since the last call."""
        repairs = self.repairs
        self.traffic.repairs.clear()
        self.links.repairs.clear()
        return repairs

    @property
    def is_empty(self) -> bool:
        return self.links.is_empty and not self.traffic.index.routers

    def add(self, batch: Batch, now_ms: int = 0, source: int = 0) -> list[Refusal]:
        """`source` is the input partition."""
        refusals, is_history = self.traffic.add(batch, now_ms, source)
        if len(batch.readings):
            self.clock.hear(is_history, now_ms)
        self.graph_changed |= len(batch.topology) > 0
        if len(refused := self.links.apply(batch.topology)):
            places = zip(refused.position.tolist(), refused.router.to_pylist(), strict=True)
            refusals += [Refusal(at, "too_many_links", TABLE_FULL, self.name, name) for at, name in places]
        return refusals

    def load(self, batch: Batch, store: bool = True) -> Iterator[Windows]:
        """Take all that files hold of the mesh; see `MeshTraffic.load`. The traffic keeps the refusals."""
        refused = self.add(replace(batch, readings=Readings.empty()))
        self.traffic.refusals += [(0, refusal) for refusal in refused]
        self.traffic.index.face(self.links.snapshot().faces)
        return self.traffic.load(batch, store)

    def step(self, now_ms: int, backlog: bool = False) -> Step:
        """Let time pass. `backlog` says that more input is known to be waiting."""
        clock, index = self.clock, self.traffic.index
        if not index.routers and now_ms - self.links.clock_ms >= PAGE_WINDOWS * self.window_s * 1000:
            # With no traffic there are no rounds, along with which a mesh is otherwise tidied.
            self.links.tidy(now_ms, self.traffic.history_ms, gone=(), active=())
        if self.graph_changed and now_ms >= self.routes_due_at_ms:
            clock.route(self.routes_digest(), now_ms)
            self.graph_changed = False
            index.face((links := self.links.snapshot()).faces)
            self.routes_due_at_ms = now_ms + AMEND_MS_PER_ROUTER * max(len(index.routers), len(links.routers))
        origin = clock.due(index, backlog, now_ms)
        if origin is None:
            return self.settle(clock.origin, now_ms) if self.is_worth_settling(now_ms) else Step()
        step = self.settle(origin, now_ms)
        if abs(origin - self.tidied) >= PAGE_WINDOWS and not clock.catching_up(now_ms):
            step.forgotten = self.tidy(origin, now_ms)
            step.windows, step.ports = (
                each and each[index.is_named[each.owner]] for each in (step.windows, step.ports)
            )
        self.traffic.history.retire(origin, written_by_ms=now_ms - HOLD_MS)
        if len(self.routers(origin)):
            clock.sent(index, self.routes_digest(), now_ms)
            step.origin_s = origin * self.window_s
        else:
            clock.skip()
        return step

    def routes_digest(self) -> int:
        """Changes with a next hop or with which links are up, but not with their qualities or capacities."""
        links = self.links.snapshot()
        return 1 + crc32(links.ends.tobytes() + links.next_hop.tobytes())

    def is_worth_settling(self, now_ms: int) -> bool:
        traffic = self.traffic
        if self.clock.catching_up(now_ms):
            return traffic.unsettled >= max(BACKLOG_SAMPLES, len(traffic.builder.log) // 8)
        is_wanted = traffic.is_urgent or bool(traffic.index.unclassified)
        return is_wanted and now_ms - self.settled_at_ms >= len(traffic.index) // SERIES_PER_IDLE_MS

    def settle(self, origin: int, now_ms: int) -> Step:
        clock, traffic, self.settled_at_ms = self.clock, self.traffic, now_ms
        windows, ports = traffic.settle(origin, now_ms)
        clock.punctuality.polling_ms = traffic.polling_ms() or clock.punctuality.polling_ms
        for each in (windows, ports):
            clock.amend(traffic.index, each.owner[each.number + each.lookahead < clock.origin], now_ms)
        return Step(windows, ports=ports, refusals=traffic.take_refusals())

    def tidy(self, origin: int, now_ms: int) -> list[str]:
        self.tidied = origin
        forgotten = self.traffic.forget(origin)
        active = list(self.traffic.index.routers)
        self.links.tidy(origin * self.traffic.window_ms, self.traffic.history_ms, forgotten, active)
        return forgotten

    def front(self) -> int:
        """The number of the window that holds the newest sample."""
        return int(self.traffic.index["newest_ms"].max(initial=0)) // self.traffic.window_ms

    def span_s(self) -> tuple[int, int] | None:
        """The start of the oldest window in the history and the end of the newest, if there is one."""
        span = self.traffic.history.span()
        return span and (span[0] * self.window_s, span[1] * self.window_s)

    def routers(self, origin: int) -> Ints:
        """The routers that a round covers, sorted by name so that their order of arrival leaves no trace."""
        index, since_ms = self.traffic.index, origin * self.traffic.window_ms - self.traffic.history_ms
        is_covered = (index["first"] < origin) & (index["newest_ms"] >= max(since_ms, 1))
        return index.by_name[is_covered[index.by_name]]

    def context(self, origin_s: int) -> Context:
        """A forecaster's view of the mesh, which holds nothing from the origin on."""
        origin, history = origin_s // self.window_s, self.traffic.history.frozen()
        routers = self.routers(origin)
        node_ids = self.traffic.index.node_ids(routers).tolist()
        links = self.links.snapshot()
        # The last place takes the routers that the graph does not know.
        node = np.full(len(links.routers) + 1, -1)
        node[links.find(np.array(node_ids, object))] = np.arange(len(node_ids))
        both = (node[links.ends] >= 0).all(axis=0)
        edges, weights = normalised_adjacency(
            node[links.ends[:, both]], links.capacity_bps[both], len(node_ids)
        )

        def read(lags: Ints, nodes: slice) -> tuple[NDArray[np.float32], Mask]:
            return history.read(origin, np.asarray(lags, np.int64), routers[nodes])

        return Context(node_ids, origin_s, self.window_s, read, edges, weights)
