"""Maps and routing daemons' tables, which give links and routes but no traffic."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.gluon import read_next_hop
from streams.ingest.loose import dbm, dig, inverse, listed, mapping, moment_ms, number, objects, text
from streams.ingest.sightings import DEFAULT_ROUTE, MEDIA, Sightings, Stamp
from streams.ingest.telemetry import Document, Telemetry

EVERYWHERE = {"0.0.0.0", "::", "0.0.0.0/0", "::/0", "default"}
MESHVIEWER_ENDS = (
    ("source", "target", "source_tq", "source_addr"),
    ("target", "source", "target_tq", "target_addr"),
)


def is_meshviewer(sample: dict[str, Any]) -> bool:
    return type(sample.get("links")) is list and any("node_id" in one for one in objects(sample.get("nodes")))


def read_meshviewer(documents: Sequence[Document], telemetry: Telemetry) -> None:
    sightings, now_ms = telemetry.sightings, telemetry.intake.now_ms
    for document in telemetry.each(documents):
        time = document.get("timestamp") or dig(document, "meta", "timestamp")
        # Some maps give local time, with no offset.
        at = telemetry.stamp(now_ms if (moment_ms(time) or 0) > now_ms else time)
        for node in objects(document.get("nodes")):
            node_id, place = node.get("node_id"), mapping(node.get("location"))
            latitude, longitude = place.get("latitude"), place.get("longitude")
            sightings.router(at, node_id, node.get("hostname"), latitude=latitude, longitude=longitude)
            sightings.claim(node_id, node.get("mac"), *listed(node.get("macs")))
            sightings.neighbors(at, node_id)
            if node.get("is_online") is False:
                sightings.offline.add(text(node_id))
            else:
                read_next_hop(at, node_id, node.get("is_gateway") is True, node, sightings)
        listed_ids = {text(node.get("node_id")) for node in objects(document.get("nodes"))}
        for link in objects(document.get("links")):
            medium = MEDIA.get(text(link.get("type")))
            for near, far, tq, address in MESHVIEWER_ENDS:
                node_id, mac = text(link.get(near)), link.get(address)
                if mac:
                    sightings.claim(node_id, mac)
                if node_id not in listed_ids:
                    sightings.neighbors(at, node_id)
                # A direction that nobody reported has a TQ of 0.
                quality, radio = number(link.get(tq)) or None, mac if medium == "radio" else None
                sightings.link(at, node_id, link.get(far), quality, medium=medium, interface=radio)


def parts_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(document.get("collection", document))


def is_netjson(sample: dict[str, Any]) -> bool:
    return any(part.get("type") in ("NetworkGraph", "NetworkRoutes") for part in parts_of(sample))


def read_netjson(documents: Sequence[Document], telemetry: Telemetry) -> None:
    sightings = telemetry.sightings
    for graph in (part for document in telemetry.each(documents) for part in parts_of(document)):
        at = telemetry.stamp()
        for node in objects(graph.get("nodes")):
            node_id, place = node.get("id"), mapping(dig(node, "properties", "location"))
            name = node.get("label") or dig(node, "properties", "hostname")
            sightings.router(at, node_id, name, latitude=place.get("lat"), longitude=place.get("lng"))
            sightings.claim(node_id, node_id, *listed(node.get("local_addresses")))
            sightings.neighbors(at, node_id)
        # The cost of other metrics than these says nothing of the share of packets that arrive.
        is_rated = text(graph.get("metric")).lower().startswith(("etx", "tq"))
        qualities = {
            (text(link.get("source")), text(link.get("target"))): inverse(link.get("cost"))
            if is_rated
            else None
            for link in objects(graph.get("links"))
            if dig(link, "properties", "status") != "down"
        }
        add_both_ways(at, qualities, sightings)
        hops = {text(one.get("destination")): text(one.get("next")) for one in objects(graph.get("routes"))}
        add_table(at, graph.get("router_id"), hops, sightings)


def add_both_ways(at: Stamp, qualities: dict[tuple[str, str], float | None], sightings: Sightings) -> None:
    """Most graphs list a pair once, although its cost is that of one direction."""
    qualities = {(far, near): quality for (near, far), quality in qualities.items()} | qualities
    for (near, far), quality in qualities.items():
        sightings.link(at, near, far, quality)
    for near in dict.fromkeys(near for near, _ in qualities):
        sightings.neighbors(at, near)


def add_table(at: Stamp, node_id: Any, next_hops: dict[str, str], sightings: Sightings) -> None:
    """The default route is all that a forecast needs, and spares a record for every other router."""
    default = next((hop for destination, hop in next_hops.items() if destination in EVERYWHERE), None)
    if next_hops:
        sightings.routes(at, node_id, {DEFAULT_ROUTE: default} if default else next_hops)


def is_olsr(sample: dict[str, Any]) -> bool:
    edges, routes = objects(sample.get("topology")), objects(sample.get("routes"))
    has_table = "systemTime" in sample and type(sample.get("topology")) is list
    return has_table or any("lastHopIP" in one for one in edges) or any("genmask" in one for one in routes)


def read_olsr(documents: Sequence[Document], telemetry: Telemetry) -> None:
    """olsrd's jsoninfo has the whole mesh's links, but only one router's routes and ports."""
    sightings = telemetry.sightings
    for document in telemetry.each(documents):
        at, config = telemetry.stamp(document.get("systemTime")), mapping(document.get("config"))
        for entry in objects(document.get("mid")):
            main = dig(entry, "main", "ipAddress") or entry.get("ipAddress")
            sightings.claim(main, main, *(alias.get("ipAddress") for alias in objects(entry.get("aliases"))))
        qualities = {
            (text(edge.get("lastHopIP")), text(edge.get("destinationIP"))): olsr_quality(edge)
            for edge in objects(document.get("topology"))
        }
        add_both_ways(at, {ends: quality for ends, quality in qualities.items() if quality != 0}, sightings)
        links, routes = objects(document.get("links")), objects(document.get("routes"))
        own = config.get("mainIp") or config.get("mainIpAddress") or (links and links[0].get("localIP"))
        own = text(own) or (telemetry.source.node_id or "").partition(":9090")[0]
        if routes and not own:
            telemetry.warn("its routes name no router: ask olsrd for /all, or pass --node-id")
        for link in links if own else ():
            sightings.claim(own, own, link.get("localIP"))
            port, quality = link.get("ifName") or link.get("olsrInterface"), olsr_quality(link)
            if port and quality != 0:
                sightings.link(at, own, link.get("remoteIP"), quality, interface=port)
        announced = [(own, entry) for entry in objects(config.get("hna"))]
        announced += [(text(entry.get("gateway")), entry) for entry in objects(document.get("hna"))]
        gateways = [name for name, entry in announced if text(entry.get("destination")) in EVERYWHERE]
        for gateway in gateways:
            sightings.gateway(at, gateway)
        if own not in gateways:
            hops = {text(route.get("destination")): text(route.get("gateway")) for route in routes}
            add_table(at, own, hops, sightings)


