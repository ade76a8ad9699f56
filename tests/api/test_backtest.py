import numpy as np
import pandas as pd
import pytest

import meshcast
from tests.api.meshes import M, by_pair, steady, topology, totals

QUANTILES = ["p10", "p50", "p90", "p99"]


def test_an_origin_sees_only_the_links_and_routes_that_were_reported_by_then():
    own, chain, star = steady(96, gw=1, a=10, b=15), {"a": "gw", "b": "a"}, {"a": "gw", "b": "gw"}
    early, change, late = own.index[[40, 48, 50]]
    traffic = pd.concat([totals(own[:48], chain), totals(own[48:], star)])
    first = topology({("gw", "a"): 100, ("a", "b"): 50}, chain)
    later = topology({("gw", "a"): 100, ("a", "b"): 50, ("b", "gw"): 14}, star, at=change)
    result = meshcast.backtest(traffic, first, later, origins=[late, early])
    before, after = (result.links[result.links.origin == origin] for origin in (early, late))
    assert by_pair(before, "p50", M) == pytest.approx({"a-gw": 25, "a-b": 15}, rel=0.05)
    assert by_pair(after, "p50", M) == pytest.approx({"a-gw": 10, "a-b": 0, "b-gw": 15}, rel=0.05)
    assert by_pair(after, "alert") == {"a-gw": False, "a-b": False, "b-gw": True}
    unaware = meshcast.backtest(traffic, first, origins=[early]).routers
    pd.testing.assert_frame_equal(result.routers[: len(unaware)], unaware)


def test_a_backtest_equals_the_forecast_from_each_origin(wide):
    links = topology({("gw", "roof-1"): 10, ("roof-1", "roof-2"): 5}, {"roof-1": "gw", "roof-2": "roof-1"})
    for horizon in ("hour", "day"):
        tested = meshcast.backtest(wide, links, origins=wide.index[[300, 480]], horizon=horizon)
        direct = meshcast.forecast(wide, links, origin=wide.index[480], horizon=horizon)
        for rows, expected in ((tested.routers, direct.routers), (tested.links, direct.links)):
            rows = rows[rows.origin == wide.index[480]].reset_index(drop=True)
            pd.testing.assert_frame_equal(rows[["time", *QUANTILES]], expected[["time", *QUANTILES]])


def test_the_day_ahead_is_scored_on_each_hour_s_busiest_window(wide):
    result = meshcast.backtest(wide[["gw"]], origins=[wide.index[288]], horizon="day")
    peaks = wide.gw.resample("h").max().to_numpy()
    mae = np.abs(result.routers.p50 - peaks[24:]).mean() / np.abs(peaks[23] - peaks[24:]).mean()
    assert result.routers.step.tolist() == list(range(1, 25))
    assert result.scores.mae.iloc[0] == pytest.approx(mae, rel=1e-4)
    assert result.scores.targets.tolist() == [24] * 3


def test_the_command_takes_any_inputs_and_writes_the_links(long, command, tmp_path):
    links = topology({("gw", "roof-1"): 10}, {"roof-1": "gw"})
    long.to_csv(tmp_path / "traffic.csv", index=False)
    links.to_json(tmp_path / "links.jsonl", orient="records", lines=True, date_format="iso")
    (tmp_path / "origins.csv").write_text("origin\n2024-01-02T00:00:00Z\n")
    files = [tmp_path / name for name in ("traffic.csv", "links.jsonl")]
    assert (
        command("backtest", *files, "--origins", tmp_path / "origins.csv", "--links-out", tmp_path / "out")[0]
        == 0
    )
    written = pd.read_parquet(tmp_path / "out")
    assert list(written)[:10] == [
        "origin",
        "source",
        "target",
        "step",
        *QUANTILES,
        "overload_chance",
        "alert",
    ]
    pd.testing.assert_frame_equal(written, meshcast.backtest(long, links, origins="2024-01-02").links)
