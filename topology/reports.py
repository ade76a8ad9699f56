"""What each router has reported of its radio and its links.

Every fact keeps its newest value, with ties broken by value, so records may come in any order and twice.
"""

from typing import Any

import msgspec

from schemas.inputs import Antenna, Channel, Route, Update

Facts = dict[str, tuple[int, Any]]
"""For each field, the time of its newest value and that value."""

CHANNEL_FIELDS = tuple(
    Channel.model_fields.keys()
    - {"mesh", "time_ms", "source", "target", "medium", "interface", "duplex", "throughput_bps"}
)
UNKNOWN_QUALITY = -1.0
NOTHING = (0, None)


class Reports(msgspec.Struct, omit_defaults=True, gc=False):
    antenna: Facts = {}
    gains: Facts = {}
    """By peer."""
    channels: dict[str, dict[str, Facts]] = {}
    """By target, then medium."""
    listed_ms: int = 0
    neighbors: dict[str, float] = {}
    """Each neighbour's quality."""
    routed_ms: int = 0
    next_hops: dict[str, str] = {}
    """By destination."""
    faces: Facts = {}
    ports: Facts = {}
    duplex: Facts = {}
    hops: dict[int, str] = {}
    quiet_since_ms: int = 0
    """On the mesh's clock; zero until the mesh next looks for routers to forget."""

    def apply(self, update: Update) -> None:
        self.quiet_since_ms = 0
        if isinstance(update, Antenna):
            self.apply_antenna(update)
        elif isinstance(update, Channel):
            facts = self.channels.setdefault(update.target, {}).setdefault(update.medium or "radio", {})
            for name in CHANNEL_FIELDS:
                keep_newest(facts, name, update.time_ms, getattr(update, name))
            keep_newest(self.ports, update.target, update.time_ms, update.interface)
            keep_newest(self.duplex, update.target, update.time_ms, update.duplex)
        else:
            self.apply_route(update)

    def apply_antenna(self, update: Antenna) -> None:
        facts, name = (self.gains, update.peer) if update.peer else (self.antenna, "gain_dbi")
        keep_newest(facts, name, update.time_ms, update.gain_dbi)
        keep_newest(self.antenna, "tx_power_dbm", update.time_ms, update.tx_power_dbm)
        keep_newest(self.antenna, "name", update.time_ms, update.name)
        if update.interface:
            keep_newest(self.faces, update.interface, update.time_ms, update.faces)
        if has_position(update):
            keep_newest(self.antenna, "position", update.time_ms, [update.latitude, update.longitude])

    def apply_route(self, update: Route) -> None:
        # Sorted, so that a neighbour listed on two interfaces keeps its better quality.
        listed = sorted(
            (neighbor.node_id, UNKNOWN_QUALITY if neighbor.quality is None else neighbor.quality)
            for neighbor in update.neighbors or ()
            if neighbor.node_id != update.node_id
        )
        neighbors = dict(listed)
        is_newer = (update.time_ms, list(neighbors.items())) > (self.listed_ms, list(self.neighbors.items()))
        if update.neighbors is not None and is_newer:
            self.listed_ms, self.neighbors = update.time_ms, neighbors
        if update.routes is not None:
            next_hops = dict(sorted((hop.destination, hop.next_hop) for hop in update.routes))
            used = set(next_hops.values())
            defaults = [next_hops[each] for each in ("default", "0.0.0.0/0", "::/0") if each in next_hops]
            self.hops[update.time_ms] = (defaults or ([*used] if len(used) == 1 else [" " if used else ""]))[
                0
            ]
            if (update.time_ms, list(next_hops.items())) > (self.routed_ms, list(self.next_hops.items())):
                self.routed_ms, self.next_hops = update.time_ms, next_hops

    def value(self, name: str) -> Any:
        return self.antenna.get(name, NOTHING)[1]

    def gain_toward(self, peer: str) -> float | None:
        gain: float | None = (self.gains.get(peer) or self.antenna.get("gain_dbi", NOTHING))[1]
        return gain

    def mentions(self, peer: str) -> bool:
        return peer in self.neighbors or peer in self.channels or peer in self.gains


def has_position(update: Antenna) -> bool:
    """A receiver that has lost its fix reports 0, 0."""
    position = update.latitude, update.longitude
    return None not in position and any(position)


def keep_newest(facts: Facts, name: str, time_ms: int, value: object) -> None:
    if value is not None and (name not in facts or (time_ms, value) > facts[name]):
        facts[name] = time_ms, value
