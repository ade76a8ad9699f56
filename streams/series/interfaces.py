"""Which of a router's interfaces count, so that no byte counts twice.

What the operator and the router say of a port comes first, and its name last. Whatever both say, a port whose
bytes are seen to repeat others' is left out, and one that only sounds virtual counts if no other port carries
its bytes: see `streams.series.repeats`.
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

    SOCKET = 0
    """Of a built-in switch."""
    RADIO = 1
    ETHERNET = 2
    UNKNOWN = 3


# IANA's ifType. Linux gives 6, Ethernet, for bridges and VLANs too, so that type settles nothing by itself.
ETHERNET_TYPE, VAGUE_TYPE, RADIO_TYPE = 6, 53, 71
TYPES = {
    24: Tier.LOOPBACK,
    # Fast and Gigabit Ethernet, Wi-Fi, DSL, point-to-point radio, PON and mobile networks.
    **dict.fromkeys((62, 69, 117, RADIO_TYPE, 94, 251, 157, 188, 250, 243, 244), Tier.PHYSICAL),
    # PPP, proprietary virtual ports and multiplexers, bundles, tunnels, VLANs, MPLS and bridges.
    **dict.fromkeys((23, VAGUE_TYPE, 54, 108, 161, 131, 135, 136, 137, 222, 150, 166, 209), Tier.VIRTUAL),
}
RELAYED = ".forward"
LOOPBACK = re.compile(r"lo\d*([:.].*)?|(software )?loopback.*")
# Names are matched whole, since operators name ports after places. These are the systems' own.
VIRTUAL = re.compile(
    r"""
    (br|virbr|vmbr|lxcbr|lxdbr|docker|cni|ovs|switch|bridge|bat|bond|bonding|team|lagg|irb|bvi|ae|po|lag|trk
    |vl|vlan|vlanif|vlan-interface|macvlan|u?tun|tunl|tunnel|tu|tap|wg|wireguard|gre|gretap|ip6gre|ip6gretap
    |ip6tnl|ip6?_vti|ipip|sit|erspan|vti|xfrm|gif|stf|vxlan|ipsec|tailscale|flannel|dummy|ifb|imq|teql|mon
    |hwsim|primary|null|vnet|ppp|dialer|virtual-access|port-channel|bundle-ether|eth-trunk
    |bridge-aggregation|bdi|di|vi|ipoe|enc|pflog|pfsync|inloopback|ovpn[sc]|reth|nebula
    |ygg)[. ]?\d[\d/.:]*
    | br-(lan|wan|client|mesh|guest|[0-9a-f]{12}).* | <?(pppoe|pppoa|l2tp|pptp|sstp|ovpn)[-_\d].*
    | irb | lm_net_.* | anygw | nat46 | nat64 | mesh-vpn | local-node | local-port | ifb[-_4].* | 3g-.*
    | veth[-_0-9a-f].* | cali[0-9a-f]{11} | (tap|fwbr|fwpr|fwln)\d+[ip]\d+
    """,
    re.VERBOSE,
)
# These are usually virtual, but an operator may call a real port so.
LIKELY_VIRTUAL = re.compile(
    r"""
    (br|ovs|wg|tun|tap|gre\d?t?|vx|vlan|eoip|ipsec|fastd|tinc|464|6in4|6rd|6to4|ds|map)[-_].*
    | (wireguard|zerotier|geneve|eoip|fastd|vlan\d).* | zt[a-z0-9]{8} | .*[-_. ]vlan[-_ ]?\d+
    """,
    re.VERBOSE,
)
# These only suggest it, so the type of an Ethernet port outweighs them too.
# Before any other word, `bridge` and `bond` may be a street's name, and a real one shows as a repeat.
SUGGESTIVE = re.compile(
    r"""
    (bridge|bond)([-_ ]?(\d|(w?[lw]an|local|main|guest|mesh|client|mgmt|hotspot|wifi|vlan\d*|trunk)\b).*)?
    | (tunnel|vpn)([-_ \d].*)? | [^-_]*[-_]?(vpn|vlan|tunnel)\d* | [lw]an[-_]bridge
    """,
    re.VERBOSE,
)
SUBINTERFACE = re.compile(r"(.+?)([.:_]\d+|(?<=\d)v\d+|\.sta\d+|-mpls layer)+(@.*)?")
HARDWARE = {
    Hardware.SOCKET: re.compile(r"(lan|wan|sfp|swp)\d*(@\w+)?"),
    Hardware.RADIO: re.compile(r"(wlan|wl|ath|mesh|client|radio)\d[-\w.]*|phy\d-\w+|wl[pxo]\w+"),
    Hardware.ETHERNET: re.compile(r"(eth|ether|em|igb)\d+|en[ospx]\w+|dsa"),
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
    is_inventoried: int
    is_doubtful: int
    """Virtual only by the sound of its name, beside physical ports whose bytes can show otherwise."""


@lru_cache(maxsize=4096)
def classify(ports: tuple[Evidence, ...], chosen: str | None) -> list[Roles]:
    """The roles of one router's series, which are sorted by name."""
    whole = {port.interface: at for at, port in enumerate(ports) if not port.peer}
    known = {port.interface: port for port in (*ports, *(ports[at] for at in whole.values()))}
    tiers = [
        Tier.CHOSEN if is_chosen(port.interface, chosen) else tier(known[port.interface], known)
        for port in ports
    ]
    return [
        Roles(
            Tier.VIRTUAL if found is None else found,
            hardware(port),
            at - whole.get(port.interface, at),
            bool(port.peer),
            port.is_inventoried,
            found is None and Tier.PHYSICAL in tiers,
        )
        for at, (port, found) in enumerate(zip(ports, tiers, strict=True))
    ]


