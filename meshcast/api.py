"""The Python API, on which the commands are built. docs/python.md is its manual.

Any number of inputs come first. Each is a path, or a pandas or Arrow table: long, with a record's columns,
or wide, with a time index and a column of bit/s for each router.

Torch and pandas are imported late, so that a mistake in the input is reported before they have loaded.
"""

# Otherwise `inspect.signature` would evaluate annotations whose names only a type checker imports.
from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import pyarrow as pa

from meshcast.inputs import NO_LINKS, NO_WINDOWS, Input, ReadOptions, Recording, read_graphs, warn
from meshcast.planning import Plan, plan_mesh
from meshcast.results import Backtest, Forecast, graph_table, to_frame, window_frame
from models.context import DAY, HORIZONS, Forecaster, Horizon
from schemas.times import EARLIEST_MS, LATEST_MS, iso, to_ms
from streams.errors import MeshcastError
from streams.ingest.tables.dates import zone_of
from streams.rounds.round import forecast_round
from streams.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

    from meshcast.learning.backtest import Backtester
    from meshcast.learning.origins import Origins

FilePath = str | os.PathLike[str]
Time = str | int | float | datetime
HorizonName = Literal["hour", "day"]


def forecast(
    *inputs: Input,
    origin: Time | None = None,
    horizon: HorizonName = "hour",
    model: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Forecast:
    """Forecast each router and link.

    origin:  when the forecast starts; by default the end of the input
    horizon: "hour" for the next 12 windows, or "day" for the busiest window of each of the next 24 hours
    model:   a model file; by default MESHCAST_MODEL, or else the bundled model
    """
    ahead = horizon_named(horizon)
    recording = Recording.read(inputs, **options).suited_to(ahead)
    window_s, step_s = recording.settings.window_s, ahead.step_s or recording.settings.window_s
    origin_s = None if origin is None else start_of_step(origin, step_s, zone_of(options.get("timezone")))
    spans = [(mesh, span) for mesh in recording.meshes(origin_s).values() if (span := mesh.span_s())]
    starts = [(mesh, origin_s or end_s - end_s % step_s) for mesh, (_, end_s) in spans]
    starts = [(mesh, start_s) for mesh, start_s in starts if len(mesh.routers(start_s // window_s))]
    if not starts and origin_s:
        raise MeshcastError(
            f"The input has no traffic in the two weeks before {origin}: choose another origin."
        )
    if not starts:
        raise MeshcastError("The day ahead needs traffic from before a whole hour." if spans else NO_WINDOWS)
    forecaster = load_model(model, recording.settings)
    return Forecast([forecast_round(mesh, start_s, forecaster, ahead) for mesh, start_s in starts])


def windows(*inputs: Input, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """What each router carried in each window, once its counters have been repaired and its ports summed."""
    return window_frame(Recording.read(inputs, **options).windows())


def graph(*inputs: Input, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """The links that are up at the end of the input, with their capacities."""
    meshes = read_graphs(inputs, **options)
    return to_frame(pa.concat_tables([graph_table(mesh.name, mesh.links.snapshot()) for mesh in meshes]))


def backtest(
    *inputs: Input,
    origins: Origins = None,
    horizon: HorizonName = "hour",
    model: FilePath | None = None,
    **options: Unpack[ReadOptions],
) -> Backtest:
    """Forecast past origins from what was known at each, and score the forecasts against what followed.

    origins: times, or a CSV file with a column `origin`; by default, spread over the input's newest fifth
    mesh:    which one to test, if the input holds several
    """
    import pandas as pd

    tester = backtester(inputs, origins, horizon, model, **options)
    routers, links = (to_frame(pa.concat_tables(each)) for each in zip(*tester.run(), strict=True))
    scores = tester.scores()
    return Backtest(pd.DataFrame(scores.values(), pd.Index(scores, name="forecaster")), routers, links)


def backtester(
    inputs: Sequence[Input], origins: Origins, horizon: str, model: FilePath | None, **options: Any
) -> Backtester:
    """A backtest that has not run yet. The command writes each origin's rows as they come."""
    from meshcast.learning.backtest import Backtester
    from meshcast.learning.dataset import Dataset

    ahead = horizon_named(horizon)
    dataset = Dataset.read(inputs, horizon=ahead, **options)
    forecaster = load_model(model, Settings.from_environment())
    return Backtester(dataset, origins, forecaster, ahead, zone_of(options.get("timezone")))


def plan(*inputs: Input, model: FilePath | None = None, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Which links to upgrade: a row for each, the fullest first. docs/planning.md explains the columns."""
    return to_frame(pa.concat_tables([each.table for each in plans(inputs, model, **options)]))


def plans(inputs: Sequence[Input], model: FilePath | None, **options: Any) -> list[Plan]:
    """Each mesh's, with the names of the routers that its failures cut off."""
    recording = Recording.read(inputs, **options).suited_to(DAY)
    spans = [(mesh, span) for mesh in recording.meshes().values() if (span := mesh.span_s())]
    linked = [(mesh, span) for mesh, span in spans if len(mesh.links.snapshot())]
    if not linked:
        raise MeshcastError(NO_LINKS if spans else NO_WINDOWS)
    forecaster = load_model(model, recording.settings)
    return [plan_mesh(mesh, *span, forecaster) for mesh, span in linked]


def load_model(path: FilePath | None, settings: Settings) -> Forecaster:
    from models.forecaster import load_forecaster

    return load_forecaster(Path(path) if path else settings.model, settings.device)


def horizon_named(name: str) -> Horizon:
    if name not in HORIZONS:
        raise MeshcastError(f"horizon cannot be {name!r}: choose {' or '.join(map(repr, HORIZONS))}.")
    return HORIZONS[name]


def start_of_step(origin: Time, step_s: int, zone: tzinfo) -> int:
    try:
        origin_ms = to_ms(origin if isinstance(origin, datetime) else str(origin), zone)
    except ValueError:
        origin_ms = 0
    if not EARLIEST_MS <= origin_ms < LATEST_MS:
        raise MeshcastError(f"The origin cannot be {origin!r}: give a time such as 2026-03-01T12:00:00Z.")
    origin_s = origin_ms // 1000 // step_s * step_s
    if origin_s * 1000 != origin_ms:
        warn(f"Forecasting from {iso(origin_s)}, the start of the step that holds the origin.")
    return origin_s
