"""The link table as NetJSON; `schemas.outputs.NetworkGraph` describes it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Ints, Names
from schemas.outputs import SCHEMA
from topology.links import SOURCES
from topology.records import ANTENNA_NUMBERS
from topology.reports import MEDIA, LinkRows
from topology.table import LinkTable

Json = dict[str, Any]


def whole_graph(mesh: str, table: LinkTable, more_routers: Iterable[str] = ()) -> Json:
    routers, names = table.snapshot().routers, table.names.to_numpy(zero_copy_only=False)
    known: dict[str, Json] = {name: {"id": name, "properties": {}} for name in more_routers}
    known.update(zip(routers, nodes(table, names, names.searchsorted(routers)), strict=True))
    return document(mesh, [known[name] for name in sorted(known)], links(table.rows(), names))


def document(mesh: str, nodes: list[Json], links: list[Json]) -> Json:
    return {
        "schema": SCHEMA,
        "type": "NetworkGraph",
        "protocol": "meshcast",
        "version": str(SCHEMA),
        "metric": "seconds_per_gigabit",
        "mesh": mesh,
        "nodes": nodes,
        "links": links,
    }


def objects(**columns: NDArray[Any]) -> list[Json]:
    """A JSON object for each row, with null for NaN and for an empty name."""
    cells = (
        np.where((each != each) | (each == ""), np.array(None), each).tolist() for each in columns.values()
    )
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def nodes(table: LinkTable, names: Names, routers: Ints) -> list[Json]:
    known = table.node_values()
    labels = names[np.nan_to_num(known["name"][routers]).astype(np.int64)]
    figures = objects(**{name: known[name][routers] for name in ANTENNA_NUMBERS})
    return [
        {"id": name, **({"label": label} if label else {})}
        | {"properties": {field: value for field, value in own.items() if value is not None}}
        for name, label, own in zip(names[routers], labels, figures, strict=True)
    ]


def links(rows: LinkRows, names: Names) -> list[Json]:
    capacity_bps = np.minimum(rows.forward_bps, rows.reverse_bps)
    properties = objects(
        capacity_bps=capacity_bps,
        capacity_source=np.array(SOURCES, object)[rows.capacity_source],
        shannon_bps=rows.shannon_bps,
        medium=np.array(MEDIA, object)[rows.medium],
        quality=rows.quality,
        distance_m=rows.distance_m,
        duplex=rows.duplex,
        forward_bps=rows.forward_bps,
        reverse_bps=rows.reverse_bps,
        source_interface=names[rows.source_interface],
        target_interface=names[rows.target_interface],
    )
    ends = names[rows.source], names[rows.target]
    return objects(source=ends[0], target=ends[1], cost=1e9 / capacity_bps, properties=np.array(properties))
