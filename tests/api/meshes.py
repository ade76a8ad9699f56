"""Small meshes as DataFrames, with routes and loads that are known beforehand."""

import pandas as pd

START = pd.Timestamp("2024-01-01", tz="UTC")
M = 1e6


def topology(capacities_mbps, next_hops, at=START, **channel):
    """Channel and route records. A router with no next hop is a gateway."""
    pairs = [
        (a, b, mbps)
        for (one, other), mbps in capacities_mbps.items()
        for a, b in ((one, other), (other, one))
    ]
    records = [
        {"kind": "channel", "source": a, "target": b, "capacity_bps": mbps * M, **channel}
        for a, b, mbps in pairs
    ]
    for router in sorted({a for a, _, _ in pairs}):
        routes = [{"destination": "default", "next_hop": next_hops[router]}] if router in next_hops else []
        neighbors = [{"node_id": b} for a, b, _ in pairs if a == router]
        records.append({"kind": "route", "node_id": router, "neighbors": neighbors, "routes": routes})
    return pd.DataFrame(records).assign(timestamp=at)


def totals(own, next_hops):
    """From each router's own traffic to records of its rx and tx, which count every byte coming and going."""
    carried = own.copy()
    for router in own:
        hop = next_hops.get(router)
        while hop:
            carried[hop] += own[router]
            hop = next_hops.get(hop)
    rows = carried.rename_axis(index="timestamp", columns="node_id").stack().rename("rx_bps").reset_index()
    return rows.assign(tx_bps=rows.rx_bps)


def steady(windows, **own_mbps):
    return pd.DataFrame(own_mbps, pd.date_range(START, periods=windows, freq="5min"), dtype=float) * M


def by_pair(links, column, unit=1):
    """The first row of each link."""
    first = links.drop_duplicates(["source", "target"])
    return dict(
        zip(
            first.source + "-" + first.target,
            first[column] / unit if unit != 1 else first[column],
            strict=True,
        )
    )
