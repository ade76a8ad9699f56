"""Validated input for one mesh: what the decoder hands to the mesh's owner."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Columns, Floats, Ints, Mask, constant
from topology.records import Topology


class Mode(IntEnum):
    """What a sample's rx and tx hold. A total rate is a RATE whose tx is NaN."""

    RATE = 0
    COUNTER = 1
    COUNTER_32 = 32
    COUNTER_64 = 64


class Refusal(NamedTuple):
    """A record that was not used. `position` is its line, row or Kafka offset."""

    position: int
    code: str
    reason: str
    mesh: str | None = None
    node_id: str | None = None
    timestamp: str | None = None


@dataclass
class Measurements(Columns):
    """What traffic records measured. Most of these columns are `constant` in most inputs."""

    rx: Floats
    tx: Floats
    rx_rest: NDArray[np.int16]
    """A float rounds a counter above 2^53. The exact count is `rx` plus this."""
    tx_rest: NDArray[np.int16]
    uptime_s: Floats
    mode: NDArray[np.uint8]
    if_index: NDArray[np.int32]
    """Zero where the record gave none."""

    @classmethod
    def of(cls, size: int, **columns: NDArray[Any]) -> Self:
        """Fill in the columns that are not given, and widen those that are given as one value."""
        given = {name: columns.get(name, BLANKS[name]) for name in cls.__dataclass_fields__}
        return cls(**{name: constant(a, size) if len(a) == 1 else a for name, a in given.items()})

    @classmethod
    def empty(cls) -> Self:
        return cls.of(0)


BLANKS: dict[str, NDArray[Any]] = {
    **dict.fromkeys(("rx", "tx", "uptime_s"), np.full(1, np.nan)),
    **dict.fromkeys(("rx_rest", "tx_rest", "if_type"), np.zeros(1, np.int16)),
    **dict.fromkeys(("port", "time_ms", "position", "key"), np.zeros(1, np.int64)),
    "mode": np.zeros(1, np.uint8),
    "if_index": np.zeros(1, np.int32),
}


@dataclass
class Readings(Measurements):
    """Traffic records, in the order in which they came."""

    port: Ints
    """An index into the batch's `node_ids`, `interfaces` and `peers`."""
    time_ms: Ints
    if_type: NDArray[np.int16]
    position: Ints

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        """A long file's columns may be held in narrower types. Any part of them has the declared ones."""
        arrays = super().__getitem__(rows).arrays()
        return type(self)(**{name: a.astype(BLANKS[name].dtype, copy=False) for name, a in arrays.items()})


@dataclass
class Batch:
    mesh: str
    node_ids: list[str] = field(default_factory=list)
    interfaces: list[str] = field(default_factory=list)
    """One for each of `node_ids`; empty where the record named none."""
    readings: Readings = field(default_factory=Readings.empty)
    topology: Topology = field(default_factory=Topology)
    """The antenna, channel and route records."""
    peers: list[str] = field(default_factory=list)
    """One for each of `node_ids`; empty for a whole port."""

    def __post_init__(self) -> None:
        self.peers = self.peers or [""] * len(self.node_ids)
