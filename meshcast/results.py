"""What the Python API returns.

A forecast is laid out once, as an Arrow table. A caller gets it as a DataFrame, and a command writes it to
CSV or Parquet without loading pandas.
"""

# Otherwise `inspect.signature` would evaluate annotations whose names only a type checker imports.
from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from meshcast.inputs import plural
from models.context import QUANTILES
from schemas.columns import Mask, Singles, run_starts
from schemas.text import clean_label
from schemas.times import iso
from streams.errors import MeshcastError
from streams.rounds.mesh import Mesh
from streams.rounds.round import Round
from streams.series.history import COVERAGE_STEPS, Cells, features, to_cells
from streams.series.windows import Windows, WindowStatus
from topology.links import SOURCES, Links

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

TIME = pa.timestamp("ms", "UTC")


class Forecast:
    """A forecast for each router and link of the input. Rates are in bit/s, and times in UTC."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        """One round for each mesh."""
        self._rounds = rounds

    def __repr__(self) -> str:
        parts = (
            f"{plural(len(each.routers), 'router')} and {plural(len(each.links), 'link')} of {each.mesh!r},"
            f" {each.horizon.steps} steps of {each.step_s} s from {iso(each.origin_s)}"
            for each in self._rounds
        )
        return f"<Forecast: {'; '.join(parts)}>"

    @cached_property
    def routers(self) -> pd.DataFrame:
        """A row for each router and step: node_id, time, step, p10, p50, p90, p99, status and more."""
        return to_frame(self.to_arrow())

    @cached_property
    def links(self) -> pd.DataFrame:
        """A row for each link and step: source, target, time, step, p10, p50, p90, p99, basis and more."""
        return to_frame(self.to_arrow(links=True))

    @property
    def cut_off(self) -> list[str]:
        """The routers that a what-if leaves with no way to a gateway."""
        return [node_id for each in self._rounds for node_id in each.cut_off]

    def to_arrow(self, *, links: bool = False) -> pa.Table:
        """`routers`, or `links`, as an Arrow table."""
        return pa.concat_tables(map(link_table if links else router_table, self._rounds))

    def records(self, *, links: bool = False) -> Iterator[dict[str, Any]]:
        """The records that a worker would publish, with numpy arrays for their lists."""
        for each in self._rounds:
            yield from each.link_records(0) if links else each.router_records(0)

    def what_if(
        self,
        fail_links: Iterable[Sequence[str]] = (),
        fail_routers: Iterable[str] = (),
        routes: Mapping[str, str] | None = None,
    ) -> Forecast:
        """The forecast once these links and routers have failed, and these routers use these next hops."""
        pairs, routers = list(fail_links), [fail_routers] if np.isscalar(fail_routers) else fail_routers
        if any(np.isscalar(pair) or len(pair) != 2 for pair in pairs):
            raise MeshcastError("Give each link as a pair of routers, as in fail_links=[('a', 'b')].")
        pairs, failed = [(as_name(a), as_name(b)) for a, b in pairs], list(map(as_name, routers))
        moves = {
            as_name(router): as_name(hop) for router, hop in dict({} if routes is None else routes).items()
        }

        def after(each: Round) -> Round:
            return each.what_if(
                [(a, b) for a, b in pairs if self._round_of(a) is each],
                [router for router in failed if self._round_of(router) is each],
                {router: hop for router, hop in moves.items() if self._round_of(router) is each},
            )

        return Forecast(list(map(after, self._rounds)))

    def plot(self, router: str, peer: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw a router's recent traffic and its forecast, or those of its link to `peer`."""
        from meshcast.charts import draw_link, draw_router

        round, name = self._round_of(as_name(router)), as_name(router)
        return draw_router(round, name, ax) if peer is None else draw_link(round, name, as_name(peer), ax)

    def _round_of(self, name: str) -> Round:
        found = [each for each in self._rounds if name in each.routers.node_id or name in each.graph.routers]
        if not found:
            raise MeshcastError(f"The input has no router called {name!r}.")
        if len(found) > 1:
            raise MeshcastError(f"Several meshes have a router called {name!r}: forecast one at a time.")
        return found[0]


@dataclass(frozen=True, repr=False, eq=False)
class Backtest:
    """Forecasts from past origins, and how good they were."""

    scores: pd.DataFrame
    """A row for the model and for each baseline: pinball, mae, coverage, above_p99 and targets."""
    routers: pd.DataFrame
    """A row for each origin, router and step: origin, node_id, step, p10, p50, p90, p99, held and time."""
    links: pd.DataFrame
    """The same for each link, with source and target, overload_chance and alert."""

    def __repr__(self) -> str:
        return f"<Backtest of {self.routers['origin'].nunique():,} origins>\n{self.scores}"


def as_name(router: object) -> str:
    """A router as the caller's table calls it, which may be a number, by the name that it got from that."""
    return clean_label(str(int(router) if isinstance(router, float) and router.is_integer() else router))


def to_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(split_blocks=True)
    return frame


def as_times(seconds: NDArray[Any], absent: Mask | None = None) -> pa.Array:
    return pa.array(seconds.astype(np.int64) * 1000, TIME, mask=absent)


def as_text(names: Iterable[Any]) -> pa.Array:
    return pa.array(list(map(str, names)), pa.string())


def with_nulls(column: NDArray[Any] | pa.Array) -> pa.Array:
    return pa.array(column, mask=column != column) if isinstance(column, np.ndarray) else column


