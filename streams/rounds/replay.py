"""Turns files' records, which hold a mesh's whole past, into what a worker knew at some origin."""

from collections.abc import Iterable, Iterator

import numpy as np

from schemas.columns import Columns
from streams.batch import Batch, Mode
from streams.rounds.mesh import Mesh
from topology.records import Topology
from topology.table import LinkTable


def cut_at(batch: Batch, origin_ms: int, window_ms: int) -> None:
    """Drop the records that a round from this origin would not have had."""
    readings = batch.readings
    # A counter's first sample from the origin on completes the window before it.
    closing = (readings.mode != Mode.RATE) & (readings.time_ms >= origin_ms)
    last_ms = np.full(len(batch.node_ids), origin_ms + window_ms)
    np.minimum.at(last_ms, readings.port[closing], readings.time_ms[closing])
    known = (readings.time_ms < origin_ms) | (closing & (readings.time_ms == last_ms[readings.port]))
    # Unlike `readings[known]`, this leaves a long file's columns narrow.
    batch.readings = Columns.__getitem__(readings, known)
    batch.topology = batch.topology.between(0, origin_ms)


def links_as_of(mesh: Mesh, topology: Topology, origins_s: Iterable[int]) -> Iterator[int]:
    """Yield each of these rising origins, with the mesh's links and routes set to what was known by then."""
    mesh.links, known_ms = LinkTable(), 0
    for origin_s in origins_s:
        mesh.links.apply(topology.between(known_ms, origin_s * 1000))
        known_ms = origin_s * 1000
        yield origin_s
