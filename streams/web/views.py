"""What the JSON API says of one mesh."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.context import DAY
from schemas.columns import Ints, Mask, Names, positions
from schemas.times import iso
from streams.errors import MeshcastError
from streams.rounds.alerts import RAISE_LOAD
from streams.rounds.round import LINK_FEATURES, P50, Round
from streams.runtime.latest import Latest
from streams.runtime.status import BadRecords
from streams.series.windows import WindowStatus

View = dict[str, Any]
HISTORY_STEPS = {"hour": 288, "day": 7 * 24}
LISTED_LINKS, LISTED_REROUTES = 10, 20
STATUSES = [None if status == WindowStatus.EMPTY else status.name.lower() for status in WindowStatus]


class NotFoundError(MeshcastError):
    pass


def overview(latest: Latest) -> View:
    overloads = [each for each in latest.alerts if each.kind == "overload"]
    return {
        **latest.hour.marker(latest.revision),
        "day_revision": latest.day_revision if latest.day else None,
        "sent_at": iso(latest.sent_at_s),
        "statuses": Counter(latest.hour.routers.status.tolist()),
        "alerts": len({end for each in overloads for end in (each.node_id, each.peer)}),
        "alerts_raised": Counter(each.kind for each in latest.alerts),
        "accuracy": latest.accuracy(),
    }


def refusals(reports: Iterable[View], mesh: str | None) -> list[View]:
    """A mesh's bad records, the newest first. Any worker may have read some of them, so all are asked."""
    merged: dict[tuple[str | None, str], View] = {}
    logged = (BadRecords(**each) for report in reports for each in report["refused"] if each["mesh"] == mesh)
    for each in sorted(logged, key=lambda each: -each.last_s):
        newest = {"node_id": each.node_id, "code": each.code, "reason": each.reason, "last": iso(each.last_s)}
        entry = merged.setdefault(
            (each.node_id, each.code), {**newest, "since": newest["last"], "records": 0}
        )
        entry["since"] = min(entry["since"], iso(each.first_s))
        entry["records"] += each.records
    return list(merged.values())


