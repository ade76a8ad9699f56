"""NetJSON DeviceMonitoring, with OpenWISP's additions."""

import re
from collections.abc import Sequence
from typing import Any

from streams.ingest.labels import Labels
from streams.ingest.loose import dbm, dig, mapping, number, objects, text
from streams.ingest.names import BOTH_COUNTERS, IF_TYPE
from streams.ingest.sightings import Stamp
from streams.ingest.telemetry import Document, Telemetry

WIDTH = re.compile(r"(?:V?HT|HE|EHT)(\d{2,3})")


def is_device_monitoring(sample: dict[str, Any]) -> bool:
    return sample.get("type") == "DeviceMonitoring"


def read_device_monitoring(documents: Sequence[Document], telemetry: Telemetry) -> None:
    for document in telemetry.each(documents):
        general, interfaces = mapping(document.get("general")), objects(document.get("interfaces"))
        time, uptime_s = number(general.get("local_time")), number(general.get("uptime"))
        macs = [mac for interface in interfaces if (mac := text(interface.get("mac"))).strip("0:")]
        booted = round(time - uptime_s, -1) if time and uptime_s else None
        node_id = telemetry.name_router(text(general.get("hostname")), macs, booted)
        if telemetry.source.polled:
            time = None
        elif time:
            telemetry.warn(
                "local_time is taken for UTC, though on OpenWrt it includes the time zone's offset"
            )
        at, powers = telemetry.stamp(time), []
        for interface in interfaces:
            name, radio = interface.get("name"), mapping(interface.get("wireless"))
            statistics = mapping(interface.get("statistics"))
            if_type = IF_TYPE.get(text(interface.get("type")))
            rx, tx = statistics.get("rx_bytes"), statistics.get("tx_bytes")
            if radio.get("mode") == "access_point":
                rx, tx = tx, rx  # OpenWISP counts these from the clients' side.
            elif power := number(radio.get("tx_power")):
                powers.append(power)
            if rx is not None or tx is not None:
                telemetry.counters(node_id, time, name, rx or 0, tx or 0, uptime_s, if_type)
            for station in objects(radio.get("clients")):
                # A mesh peer in any other state is heard, but carries nothing.
                if (station.get("mesh_plink") or "ESTAB") == "ESTAB":
                    read_station(at, Labels(node_id, text(name)), radio, station, telemetry)
        telemetry.sightings.claim(node_id, *macs)
        telemetry.sightings.router(
            at, node_id, general.get("hostname"), tx_power_dbm=min(powers, default=None)
        )


def read_station(
    at: Stamp, port: Labels, radio: dict[str, Any], station: dict[str, Any], telemetry: Telemetry
) -> None:
    telemetry.sightings.station(
        at,
        port.router,
        station.get("mac"),
        medium="radio",
        interface=port.interface or None,
        signal_dbm=dbm(station.get("signal")),
        noise_dbm=dbm(station.get("noise")) or dbm(radio.get("noise")),
        frequency_mhz=radio.get("frequency"),
        bandwidth_mhz=width_mhz(radio, station),
        throughput_bps=number(station.get("throughput")) or None,
    )
    # The second spelling is hostapd's, which OpenWISP passes on.
    counts = [station.get(f"{way}_bytes", dig(station, "bytes", way)) for way in ("rx", "tx")]
    if None not in counts:
        series = port._replace(station=text(station.get("mac")))
        telemetry.points.add_point(series, BOTH_COUNTERS, at.time_ms, counts, at.position)


def width_mhz(radio: dict[str, Any], station: dict[str, Any]) -> int | None:
    """`htmode` is the configured width, and a peer of an older standard cannot use it all."""
    width = WIDTH.match(text(radio.get("htmode")))
    if width and station.get("vht") is False and not (station.get("he") or station.get("eht")):
        return min(int(width[1]), 20 if station.get("ht") is False else 40)
    return int(width[1]) if width else None
