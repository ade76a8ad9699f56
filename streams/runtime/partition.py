"""The meshes of one partition, and how they are loaded from the tables and saved to them."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from streams.errors import MeshcastError
from streams.rounds.ledger import Ledger
from streams.rounds.mesh import Mesh
from streams.rounds.snapshot import Block, Changes, Snapshot
from streams.runtime.store import AcknowledgedTable, Store
from streams.settings import Settings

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
    graph_sent_at_ms: int = 0
    backlogs: dict[int, int] = field(default_factory=dict)
    """For each input partition that had more waiting, until when to believe it."""


class Partition:
    def __init__(
        self, partition: int, state: AcknowledgedTable, graph: AcknowledgedTable, settings: Settings
    ) -> None:
        self.settings = settings
        self.state, self.graph = Store(state, partition), Store(graph, partition)
        self.meshes: dict[str, OwnedMesh] = {}
        self.offset: int | None = None
        """Of the next batch; committed once the meshes are saved."""
        self.save_at_s = 0.0

        blocks = self.state.load() | self.graph.load()
        self.revision = self.leased = int(bytes(blocks.pop("revision", b"0")))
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
            self.owned(mesh).snapshot.restore(parts)
            self.owned(mesh).ledger.restore(parts)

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
        return any(owned.unsaved for owned in self.meshes.values())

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
            if not owned.unsaved:
                continue
            owned.unsaved = False
            graph |= {f"{name}/{part}": block for part, block in owned.snapshot.graph_changes().items()}
            if owned.mesh.is_empty and not owned.ledger.alerts.unsent:
                del self.meshes[name]
                state |= {part: None for part in self.state.entries if part.startswith(f"{name}/")}
            else:
                parts = owned.snapshot.traffic_changes() | owned.ledger.changes()
                state |= {f"{name}/{part}": block for part, block in parts.items()}
        return graph, state
