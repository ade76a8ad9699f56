"""Runs the core over files, for the commands that need no broker."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from streams.batch import Batch, Mode, Refusal
from streams.rounds.mesh import Mesh
from streams.series.windows import Windows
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
    return {mesh.name: mesh for mesh, _ in windows_of(batches, window_s, interfaces, refused, store=True)}


def windows_of(
    batches: Iterable[Batch],
    window_s: int,
    interfaces: str | None = None,
    refused: Callable[[list[Refusal]], None] = lambda refusals: None,
    store: bool = False,
) -> Iterator[tuple[Mesh, Windows]]:
    """Each mesh's windows, a group of routers at a time. There is one batch for each mesh."""
    for batch in batches:
        mesh = Mesh(batch.mesh, window_s, interfaces)
        yield from ((mesh, windows) for windows in mesh.load(batch, store))
        refused([refusal for _, refusal in mesh.traffic.take_refusals()])


def known_at(batch: Batch, origin_ms: int, window_ms: int) -> Batch:
    readings = batch.readings
    # A counter's first sample from the origin on completes the window before it.
    closing = (readings.mode != Mode.RATE) & (readings.time_ms >= origin_ms)
    last_ms = np.full(len(batch.node_ids), origin_ms + window_ms)
    np.minimum.at(last_ms, readings.port[closing], readings.time_ms[closing])
    known = (readings.time_ms < origin_ms) | (closing & (readings.time_ms == last_ms[readings.port]))
    return replace(batch, readings=readings[known], topology=batch.topology.between(0, origin_ms))


def links_as_of(mesh: Mesh, batch: Batch, origins_s: Iterable[int]) -> Iterator[int]:
    """Yield each of these rising origins, with the mesh's links and routes set to what was known by then."""
    mesh.links, known_ms = LinkTable(), 0
    for origin_s in origins_s:
        mesh.links.apply(batch.topology.between(known_ms, origin_s * 1000))
        known_ms = origin_s * 1000
        yield origin_s
