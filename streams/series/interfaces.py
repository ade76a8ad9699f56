"""Which of a router's interfaces count, so that no byte counts twice.

What the operator and the router say of a port comes first, and its name last. Whatever both say, a port whose
bytes are seen to repeat others' is left out: see `streams.series.repeats`.
"""

import re
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple


class Tier(IntEnum):
    """In each window, only the lowest tier that the router reports is counted.

    A reading of the whole router comes between the first two.
    """

    CHOSEN = 0
    PHYSICAL = 1
    VIRTUAL = 2
    UNNAMED = 3
    """A neighbour's share that names no interface, and so may be part of any."""
    LOOPBACK = 4


class Hardware(IntEnum):
    """What a port's name or type says of it. Of two copies, the one that comes first here is kept."""

    INVENTORIED = 0
    SOCKET = 1
    """Of a built-in switch."""
    RADIO = 2
    ETHERNET = 3
    UNKNOWN = 4


# IANA's ifType. Linux gives 6, Ethernet, for bridges and VLANs too, so that type settles nothing by itself.
ETHERNET_TYPE, RADIO_TYPE = 6, 71
TYPES = {
    24: Tier.LOOPBACK,
    # Fast and Gigabit Ethernet, Wi-Fi, DSL, point-to-point radio, PON and mobile networks.
    **dict.fromkeys((62, 69, 117, RADIO_TYPE, 94, 251, 157, 188, 250, 243, 244), Tier.PHYSICAL),
    # PPP, proprietary virtual ports and multiplexers, bundles, tunnels, VLANs, MPLS and bridges.
    **dict.fromkeys((23, 53, 54, 108, 161, 131, 135, 136, 150, 166, 209), Tier.VIRTUAL),
}
LOOPBACK = re.compile(r"lo\d*([:.].*)?|(software )?loopback.*")
# These names are a system's own. They are matched whole, since operators name ports after places.
VIRTUAL = re.compile(
    r"""
    (br|virbr|vmbr|lxcbr|lxdbr|docker|cni|ovs|switch|bat|bond|team|lagg|irb|bvi|ae|po|lag|trk|vl|vlanif|tu
    |u?tun|tunl|tap|wg|gre|gretap|ip6gre|ip6gretap|ip6tnl|ip6_vti|ip_vti|ipip|sit|erspan|vti|xfrm|gif|stf|vx
    |dummy|ifb|imq|teql|mon|hwsim|primary|null|vnet|macvlan|anygw|nat46|nat64|ppp|dialer|mesh-vpn|local-node
    |local-port|port-channel|bundle-ether|eth-trunk|bridge-aggregation|virtual-access|vlan-interface)[\d/.:]*
    | (br|ovs|wg|tun|tap|gre\d?t?|ifb|vx|ovpn|464|6in4|6rd|6to4|ds|map)[-_].*
    | <?(pppoe|pppoa|l2tp|pptp|sstp|ovpn|eoip|vlan|vxlan|veth|ipsec|geneve|fastd|tinc|tailscale|flannel).*
    | (wireguard|ifb4|bonding|zerotier).* | (bridge|tunnel|vpn)[-_ ]?[\d.]* | zt[a-z0-9]{8} | cali[0-9a-f]{11}
    | .*[-_. ]vlan[-_ ]?\d+ | bridge[-_](local|lan|wan)
    """,
    re.VERBOSE,
)
# These suggest a virtual port, unless its type says otherwise.
SUGGESTIVE = re.compile(r"(bridge|tunnel|vpn|bond)[-_].*|[^-_]*[-_]?(vpn|vlan|tunnel)\d*|(lan|wan)[-_]bridge")
SUBINTERFACE = re.compile(r"(.+?)([.:_]\d+)+(@.*)?")
HARDWARE = {
    Hardware.SOCKET: re.compile(r"(lan|wan|sfp|swp)\d*"),
    Hardware.RADIO: re.compile(r"(wlan|wl|ath|mesh|client|radio)\d[-\w.]*|phy\d-\w+|wl[pxo]\w+"),
    Hardware.ETHERNET: re.compile(r"(eth|ether|em|igb)\d+|en[ospx]\w+"),
}


class Evidence(NamedTuple):
    interface: str
    peer: str
    if_type: int
    is_inventoried: bool


class Roles(NamedTuple):
    tier: int
    hardware: int
    parent: int
    """For a neighbour's share, its port if that is reported. `classify` gives how many places back it is."""
    is_share: int


@lru_cache(maxsize=4096)
def classify(ports: tuple[Evidence, ...], chosen: str | None) -> list[Roles]:
    """The roles of one router's series, which are sorted by name."""
    whole = {port.interface: at for at, port in enumerate(ports) if not port.peer}
    known = {port.interface: port for port in (*ports, *(ports[at] for at in whole.values()))}
    return [
        Roles(
            Tier.CHOSEN if is_chosen(port.interface, chosen) else tier(known[port.interface], known),
            hardware(port),
            at - whole.get(port.interface, at),
            bool(port.peer),
        )
        for at, port in enumerate(ports)
    ]


def is_chosen(interface: str, patterns: str | None) -> bool:
    """`patterns` are globs, separated by commas."""
    globs = patterns.lower().split(",") if patterns and interface else []
    return any(fnmatchcase(interface.lower(), glob.strip()) for glob in globs)


def tier(port: Evidence, known: dict[str, Evidence]) -> Tier:
    name = port.interface.lower()
    if not name:
        return Tier.UNNAMED
    # batman-adv counts what it relays apart from the rest, so the two belong together.
    if name.endswith(".forward"):
        stem = port.interface.rpartition(".")[0]
        return tier(known.get(stem, port._replace(interface=stem)), known)
    if port.is_inventoried:
        return Tier.PHYSICAL
    if port.if_type in TYPES:
        return TYPES[port.if_type]
    if LOOPBACK.fullmatch(name):
        return Tier.LOOPBACK
    # A VLAN repeats its parent's bytes. If the parent is not reported, the VLAN stands for it.
    parts = SUBINTERFACE.fullmatch(port.interface)
    has_parent = parts and (parts[1] in known or port.interface[: parts.start(2)] in known)
    is_suggestive = SUGGESTIVE.fullmatch(name) and port.if_type != ETHERNET_TYPE
    return Tier.VIRTUAL if has_parent or is_suggestive or VIRTUAL.fullmatch(name) else Tier.PHYSICAL


def hardware(port: Evidence) -> Hardware:
    if port.is_inventoried or port.if_type == RADIO_TYPE:
        return Hardware.INVENTORIED if port.is_inventoried else Hardware.RADIO
    matches = (kind for kind, pattern in HARDWARE.items() if pattern.fullmatch(port.interface.lower()))
    return next(matches, Hardware.UNKNOWN)