def olsr_quality(link: dict[str, Any]) -> float | None:
    """This product is 1/ETX. The cost says the same, on a scale that depends on olsrd's version."""
    there, back = number(link.get("linkQuality")), number(link.get("neighborLinkQuality"))
    return None if there is None or back is None else there * back


def is_batadv_vis(sample: dict[str, Any]) -> bool:
    return type(sample.get("vis")) is list


def read_batadv_vis(documents: Sequence[Document], telemetry: Telemetry) -> None:
    sightings = telemetry.sightings
    for document in telemetry.each(documents):
        at = telemetry.stamp()
        for router in objects(document.get("vis")):
            primary, entries = text(router.get("primary")).lower(), objects(router.get("neighbors"))
            own = {primary, *(text(entry.get("router")) for entry in entries)}
            sightings.claim(primary, *own, *listed(router.get("secondary")))
            sightings.router(at, primary)
            sightings.neighbors(at, primary)
            for entry in entries:
                sightings.station(at, primary, entry.get("neighbor"), inverse(entry.get("metric")))


def rows_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(document.get("rows") or dig(document, "JSON", "rows"))


def is_openwifimap(sample: dict[str, Any]) -> bool:
    return any(mapping(row.get("value")).keys() & {"latlng", "links"} for row in rows_of(sample))


def read_openwifimap(documents: Sequence[Document], telemetry: Telemetry) -> None:
    sightings, now_ms = telemetry.sightings, telemetry.intake.now_ms
    for document in telemetry.each(documents):
        rows = rows_of(document)
        # The map is one snapshot, and has no time of its own. A row with a wrong clock must not date it.
        times = (moment_ms(dig(row, "value", "mtime")) for row in rows)
        at = telemetry.stamp(max((time for time in times if time and time <= now_ms), default=None))
        for row in rows:
            node_id, node = row.get("id"), mapping(row.get("value"))
            place = listed(node.get("latlng")) or listed(dig(row, "geometry", "coordinates"))[1::-1]
            latitude, longitude, *_ = *place, None, None
            sightings.router(at, node_id, node.get("hostname"), latitude=latitude, longitude=longitude)
            sightings.neighbors(at, node_id)
            for link in objects(node.get("links")):
                if "sourceAddr4" in link:
                    sightings.claim(node_id, link["sourceAddr4"])
                sightings.link(at, node_id, link.get("id"), number(link.get("quality")), **radio_of(link))


def radio_of(link: dict[str, Any]) -> dict[str, Any]:
    wifi = mapping(link.get("wifi"))
    return wifi and {
        "medium": "radio",
        "interface": link.get("ifname"),
        "signal_dbm": dbm(wifi.get("signal")),
        "noise_dbm": dbm(wifi.get("noise")),
        "bandwidth_mhz": wifi.get("tx_mhz"),
        "phy_rate_bps": number(wifi.get("tx_rate"), 1e3) or None,
    }
