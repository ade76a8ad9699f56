"""Uptime reveals a restart that the counters hide, and dates samples that carry no time."""

from collections import defaultdict
from typing import Any

import numpy as np

from schemas.inputs import DEFAULT_MESH
from streams.batch import Batch

SAME_POLL_MS = 10_000
TIME_BITS = 43


class Uptimes:
    """Uptimes that came as metrics of their own."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)

    def add(self, mesh: str | None, node_id: str, time_ms: int | None, uptime: float | None) -> None:
        if (
            time_ms is not None
            and 0 < time_ms < 1 << TIME_BITS
            and uptime is not None
            and 0 <= uptime < 2**32
        ):
            self._seen[mesh or DEFAULT_MESH, node_id][time_ms] = uptime

    def fill(self, batch: Batch) -> None:
        """Give each reading that lacks an uptime its router's, from the same poll."""
        routers = sorted({node_id for node_id in batch.node_ids if (batch.mesh, node_id) in self._seen})
        if not routers:
            return
        series = [in_seconds(self._seen[batch.mesh, node_id]) for node_id in routers]
        keys = np.concatenate([(code << TIME_BITS) + times for code, (times, _) in enumerate(series)])
        uptimes = np.concatenate([seconds for _, seconds in series])
        codes = {node_id: code for code, node_id in enumerate(routers)}
        ports = np.array([codes.get(node_id, -1) for node_id in batch.node_ids], np.int64)
        wanted = (ports[batch.readings.port] << TIME_BITS) + batch.readings.time_ms
        nearest = np.searchsorted(keys[:-1] + np.diff(keys) // 2, wanted)
        later_ms = wanted - keys[nearest]
        found = uptimes[nearest] + later_ms / 1000
        usable = (np.abs(later_ms) <= SAME_POLL_MS) & (found >= 0) & np.isnan(batch.readings.uptime_s)
        batch.readings.uptime_s = np.where(usable, found, batch.readings.uptime_s)


def in_seconds(samples: dict[int, float]) -> tuple[Any, Any]:
    """SNMP counts hundredths of a second unless the operator converts them, which shows in their pace."""
    times, uptimes = map(np.array, zip(*sorted(samples.items()), strict=True))
    paces = np.diff(uptimes) * 1000 / np.diff(times)
    return times, uptimes / 100 if (paces > 10).sum() > ((paces > 0) & (paces <= 10)).sum() else uptimes


def space_by_uptime(records: list[dict[str, Any]]) -> None:
    """Date each router's readings backwards from its last, by the uptime that passed between them."""
    following: dict[str, tuple[float, float]] = {}
    for record in reversed(records):
        node_id, uptime_ms = str(record["node_id"]), float(record["uptime_s"]) * 1000
        if node_id in following:
            boot_ms, next_uptime_ms = following[node_id]
            restarted = uptime_ms > next_uptime_ms
            record["timestamp"] = (
                min(record["timestamp"], boot_ms - 1000) if restarted else boot_ms + uptime_ms
            )
        following[node_id] = record["timestamp"] - uptime_ms, uptime_ms
