import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support.shared import SHARED, needs_shared

QUANTILES = ["p10", "p50", "p90", "p99"]


@pytest.fixture
def backtest(meshcast, make_dataset, time_of, tmp_path):
    def run(total, rows):
        origins, out = tmp_path / "origins.csv", tmp_path / "forecasts.parquet"
        origins.write_text("\n".join(["origin", *(str(time_of(row)) for row in rows)]))
        status, _, error = meshcast("backtest", make_dataset(total), "--origins", origins, "--out", out)
        assert status == 0, error
        return pd.read_parquet(out)

    return run


def test_each_origin_router_and_step_gets_one_row(backtest, traffic, time_of):
    rows = backtest(traffic, [500, 400, 500, len(traffic)])
    assert list(rows)[:6] == ["origin", "node_id", "step", "p10", "p50", "p90"]
    assert len(rows) == len(rows.drop_duplicates(["origin", "node_id", "step"])) == 3 * 4 * 12
    first = rows[(rows.origin == pd.Timestamp(time_of(400), unit="s", tz="UTC")) & (rows.step == 1)]
    np.testing.assert_allclose(first.p50, traffic[400], rtol=0.2)


def test_data_from_the_origin_on_cannot_change_a_forecast(backtest, traffic):
    # A gap that straddles the origin could be interpolated from its far end.
    traffic[398:401, 0] = np.nan
    # A router that joins later is a neighbour in the graph.
    traffic[:400, 2] = np.nan
    before = backtest(traffic, [400])
    traffic[400:] *= 50
    pd.testing.assert_frame_equal(backtest(traffic, [400]), before)
    pd.testing.assert_frame_equal(backtest(traffic[:401], [400]), before)
    traffic[399] *= 2
    assert not backtest(traffic, [400]).equals(before)


def test_router_is_forecast_after_a_gap_of_weeks_but_not_before_it_appears(backtest, traffic):
    weeks = np.tile(traffic, (5, 1))
    weeks[100:2800, 0] = weeks[:2800, 1] = np.nan
    rows = backtest(weeks, [2800])
    assert set(rows.node_id) == {"a", "c", "d"}
    assert np.isfinite(rows[QUANTILES]).all(axis=None)
    assert (rows.held == (rows.node_id == "a")).all()
    assert (rows[rows.held].p50 == weeks[99, 0]).all()


def test_without_options_it_prints_scores_beside_the_baselines(meshcast, make_dataset, traffic):
    status, output, _ = meshcast("backtest", make_dataset(traffic[:200]))
    rows = {cells[1].strip(): cells[2:] for line in output.splitlines() if len(cells := line.split("|")) > 1}
    assert status == 0
    assert float(rows["last-value"][1]) == 1
    assert float(rows["same-time-yesterday"][1]) < 0.5
    assert any(name.startswith("meshhstgt") for name in rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lists no origins"),
        ("when,why\n2024-01-02,x", "lists no origins"),
        ("origin\nsoon", "not a time"),
        ("origin\n2023-01-02T00:00:00Z", "outside the data set"),
        ("\ufeffnote, Origin\nx, 2024-01-02T00:01:00Z", "inside a window"),
    ],
)
def test_bad_origins_get_their_cause(content, cause, meshcast, make_dataset, traffic, tmp_path):
    (origins := tmp_path / "origins.csv").write_text(content, encoding="utf-8")
    status, _, error = meshcast("backtest", make_dataset(traffic), "--origins", origins)
    assert status == 1
    assert cause in error


def test_too_short_a_data_set_is_named_as_such(meshcast, make_dataset, traffic):
    assert "too few" in meshcast("backtest", make_dataset(traffic[:5]))[2]


@needs_shared
def test_scores_agree_with_an_independent_scorer_and_beat_lightgbm(meshcast, tmp_path):
    milan, out = SHARED / "data" / "milan", tmp_path / "milan.parquet"
    _, output, _ = meshcast("backtest", milan, "--origins", milan / "origins.csv", "--out", out)
    _, _, pinball, mae, *_ = next(line for line in output.splitlines() if "meshhstgt" in line).split("|")
    theirs = subprocess.check_output([sys.executable, SHARED / "tools" / "score.py", milan, out], text=True)
    expected = next(line for line in theirs.splitlines() if "THIS" in line).split()[2:4]
    assert [float(mae), float(pinball)] == pytest.approx(list(map(float, expected)), abs=2e-4)
    assert float(pinball) < json.loads((milan / "peers.json").read_text())["lightgbm"]["pinball"]
