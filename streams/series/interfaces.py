"""Which of a router's interfaces count, so that no byte counts twice."""

import re
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import lru_cache

LOOPBACK = re.compile(r"lo\d*([:.].*)?|.*loopback.*")
VIRTUAL = re.compile(
    r"""
    .*[.:]\d+(@.*)? | .*(vlan|bridge|tunnel|vpn).*                              # VLANs and aliases
    | (br|virbr|vmbr|lxcbr|lxdbr|docker|cni|ovs|switch|bat|bond|team|lagg|irb).*  # bridges and bundles
    | (u?tun|tap|wg|wireguard|gre|ip6|ipip|sit|erspan|eoip|l2tp|pptp|ppp|vx|vti|xfrm|ipsec|geneve).*
    | (fastd|tinc|tailscale|zt|nat46|nat64|464-|6in4|6rd|6to4|ds-|map-|gif|stf|flannel|cali).*
    | (veth|vnet|dummy|ifb|imq|teql|mon\d|local-node|local-port|primary\d|null\d).*
    """,
    re.VERBOSE,
)


class Tier(IntEnum):
    """In each window, only the lowest tier that the router reports is counted."""

    CHOSEN = 0
    WHOLE_ROUTER = 1
    PHYSICAL = 2
    VIRTUAL = 3
    LOOPBACK = 4


@lru_cache(maxsize=4096)
def tier(interface: str, chosen: str | None = None) -> Tier:
    """`chosen` holds the operator's glob patterns, separated by commas."""
    name = interface.lower()
    if not name:
        return Tier.WHOLE_ROUTER
    if chosen and any(fnmatchcase(name, pattern.strip().lower()) for pattern in chosen.split(",")):
        return Tier.CHOSEN
    if LOOPBACK.fullmatch(name):
        return Tier.LOOPBACK
    return Tier.VIRTUAL if VIRTUAL.fullmatch(name) else Tier.PHYSICAL
