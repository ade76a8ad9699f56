"""Gluon's respondd replies: nodeinfo, statistics and neighbours, together or apart."""

import zlib
from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.links import MEDIA
from streams.ingest.collectors.loose import dbm, dig, listed, mapping, number, objects, text

SIGNS = {"nodeinfo": ("network",), "statistics": ("traffic", "memory"), "neighbours": ("batadv", "wifi")}
MAX_REPLY_BYTES = 1 << 20


def inflate(datagram: bytes) -> bytes | None:
    """Unpack a reply as it came off the wire, if it is one."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        reply = inflater.decompress(datagram, MAX_REPLY_BYTES)
    except zlib.error:
        return None
    return reply if inflater.eof and reply.startswith(b"{") else None


def parts_of(reply: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Asked for one part alone, respondd leaves out the wrapping."""
    wrapped = {part: reply[part] for part in SIGNS if dig(reply, part, "node_id")}
    bare = (part for part, keys in SIGNS.items() if any(isinstance(reply.get(key), dict) for key in keys))
    return wrapped or {part: reply for part in bare if "node_id" in reply}


def recognises(sample: dict[str, Any]) -> bool:
    return bool(parts_of(sample))


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    media: dict[str, str] = {}
    for reply in harvest.each(documents):
        media |= media_of(parts_of(reply).get("nodeinfo"))
    for reply in harvest.each(documents):
        parts = parts_of(reply)
        node_id = next((part["node_id"] for part in parts.values()), None)
        # yanic's JSON Lines output is replies with this time added.
        read_reply(node_id, reply.get("lastseen"), parts, media, harvest)


def interfaces_of(nodeinfo: Any) -> list[tuple[str, str]]:
    """Each mesh interface's MAC and type."""
    meshes = mapping(dig(nodeinfo, "network", "mesh")).values()
    groups = [group for mesh in meshes for group in mapping(dig(mesh, "interfaces")).items()]
    return [(text(mac).lower(), kind) for kind, macs in groups for mac in listed(macs)]


def media_of(nodeinfo: Any) -> dict[str, str]:
    return {mac: MEDIA[kind] for mac, kind in interfaces_of(nodeinfo) if kind in MEDIA}


def read_reply(
    node_id: Any, time: Any, parts: dict[str, Any], media: dict[str, str], harvest: Harvest
) -> None:
    nodeinfo, statistics = mapping(parts.get("nodeinfo")), mapping(parts.get("statistics"))
    position = {name: dig(nodeinfo, "location", name) for name in ("latitude", "longitude")}
    harvest.router(node_id, time, nodeinfo.get("hostname"), **position)
    network = mapping(nodeinfo.get("network"))
    macs = [mac for mac, _ in interfaces_of(nodeinfo)]
    harvest.addresses(node_id, network.get("mac"), *listed(network.get("mesh_interfaces")), *macs)
    counters = [dig(statistics, "traffic", name, "bytes") for name in ("rx", "tx", "forward")]
    read_traffic(node_id, time, counters, statistics.get("uptime"), harvest)
    for at, radio in enumerate(objects(statistics.get("wireless"))):
        harvest.radio(node_id, at, noise=radio.get("noise"), frequency_mhz=radio.get("frequency"))
    if parts.get("neighbours"):
        read_neighbours(node_id, time, mapping(parts["neighbours"]), media, harvest)


def read_traffic(node_id: Any, time: Any, counters: list[Any], uptime_s: Any, harvest: Harvest) -> None:
    """batman-adv counts what a router relays apart from its own traffic; relayed bytes come in and go out."""
    rx, tx, forward = (value if (count := number(value)) is None else round(count) for value in counters)
    if (rx, tx) != (None, None):
        harvest.counters(node_id, time, "bat0", rx, tx, uptime_s=uptime_s)
        if forward is not None:
            harvest.counters(node_id, time, "bat0.forward", forward, forward, uptime_s=uptime_s)


def read_neighbours(
    node_id: Any, time: Any, tables: dict[str, Any], media: dict[str, str], harvest: Harvest
) -> None:
    batadv, wifi = mapping(tables.get("batadv")), mapping(tables.get("wifi"))
    harvest.addresses(node_id, *batadv, *wifi)
    if "batadv" in tables:
        harvest.neighbors(node_id, time)
    # Only batman-adv's neighbours carry traffic; the radio hears others too.
    for own, table in batadv.items():
        for peer, entry in mapping(dig(table, "neighbours")).items():
            heard, tq = mapping(dig(wifi, own, "neighbours", peer)), number(dig(entry, "tq"))
            harvest.station(
                node_id,
                peer,
                time,
                None if tq is None else tq / 255,
                medium="radio" if own in wifi else media.get(own.lower()) or media.get(peer.lower()),
                signal_dbm=dbm(heard.get("signal")),
                noise_dbm=dbm(heard.get("noise")),
            )
