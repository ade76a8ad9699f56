"""The meshes of one partition, and how they are loaded from the tables and saved to them."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from streams.errors import MeshcastError
from streams.rounds.ledger import Ledger
from streams.rounds.mesh import Mesh
from streams.rounds.snapshot import Block, Changes, Snapshot
from streams.runtime.internals import AcknowledgedTable
from streams.runtime.kafka.outbox import MAX_VALUE_BYTES
from streams.runtime.status import WorkerStatus
from streams.runtime.store import Store
from streams.settings import Settings
from topology.feed import TopologyFeed
from topology.records import Topology

# Revisions are reserved in the table before use, so that none repeats after a crash.
REVISIONS_PER_LEASE = 1_000


@dataclass
class OwnedMesh:
    """A mesh, with what the worker keeps beside it."""

    mesh: Mesh
    snapshot: Snapshot
    ledger: Ledger = field(default_factory=Ledger)
    unsaved: bool = False
    stepped_at_ms: int = 0
    """Zero while it has input that no step has seen."""
    paused_until_ms: int = 0
    """A mesh whose step has failed rests for a while."""
    backlogs: dict[int, int] = field(default_factory=dict)
    """For each input partition that had more waiting, until when to believe it."""
    unarchived: list[Topology] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.feed = TopologyFeed(self.mesh.name, self.mesh.links)


class Partition:
    def __init__(
        self, number: int, tables: Sequence[AcknowledgedTable], settings: Settings, status: WorkerStatus
    ) -> None:
        self.settings, self.status = settings, status
        self.state, self.graph = (Store(table, number) for table in tables)
        self.meshes: dict[str, OwnedMesh] = {}
        self.unreadable: set[str] = set()
        """The meshes whose stored state could not be restored. It is left as it is."""
        self.unsavable: set[str] = set()
        """Those whose save failed. No batch is committed from then on, so a restart makes up for it."""
        self.offset: int | None = None
        """Of the next batch; committed once the meshes are saved."""
        self.save_at_s = 0.0

        blocks = self.state.load() | self.graph.load()
        # Starting from the clock, a fresh state outranks whatever one that was deleted had published.
        self.revision = self.leased = int(bytes(blocks.pop("revision", b"0"))) or time.time_ns() // 1_000_000
        stored_window_s = int(bytes(blocks.pop("window_s", b"0"))) or settings.window_s
        if stored_window_s != settings.window_s:
            raise MeshcastError(
                f"The stored state has windows of {stored_window_s} s, not {settings.window_s} s: set "
                f"MESHCAST_WINDOW_S={stored_window_s}, or start afresh under another MESHCAST_TOPIC_PREFIX."
            )
        by_mesh: dict[str, dict[str, Block]] = defaultdict(dict)
        for name, block in blocks.items():
            mesh, _, part = name.partition("/")
            by_mesh[mesh][part] = block
        for mesh, parts in by_mesh.items():
            self.unreadable.add(mesh)
            with status.isolate(mesh, "be restored, so its records are refused", math.inf):
                self.owned(mesh).snapshot.restore(parts)
                self.owned(mesh).feed.resume(MAX_VALUE_BYTES)
                self.owned(mesh).ledger.restore(parts)
                self.unreadable.remove(mesh)
        for mesh in self.unreadable:
            self.meshes.pop(mesh, None)

    def owned(self, name: str) -> OwnedMesh:
        if name not in self.meshes:
            settings = self.settings
            mesh = Mesh(
                name, settings.window_s, settings.interfaces, settings.grace_s, settings.mesh_interfaces
            )
            self.meshes[name] = OwnedMesh(mesh, Snapshot(mesh))
        return self.meshes[name]

    @property
    def unsaved(self) -> bool:
        return any(owned.unsaved for name, owned in self.meshes.items() if name not in self.unsavable)

    @property
    def needs_lease(self) -> bool:
        return self.revision >= self.leased

    async def lease(self) -> None:
        self.leased = self.revision + REVISIONS_PER_LEASE
        await self.state.save({"revision": b"%d" % self.leased, "window_s": b"%d" % self.settings.window_s})

    async def save(self) -> None:
        graph, state = await asyncio.to_thread(self.changes)
        # The graph takes the same record twice without harm, so it may be saved first and alone.
        await self.graph.save(graph)
        await self.state.save(state)

    def changes(self) -> tuple[Changes, Changes]:
        graph: Changes = {}
        state: Changes = {}
        for name, owned in list(self.meshes.items()):
            if owned.unsaved and name not in self.unsavable:
                self.unsavable.add(name)
                with self.status.isolate(name, "be saved, until the worker is restarted", math.inf):
                    for changes, parts in zip((graph, state), self.changes_of(name, owned), strict=True):
                        changes |= {f"{name}/{part}": block for part, block in parts.items()}
                    self.unsavable.remove(name)
        return graph, state

    def changes_of(self, name: str, owned: OwnedMesh) -> Sequence[Changes]:
        owned.unsaved = False
        if owned.mesh.is_empty and not owned.ledger.alerts.unsent:
            del self.meshes[name]
            stored = ([each.partition("/") for each in store.entries] for store in (self.graph, self.state))
            return [{part: None for mesh, _, part in names if mesh == name} for names in stored]
        return owned.snapshot.graph_changes(), owned.snapshot.traffic_changes() | owned.ledger.changes()
