"""Writes validated batches back out as messages of JSON Lines, each about one router."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from schemas.columns import Floats, Mask, run_starts
from schemas.inputs import DEFAULT_MESH, TOPICS, Traffic
from streams.batch import Batch, Mode, Readings

MESSAGE_BYTES = 500_000
"""Well under a broker's usual 1 MB. Only a single record may be larger."""
SLICE_READINGS = 100_000
FIELDS = [field.alias or name for name, field in Traffic.model_fields.items()]
TrafficLine = msgspec.defstruct(
    "TrafficLine", [(name, Any, None) for name in FIELDS], omit_defaults=True, gc=False
)
ENCODER = msgspec.json.Encoder()


class Message(NamedTuple):
    topic: str
    key: bytes
    value: bytes
    records: int


def messages_of(topic: str, router: str, records: list[Any]) -> Iterator[Message]:
    value = ENCODER.encode_lines(records)
    if len(value) <= MESSAGE_BYTES or len(records) == 1:
        yield Message(topic, router.encode(), value, len(records))
        return
    size = max(len(records) * MESSAGE_BYTES // len(value) * 9 // 10, 1)
    for start in range(0, len(records), size):
        yield from messages_of(topic, router, records[start : start + size])


def topology_messages(batch: Batch) -> Iterator[Message]:
    groups: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for fields in batch.topology.by_time.records():
        router = fields.get("node_id") or fields["source"]
        groups[TOPICS[fields["kind"]], router].append({"mesh": batch.mesh, **fields})
    for (topic, router), records in groups.items():
        yield from messages_of(topic, router, records)


def traffic_slices(batch: Batch) -> Iterator[list[Message]]:
    """Oldest first and all routers abreast, so that none is ever late beside the others."""
    readings = batch.readings
    names = {"node_id": batch.node_ids, "interface": batch.interfaces, "peer": batch.peers}
    labels = {field: np.array([name or None for name in some], object) for field, some in names.items()}
    routers = pa.array(batch.node_ids, pa.string()).dictionary_encode().indices.to_numpy()
    by_time = np.argsort(readings.time_ms, kind="stable")
    for start in range(0, len(readings), SLICE_READINGS):
        rows = by_time[start : start + SLICE_READINGS]
        by_router = routers[readings.port[rows]].argsort(kind="stable")
        part = readings[rows[by_router]]
        columns = {field: some[part.port].tolist() for field, some in labels.items()} | measurements(part)
        columns["mesh"] = [None if batch.mesh == DEFAULT_MESH else batch.mesh] * len(part)
        lines = list(
            map(TrafficLine, *(columns.get(field) or repeat(None) for field in FIELDS), strict=False)
        )
        cuts = pairwise([*run_starts(routers[part.port]).tolist(), len(part)])
        yield [
            one
            for first, end in cuts
            for one in messages_of("traffic", columns["node_id"][first], lines[first:end])
        ]


def measurements(readings: Readings) -> dict[str, list[Any]]:
    """The fields that any of the readings has, with None in the others' places."""
    is_rate, is_total = readings.mode == Mode.RATE, np.isnan(readings.tx)
    columns: dict[str, tuple[NDArray[Any], Mask]] = {
        "bps": (readings.rx, is_total),
        "rx_bps": (readings.rx, is_rate & ~is_total),
        "tx_bps": (readings.tx, is_rate & ~is_total),
        "rx_bytes": (counts(readings.rx, readings.rx_rest, ~is_rate), ~is_rate),
        "tx_bytes": (counts(readings.tx, readings.tx_rest, ~is_rate), ~is_rate),
        "uptime_s": (readings.uptime_s, ~np.isnan(readings.uptime_s)),
        "counter_bits": (readings.mode, readings.mode >= Mode.COUNTER_32),
        "if_type": (readings.if_type, readings.if_type > 0),
        "if_index": (readings.if_index, readings.if_index > 0),
    }
    given = {
        name: np.ma.array(values, mask=~has).tolist() for name, (values, has) in columns.items() if has.any()
    }
    return given | {"timestamp": readings.time_ms.tolist()}


def counts(rounded: Floats, rest: NDArray[np.int16], is_counter: Mask) -> NDArray[Any]:
    """Whole numbers become integers again, which stay exact above 2^53."""
    rounded = np.where(is_counter, rounded, 0)
    if (rounded < 2**53).all() and (rounded == np.floor(rounded)).all():
        return rounded.astype(np.int64)
    pairs = zip(rounded.tolist(), rest.tolist(), strict=True)
    return np.array([int(count) + more if count.is_integer() else count for count, more in pairs], object)
