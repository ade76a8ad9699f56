"""The one route from a point's labels to its series, whichever format the labels came in."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from schemas.text import clean_label
from streams.ingest.names import PORT, field_of, fold, if_type_of, rank

FACTORY_NAME = re.compile(
    r"|openwrt|lede|heartofgold|localhost(\.localdomain)?|\(none\)|unknown|mikrotik|routeros|ubnt|edgerouter"
    r"|dd-wrt|raspberrypi|(pf|opn)sense(\.localdomain|\.home\.arpa)?",
    re.IGNORECASE,
)
EXPORTER_PORT = ":9100"
URL_PARTS = re.compile(r"^https?://|/metrics$")
CONTACTS = ("owner", "contact", "sysContact")


class Labels(NamedTuple):
    """Everything that tells one series from another."""

    router: str
    interface: str = ""
    mesh: str = ""
    if_index: int | None = None
    if_type: int | None = None
    peer: str = ""
    station: str = ""
    """The MAC at the far end of a radio's counters, which may be a client's."""
    agent: str = ""
    """The address at which the router was polled."""
    others: tuple[tuple[str, str], ...] = ()

    def extras(self) -> dict[str, str]:
        """The labels that may differ between series of one name."""
        return dict(self.others, agent=self.agent)

    def with_default_router(self, node_id: str | None) -> Labels:
        return self if self.router else self._replace(router=node_id or "")

    def qualified(self, keys: Iterable[str]) -> Labels:
        """Add these labels' values to the name that they tell apart: `ap (10.0.0.2)`."""
        extras, series = self.extras(), self
        for key in sorted(filter(extras.get, keys)):
            if is_of_port(key):
                series = series._replace(interface=f"{series.interface} ({extras[key]})")
            else:
                series = series._replace(router=f"{series.router} ({extras[key]})")
        return series


def is_of_port(key: str) -> bool:
    """SNMP's names for what it knows of a port all begin with `if`."""
    return field_of(key) == "interface" or key.startswith("if")


def address_id(address: str) -> str:
    """A scraped router's id: its address, less the usual port, so that it matches routing tables."""
    return address.removesuffix(EXPORTER_PORT).strip("[]") if address.endswith(EXPORTER_PORT) else address


@lru_cache(maxsize=1 << 16)
def identify(labels: tuple[tuple[str, str], ...], first: str = "", of_station: bool = False) -> Labels:
    """`first` is the label that names the router in this format, and `of_station` says whose a MAC is."""
    given = {key: clean_label(value) for key, value in labels if value and key not in CONTACTS}
    keys = keys_by_field(tuple(given), first)

    def take(field: str) -> str:
        return given.pop(keys[field][0], "") if keys.get(field) else ""

    names = [address_id(given[key]) for key in keys.get("node_id", ())]
    agent = address_id(URL_PARTS.sub("", take("agent")))
    # A factory's name tells no router from another, so anything else that does is better.
    router = next((name for name in (*names, agent) if not FACTORY_NAME.fullmatch(name)), None)
    router = router or next(iter(names), agent)
    index = take("if_index")
    if "interface" not in keys:
        # Under a name that no table has, a port is still known by its value.
        unknown = (*keys.get("", ()), *keys.get("name", ()))
        keys = keys | {"interface": [key for key in unknown if PORT.fullmatch(given[key])]}
    return Labels(
        router,
        take("interface") or index,
        take("mesh"),
        int(index) or None if index.isdecimal() and len(index) < 10 else None,
        if_type_of(take("if_type")),
        take("peer"),
        take("mac") if of_station else "",
        agent,
        tuple(sorted(item for item in given.items() if item[1] != router)),
    )


@lru_cache(maxsize=1024)
def keys_by_field(keys: tuple[str, ...], first: str) -> dict[str, list[str]]:
    """Sort the labels' names by what they mean, the best first."""
    found: dict[str, list[str]] = {}
    for key in sorted(keys, key=rank):
        found.setdefault(field_of(key), []).append(key)
    if "source" in found and "target" in found:
        found["node_id"], found["peer"] = found["source"], found["target"]
    elif "source" in found and "interface" not in keys:
        found.setdefault("agent", found["source"])  # Newer Telegrafs call the SNMP agent so.
    elif "target" in found:
        found["agent"] = found["target"] + found.get("agent", [])  # So do exporters that poll others.
    names = found.setdefault("node_id", [])
    if "device" in keys and not {"ifName", "ifDescr"}.isdisjoint(keys):
        found["interface"].remove("device")
        names.append("device")
    # Where there is another address, `host` and `instance` are the machine that polls.
    agents = found.get("agent", [])
    if any(fold(key) != "instance" for key in agents):
        names[:] = [key for key in names if fold(key) != "host"]
        first = "" if first in ("host", "instance") else first
    elif first == "host" and (any(key.startswith("if") for key in keys) or "sysName" in keys):
        # A port that is known through SNMP belongs to whatever else is named, if anything is.
        names.sort(key=lambda key: key == "host")
        first = ""
    if first in keys:
        names.insert(0, first)
    return found
