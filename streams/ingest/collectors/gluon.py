"""Gluon's respondd replies, as they come and as yanic and nodes.json keep them with their times."""

import zlib
from collections.abc import Sequence
from typing import Any

from streams.ingest.loose import dbm, dig, listed, mapping, moment_ms, number, objects, text
from streams.ingest.sightings import DEFAULT_ROUTE, MEDIA, Sightings, Stamp
from streams.ingest.telemetry import Document, Telemetry

PARTS = {
    "nodeinfo": ("network",),
    "statistics": ("traffic", "memory"),
    "neighbours": ("batadv", "wifi", "babel", "lldp"),
}
"""The three parts of a reply, with the keys that give away one that stands alone."""
MAX_REPLY_BYTES = 1 << 20
BEST_RADIO_COST, NO_LINK_COST = 256, 65_535
"""Babel's cost is ETX times 256 on a radio, and lower still on a cable."""


def inflate(datagram: bytes) -> bytes | None:
    """Unpack a reply as it came off the wire, if it is one."""
    if len(datagram) > MAX_REPLY_BYTES:
        return None
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        reply = inflater.decompress(datagram, MAX_REPLY_BYTES)
    except zlib.error:
        return None
    return reply if inflater.eof and reply.startswith(b"{") else None


def wrapped(reply: dict[str, Any]) -> dict[str, Any]:
    """Asked for one part alone, respondd leaves out the wrapping."""
    if "node_id" not in reply:
        return reply
    bare = (part for part, keys in PARTS.items() if any(type(reply.get(key)) is dict for key in keys))
    return reply | dict.fromkeys(bare, reply)


def node_id_of(node: dict[str, Any]) -> Any:
    for part in PARTS:
        if part in node and (node_id := dig(node, part, "node_id")):
            return node_id
    return None


def nodes_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    nodes = document.get("nodes")
    return objects(list(nodes.values()) if isinstance(nodes, dict) else nodes)


def is_respondd(sample: dict[str, Any]) -> bool:
    return node_id_of(wrapped(sample)) is not None


def is_yanic(sample: dict[str, Any]) -> bool:
    return sample.get("format") == "raw-nodes-jsonl" or any(node.keys() & PARTS for node in nodes_of(sample))


def read_respondd(documents: Sequence[Document], telemetry: Telemetry) -> None:
    for reply in telemetry.each(documents):
        read_node(wrapped(reply), None, telemetry)


def read_yanic(documents: Sequence[Document], telemetry: Telemetry) -> None:
    for document in telemetry.each(documents):
        for node in nodes_of(document):
            read_node(node, document.get("updated_at") or document.get("timestamp"), telemetry)


def read_node(node: dict[str, Any], written: Any, telemetry: Telemetry) -> None:
    # An offline router keeps its last counters. Dated by the file, they would read as no traffic.
    node_id, time = node_id_of(node), node.get("lastseen") or written
    at, sightings = telemetry.stamp(time), telemetry.sightings
    nodeinfo, statistics = mapping(node.get("nodeinfo")), mapping(node.get("statistics"))
    flags = mapping(node.get("flags"))
    read_nodeinfo(at, node_id, nodeinfo, sightings)
    read_traffic(node_id, time, statistics, telemetry)
    for phy, radio in enumerate(objects(statistics["wireless"])) if "wireless" in statistics else ():
        sightings.radio(node_id, phy, noise_dbm=radio.get("noise"), frequency_mhz=radio.get("frequency"))
    if node.get("online") is False or flags.get("online") is False:
        if node.get("neighbours") and at.time_ms:
            sightings.offline.add(text(node_id))
            sightings.neighbors(at._replace(time_ms=max(moment_ms(written) or 0, at.time_ms + 1)), node_id)
        return
    if tables := mapping(node.get("neighbours")):
        read_neighbours(at, node_id, tables, bool(statistics.get("gateway_nexthop")), sightings)
    # The VPN servers of a Freifunk mesh are its gateways.
    is_gateway = nodeinfo.get("vpn") is True or flags.get("gateway") is True
    read_next_hop(at, node_id, is_gateway, statistics, sightings)