def is_chosen(interface: str, patterns: str | None) -> bool:
    """`patterns` are globs, separated by commas."""
    globs = patterns.lower().split(",") if patterns and interface else []
    return any(fnmatchcase(interface.lower(), glob.strip()) for glob in globs)


def tier(port: Evidence, known: dict[str, Evidence]) -> Tier | None:
    """None if nothing but a name that an operator may have chosen suggests that the port is virtual."""
    name = port.interface.lower()
    if not name:
        return Tier.UNNAMED
    # batman-adv counts what it relays apart from the rest, so the two belong together.
    if name.endswith(RELAYED):
        stem = port.interface.rpartition(".")[0]
        return tier(known.get(stem, port._replace(interface=stem)), known)
    if port.if_type in TYPES:
        # Some agents call every port that they do not know virtual.
        return Tier.PHYSICAL if port.is_inventoried and port.if_type == VAGUE_TYPE else TYPES[port.if_type]
    if LOOPBACK.fullmatch(name):
        return Tier.LOOPBACK
    # A VLAN repeats its parent's bytes. If the parent is not reported, the VLAN stands for it.
    parts = SUBINTERFACE.fullmatch(port.interface)
    stem = port.interface[: parts.start(2)] if parts else ""
    # LibreMesh spells `eth0.1` as `eth0-1` where it puts a VLAN of its own on it.
    has_parent = parts and not known.keys().isdisjoint((parts[1], stem, stem.replace("-", ".")))
    # `tower_2` may be the second port that leads to the tower.
    is_numbered = has_parent and stem.isalpha() and name.startswith("_", len(stem))
    # A bridge or tunnel may well face the clients or the mesh, but its bytes still cross another port.
    if (has_parent and not is_numbered) or VIRTUAL.fullmatch(name):
        return Tier.VIRTUAL
    is_suggested = SUGGESTIVE.fullmatch(name) and port.if_type != ETHERNET_TYPE
    is_likely = is_numbered or is_suggested or LIKELY_VIRTUAL.fullmatch(name)
    return None if is_likely and not port.is_inventoried else Tier.PHYSICAL


def hardware(port: Evidence) -> Hardware:
    # Systems write these in lower case, so a `LAN` is an operator's own name, and often a bridge's.
    matches = (kind for kind, pattern in HARDWARE.items() if pattern.fullmatch(port.interface))
    return Hardware.RADIO if port.if_type == RADIO_TYPE else next(matches, Hardware.UNKNOWN)
