"""Export, train, swap."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from models import store
from models.forecaster import load_forecaster
from schemas.times import iso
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
