"""Writes validated batches back out as messages of JSON Lines, each about one router."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.columns import Ints, run_starts
from schemas.inputs import DEFAULT_MESH, TOPICS
from streams.batch import Batch, Mode, Readings

MESSAGE_BYTES = 500_000
"""A message ends with the record that passes this, which leaves it well under a broker's usual 1 MB."""
SLICE_READINGS = 200_000


class Message(NamedTuple):
    topic: str
    key: bytes
    value: bytes
    records: int


def topology_messages(batch: Batch) -> Iterator[Message]:
    groups: dict[tuple[str, str], list[bytes]] = defaultdict(list)
    for fields in batch.topology.by_time.records():
        line = orjson.dumps({"mesh": batch.mesh, **fields}, option=orjson.OPT_APPEND_NEWLINE)
        groups[TOPICS[fields["kind"]], fields.get("node_id") or fields["source"]].append(line)
    for (topic, router), lines in groups.items():
        offsets = np.cumsum([0, *map(len, lines)])
        for first, end in cuts(offsets, np.zeros(len(lines), np.int64)):
            yield Message(topic, router.encode(), b"".join(lines[first:end]), end - first)


def traffic_slices(batch: Batch) -> Iterator[list[Message]]:
    """Oldest first and all routers abreast, so that none is ever late beside the others."""
    readings = batch.readings
    if not len(readings):
        return
    mesh = {} if batch.mesh == DEFAULT_MESH else {"mesh": batch.mesh}
    ports = zip(batch.node_ids, batch.interfaces, batch.peers, strict=True)
    fields = ("node_id", "interface", "peer")
    labels = (
        mesh | {field: name for field, name in zip(fields, port, strict=True) if name} for port in ports
    )
    openings = pa.array([orjson.dumps(label)[:-1] + b',"timestamp":' for label in labels], pa.string())
    routers = pa.array(batch.node_ids).dictionary_encode().indices.to_numpy()
    by_time = np.argsort(readings.time_ms, kind="stable")
    for start in range(0, len(readings), SLICE_READINGS):
        rows = by_time[start : start + SLICE_READINGS]
        part = readings[rows[np.argsort(routers[readings.port[rows]], kind="stable")]]
        _, offset_buffer, text = lines_of(part, openings).buffers()
        offsets, data = np.frombuffer(offset_buffer, np.int32, len(part) + 1), memoryview(text)
        yield [
            Message(
                "traffic",
                batch.node_ids[part.port[first]].encode(),
                bytes(data[offsets[first] : offsets[end]]),
                end - first,
            )
            for first, end in cuts(offsets, routers[part.port])
        ]


def cuts(offsets: NDArray[np.integer], router: Ints) -> Iterator[tuple[int, int]]:
    """The first line of each message and the line after its last, given where each line begins."""
    starts = np.union1d(run_starts(router), run_starts(offsets[:-1] // MESSAGE_BYTES))
    return pairwise([*starts.tolist(), len(router)])


def lines_of(readings: Readings, openings: pa.Array) -> pa.Array:
    is_rate, is_total = readings.mode == Mode.RATE, np.isnan(readings.tx)
    columns = {
        "bps": (readings.rx, is_total),
        "rx_bps": (readings.rx, is_rate & ~is_total),
        "tx_bps": (readings.tx, is_rate & ~is_total),
        "rx_bytes": (readings.rx, ~is_rate),
        "tx_bytes": (readings.tx, ~is_rate),
        "uptime_s": (readings.uptime_s, ~np.isnan(readings.uptime_s)),
        "counter_bits": (readings.mode, readings.mode >= Mode.COUNTER_32),
        "if_type": (readings.if_type, readings.if_type > 0),
        "if_index": (readings.if_index, readings.if_index > 0),
    }
    pieces = [openings.take(readings.port), pa.array(readings.time_ms).cast(pa.string())]
    for name, (values, given) in columns.items():
        if given.any():
            texts = pa.array(np.ascontiguousarray(values), mask=~given).cast(pa.string())
            if name.endswith("_bytes") and (large := given & (values >= 2.0**53)).any():
                rest = readings.rx_rest if name == "rx_bytes" else readings.tx_rest
                exact = pc.add(
                    *(pa.array(part[large] * 1.0).cast(pa.decimal128(21)) for part in (values, rest))
                )
                texts = pc.replace_with_mask(texts, pa.array(large), exact.cast(pa.string()))
            pieces.append(pc.binary_join_element_wise(f',"{name}":', texts, ""))
    return pc.binary_join_element_wise(*pieces, "}\n", "", null_handling="skip")
