"""Runs the core over files, for the commands that need no broker."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from schemas.columns import Columns
from streams.batch import Batch, Mode, Refusal
from streams.rounds.mesh import Mesh
from topology.records import Topology
from topology.table import LinkTable


def load(
    batches: Iterable[Batch],
    window_s: int,
    interfaces: str | None = None,
    refused: Callable[[list[Refusal]], None] = lambda refusals: None,
) -> dict[str, Mesh]:
    """Return each mesh with its samples and graph, but no history yet."""
    meshes: dict[str, Mesh] = {}
    for batch in batches:
        if batch.mesh not in meshes:
            meshes[batch.mesh] = Mesh(batch.mesh, window_s, interfaces)
        refused(meshes[batch.mesh].add(batch))
    return dict(sorted(meshes.items()))


def replay(
    batches: Iterable[Batch],
    window_s: int,
    interfaces: str | None = None,
    origin_s: int | None = None,
    refused: Callable[[list[Refusal]], None] = lambda refusals: None,
) -> dict[str, Mesh]:
    """Return each mesh with its whole history, or as a forecast from `origin_s` would know it."""
    if origin_s is not None:
        batches = (known_at(batch, origin_s * 1000, window_s * 1000) for batch in batches)
    meshes = {}
    for batch in batches:
        mesh = meshes[batch.mesh] = Mesh(batch.mesh, window_s, interfaces)
        deque(mesh.load(batch), maxlen=0)
        refused([refusal for _, refusal in mesh.traffic.take_refusals()])
    return meshes


def known_at(batch: Batch, origin_ms: int, window_ms: int) -> Batch:
    readings = batch.readings
    # A counter's first sample from the origin on completes the window before it.
    closing = (readings.mode != Mode.RATE) & (readings.time_ms >= origin_ms)
    last_ms = np.full(len(batch.node_ids), origin_ms + window_ms)
    np.minimum.at(last_ms, readings.port[closing], readings.time_ms[closing])
    known = (readings.time_ms < origin_ms) | (closing & (readings.time_ms == last_ms[readings.port]))
    # Unlike `readings[known]`, this leaves a long file's columns narrow.
    readings = Columns.__getitem__(readings, known)
    return replace(batch, readings=readings, topology=batch.topology.between(0, origin_ms))


def links_as_of(mesh: Mesh, topology: Topology, origins_s: Iterable[int]) -> Iterator[int]:
    """Yield each of these rising origins, with the mesh's links and routes set to what was known by then."""
    mesh.links, known_ms = LinkTable(), 0
    for origin_s in origins_s:
        mesh.links.apply(topology.between(known_ms, origin_s * 1000))
        known_ms = origin_s * 1000
        yield origin_s
