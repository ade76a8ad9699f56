"""Validated input for one mesh: what the decoder hands to the mesh's owner."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Columns, Floats, Ints
from schemas.inputs import Update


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
class Readings(Columns):
    """Traffic records, in the order in which they came."""

    port: Ints
    """An index into the batch's `node_ids` and `interfaces`."""
    time_ms: Ints
    rx: Floats
    tx: Floats
    uptime_s: Floats
    mode: NDArray[np.uint8]
    position: Ints

    @classmethod
    def empty(cls) -> Self:
        ints, floats = np.empty(0, np.int64), np.empty(0)
        return cls(ints, ints, floats, floats, floats, np.empty(0, np.uint8), ints)


@dataclass
class Batch:
    mesh: str
    node_ids: list[str] = field(default_factory=list)
    interfaces: list[str] = field(default_factory=list)
    """One for each of `node_ids`; empty where the record named none."""
    readings: Readings = field(default_factory=Readings.empty)
    updates: list[tuple[int, Update]] = field(default_factory=list)
    """Antenna, channel and route records, each with its position."""
