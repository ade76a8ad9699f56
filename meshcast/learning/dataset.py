"""A data set, run through the same core as the worker's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from models.metrics import Floats
from models.panel import Panel
from schemas.times import iso
from streams.batch import Refusal
from streams.errors import MeshcastError
from streams.ingest.inputs import Inputs
from streams.rounds.mesh import Mesh
from streams.rounds.replay import replay
from streams.settings import Settings

# Thirteen bytes each.
MAX_PANEL_WINDOWS = 1_000_000_000


@dataclass(frozen=True)
class Dataset:
    mesh: Mesh
    window_s: int
    first_s: int
    end_s: int

    @classmethod
    def of(cls, inputs: Inputs, name: str | None, refused: Callable[[list[Refusal]], None]) -> Self:
        settings = Settings.from_environment()
        window_s = inputs.window_s or settings.window_s
        meshes = replay(inputs.batches, window_s, settings.interfaces, refused=refused)
        spans = {key: span for key, mesh in meshes.items() if (span := mesh.span_s())}
        if not spans:
            raise MeshcastError("The data set holds no usable traffic; `meshcast check` on it says why.")
        if name is None and len(spans) == 1:
            (name,) = spans
        if name is None or name not in spans:
            raise MeshcastError(f"Choose one of the data set's meshes with --mesh: {sorted(spans)[:10]}.")
        # Nobody is forgotten: whether a long silence ends is known only from data after the origin.
        mesh, (first_s, end_s) = meshes[name], spans[name]
        mesh.traffic.history_ms = 1000 * (end_s - first_s)
        return cls(mesh, window_s, first_s, end_s)

    def panel(self, until_s: int | None = None) -> Panel:
        """Every window that ends by `until_s`, with interpolated ones as gaps."""
        first_s, end_s = self.first_s, self.end_s
        end_s = end_s if until_s is None else min(end_s, until_s - until_s % self.window_s)
        if end_s <= first_s:
            raise MeshcastError(f"The data set starts at {iso(first_s)}; give --until a later time.")
        context, rows = self.mesh.context(end_s), (end_s - first_s) // self.window_s
        if rows * len(context.node_ids) > MAX_PANEL_WINDOWS:
            raise MeshcastError(
                f"{len(context.node_ids):,} routers from {iso(first_s)} to {iso(end_s)} make over "
                f"{MAX_PANEL_WINDOWS:,} windows; use a shorter span or a part of the mesh."
            )
        values, observed = context.read(np.arange(rows, 0, -1), slice(None))
        # A gap was interpolated from its far end, which may lie beyond an origin cut from this panel.
        values[~observed] = np.nan
        return Panel(
            context.node_ids, first_s, self.window_s, values, observed, context.edges, context.weights
        )

    def degrees(self, node_ids: Sequence[str]) -> Floats:
        """[node, (latitude, longitude)], NaN where unknown."""
        return np.array([self.mesh.graph.of(each).value("position") or (np.nan, np.nan) for each in node_ids])
