"""A mesh as named blocks of bytes, of which only those that changed need saving.

series/...   its traffic; see `streams.series.blocks`
clock        the round's clock, and when the mesh was last tidied
links/N      what was new in the link table at save N
"""

from collections.abc import Mapping

import numpy as np
from safetensors.numpy import load, save

from streams.rounds.mesh import Mesh
from streams.series.blocks import Block as Block
from streams.series.blocks import Changes as Changes
from streams.series.blocks import TrafficBlocks
from topology.journal import Journal


class Snapshot:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.journal, self.traffic = mesh, Journal(mesh.links), TrafficBlocks(mesh.traffic)

    def traffic_changes(self) -> Changes:
        clock = self.mesh.clock.saved() | {"tidied": self.mesh.tidied}
        return self.traffic.changes() | {"clock": save({name: np.array([at]) for name, at in clock.items()})}

    def graph_changes(self) -> Changes:
        return {**self.journal.changes()}

    def restore(self, blocks: Mapping[str, Block]) -> None:
        """Fill a new mesh from all the blocks that were saved."""
        mesh = self.mesh
        self.journal.restore(blocks)
        self.traffic.restore(blocks)
        mesh.traffic.index.face(mesh.links.snapshot().faces)
        # Version 1 kept the clock among its `columns`.
        if block := blocks.get("clock") or blocks.get("columns"):
            saved = load(bytes(block)).items()
            clock = {name.removeprefix("schedule."): each.item() for name, each in saved if each.size == 1}
            mesh.tidied = clock.pop("tidied", 0)
            mesh.clock.restore(clock)