@dataclass
class RoundViews:
    """The views of `shown`, which is the `actual` round or a what-if of it."""

    latest: Latest
    actual: Round
    shown: Round

    @property
    def revision(self) -> int:
        return self.latest.day_revision if self.shown.horizon == DAY else self.latest.revision

    def page(self, rows: slice, count: int) -> View:
        return {
            **self.shown.marker(self.revision),
            "next_offset": rows.stop if rows.stop < count else None,
            "cut_off": self.shown.cut_off,
        }

    def forecasts(self, rows: slice, node_id: str | None) -> View:
        count = len(self.shown.routers)
        if node_id is not None:
            row = self.row_of(node_id)
            rows, count = slice(row, row + 1), row + 1
        records = self.shown.router_records(self.revision, rows) if rows.start < count else []
        return {**self.page(rows, count), "predictions": list(records)}

    def links(self, rows: slice, only_changed: bool) -> View:
        chosen = np.arange(len(self.shown.links))
        if only_changed:
            now, before = self.shown.links, self.actual.links
            before = before[positions(before.number, now.number)]
            differs = ~np.isclose(now.quantiles, before.quantiles, equal_nan=True).all(axis=(1, 2, 3))
            differs |= ~np.isclose(now.utilisation, before.utilisation, equal_nan=True).all(axis=(1, 2))
            chosen = chosen[differs]
        records = self.shown.link_records(self.revision, chosen[rows])
        return {**self.page(rows, len(chosen)), "links": list(records)}

    def row_of(self, node_id: str) -> int:
        if (row := self.shown.routers.find(node_id)) < 0:
            raise NotFoundError(f"Mesh {self.shown.mesh!r} has no forecast for node_id {node_id!r}.")
        return row

    @property
    def lags(self) -> Ints:
        """Those of the history in a chart, the oldest first."""
        return np.arange(HISTORY_STEPS[self.shown.horizon.name], 0, -1)

    def history(self, **columns: Any) -> View:
        return {"start": iso(self.shown.origin_s - len(self.lags) * self.shown.step_s), **columns}

    def router(self, node_id: str) -> View:
        shown, latest, row = self.shown, self.latest, self.row_of(node_id)
        view, series = shown.view, shown.routers.series[row : row + 1]
        if shown.horizon == DAY:
            peaks, _ = view.history.peaks(shown.origin_s // shown.step_s, self.lags, series)
            history = self.history(total_bps=peaks[:, 0, 0].copy())
        else:
            cells = view.history.cells(view.origin - self.lags, series)[:, 0]
            status = cells["status"]
            total_bps = cells["rx"] + np.nan_to_num(cells["tx"])
            total_bps[status == WindowStatus.EMPTY] = np.nan
            history = self.history(total_bps=total_bps, status=[STATUSES[each] for each in status.tolist()])
        in_graph, scored = view.in_graph[row : row + 1], latest.hour.routers.find(node_id)
        return {
            "node_id": node_id,
            "name": at_rows(shown.graph.label, in_graph, "")[0] or None,
            "alert": any(node_id in (each.node_id, each.peer) for each in latest.alerts),
            "last_heard": iso(latest.silent[node_id].since_s) if node_id in latest.silent else None,
            "accuracy": latest.accuracy(scored, shown.horizon) if scored >= 0 else None,
            "prediction": next(shown.router_records(self.revision, slice(row, row + 1))),
            "history": history,
        }

    def link(self, one: str, other: str) -> View:
        if (row := self.shown.links.find(one, other)) < 0:
            raise NotFoundError(f"Mesh {self.shown.mesh!r} has no link between {one!r} and {other!r}.")
        past = self.shown.link_history(np.array([row]), self.lags)[:, 0].T.copy()
        return {
            "duplex": self.shown.links.duplex[row],
            "rests_on": self.shown.links.evidence[row].rests_on,
            "remedy": self.shown.links.evidence[row].remedy,
            "prediction": next(self.shown.link_records(self.revision, slice(row, row + 1))),
            "history": self.history(**{f"{name}_bps": past[at] for at, name in enumerate(LINK_FEATURES)}),
        }

    def alerts(self) -> View:
        latest = self.latest
        return {
            "raised": [each.details() for each in latest.alerts],
            "silent": [
                {"node_id": name, "since": iso(each.since_s), "behind": each.behind}
                for name, each in latest.silent.items()
            ],
            "wrong_clocks": [
                {"node_id": name, "ahead_s": by_s} for name, by_s in latest.wrong_clocks.items()
            ],
        }

    def mesh_map(self) -> View:
        """In columns. It has the actual round's links, so that a what-if is drawn in the same places."""
        shown, graph, routers, links = self.shown, self.shown.graph, self.shown.routers, self.actual.links
        # Routers that are known from the graph alone come last.
        ids = np.concatenate([routers.node_id, graph.routers[router_rows(shown, graph.routers) < 0]])
        row, in_graph = router_rows(shown, ids), graph.find(ids)
        node = np.empty(len(graph.routers), np.int64)
        node[in_graph[in_graph >= 0]] = np.flatnonzero(in_graph >= 0)
        peak_bps = routers.quantiles[:, 0, P50].max(axis=1)
        alerting = {each.node_id for each in self.latest.alerts if each.node_id and not each.peer}
        link = positions(shown.links.number, links.number)
        return {
            **overview(self.latest),
            **shown.marker(self.revision),
            **self.alerts(),
            "accuracy": self.latest.accuracy(None, shown.horizon),
            "step_s": shown.step_s,
            "cut_off": shown.cut_off,
            "nodes": {
                "id": ids.tolist(),
                "name": [name or None for name in at_rows(graph.label, in_graph, "")],
                "latitude": at_rows(graph.position[:, 0], in_graph),
                "longitude": at_rows(graph.position[:, 1], in_graph),
                "status": at_rows(routers.status.astype(object), row, None).tolist(),
                "next_hop": [name or None for name in at_rows(routers.next_hop, row, "")],
                "peak_bps": at_rows(peak_bps, row),
                "load": at_rows(peak_bps / shown.headroom.capacity_bps, row).round(3),
                "alert": is_among(ids, alerting),
                "cut_off": is_among(ids, shown.cut_off),
            },
            "links": {
                "source": node[graph.ends[0, links.number]],
                "target": node[graph.ends[1, links.number]],
                "capacity_bps": links.capacity_bps.copy(),
                "capacity_is_guess": at_rows(shown.links.is_guess, link, False),
                "peak_bps": at_rows(shown.links.quantiles[:, 0, P50].max(axis=1), link),
                "load": at_rows(shown.links.load, link),
                "load_before": None if shown is self.actual else links.load,
                "overload_chance": at_rows(shown.links.overload_chance, link),
                "alert": links_with_alerts(self.latest, self.actual) & (shown is self.actual),
                "failed": link < 0,
            },
            "reroutes": reroutes(self.latest.hour),
            "saturates_next": self.saturates_next(),
        }

    def saturates_next(self) -> list[View]:
        """Known capacities come before guessed ones, then the soonest to fill, then the fullest."""
        shown, links, load = self.shown, self.shown.links, self.shown.links.load
        is_full = links.utilisation[:, P50] >= RAISE_LOAD
        step = np.where(is_full.any(axis=1), is_full.argmax(axis=1), shown.horizon.steps)
        order = np.lexsort([-load, step, links.is_guess])
        has_alert = links_with_alerts(self.latest, shown)
        is_turned = at_rows(shown.routers.next_hop, router_rows(shown, links.target), "") == links.source
        return [
            {
                "node_id": (links.target if is_turned[row] else links.source)[row],
                "peer": (links.source if is_turned[row] else links.target)[row],
                "load": load[row],
                "overload_probability": links.overload_probability[row].max(),
                "full_in_s": step[row] * shown.step_s if is_full[row].any() else None,
                "capacity_is_guess": links.is_guess[row],
                "alert": has_alert[row],
            }
            for row in order[~np.isnan(load[order])][:LISTED_LINKS]
        ]


def reroutes(forecast: Round) -> list[View]:
    """The newest changes from one next hop to another, as far back as the forecast looks ahead."""
    log, names = forecast.graph.route_log, forecast.graph.routers
    since_ms = 1000 * (forecast.origin_s - forecast.horizon.steps * forecast.step_s)
    before, after = log[:-1], log[1:]
    moves = (after.router == before.router) & (after.next_hop >= 0) & (before.next_hop >= 0)
    rows = np.flatnonzero(moves & (after.time_ms >= since_ms))
    return [
        {
            "node_id": names[after.router[row]],
            "time": iso(int(after.time_ms[row]) // 1000),
            "next_hop": names[after.next_hop[row]],
            "previous": names[before.next_hop[row]],
        }
        for row in rows[np.argsort(-after.time_ms[rows], kind="stable")][:LISTED_REROUTES]
    ]


def router_rows(forecast: Round, names: Names) -> Ints:
    """The row of each name in the round's routers, or -1."""
    at = forecast.routers.node_id.searchsorted(names)
    return np.where((np.append(forecast.routers.node_id, "")[at] == names) & (names != ""), at, -1)


def at_rows(column: NDArray[Any], rows: Ints, missing: Any = np.nan) -> NDArray[Any]:
    """A column's values at these rows, where row -1 is `missing`."""
    found: NDArray[Any] = np.append(column, np.array([missing], column.dtype))[rows]
    return found


def is_among(names: Names, wanted: Iterable[str]) -> list[bool]:
    return list(map(set(wanted).__contains__, names))


def links_with_alerts(latest: Latest, forecast: Round) -> Mask:
    rows = [forecast.links.find(each.node_id or "", each.peer) for each in latest.alerts if each.peer]
    return np.isin(np.arange(len(forecast.links)), rows)
