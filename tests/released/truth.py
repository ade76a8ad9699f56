"""The telemetry that a worker of commit 42535cf was given, and so what its stored data must hold.

    leaf ──10 Mbit/s, radio── relay ──100 Mbit/s, cable── gateway        the mesh `default`
                                └─────── spare ──────────────┘

`leaf` fills 95% of its link, which raises an alert. The mesh `valley` has one router, which reports totals.
Windows are numbered from START_S. The state was saved at the origin SAVED. The records from there to QUEUED
had reached `batches`, but not the state: among them, `spare` takes the gateway as its next hop.
"""

START_S, WINDOW_S = 1_749_999_600, 300
FIRST_ROUND, SAVED, QUEUED = 302, 310, 313
M = 1_000_000

PORTS = {
    ("gateway", "eth0"): (40 * M, 8 * M),
    ("gateway", "eth1"): (2 * M, 12 * M),
    ("relay", "eth0"): (12 * M, 2 * M),
    ("relay", "wlan0"): (2 * M, 9 * M),
    ("leaf", "wlan0"): (8 * M, 1_400_000),
    ("spare", "wlan0"): (800_000, 400_000),
}
"""The least rx and tx of each, in bit/s. `leaf` has 32-bit counters, and `spare` reports rates."""
ROUTERS = ["gateway", "leaf", "relay", "spare"]
CAPACITIES = {("gateway", "relay"): 100 * M, ("leaf", "relay"): 10 * M, ("relay", "spare"): 20 * M}
NEXT_HOPS = {"leaf": "relay", "relay": "gateway", "spare": "relay"}
NEIGHBORS = {
    "gateway": ["relay", "spare"],
    "leaf": ["relay"],
    "relay": ["gateway", "leaf", "spare"],
    "spare": ["gateway", "relay"],
}
ALERTED = {"leaf", "relay"}


def time_s(window):
    return START_S + WINDOW_S * window


def port_bps(port, window):
    """Its rx and tx, which rise by a two-hundredth in each of seven windows and then start again."""
    return tuple(least * (200 + window % 7) // 200 for least in PORTS[port])


def router_bps(node_id, window):
    """Its total, rx and tx."""
    rx, tx = map(sum, zip(*(port_bps(port, window) for port in PORTS if port[0] == node_id), strict=True))
    return rx + tx, rx, tx


def valley_bps(window):
    return M + 1_000 * window


def traffic(windows):
    """The poll at the start of each of these windows."""
    for window in windows:
        for port in PORTS:
            record = {"node_id": port[0], "interface": port[1], "timestamp": time_s(window)}
            if port[0] == "spare":
                yield record | dict(zip(("rx_bps", "tx_bps"), port_bps(port, window), strict=True))
                continue
            bits = 32 if port[0] == "leaf" else 64
            for side, name in enumerate(("rx_bytes", "tx_bytes")):
                carried = sum(port_bps(port, before)[side] for before in range(window)) * WINDOW_S // 8
                record[name] = (5_000 + carried) % 2**bits
            yield record | {"counter_bits": bits, "uptime_s": 86_400 + WINDOW_S * window}
        yield {"mesh": "valley", "node_id": "hut", "timestamp": time_s(window), "bps": valley_bps(window)}


def route(node_id, next_hop, window):
    neighbors = [{"node_id": peer, "quality": 0.9} for peer in NEIGHBORS[node_id]]
    routes = [{"destination": "default", "next_hop": next_hop}] if next_hop else []
    record = {"kind": "route", "node_id": node_id, "timestamp": time_s(window)}
    return record | {"neighbors": neighbors, "routes": routes}


def topology():
    for at, node_id in enumerate(ROUTERS):
        place = {"latitude": 50 + at / 1000, "longitude": 10.0, "name": node_id.title(), "gain_dbi": 12}
        yield {"kind": "antenna", "node_id": node_id, "timestamp": START_S, **place}
        yield route(node_id, NEXT_HOPS.get(node_id), 0)
    for (source, target), capacity_bps in CAPACITIES.items():
        known = {"medium": "cable" if source == "gateway" else "radio", "capacity_bps": capacity_bps}
        yield {"kind": "channel", "source": source, "target": target, "timestamp": START_S, **known}


def queued():
    return [route("spare", "gateway", SAVED + 1), *traffic(range(SAVED + 1, QUEUED + 1))]
