"""Raises an alert when a link is expected to fill, and clears it only once the load is well below that."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from schemas.outputs import SCHEMA, AlertReason
from schemas.times import iso
from streams.rounds.outlook import Outlook

# A full link throttles its traffic, so measured load, and a forecast of it, hardly ever passes 100%.
RAISE_LOAD = 0.9
CLEAR_LOAD = 0.75
CALM_ROUNDS = 3


class Alerts(msgspec.Struct):
    """One mesh's. The worker saves this before it publishes `unsent`, so that no alert is left hanging."""

    active: dict[str, int] = {}
    """By router, how many rounds in a row have been calm since."""
    origin_s: int = 0
    unsent: list[dict[str, Any]] = []
    """`schemas.outputs.Alert` records."""

    def update(self, outlook: Outlook) -> None:
        forecast, load = outlook.forecast, outlook.load
        peak, trusted = load.max(axis=1), outlook.is_trusted
        # A round that is sent again is not one more calm round.
        is_new, self.origin_s = forecast.origin_s != self.origin_s, forecast.origin_s
        index = {node_id: at for at, node_id in enumerate(forecast.node_ids)} if self.active else {}
        self.forget(forecast.mesh, self.active.keys() - index.keys())
        for node_id, calm in list(self.active.items()):
            node = index[node_id]
            self.active[node_id] = calm + is_new if peak[node] < CLEAR_LOAD else 0
            if forecast.statuses[node] == "offline":
                self.send(forecast.mesh, node_id, "offline")
            elif not trusted[node]:
                self.send(forecast.mesh, node_id, "capacity_unknown")
            elif self.active[node_id] >= CALM_ROUNDS:
                self.send(forecast.mesh, node_id, "load_fell", **evidence(outlook, node, peak[node]))
        for node in np.flatnonzero(trusted & (peak >= RAISE_LOAD)).tolist():
            if (node_id := forecast.node_ids[node]) not in self.active:
                expected_s = self.origin_s + int((load[node] >= RAISE_LOAD).argmax()) * forecast.window_s
                details = evidence(outlook, node, peak[node]) | {"expected_at": iso(expected_s)}
                self.send(forecast.mesh, node_id, "overload_expected", **details)

    def forget(self, mesh: str, node_ids: Iterable[str]) -> None:
        for node_id in sorted(self.active.keys() & node_ids):
            self.send(mesh, node_id, "forgotten")

    def send(self, mesh: str, node_id: str, reason: AlertReason, **details: object) -> None:
        if raised := reason == "overload_expected":
            self.active[node_id] = 0
        else:
            del self.active[node_id]
        header = {"schema": SCHEMA, "mesh": mesh, "node_id": node_id, "origin": iso(self.origin_s)}
        self.unsent.append(
            {**header, "state": "raised" if raised else "cleared", "reason": reason, **details}
        )


def evidence(outlook: Outlook, node: int, peak_load: float) -> dict[str, object]:
    return {
        "peer": outlook.peer(node),
        "capacity_bps": float(outlook.capacity_bps[node]),
        "capacity_source": outlook.source(node),
        "load": round(float(peak_load), 3),
        "overload_probability": round(float(outlook.overload[node].max()), 3),
    }
