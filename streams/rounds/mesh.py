"""One mesh: its traffic, its graph and its rounds. The worker and the offline commands both drive this."""

from collections import Counter
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from models.context import Context
from schemas.columns import Ints, Mask
from streams.batch import Batch, Refusal
from streams.rounds.clock import AMEND_MS_PER_ROUTER, LULL_MS, RoundClock
from streams.series.history import PAGE_WINDOWS
from streams.series.roster import NEVER
from streams.series.traffic import Traffic
from streams.series.windows import Windows
from topology.adjacency import normalised_adjacency
from topology.table import TABLE_FULL, LinkTable

# Settling copies every sample in hand, so the more there are, the less often it is worth it.
SAMPLES_PER_IDLE_MS = 2_000
BACKLOG_SAMPLES = 400_000


@dataclass
class Step:
    """What a mesh has to publish."""

    windows: Windows | None = None
    origin_s: int | None = None
    """Set when a round is due."""
    forgotten: list[str] = field(default_factory=list)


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
        self.traffic = Traffic(window_s, interfaces)
        self.links = LinkTable()
        self.clock = RoundClock(window_s * 1000, None if grace_s is None else round(grace_s * 1000))
        self.tidied = 0
        """The origin at which silent routers and old windows were last dropped."""
        self.added_at_ms = self.settled_at_ms = self.routes_due_at_ms = 0
        self.graph_changed = True

    @property
    def repairs(self) -> Counter[str]:
        return self.traffic.repairs + self.links.repairs

    def take_repairs(self) -> Counter[str]:
        """The repairs since the last call."""
        repairs, self.traffic.repairs, self.links.repairs = self.repairs, Counter(), Counter()
        return repairs

    @property
    def is_empty(self) -> bool:
        return self.links.is_empty and not self.traffic.roster.routers.numbers

    def add(self, batch: Batch, now_ms: int = 0, source: int | None = None) -> list[Refusal]:
        """`source` is the input partition, or None for a file."""
        refusals, is_history = self.traffic.add(batch, now_ms, source)
        if len(batch.readings):
            self.clock.hear(is_history, now_ms)
            self.added_at_ms = now_ms
        self.graph_changed |= len(batch.topology) > 0
        if len(refused := self.links.apply(batch.topology)):
            places = zip(refused.position.tolist(), refused.router.to_pylist(), strict=True)
            refusals += [Refusal(at, "too_many_links", TABLE_FULL, self.name, name) for at, name in places]
        return refusals

    def step(self, now_ms: int, backlog: bool = False) -> Step:
        """Let time pass. `backlog` says that more input is known to be waiting."""
        clock, roster = self.clock, self.traffic.roster
        if not roster.routers.numbers and now_ms - self.links.clock_ms >= PAGE_WINDOWS * self.window_s * 1000:
            # With no traffic there are no rounds, along with which a mesh is otherwise tidied.
            self.links.tidy(now_ms, self.traffic.history_ms, gone=(), active=())
        if self.graph_changed and now_ms >= self.routes_due_at_ms:
            clock.route(self.routes_digest(), now_ms)
            self.graph_changed = False
            self.routes_due_at_ms = now_ms + AMEND_MS_PER_ROUTER * len(roster.routers.names)
        origin = clock.due(roster, backlog, now_ms)
        if origin is None:
            return Step(self.settle(clock.origin, now_ms) if self.is_worth_settling(now_ms) else None)
        step = Step(self.settle(origin, now_ms, everything=True))
        if abs(origin - self.tidied) >= PAGE_WINDOWS and not clock.catching_up(now_ms):
            step.forgotten = self.tidy(origin, now_ms)
            if step.forgotten and step.windows is not None:
                step.windows = step.windows[self.traffic.roster.routers["newest_ms"][step.windows.owner] > 0]
        self.traffic.history.drop_before(origin - self.traffic.history_ms // self.traffic.window_ms)
        if len(self.routers(origin)):
            clock.sent(roster, self.routes_digest(), now_ms)
            step.origin_s = origin * self.window_s
        else:
            clock.skip()
        return step

    def routes_digest(self) -> int:
        """Changes with a next hop or with which links are up, but not with their qualities or capacities."""
        links = self.links.snapshot()
        return 1 + crc32(links.ends.tobytes() + links.next_hop.tobytes())

    def is_worth_settling(self, now_ms: int) -> bool:
        routers, lane = self.traffic.roster.routers, self.traffic.recent
        if self.clock.catching_up(now_ms):
            waiting = sum(map(len, lane.pending + self.traffic.imported.pending))
            return waiting >= max(BACKLOG_SAMPLES, len(lane.samples) // 2)
        if now_ms - self.settled_at_ms < len(lane) // SAMPLES_PER_IDLE_MS:
            return False
        return bool(
            routers["urgent"].any() or (self.is_quiet(now_ms) and (routers["since_ms"] < NEVER).any())
        )

    def is_quiet(self, now_ms: int) -> bool:
        return now_ms - self.added_at_ms >= LULL_MS

    def settle(self, origin: int, now_ms: int, everything: bool = False) -> Windows:
        patient = self.clock.catching_up(now_ms)
        windows = self.traffic.settle(origin, everything or self.is_quiet(now_ms), patient)
        self.settled_at_ms = now_ms
        clock = self.clock
        clock.punctuality.polling_ms = self.traffic.polling_ms() or clock.punctuality.polling_ms
        clock.amend(
            self.traffic.roster, windows.owner[windows.number + windows.lookahead < clock.origin], now_ms
        )
        return windows

    def tidy(self, origin: int, now_ms: int) -> list[str]:
        self.tidied = origin
        forgotten = self.traffic.forget(origin, now_ms)
        active = list(self.traffic.roster.routers.numbers)
        self.links.tidy(origin * self.traffic.window_ms, self.traffic.history_ms, forgotten, active)
        return forgotten

    def front(self) -> int:
        """The number of the window that holds the newest sample."""
        return int(self.traffic.roster.routers["newest_ms"].max(initial=0)) // self.traffic.window_ms

    def span_s(self) -> tuple[int, int] | None:
        """The start of the oldest window in the history and the end of the newest, if there is one."""
        pages = self.traffic.history.pages
        if not pages:
            return None
        first, last = (
            page * PAGE_WINDOWS + np.flatnonzero(pages[page]["state"].any(axis=1))
            for page in (min(pages), max(pages))
        )
        return int(first[0]) * self.window_s, int(last[-1] + 1) * self.window_s

    def routers(self, origin: int) -> Ints:
        """The routers that a round covers, sorted by name so that their order of arrival leaves no trace."""
        routers = self.traffic.roster.routers
        remembered = routers["newest_ms"] >= origin * self.traffic.window_ms - self.traffic.history_ms
        numbers = np.flatnonzero((routers["first"] < origin) & remembered).tolist()
        return np.array(sorted(numbers, key=routers.names.__getitem__), np.int64)  # type: ignore[arg-type]

    def context(self, origin_s: int) -> Context:
        """A forecaster's view of the mesh, which holds nothing from the origin on."""
        origin, history = origin_s // self.window_s, self.traffic.history
        routers = self.routers(origin)
        node_ids = [str(self.traffic.roster.routers.names[number]) for number in routers.tolist()]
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
