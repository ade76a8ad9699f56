"""Gathers what collectors say of routers and links, until every address is known and they become records."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from streams.ingest.addresses import AddressBook, spelled
from streams.ingest.decoder import Intake
from streams.ingest.loose import dbm, text

UNKNOWN_NEIGHBOR = "unknown_neighbor"
DEFAULT_ROUTE = "0.0.0.0/0"
MEDIA = {"wifi": "radio", "wireless": "radio", "vpn": "vpn", "tunnel": "vpn"}
"""Freifunk's link types. Its `other` proves no cable: some communities label radios so."""
EMAIL = re.compile(r"[^@\s]@[^@\s.]+\.\w")
SAME_POLL_MS = 60_000

Record = dict[str, Any]
Snapshot = tuple[str | None, str, int | None]
"""A mesh, a router and a time."""


class Stamp(NamedTuple):
    """Where in the input something is said, and of what time."""

    position: int
    time_ms: int | None
    mesh: str | None = None


class Sightings:
    """With no address book, each message stands alone, and nothing is kept that would join two."""

    def __init__(self, intake: Intake, addresses: AddressBook | None) -> None:
        self.intake, self.addresses = intake, addresses
        self.media: dict[str, str] = {}
        """The medium of a router's interface, by its MAC."""
        self.offline: set[str] = set()
        """The routers that a collector calls dead, whose empty lists of neighbours are meant."""
        self._antennas: list[tuple[int, Record]] = []
        self._announced: dict[tuple[str | None, str], Record] = {}
        self._links: list[tuple[Stamp, str, str, bool, float | None, Record]] = []
        self._lists: list[tuple[Stamp, str]] = []
        self._tables: list[tuple[Stamp, str, dict[str, str]]] = []
        self._gateways: list[tuple[Stamp, str]] = []
        self._radios: dict[str, dict[str, Record]] = defaultdict(lambda: defaultdict(dict))

    def router(self, at: Stamp, node_id: Any, name: Any = None, **fields: Any) -> None:
        """`fields` are an antenna record's."""
        fields = fields and {field: value for field, value in fields.items() if value is not None}
        # Some owners put their e-mail address in the host name.
        if (name := text(name)) and not ("@" in name and EMAIL.search(name)):
            fields["name"] = name
        if self.addresses is not None:
            if self._announced.get(key := (at.mesh, text(node_id))) == fields and len(fields) < 2:
                return  # Every poll repeats that the router exists, and once is enough.
            self._announced[key] = fields
        record = {"kind": "antenna", "mesh": at.mesh, "node_id": node_id, "timestamp": at.time_ms, **fields}
        self._antennas.append((at.position, record))

    def claim(self, node_id: Any, *addresses: Any) -> None:
        if self.addresses is not None and (node_id := text(node_id)):
            for address in addresses:
                if address and type(address) is str:
                    self.addresses.claim(node_id, address, self.intake.now_ms)

    def radio(self, node_id: Any, interface: Any, **levels: Any) -> None:
        """A channel record's fields, for whichever links use this radio."""
        if self.addresses is not None:
            known = {name: dbm(value) for name, value in levels.items()}
            self._radios[text(node_id)][text(interface)].update(item for item in known.items() if item[1])

    def neighbors(self, at: Stamp, node_id: Any) -> None:
        """Say that the links told for this router and time are all that it has, even if there are none."""
        if self.addresses is not None and at.time_ms and (node_id := text(node_id)):
            self._lists.append((at, node_id))

    def link(self, at: Stamp, node_id: Any, peer: Any, quality: float | None = None, **channel: Any) -> None:
        """A link to a router. `channel` takes a channel record's fields."""
        self._sight(at, text(node_id), text(peer), True, quality, channel)

    def station(
        self, at: Stamp, node_id: Any, address: Any, quality: float | None = None, **channel: Any
    ) -> None:
        """A link to an address, which may be a client's: it is kept only if a router owns that address."""
        self._sight(at, text(node_id), text(address), False, quality, channel)

    def routes(self, at: Stamp, node_id: Any, next_hops: dict[str, str]) -> None:
        """A routing table: the next hop's address, by destination."""
        if self.addresses is not None and at.time_ms and (node_id := text(node_id)):
            self._tables.append((at, node_id, next_hops))

    def gateway(self, at: Stamp, address: Any) -> None:
        """Traffic leaves the mesh at the router with this id or address."""
        if self.addresses is not None and at.time_ms and (address := text(address)):
            self._gateways.append((at, address))

    def _sight(
        self, at: Stamp, node_id: str, peer: str, is_router: bool, quality: float | None, channel: Record
    ) -> None:
        if node_id and peer and at.time_ms:
            known = channel and {name: value for name, value in channel.items() if value is not None}
            self._links.append((at, node_id, peer, is_router, quality, known))
        else:
            self.intake.refuse(at.position, "bad_link", "A link lacks one of its ends, or a readable time.")

    def close(self) -> None:
        addresses = self.addresses or AddressBook()
        routes: dict[Snapshot, tuple[int, Record]] = {}
        lists: dict[Snapshot, dict[str, float | None]] = {}
        for (position, time_ms, mesh), name in self._lists:
            if (key := (mesh, addresses.router(name), time_ms)) not in lists:
                routes[key], lists[key] = (position, {}), {}
        for at, node_id, table in self._resolved_tables(addresses):
            routes.setdefault((at.mesh, node_id, at.time_ms), (at.position, {}))[1]["routes"] = table
        records = self._antennas + list(self._channels(addresses, lists))
        for key, (position, route) in routes.items():
            if key in lists:
                route["neighbors"] = [{"node_id": peer, "quality": q} for peer, q in lists[key].items()]
            route["kind"], route["mesh"], route["node_id"], route["timestamp"] = "route", *key
            records.append((position, route))
        if records:
            positions, found = zip(*records, strict=True)
            self.intake.add_records(found, positions)

    def _resolved_tables(self, addresses: AddressBook) -> Iterator[tuple[Stamp, str, list[Record]]]:
        """Yield the tables whose next hops are known routers, and an empty one for each gateway."""
        if not (self._tables or self._gateways):
            return
        known = {addresses.router(name) for _, name in self._announced}
        known |= {addresses.router(name) for _, name in self._lists}
        tunnels = {
            (link[1], link[2]) for link in self._links if self.media.get(link[5].get("mac", "")) == "vpn"
        }
        linked = {(link[1], addresses.router(link[2])) for link in self._links}
        routed = set()

        def router(address: str) -> str | None:
            return addresses.owner(address) or (address if address in known else None)

        for at, name, next_hops in self._tables:
            node_id, hops = addresses.router(name), {key: router(hop) for key, hop in next_hops.items()}
            table = [{"destination": key, "next_hop": hop} for key, hop in hops.items() if hop]
            # A tunnel to a server that is on no map leads out of the mesh.
            if table or (name, next_hops.get(DEFAULT_ROUTE)) in tunnels:
                routed.add((node_id, (at.time_ms or 0) // SAME_POLL_MS))
                yield at, node_id, table
            if (hop := hops.get(DEFAULT_ROUTE)) and (name, hop) not in linked:
                self._sight(at, name, next_hops[DEFAULT_ROUTE], True, None, {})  # A next hop is a neighbour.
        for at, address in self._gateways:
            poll = (at.time_ms or 0) // SAME_POLL_MS
            if (gateway := router(address)) and (gateway, poll) not in routed:
                routed.add((gateway, poll))
                yield at, gateway, []

    def _channels(
        self, addresses: AddressBook, lists: dict[Snapshot, dict[str, float | None]]
    ) -> Iterator[tuple[int, Record]]:
        """Enter each link in its router's list, and yield what else is known of it."""
        best: dict[Snapshot, dict[tuple[str, str | None], tuple[Any, int, Record]]] = defaultdict(dict)
        for (position, time_ms, mesh), name, far, is_router, quality, channel in self._links:
            node_id, peer = addresses.router(name), addresses.owner(far) or (far if is_router else None)
            if peer is None:
                self.intake.repairs[UNKNOWN_NEIGHBOR] += 1
            if peer is None or peer == node_id:
                continue
            neighbors = lists.get(key := (mesh, node_id, time_ms))
            if neighbors is not None and (quality or 0) >= (neighbors.get(peer) or 0):
                neighbors[peer] = quality
            if "mac" in channel:
                self._place(channel, far)
            if channel or neighbors is None:
                # Of parallel links on one medium the strongest counts: merged, two would make up a third.
                strength = channel.get("phy_rate_bps", 0), channel.get("signal_dbm", -999), quality or 0
                rival = best[key].get(link := (peer, channel.get("medium")))
                if rival is None or strength >= rival[0]:
                    best[key][link] = strength, position, channel
        radios = {addresses.router(name): levels for name, levels in self._radios.items()}
        for (mesh, node_id, time_ms), channels in best.items():
            for (peer, medium), (_, position, channel) in channels.items():
                if medium == "radio" and node_id in radios:
                    crowded = sum(other in ("radio", None) for _, other in channels) > 1
                    channel = levels_of(radios[node_id], channel.get("interface"), crowded) | channel
                ends = {"source": node_id, "target": peer}
                yield position, {"kind": "channel", "mesh": mesh, "timestamp": time_ms, **ends, **channel}

    def _place(self, channel: Record, far: str) -> None:
        """Freifunk knows a port only by its MAC, which still shows its medium and who shares a radio."""
        mac = spelled(channel.pop("mac"))
        if medium := channel.get("medium") or self.media.get(mac) or self.media.get(spelled(far)):
            channel["medium"] = medium
        if medium == "radio" and mac:
            channel.setdefault("interface", mac)


def levels_of(radios: dict[str, Record], interface: str | None, crowded: bool) -> Record:
    """Levels fit a link on their radio, or any if that is the only one; a signal fits only a sole link."""
    levels = radios.get(interface or "") or (next(iter(radios.values())) if len(radios) == 1 else {})
    return {name: value for name, value in levels.items() if not (crowded and name == "signal_dbm")}