def read_nodeinfo(at: Stamp, node_id: Any, nodeinfo: dict[str, Any], sightings: Sightings) -> None:
    if not nodeinfo:
        sightings.router(at, node_id)
        return
    place, network = mapping(nodeinfo.get("location")), mapping(nodeinfo.get("network"))
    latitude, longitude = place.get("latitude"), place.get("longitude")
    sightings.router(at, node_id, nodeinfo.get("hostname"), latitude=latitude, longitude=longitude)
    sightings.claim(node_id, network.get("mac"), *listed(network.get("mesh_interfaces")))
    for mesh in mapping(network.get("mesh")).values():
        for kind, macs in mapping(dig(mesh, "interfaces")).items():
            sightings.claim(node_id, *listed(macs))
            if kind in MEDIA:
                sightings.media.update((text(mac).lower(), MEDIA[kind]) for mac in listed(macs))


def read_traffic(node_id: Any, time: Any, statistics: dict[str, Any], telemetry: Telemetry) -> None:
    """batman-adv counts what a router relays apart from its own traffic; relayed bytes come in and go out."""
    traffic, uptime_s = mapping(statistics.get("traffic")), statistics.get("uptime")
    rx, tx = bytes_of(traffic.get("rx")), bytes_of(traffic.get("tx"))
    if rx is not None or tx is not None:
        telemetry.counters(node_id, time, "bat0", rx or 0, tx or 0, uptime_s)
        if (forward := bytes_of(traffic.get("forward"))) is not None:
            telemetry.relays.add(text(node_id))
        if text(node_id) in telemetry.relays:
            telemetry.counters(node_id, time, "bat0.forward", forward or 0, forward or 0, uptime_s)


def bytes_of(counters: Any) -> Any:
    """yanic leaves out a count of zero, and may write a whole number as 3669258402.9999998."""
    count = counters.get("bytes", 0) if type(counters) is dict else None
    return round(count) if type(count) is float else count


def read_next_hop(at: Stamp, node_id: Any, is_gateway: bool, node: dict[str, Any], found: Sightings) -> None:
    if is_gateway:
        found.gateway(at, node_id)
    elif node.get("gateway_nexthop"):
        found.routes(at, node_id, {DEFAULT_ROUTE: text(node["gateway_nexthop"])})
    if "gateway" in node:
        found.gateway(at, node["gateway"])


def read_neighbours(
    at: Stamp, node_id: Any, tables: dict[str, Any], has_next_hop: bool, sightings: Sightings
) -> None:
    batadv, wifi, babel, lldp = (mapping(tables.get(name)) for name in PARTS["neighbours"])
    sightings.claim(node_id, *batadv, *wifi, *lldp)
    sightings.media.update((mac.lower(), "radio") for mac in wifi)
    # Under BATMAN_V the table is empty, which says nothing of who the neighbours are.
    if has_next_hop and not any(dig(table, "neighbours") for table in batadv.values()):
        batadv = {}
    if batadv or babel:
        sightings.neighbors(at, node_id)
    # Where the routing protocol lists its neighbours, only those carry traffic; the radio hears others too.
    for own, table in (batadv if batadv or babel else wifi).items():
        heard = mapping(dig(wifi, own, "neighbours"))
        for peer, entry in mapping(dig(table, "neighbours")).items():
            radio, tq = mapping(heard.get(peer)), number(dig(entry, "tq"))
            levels = radio and {"signal_dbm": dbm(radio.get("signal")), "noise_dbm": dbm(radio.get("noise"))}
            sightings.station(at, node_id, peer, tq and tq / 255, mac=own, **levels)
    for interface, table in babel.items():
        sightings.claim(node_id, dig(table, "ll-addr"))
        for peer, entry in mapping(dig(table, "neighbours")).items():
            if (cost := number(dig(entry, "cost")) or 0) < NO_LINK_COST:
                quality = min(BEST_RADIO_COST / cost, 1.0) if cost > 0 else None
                sightings.station(at, node_id, peer, quality, mac=interface, interface=interface)
    for own, peers in lldp.items():
        for peer in peers if isinstance(peers, dict | list) else ():
            sightings.station(at, node_id, peer, mac=own, medium=sightings.media.get(own.lower(), "cable"))
