"""Prometheus text, from node_exporter or OpenWrt's Lua exporter; one scrape, or several in a row."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dbm, moment_ms, number

SAMPLE = re.compile(rb"# (TYPE|HELP) \w+ |(node|wifi)_\w+(\{.*\})? +[-+\d]")
WANTED = re.compile(
    rb"(node_(network_((receive|transmit)_bytes(_total)?|info|address_info)|(boot_)?time(_seconds)?|uname_info"
    rb"|wifi_interface_frequency_hertz)|wifi_network_noise_dbm"
    rb"|(node_)?wifi_station_(signal_dbm|transmit_(kilo)?bits_per_second))[{ \t]"
)
MAX_SERIES_BYTES = 4_096
MAX_SKEW_S = 120
OWN_BSSID = ("Master", "Mesh Point")
EXPORTER_PORT = ":9100"

Labels = tuple[tuple[str, str], ...]


@dataclass
class Scrape:
    position: int
    instance: str
    time: float | None
    metrics: dict[str, dict[Labels, float]] = field(default_factory=lambda: defaultdict(dict))

    def by(self, metric: str, *names: str) -> dict[tuple[str, ...], float]:
        """A metric's values, by some of their labels."""
        series = self.metrics.get(metric, {}).items()
        return (
            {tuple([dict(labels).get(name, "") for name in names]): value for labels, value in series}
            if series
            else {}
        )

    def value(self, metric: str) -> float | None:
        return number(self.by(metric).get(()))


def recognises(lines: list[bytes]) -> bool:
    return any(SAMPLE.match(line) for line in lines)


def address_id(address: str) -> str:
    """A scraped router's id: its address, less the usual port, so that it matches routing tables."""
    return address.removesuffix(EXPORTER_PORT).strip("[]") if address.endswith(EXPORTER_PORT) else address


@lru_cache(maxsize=1 << 15)
def parse_series(series: bytes) -> tuple[str, Labels, str]:
    """A series' metric, labels and instance. The parser is slow, and every scrape repeats the same series."""
    from prometheus_client.parser import text_string_to_metric_families

    ((sample,),) = (family.samples for family in text_string_to_metric_families(f"{series.decode()} 0"))
    # Older exporters have neither the prefix nor the suffixes.
    metric = sample.name.removeprefix("node_").removesuffix("_total").removesuffix("_seconds")
    return metric, tuple(sorted(sample.labels.items())), sample.labels.get("instance", "")


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    scrapes: list[Scrape] = []
    current: dict[tuple[str, float | None], Scrape] = {}
    for harvest.position, line in (document for document in documents if WANTED.match(document[1])):
        end = line.rfind(b"}", 0, MAX_SERIES_BYTES) + 1 or len(line.split()[0])
        try:
            metric, labels, instance = parse_series(line[: min(end, MAX_SERIES_BYTES)])
            value, *stamp = map(float, line[end:].split())
        except (ValueError, IndexError):
            harvest.refuse("bad_line", "The line is not a valid Prometheus sample.")
            continue
        key = instance, stamp[0] if stamp else None
        if key not in current or labels in current[key].metrics[metric]:
            current[key] = Scrape(harvest.position, *key)
            scrapes.append(current[key])
        current[key].metrics[metric][labels] = value
    for scrape in scrapes:
        harvest.position = scrape.position
        read_scrape(scrape, harvest)


def read_scrape(scrape: Scrape, harvest: Harvest) -> None:
    clock_s, boot_s = scrape.value("time"), scrape.value("boot_time")
    time = harvest.time(scrape.time or trusted(clock_s, harvest))
    received, sent = (
        scrape.by("network_receive_bytes", "device"),
        scrape.by("network_transmit_bytes", "device"),
    )
    hostname = next((name for (name,) in scrape.by("uname_info", "nodename")), "")
    macs = [mac for (mac,) in scrape.by("network_info", "address")]
    macs += [mac for mac, mode in scrape.by("wifi_network_noise_dbm", "bssid", "mode") if mode in OWN_BSSID]
    macs = [mac for mac in macs if len(mac) == 17 and mac.strip("0:")]
    # A polled router goes by its address, as in a Prometheus server, so that imported history joins up.
    known_as = "" if harvest.source.polled else hostname
    node_id = address_id(scrape.instance) or harvest.identify(known_as, macs, boot_s and (boot_s, *received))
    harvest.addresses(node_id, *macs)
    if hostname:
        harvest.router(node_id, time, hostname)
    # Without the router's own clock, a boot time cannot be compared with ours.
    now_s = clock_s or (scrape.time and (moment_ms(scrape.time) or 0) / 1000)
    uptime_s = now_s - boot_s if now_s and boot_s else None
    for device in received | sent:
        harvest.counters(node_id, time, device[0], received.get(device), sent.get(device), uptime_s=uptime_s)
    read_stations(node_id, time, scrape, harvest)


def trusted(clock_s: float | None, harvest: Harvest) -> float | None:
    """Most routers have no battery for their clock, and some meshes no time server."""
    source = harvest.source
    if source.overrules_clock:
        return None
    if source.polled and source.time_ms and clock_s and abs(clock_s - source.time_ms / 1000) > MAX_SKEW_S:
        harvest.warn(f"its clock is over {MAX_SKEW_S} s off this machine's: set it, or pass --poll-time")
    return clock_s


def read_stations(node_id: str, time: Any, scrape: Scrape, harvest: Harvest) -> None:
    radios: dict[str, dict[str, Any]] = {
        name: {"frequency_mhz": number(hertz, 1e-6)}
        for (name,), hertz in scrape.by("wifi_interface_frequency_hertz", "device").items()
    }
    for (name, mhz), noise in scrape.by("wifi_network_noise_dbm", "ifname", "frequency").items():
        radios[name] = {"frequency_mhz": number(mhz), "noise_dbm": dbm(noise)}
    # node_exporter's labels and unit, then the Lua exporter's.
    for labels, unit, scale in ((("device", "mac_address"), "bits", 1), (("ifname", "mac"), "kilobits", 1e3)):
        rates = scrape.by(f"wifi_station_transmit_{unit}_per_second", *labels)
        for (interface, mac), signal in scrape.by("wifi_station_signal_dbm", *labels).items():
            if mac:
                rate = number(rates.get((interface, mac)), scale) or None
                channel = {"signal_dbm": dbm(signal), "phy_rate_bps": rate, **radios.get(interface, {})}
                harvest.station(node_id, mac, time, medium="radio", **channel)
