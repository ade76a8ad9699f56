"""One what-if, and every single failure, in a mesh with two weeks of history for each of three interfaces."""

import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from benchmarks.report import Row, at_most, require
from benchmarks.rig import SEED, START_S, WINDOW_S, Rig
from benchmarks.town import INTERFACES, PATTERN_WINDOWS, Town
from meshcast.api import load_model
from meshcast.inputs import Recording
from meshcast.planning import loads, percentile, plan_mesh, rebuilt, try_failures
from meshcast.results import Forecast
from streams.ingest.dataset import traffic_table
from streams.rounds.round import forecast_round
from streams.rounds.view import MeshView

ROUTERS, QUESTIONS = 1_000, 25


def measure(rig: Rig) -> Iterator[Row]:
    town, first_s = Town(max(rig.sized(ROUTERS), 40)), START_S - PATTERN_WINDOWS * WINDOW_S
    rates, tables = town.rates(first_s // WINDOW_S + np.arange(PATTERN_WINDOWS)), []
    for name, each in zip(INTERFACES, rates, strict=True):
        table = traffic_table(first_s, WINDOW_S, town.node_ids, rx_bps=each[..., 0], tx_bps=each[..., 1])
        tables.append(table.append_column("interface", pa.repeat(name, len(table))))
    for kind, messages in {
        "channel": town.channels(first_s - 60),
        "route": town.routes(first_s - 60),
    }.items():
        lines = (b'{"kind":"%s",%s\n' % (kind.encode(), value[1:]) for *_, value in messages)
        (rig.folder / kind).write_bytes(b"".join(lines))
    recording = Recording.read([*tables, rig.folder / "channel", rig.folder / "route"])
    (mesh,), model = recording.meshes().values(), load_model(None, recording.settings)
    torch.set_num_threads(1)

    forecast, spent_s = Forecast([forecast_round(mesh, START_S, model)]), []
    for router in np.random.default_rng(SEED).choice(np.flatnonzero(town.next_hop >= 0), QUESTIONS):
        began_s = time.process_time()
        after = forecast.what_if([(town.node_ids[router], town.node_ids[town.next_hop[router]])]).links
        spent_s.append(time.process_time() - began_s)
        require(len(after) == 12 * (town.links - 1), "A what-if did not take one link down.")
    size, median_ms = f"{len(town.node_ids):,} routers and {town.links:,} links", 1000 * np.median(spent_s)
    shown = f"**{median_ms:.0f} ms**; worst {1000 * max(spent_s):.0f} ms"
    yield Row(f"One what-if, {size}", shown, "", "50 ms", "500 ms", at_most(median_ms, 50, 500), leads=True)

    began_s, lags = time.process_time(), np.arange(1, PATTERN_WINDOWS + 1)
    view = MeshView(mesh, START_S)
    usual = percentile(loads(view, rebuilt(view.flows), lags, np.arange(town.links))[1])
    worst, _, cuts = try_failures(view, lags, usual)
    every_s = time.process_time() - began_s
    cut_off = {name for cut in cuts if len(cut.routers) == 2 for name in cut.cut_off}
    leaves = np.flatnonzero((np.bincount(town.mesh.links.pairs.ravel()) == 1) & (town.next_hop >= 0))
    require(
        (worst > usual).any() and cut_off >= {town.node_ids[each] for each in leaves},
        "The failures' effects are wrong.",
    )
    meets = at_most(every_s, 10, 60)
    yield Row(
        "Every single failure of a link or router there",
        f"**{every_s:.1f} s**",
        "",
        "10 s",
        "60 s",
        meets,
        leads=True,
    )

    began_s = time.process_time()
    plan_mesh(mesh, first_s, START_S, model)
    yield Row(f"All of `plan` for {size}, once the input is read", f"{time.process_time() - began_s:.1f} s")
