"""NetJSON DeviceMonitoring, with OpenWISP's additions."""

import re
from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dbm, dig, mapping, number, objects, text

WIDTH = re.compile(r"(?:V?HT|HE|EHT)(\d{2,3})")


def recognises(sample: dict[str, Any]) -> bool:
    return sample.get("type") == "DeviceMonitoring"


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        general, interfaces = mapping(document.get("general")), objects(document.get("interfaces"))
        time, uptime_s = number(general.get("local_time")), number(general.get("uptime"))
        macs = [mac for interface in interfaces if (mac := text(interface.get("mac"))).strip("0:")]
        booted = round(time - uptime_s, -1) if time and uptime_s else None
        node_id = harvest.identify(text(general.get("hostname")), macs, booted)
        if harvest.source.polled:
            time = None
        elif time:
            harvest.warn("local_time is taken for UTC, though on OpenWrt it includes the time zone's offset")
        harvest.addresses(node_id, *macs)
        powers = [number(dig(one, "wireless", "tx_power")) for one in interfaces if is_backhaul(one)]
        harvest.router(
            node_id, time, general.get("hostname"), tx_power_dbm=min(filter(None, powers), default=None)
        )
        for interface in interfaces:
            rx, tx = (dig(interface, "statistics", name) for name in ("rx_bytes", "tx_bytes"))
            if dig(interface, "wireless", "mode") == "access_point":
                rx, tx = tx, rx  # OpenWISP counts these from the clients' side.
            if (rx, tx) != (None, None):
                harvest.counters(node_id, time, interface.get("name"), rx, tx, uptime_s=uptime_s)
            read_stations(node_id, time, mapping(interface.get("wireless")), harvest)


def is_backhaul(interface: dict[str, Any]) -> bool:
    return text(dig(interface, "wireless", "mode")) != "access_point"


def read_stations(node_id: str, time: float | None, radio: dict[str, Any], harvest: Harvest) -> None:
    width = WIDTH.match(text(radio.get("htmode")))
    for station in objects(radio.get("clients")):
        harvest.station(
            node_id,
            station.get("mac"),
            time,
            medium="radio",
            signal_dbm=dbm(station.get("signal")),
            noise_dbm=dbm(station.get("noise")) or dbm(radio.get("noise")),
            frequency_mhz=radio.get("frequency"),
            bandwidth_mhz=int(width[1]) if width else None,
        )
