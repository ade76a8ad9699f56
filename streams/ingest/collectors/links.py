"""Turns sightings of neighbours into route and channel records."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from streams.ingest.collectors.directory import Directory

UNKNOWN_NEIGHBOR = "unknown_neighbor"
MEDIA = {"wifi": "radio", "wireless": "radio", "vpn": "vpn", "tunnel": "vpn"}
"""Freifunk's link types. Its `other` proves no cable: some communities label radios so."""

Snapshot = tuple[str | None, str, int]
"""A mesh, a router and a time."""


class Sighting(NamedTuple):
    position: int
    mesh: str | None
    node_id: str
    peer: str
    time_ms: int
    is_router: bool
    quality: float | None
    channel: dict[str, Any]

    def strength(self) -> tuple[float, float, float]:
        rate, signal = self.channel.get("phy_rate_bps", 0), self.channel.get("signal_dbm", -999)
        return rate, signal, self.quality or 0


class Links:
    def __init__(self) -> None:
        self.sightings: list[Sighting] = []
        self.lists: dict[Snapshot, int] = {}
        """The position of each whole list of neighbours."""
        self._radios: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)

    def add_radio(self, node_id: str, interface: str, levels: dict[str, Any]) -> None:
        self._radios[node_id, interface].update({name: value for name, value in levels.items() if value})

    def records(self, directory: Directory, repairs: Counter[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        seen: dict[Snapshot, list[Sighting]] = defaultdict(list)
        for one in self.sightings:
            node_id = directory.router(one.node_id)
            peer = directory.router(one.peer) if one.is_router else directory.owner(one.peer)
            if peer is None:
                repairs[UNKNOWN_NEIGHBOR] += 1
            elif peer != node_id:
                seen[one.mesh, node_id, one.time_ms].append(one._replace(peer=peer))
        radios = defaultdict(list)
        for (name, _), levels in self._radios.items():
            radios[directory.router(name)].append(levels)
        for (mesh, node_id, time_ms), sightings in seen.items():
            for position, channel in channels(sightings, radios[node_id]):
                yield (
                    position,
                    {"kind": "channel", "mesh": mesh, "source": node_id, "timestamp": time_ms, **channel},
                )
        for (mesh, name, time_ms), position in self.lists.items():
            node_id = directory.router(name)
            route = {"node_id": node_id, "neighbors": neighbors(seen.get((mesh, node_id, time_ms), []))}
            yield position, {"kind": "route", "mesh": mesh, "timestamp": time_ms, **route}


def neighbors(sightings: list[Sighting]) -> list[dict[str, Any]]:
    best = {one.peer: one.quality for one in sorted(sightings, key=lambda one: one.quality or 0)}
    return [{"node_id": peer, "quality": quality} for peer, quality in sorted(best.items())]


def channels(sightings: list[Sighting], radios: list[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Keep the strongest of parallel links on one medium: merged, two bands would make up a third."""
    best = {(one.peer, one.channel.get("medium")): one for one in sorted(sightings, key=Sighting.strength)}
    # Levels that name no peer fit only a router with one radio, and its signal only one with one neighbour.
    levels = dict(radios[0]) if len(radios) == 1 else {}
    if sum(medium in ("radio", None) for _, medium in best) > 1:
        levels.pop("signal_dbm", None)
    for (peer, medium), one in best.items():
        if one.channel:
            yield one.position, {"target": peer, **(levels if medium == "radio" else {}), **one.channel}
