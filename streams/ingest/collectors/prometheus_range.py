"""Answers of Prometheus's query API that hold the exporters' byte counters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from schemas.columns import Floats
from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dig, objects, text
from streams.ingest.collectors.prometheus import address_id

RECEIVED, SENT = "node_network_receive_bytes_total", "node_network_transmit_bytes_total"
BOOTED, SCRAPED = "node_boot_time_seconds", "timestamp"
STALEST_S = 3_600
NO_POINTS = np.empty((0, 2))


def recognises(sample: dict[str, Any]) -> bool:
    return bool(dig(sample, "data", "resultType") == "matrix")


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    found = defaultdict(list)
    for document in harvest.each(documents):
        for series in objects(dig(document, "data", "result")):
            found[text(dig(series, "metric", "__name__"))].append(series)
    if not found.keys() >= {RECEIVED, SENT}:
        query = '{__name__=~"node_network_(receive|transmit)_bytes_total|node_boot_time_seconds"}'
        harvest.refuse("missing_counters", f"The answer lacks the raw byte counters: query {query}.")
    else:
        add_series(found, harvest)


def add_series(found: Mapping[str, list[dict[str, Any]]], harvest: Harvest, label: str = "instance") -> None:
    """`found` holds each metric's series, and `label` names their routers."""
    points: dict[tuple[str, str, str], Floats] = defaultdict(lambda: NO_POINTS)
    for name in (RECEIVED, SENT, BOOTED, SCRAPED):
        for series in found.get(name, ()):
            key = name, text(dig(series, "metric", label)), text(dig(series, "metric", "device"))
            try:
                points[key] = np.concatenate([points[key], np.array(series.get("values"), np.float64)])
            except (ValueError, TypeError, OverflowError):
                harvest.refuse("bad_series", "A series' values are not pairs of a time and a number.")
    tables = []
    for name, router, device in list(points):
        if name == RECEIVED:
            step_s, rx = points[RECEIVED, router, device].T
            scraped_s = values_at(step_s, points[SCRAPED, router, device])
            time_s = np.where(np.abs(step_s - scraped_s) <= STALEST_S, scraped_s, step_s)
            uptime_s = time_s - values_at(step_s, points[BOOTED, router, ""])
            columns = {
                "node_id": pa.repeat(address_id(router), len(rx)),
                "interface": pa.repeat(device, len(rx)),
                "timestamp": time_s,
                "rx_bytes": rx,
                "tx_bytes": values_at(step_s, points[SENT, router, device]),
                "uptime_s": np.where(uptime_s >= 0, uptime_s, np.nan),
            }
            # Steps closer than the scrapes repeat a reading.
            tables.append(pa.table(columns).take(np.unique(time_s, return_index=True)[1]))
    if tables:
        table = pa.concat_tables(tables)
        harvest.intake.add_table(table, np.full(len(table), harvest.position))


def values_at(times: Floats, points: Floats) -> Floats:
    """NaN where there is no point at a time."""
    points = np.concatenate([points[np.argsort(points[:, 0])], [[np.nan, np.nan]]])
    found = points[np.searchsorted(points[:, 0], times)]
    return np.where(found[:, 0] == times, found[:, 1], np.nan)
