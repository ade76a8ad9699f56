"""What the JSON API says of one mesh."""

from collections import Counter
from typing import Any

import numpy as np

from schemas.times import iso
from streams.rounds.accuracy import summary
from streams.rounds.alerts import RAISE_LOAD
from streams.rounds.mesh import Mesh
from streams.rounds.outlook import P50, Outlook
from streams.runtime.status import Latest
from streams.series.history import PAGE_WINDOWS
from streams.series.windows import Status

View = dict[str, Any]
HISTORY_WINDOWS = 288
LISTED = 10
STATUSES = [None if status == Status.EMPTY else status.name.lower() for status in Status]


def overview(latest: Latest) -> View:
    forecast = latest.outlook.forecast
    return {
        **forecast.marker(latest.revision),
        "sent_at": iso(latest.sent_at_s),
        "statuses": Counter(forecast.statuses),
        "alerts": len(latest.alerts),
        "accuracy": summary(latest.tallies.sum(axis=1)),
    }


def forecasts(latest: Latest, first: int, count: int) -> View:
    forecast, end = latest.outlook.forecast, first + count
    first = min(first, len(forecast.node_ids))
    return {
        **forecast.marker(latest.revision),
        "next_offset": end if end < len(forecast.node_ids) else None,
        "predictions": list(latest.outlook.predictions(latest.revision, slice(first, end))),
    }


def mesh_map(latest: Latest, mesh: Mesh) -> View:
    """In columns. Routers that are known from the graph alone come last, and have only a name and a place."""
    outlook, links = latest.outlook, latest.outlook.links
    reports = [mesh.graph.of(name) for name in links.names]
    places = np.array([each.value("position") or (np.nan, np.nan) for each in reports]).reshape(-1, 2)
    peak_bps = outlook.forecast.quantiles[:, 0, P50].max(axis=1)
    link_bps = np.full(len(links.capacity_bps), np.nan)
    np.fmax.at(link_bps, outlook.ends.link, outlook.ends.share * peak_bps[outlook.ends.node])
    return {
        **overview(latest),
        "nodes": {
            "id": links.names,
            "name": [each.value("name") for each in reports],
            "latitude": places[:, 0].copy(),
            "longitude": places[:, 1].copy(),
            "status": outlook.forecast.statuses,
            "peak_bps": peak_bps,
            "load": (peak_bps / outlook.capacity_bps).round(3),
        },
        "links": {
            "source": links.ends[0].copy(),
            "target": links.ends[1].copy(),
            "load": (link_bps / links.capacity_bps).round(3),
        },
        "saturates_next": saturates_next(outlook, latest.alerts),
    }


def saturates_next(outlook: Outlook, alerts: frozenset[str]) -> list[View]:
    """One entry a link: known capacities before guessed ones, then the soonest to fill, then the fullest."""
    forecast, load, trusted = outlook.forecast, outlook.load, outlook.is_trusted
    peak, is_full = load.max(axis=1), load >= RAISE_LOAD
    step = np.where(is_full.any(axis=1), is_full.argmax(axis=1), load.shape[1])
    # Of a link's two ends, the one that sends over it has the forecast that says most about it.
    is_far_end = outlook.links.uplink[: len(peak)] != outlook.bottleneck
    order = np.lexsort([-peak, step, ~trusted])
    order = order[~np.isnan(peak[order])]
    senders_first = np.argsort(is_far_end[order], kind="stable")
    firsts = np.sort(senders_first[np.unique(outlook.bottleneck[order[senders_first]], return_index=True)[1]])
    return [
        {
            "node_id": forecast.node_ids[node],
            "peer": outlook.peer(node),
            "load": peak[node],
            "overload_probability": outlook.overload[node].max(),
            "full_in_s": int(step[node]) * forecast.window_s if is_full[node].any() else None,
            "capacity_is_guess": not trusted[node],
            "alert": forecast.node_ids[node] in alerts,
        }
        for node in order[firsts[:LISTED]].tolist()
    ]


def router(latest: Latest, mesh: Mesh, node: int) -> View:
    outlook, forecast = latest.outlook, latest.outlook.forecast
    node_id, origin = forecast.node_ids[node], forecast.origin_s // forecast.window_s
    # Windows that closed after the origin show how the forecast is faring.
    numbers = np.arange(origin - HISTORY_WINDOWS, origin + PAGE_WINDOWS)
    cells = mesh.traffic.history.cells(numbers, outlook.routers[node : node + 1])[:, 0]
    status = cells["state"] & 3
    return {
        "node_id": node_id,
        "name": mesh.graph.of(node_id).value("name"),
        "alert": node_id in latest.alerts,
        "accuracy": summary(latest.tallies[:, node]),
        "prediction": next(outlook.predictions(latest.revision, slice(node, node + 1))),
        "history": {
            "start": iso(int(numbers[0]) * forecast.window_s),
            "total_bps": np.where(status == Status.EMPTY, np.nan, cells["rx"] + np.nan_to_num(cells["tx"])),
            "status": [STATUSES[each] for each in status.tolist()],
        },
    }
