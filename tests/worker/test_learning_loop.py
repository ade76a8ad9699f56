"""Export, train, swap."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from models import store
from models.forecaster import load_forecaster
from schemas.times import iso
from streams.errors import MeshcastError
from streams.runtime.kafka.export import Windows
from tests.rounds.rig import M, Rig, Scaled, channel
from tests.series.driver import T0, WINDOW_S, rate

HISTORY = 240
GAP = 100


def traffic(windows):
    return [
        rate(WINDOW_S * window, size * (3 + window % 7), node_id)
        for window in windows
        for node_id, size in (("a", M), ("b", 4 * M))
        if (node_id, window) != ("a", GAP)
    ]


def test_worker_takes_up_a_model_trained_on_its_export_and_refuses_a_broken_one(pipeline, tmp_path):
    model, data = tmp_path / "model.safetensors", tmp_path / "data"
    store.save(store.load(), model)
    pipeline.create_topics()
    worker = pipeline.start_worker(model=model, grace_s=1)
    origins = [HISTORY]
    pipeline.send_records([channel("a", "b", 50 * M), *traffic(range(HISTORY + 1))])
    bundled = pipeline.wait_for_round(iso(T0 + WINDOW_S * HISTORY))["model"]

    def next_round():
        origins.append(origins[-1] + 1)
        pipeline.send_records(traffic(origins[-1:]))
        return pipeline.wait_for_round(iso(T0 + WINDOW_S * origins[-1]))

    def problem():
        return json.loads(worker.get("/api/status"))["workers"][0]["model_problem"]

    assert (done := pipeline.run("export", "--out", data)).returncode == 0, done.stderr
    exported = pd.read_parquet(data / "traffic.parquet").dropna().sort_values(["timestamp", "node_id"])
    assert exported["rx_bps"].tolist()[: 2 * HISTORY - 1] == [r["rx_bps"] for r in traffic(range(HISTORY))]
    assert pd.read_csv(data / "links.csv")["capacity_bps"].tolist() == [50 * M]
    assert "already holds" in pipeline.run("export", "--out", data).stderr

    os.truncate(model, model.stat().st_size // 2)
    assert "damaged" in pipeline.wait_for(problem)
    assert next_round()["model"] == bundled

    # From scratch, since fine-tuning would rightly keep the bundled model after so little.
    done = pipeline.run("train", data, "--out", model, "--arch", "fnn", "--minutes", 0.2)
    assert done.returncode == 0, done.stderr
    pipeline.wait_for(lambda: problem() is None)
    assert next_round()["model"] == load_forecaster(model, "cpu").name != bundled
    assert not any("fallback" in marker for marker in pipeline.read("rounds"))
    assert "meshcast_model_swaps_total 1.0" in worker.get("/metrics")


class Raising(Scaled):
    def forecast(self, context):
        raise MemoryError


@pytest.mark.parametrize("candidate", [Raising(), Scaled(np.nan), Scaled(100), Scaled(0)])
def test_model_that_loads_but_cannot_forecast_is_refused_without_costing_the_round(candidate):
    rig = Rig(model=Scaled(name="old"))
    rig.models.candidate = candidate
    found = rig.round(a=10 * M)["a"]
    assert (found["model"], found["total"]["p50"][0]) == ("old", 10 * M)
    assert (rig.status.model_refusals, rig.status.model_swaps) == (1, 0)
    assert "kept old" in rig.status.model_problem


def exported(*values, mesh=None, since_s=0):
    windows = Windows(mesh, since_s * 1000)
    for value in values:
        windows.add(value)
    return windows.table().to_pandas(), windows.skipped


def window(number, total_bps, revision=1, **more):
    fields = {"schema": 1, "mesh": "default", "node_id": "a", "start": iso(T0 + WINDOW_S * number)}
    fields |= {"window_s": WINDOW_S, "total_bps": total_bps, "status": "observed", "revision": revision}
    return json.dumps(fields | more).encode()


def test_export_keeps_the_highest_revision_and_only_what_was_measured():
    corrected = window(0, 2.0, revision=5), window(0, 1.0, revision=4)
    table, _ = exported(*corrected, window(1, 3.0), window(1, 4.0, 2, status="partial"), window(2, 0.0))
    np.testing.assert_equal(table["traffic"].to_numpy(), [2, np.nan, 0])


def test_export_passes_over_foreign_messages():
    table, skipped = exported(window(0, 1.0), b"\xff", b"{}", window(1, 2.0))
    assert (table["traffic"].tolist(), skipped) == ([1, 2], 2)


def test_export_chooses_by_mesh_and_time():
    values = window(0, 1.0), window(0, 2.0, mesh="north"), window(1, 3.0, mesh="north")
    assert exported(*values)[0]["mesh"].tolist() == ["default", "north", "north"]
    assert exported(*values, mesh="north", since_s=T0 + 1)[0]["traffic"].tolist() == [3]
    with pytest.raises(MeshcastError, match="No window"):
        exported(*values, mesh="south")