class StepRows:
    """Makes the columns of a table that has a row for each step of each router, or of each link."""

    def __init__(self, round: Round, count: int) -> None:
        self.round, self.rows = round, np.repeat(np.arange(count), round.horizon.steps)
        self.step = np.tile(np.arange(1, round.horizon.steps + 1, dtype=np.int32), count)
        self.time = as_times(round.origin_s + (self.step.astype(np.int64) - 1) * round.step_s)
        self.origin = as_times(np.full(len(self.rows), round.origin_s))

    def text(self, names: Iterable[Any]) -> pa.Array:
        return as_text(names).take(self.rows)

    def numbers(self, values: NDArray[Any]) -> pa.Array:
        """From [row] or [row, step], with null for NaN."""
        return with_nulls(values[self.rows] if values.ndim == 1 else values.ravel())

    def quantiles(self, values: Singles, prefix: str = "") -> dict[str, pa.Array]:
        """From [row, quantile, step]."""
        return {f"{prefix}{name}": self.numbers(values[:, at]) for at, name in enumerate(QUANTILES)}

    def provenance(self) -> dict[str, pa.Array]:
        mesh, model = (pa.repeat(text, len(self.rows)) for text in (self.round.mesh, self.round.model))
        return {"mesh": mesh, "origin": self.origin, "model": model}


def router_table(round: Round) -> pa.Table:
    routers, rows = round.routers, StepRows(round, len(round.routers))
    total, rx, tx = routers.quantiles.swapaxes(0, 1)
    return pa.table(
        {"node_id": rows.text(routers.node_id), "time": rows.time, "step": rows.step}
        | rows.quantiles(total)
        | {"status": rows.text(routers.status)}
        | rows.quantiles(rx, "rx_")
        | rows.quantiles(tx, "tx_")
        | {"next_hop": rows.text(routers.next_hop)}
        | rows.provenance()
    )


def link_table(round: Round) -> pa.Table:
    links, rows = round.links, StepRows(round, len(round.links))
    total, forward, reverse = links.quantiles.swapaxes(0, 1)
    return pa.table(
        {"source": rows.text(links.source), "target": rows.text(links.target)}
        | {"time": rows.time, "step": rows.step}
        | rows.quantiles(total)
        | {"basis": rows.text(links.basis), "capacity_bps": rows.numbers(links.capacity_bps)}
        | {"capacity_source": rows.text(links.capacity_source)}
        | rows.quantiles(links.utilisation, "utilisation_")
        | {name: rows.numbers(getattr(links, name)) for name in ("overload_probability", "overload_chance")}
        | rows.quantiles(forward, "forward_")
        | rows.quantiles(reverse, "reverse_")
        | rows.provenance()
    )


def window_frame(parts: Iterable[tuple[Mesh, Windows]]) -> pd.DataFrame:
    """There may be a hundred million rows, so names are categories.

    Windows wait as the history's small cells until the readings have been used up and freed.
    """
    import pandas as pd

    routers: list[tuple[str, str, int]] = []
    waiting: deque[tuple[NDArray[np.uint32], Cells, int]] = deque()
    for mesh, windows in parts:
        starts = run_starts(windows.owner)
        node_ids = mesh.traffic.index.node_ids(windows.owner[starts])
        routers += zip(repeat(mesh.name), node_ids, np.diff(starts, append=len(windows)))
        waiting.append((windows.number.astype(np.uint32), to_cells(windows), mesh.window_s))
    names = pd.DataFrame(routers, columns=["mesh", "node_id", "rows"]).astype({"rows": int})
    count, done = names["rows"].sum(), 0
    start_ms, status = np.empty(count, np.int64), np.empty(count, np.int8)
    numbers = np.empty((4, count), np.float32)
    while waiting:
        number, cells, window_s = waiting.popleft()
        rows, done = slice(done, done + len(cells)), done + len(cells)
        start_ms[rows], status[rows] = number * np.int64(1000 * window_s), cells["status"]
        numbers[:, rows] = *features(cells["rx"], cells["tx"]), cells["coverage"] / COVERAGE_STEPS
    node_id, mesh_name = (
        pd.Categorical(names[name]).repeat(names["rows"].to_numpy()) for name in ("node_id", "mesh")
    )
    total, rx, tx, coverage = numbers
    columns = {
        "node_id": node_id,
        "start": pd.DatetimeIndex(start_ms, dtype="datetime64[ms, UTC]", copy=False),
        "rx_bps": rx,
        "tx_bps": tx,
        "total_bps": total,
        "coverage": coverage,
        "status": pd.Categorical.from_codes(status, pd.Index([each.name.lower() for each in WindowStatus])),
        "mesh": mesh_name,
    }
    return pd.DataFrame(columns, copy=False)


def link_columns(links: Links) -> dict[str, Any]:
    """Those that a table with a row for each link starts with."""
    source, target = map(as_text, links.routers[links.ends])
    whence = as_text(SOURCES).take(links.capacity_source)
    return {"source": source, "target": target, "capacity_bps": links.capacity_bps, "capacity_source": whence}


def graph_table(mesh: str, links: Links) -> pa.Table:
    return pa.table(
        link_columns(links)
        | {name: getattr(links, name) for name in ("duplex", "is_radio", "quality")}
        | {"source_interface": as_text(links.interface[0]), "target_interface": as_text(links.interface[1])}
        | {"mesh": pa.repeat(mesh, len(links))}
    )
