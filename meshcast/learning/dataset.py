"""A data set, run through the same core as the worker's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from meshcast.inputs import Input, Recording
from models.context import HOUR, Horizon
from models.metrics import Floats
from models.panel import Panel
from schemas.times import iso
from streams.errors import MeshcastError
from streams.rounds.mesh import Mesh
from topology.records import Topology

# Thirteen bytes each.
MAX_PANEL_WINDOWS = 1_000_000_000


@dataclass(frozen=True)
class Dataset:
    mesh: Mesh
    topology: Topology
    """The records from which a backtest makes the links of each origin."""
    first_s: int
    end_s: int

    @classmethod
    def read(
        cls, inputs: Sequence[Input], mesh: str | None = None, horizon: Horizon = HOUR, **options: Any
    ) -> Self:
        """`mesh` chooses one of several."""
        recording = Recording.read(inputs, **options).suited_to(horizon)
        meshes = recording.meshes()
        spans = {name: span for name, each in meshes.items() if (span := each.span_s())}
        if not spans:
            raise MeshcastError("The data set holds no usable traffic; `meshcast check` on it says why.")
        if mesh is None and len(spans) == 1:
            (mesh,) = spans
        if mesh is None or mesh not in spans:
            raise MeshcastError(f"Choose one of the data set's meshes with --mesh: {sorted(spans)[:10]}.")
        (batch,) = (each for each in recording.inputs.batches if each.mesh == mesh)
        return cls(meshes[mesh], batch.topology, *spans[mesh])

    def panel(self, until_s: int | None = None) -> Panel:
        """Every window that ends by `until_s`, with interpolated ones as gaps."""
        first_s, end_s = self.first_s, self.end_s
        end_s = end_s if until_s is None else min(end_s, until_s - until_s % self.mesh.window_s)
        if end_s <= first_s:
            raise MeshcastError(f"The data set starts at {iso(first_s)}; give --until a later time.")
        rows, traffic = (end_s - first_s) // self.mesh.window_s, self.mesh.traffic
        # A panel forgets nobody and nothing, unlike a round.
        kept, traffic.history.kept = traffic.history.kept, (self.end_s - first_s) // self.mesh.window_s
        context, traffic.history.kept = self.mesh.context(end_s), kept
        if rows * len(context.node_ids) > MAX_PANEL_WINDOWS:
            raise MeshcastError(
                f"{len(context.node_ids):,} routers from {iso(first_s)} to {iso(end_s)} make over "
                f"{MAX_PANEL_WINDOWS:,} windows; use a shorter span or a part of the mesh."
            )
        values, observed = context.read(np.arange(rows, 0, -1), slice(None))
        # A gap was interpolated from its far end, which may lie beyond an origin cut from this panel.
        values[~observed] = np.nan
        return Panel(
            context.node_ids, first_s, self.mesh.window_s, values, observed, context.edges, context.weights
        )

    def degrees(self, node_ids: Sequence[str]) -> Floats:
        """[node, (latitude, longitude)], NaN where unknown."""
        links = self.mesh.links.snapshot()
        return np.append(links.position, [[np.nan, np.nan]], axis=0)[links.find(np.array(node_ids, object))]
