"""Forecasts at past origins, from the very input that the worker's model would have had."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from meshcast.learning.spans import Rows, newest
from models.context import HORIZON_STEPS, QUANTILES, Forecaster
from models.metrics import Floats, router_sums
from models.naive import PRIOR_FACTORS
from models.panel import Panel
from streams.rounds.mesh import Mesh

SCHEMA = pa.schema(
    [
        ("origin", pa.timestamp("ms", "UTC")),
        ("node_id", pa.string()),
        ("step", pa.int32()),
        *((name, pa.float32()) for name in QUANTILES),
        ("held", pa.bool_()),
    ],
    {"meshcast.backtest": "1"},
)


class Forecast(NamedTuple):
    """Total traffic [time, node, quantile], over all of a panel's routers; NaN for those not yet seen.

    `held` [node] marks those silent for longer than the forecaster looks back. They get their last value.
    """

    quantiles: Floats
    held: NDArray[np.bool_]


class Round(NamedTuple):
    """`actual` is [time, node] and `last` [node], as `router_sums` takes them."""

    origin_s: int
    forecasts: dict[str, Forecast]
    actual: Floats
    last: Floats

    def sums(self, name: str) -> Floats:
        return router_sums(self.forecasts[name].quantiles, self.actual, self.last)


def backtest(
    mesh: Mesh, panel: Panel, origins_s: Sequence[int], forecasters: Sequence[Forecaster]
) -> Iterator[Round]:
    """`origins_s` rise. `panel` is the whole of `mesh`, and gives only targets and last values."""
    columns = {node_id: column for column, node_id in enumerate(panel.node_ids)}
    last, seen = np.full(len(columns), np.nan, np.float32), 0
    for origin_s in origins_s:
        row = (origin_s - panel.start_s) // panel.window_s
        last, seen = newest(np.concatenate([last[None], panel.values[seen:row, :, 0]])), row
        context = mesh.context(origin_s)
        present = np.array([columns[node_id] for node_id in context.node_ids], np.int64)
        forecasts = {
            each.name: _complete(each.forecast(context)[:, :, 0], present, last) for each in forecasters
        }
        yield Round(origin_s, forecasts, panel.rows(row + np.arange(HORIZON_STEPS))[0][..., 0], last)


def _complete(total: Floats, present: Rows, last: Floats) -> Forecast:
    quantiles = np.full((HORIZON_STEPS, len(last), len(QUANTILES)), np.nan, np.float32)
    quantiles[:, present] = total
    held = ~np.isfinite(quantiles.sum((0, 2), np.float64))
    quantiles[:, held] = last[held, None] * PRIOR_FACTORS
    return Forecast(quantiles, held)


def as_table(origin_s: int, node_ids: pa.Array, forecast: Forecast) -> pa.Table:
    """A row for each step of each router that was seen before the origin."""
    nodes, steps = np.nonzero(np.isfinite(forecast.quantiles[..., 0].T))
    columns = [np.full(len(nodes), origin_s * 1000), node_ids.take(nodes), steps + 1]
    return pa.table([*columns, *forecast.quantiles[steps, nodes].T, forecast.held[nodes]], schema=SCHEMA)


@contextmanager
def parquet_writer(path: Path) -> Iterator[pq.ParquetWriter]:
    """The file appears only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with pq.ParquetWriter(partial, SCHEMA) as writer:
            yield writer
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
