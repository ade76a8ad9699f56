"""InfluxDB line protocol, as Telegraf and yanic write it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from line_protocol_parser import LineFormatError, parse_line  # type: ignore[import-untyped,unused-ignore]

from schemas.columns import Ints, Mask
from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.telegraf import read_metric

PLAIN_NET = r"^net(,\w+=[!#-+\--<>-\[\]-~]+)+ \w+=-?\d{1,18}i?(,\w+=-?\d{1,18}i?)* [1-8]\d{0,18}$"
"""A line of the net input in printable ASCII, with no escapes, quotes or fractions."""
FEWEST_FOR_COLUMNS = 200


def recognises(lines: list[bytes]) -> bool:
    return any(parse(line) for line in lines)


def parse(line: bytes) -> dict[str, Any] | None:
    try:
        point: dict[str, Any] | None = parse_line(line)
    except (LineFormatError, ValueError):
        return None
    return point


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    if documents:
        positions, texts = zip(*documents, strict=True)
        read_texts(texts, positions, harvest)


def read_texts(texts: Sequence[bytes], starts: Sequence[int], harvest: Harvest) -> None:
    """Each text is one line or several."""
    split = pc.split_pattern(pa.array(texts, pa.large_binary()), b"\n")
    lines, positions = split.flatten(), np.array(starts)[pc.list_parent_indices(split).to_numpy()]
    rest = pc.binary_length(lines).to_numpy() > 0
    if len(lines) >= FEWEST_FOR_COLUMNS:
        rest[add_net_columns(lines, positions, harvest)] = False
    refused = None
    for harvest.position, line in zip(positions[rest].tolist(), lines.filter(rest).to_pylist(), strict=True):
        if point := parse(line):
            read_metric(point["measurement"], point["tags"], point["fields"], point["time"], harvest)
        elif harvest.position != refused and line.strip() and not line.lstrip().startswith(b"#"):
            refused = harvest.position  # One dead letter points to the whole message.
            harvest.refuse("bad_line", "The text is neither JSON nor valid line protocol.")


def add_net_columns(lines: pa.Array, positions: Ints, harvest: Harvest) -> Ints:
    """Take the bulk of a Telegraf feed with no loop over its lines, and return which lines those were."""
    rows = np.flatnonzero(pc.match_substring_regex(lines, PLAIN_NET))
    if not len(rows):
        return rows
    parts = pc.split_pattern(lines.take(rows).cast(pa.large_string()), " ")
    tags, fields = (pc.split_pattern(pc.list_element(parts, at), ",") for at in (0, 1))
    columns = {"timestamp": pc.list_element(parts, 2).cast(pa.float64())}
    usable = np.ones(len(rows), bool)
    for name, key in (("node_id", "host"), ("interface", "interface"), ("mesh", "mesh")):
        columns[name] = values_of(tags, key, usable, required=name != "mesh")
    for name, key in (("rx_bytes", "bytes_recv"), ("tx_bytes", "bytes_sent")):
        columns[name] = pc.ascii_rtrim(values_of(fields, key, usable), "i").cast(pa.float64())
    usable &= np.asarray(pc.not_equal(columns["interface"], "all").fill_null(False))
    harvest.intake.add_table(pa.table(columns).filter(usable), positions[rows[usable]])
    return rows[usable]


def values_of(pairs: pa.Array, key: str, usable: Mask, required: bool = True) -> pa.Array:
    """Each line's value for `key`. A line that repeats it, or lacks a required one, stops being usable."""
    flat = pairs.flatten()
    hits = np.flatnonzero(pc.starts_with(flat, f"{key}="))
    owners = np.searchsorted(pairs.offsets.to_numpy(), hits, "right") - 1
    counts = np.bincount(owners, minlength=len(pairs))
    usable &= counts == 1 if required else counts <= 1
    index = np.zeros(len(pairs), np.int64)
    index[owners] = hits
    return pc.binary_replace_slice(flat.take(pa.array(index, mask=counts == 0)), 0, len(key) + 1, "")
