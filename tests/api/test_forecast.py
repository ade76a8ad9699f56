import csv
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import meshcast
from tests.api.meshes import START, M, by_pair, steady, topology, totals
from tests.support.pipeline import ROOT

QUANTILES = ["p10", "p50", "p90", "p99"]
NEXT_HOPS = {"a": "gw", "b": "a", "c": "b"}
LINKS = topology({("gw", "a"): 100, ("a", "b"): 50, ("b", "c"): 20, ("b", "gw"): 25}, NEXT_HOPS)
TRAFFIC = totals(steady(72, gw=1, a=10, b=15, c=5), NEXT_HOPS)
SHAPES = {
    "wide": lambda wide, long: wide,
    "wide, with naive times": lambda wide, long: wide.tz_localize(None),
    "wide, in another zone": lambda wide, long: wide.tz_convert("Asia/Kolkata"),
    "wide, with times as text": lambda wide, long: wide.set_axis(wide.index.astype(str)),
    "wide, with periods": lambda wide, long: wide.tz_localize(None).to_period(),
    "wide, with a time column": lambda wide, long: wide.rename_axis("Time").reset_index(),
    "wide Arrow": lambda wide, long: pa.Table.from_pandas(wide),
    "long": lambda wide, long: long,
    "long, shuffled": lambda wide, long: long.sample(frac=1, random_state=0),
    "long, with categories": lambda wide, long: long.astype({"node_id": "category", "bps": "Int64"}),
    "long, with a time index": lambda wide, long: long.set_index("timestamp").rename_axis(None),
    "stacked": lambda wide, long: long.set_index(["timestamp", "node_id"])["bps"],
    "long Arrow": lambda wide, long: pa.Table.from_pandas(long),
}


def numbers_of(records, feature="total"):
    """As a table's rows are: for each record, a row for each step."""
    return np.concatenate([np.transpose([each[feature][name] for name in QUANTILES]) for each in records])


@pytest.fixture
def files(tmp_path):
    TRAFFIC.to_parquet(tmp_path / "traffic.parquet")
    LINKS.to_json(tmp_path / "links.jsonl", orient="records", lines=True, date_format="iso")
    return tmp_path / "traffic.parquet", tmp_path / "links.jsonl"


def test_a_table_of_any_shape_gives_the_command_s_numbers(wide, long, printed, tmp_path):
    long.to_csv(tmp_path / "traffic.csv", index=False)
    expected = numbers_of(printed("forecast", tmp_path / "traffic.csv"))
    for shape, make in SHAPES.items():
        routers = meshcast.forecast(make(wide, long)).routers
        np.testing.assert_allclose(routers[QUANTILES], expected, rtol=1e-6, err_msg=shape)
        assert routers.time[0] == START + pd.Timedelta("2D"), shape


def test_each_step_has_its_time_and_follows_the_wave(wide):
    routers = meshcast.forecast(wide, origin=wide.index[500]).routers
    assert list(routers)[:8] == ["node_id", "time", "step", *QUANTILES, "status"]
    medians = routers.pivot(index="time", columns="node_id", values="p50")
    assert medians.index.tolist() == wide.index[500:512].tolist()
    np.testing.assert_allclose(medians, wide[500:512], rtol=0.25)


def test_the_day_ahead_starts_at_a_whole_hour(wide):
    routers = meshcast.forecast(wide[:-3], horizon="day").routers
    assert routers.time[:24].tolist() == pd.date_range("2024-01-02T23:00Z", periods=24, freq="h").tolist()
    assert (routers.p50 > 0).all()


@pytest.mark.parametrize("minutes", [10, 60])
def test_coarse_rows_get_advice_for_the_hour_and_fitting_windows_for_the_day(wide, minutes):
    coarse = wide.resample(f"{minutes}min").mean()
    with pytest.warns(meshcast.MeshcastWarning, match=f"or window_s, to {60 * minutes}"):
        meshcast.forecast(coarse)
    with pytest.warns(meshcast.MeshcastWarning, match=f"windows of {60 * minutes} s are used"):
        day = meshcast.forecast(coarse, horizon="day").routers
    pd.testing.assert_frame_equal(
        day, meshcast.forecast(coarse, horizon="day", window_s=60 * minutes).routers
    )
    assert (day.p50 > 0).all()


def test_any_name_is_a_router_in_a_wide_table_and_a_gap_is_no_refusal(wide):
    names = ["host", "date", "10.0.0.1:9100"]
    wide.iloc[100:200, 0] = np.nan
    windows = meshcast.windows(wide.set_axis(names, axis=1))
    assert windows.groupby("node_id", observed=True).size().to_dict() == {
        "host": 476,
        "date": 576,
        names[2]: 576,
    }
    np.testing.assert_allclose(windows[windows.node_id == "date"].total_bps, wide["roof-1"])


def test_options_say_the_unit_the_zone_and_the_window(wide):
    table = wide.tz_localize(None)[["gw"]] / M
    windows = meshcast.windows(table, unit="Mbit/s", timezone="Europe/Berlin", window_s=600)
    assert windows.start[0] == START - pd.Timedelta("1h")
    np.testing.assert_allclose(windows.total_bps, wide.gw.resample("10min").mean(), rtol=1e-6)


def test_an_origin_without_a_zone_is_in_that_of_the_table(wide):
    table, zone = wide.tz_localize(None), "Europe/Berlin"
    origin, expected = table.index[100], wide.index[100] - pd.Timedelta("1h")
    assert meshcast.forecast(table, origin=origin, timezone=zone).routers.time[0] == expected
    assert meshcast.backtest(table, origins=[str(origin)], timezone=zone).routers.origin[0] == expected


def test_a_bad_row_is_a_warning_and_costs_nothing_else(long):
    long = long.astype({"bps": object})
    long.loc[5, "bps"] = "broken"
    with pytest.warns(
        meshcast.MeshcastWarning, match="Refused 1 record of 'gw', first at table 1, row 6"
    ) as caught:
        assert (meshcast.windows(long).status == "observed").sum() == len(long) - 1
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: meshcast.forecast(), "at least one input"),
        (lambda: meshcast.forecast([TRAFFIC, LINKS]), "not 'list'"),
        (
            lambda: meshcast.forecast(steady(9, a=1).assign(note="x")),
            "'note' holds something other than numbers",
        ),
        (lambda: meshcast.forecast(steady(9, a=1).reset_index(drop=True)), "timestamp"),
        (lambda: meshcast.forecast(TRAFFIC[:0]), "no usable record"),
        (lambda: meshcast.forecast(TRAFFIC, horizon="week"), "choose 'hour' or 'day'"),
        (lambda: meshcast.forecast(TRAFFIC, origin="soon"), "origin cannot be 'soon'"),
        (lambda: meshcast.forecast(TRAFFIC, origin="2023-01-01"), "no traffic in the two weeks before"),
        (lambda: meshcast.forecast(steady(9, a=1)[["a", "a"]]), "columns are called 'a'"),
        (lambda: meshcast.forecast(TRAFFIC, dates="us"), "dates cannot be 'us'"),
        (lambda: meshcast.forecast(TRAFFIC, unit="x"), "unit 'x' is unknown"),
        (lambda: meshcast.forecast(TRAFFIC, links=LINKS), "'links' is no option"),
        (lambda: meshcast.forecast(steady(9, a=1).assign(b=True)), "'b' holds something other than numbers"),
        (lambda: meshcast.forecast(TRAFFIC, window_s=7), "whole number of windows"),
        (lambda: meshcast.forecast(TRAFFIC, LINKS).what_if(("a", "b")), "as a pair"),
        (lambda: meshcast.forecast(TRAFFIC, LINKS).what_if(fail_routers=["z"]), "no router called 'z'"),
        (lambda: meshcast.forecast(TRAFFIC, LINKS).what_if(routes={"a": "b"}), "loop"),
        (lambda: meshcast.forecast(TRAFFIC, LINKS).plot("a", "c"), "no working link"),
    ],
)
def test_a_mistake_gets_its_cause(call, cause):
    with pytest.raises(meshcast.MeshcastError, match=cause):
        call()


def test_links_carry_the_routers_behind_them_also_after_a_failure():
    result = meshcast.forecast(TRAFFIC, LINKS)
    after = result.what_if(fail_links=[("b", "a")], fail_routers="c")
    assert by_pair(result.links, "p50", M) == pytest.approx(
        {"a-gw": 30, "a-b": 20, "b-c": 5, "b-gw": 0}, rel=0.05
    )
    assert by_pair(after.links, "p50", M) == pytest.approx({"a-gw": 10, "b-gw": 15}, rel=0.05)
    assert result.what_if(fail_routers=["b"]).cut_off == ["c"]


def test_a_what_if_takes_routers_as_the_caller_s_table_has_them():
    traffic = steady(36, a=5, b=2, gw=7).set_axis([1, 2, 3], axis=1)
    result = meshcast.forecast(traffic, pd.DataFrame({"source": [1, 2], "target": [3, 3]}))
    for after in result.what_if(fail_routers=1), result.what_if(fail_links=np.array([[3.0, 1.0]])):
        assert set(after.links.source) == {"2"}


def test_a_cable_is_drawn_in_its_busier_direction_against_its_own_capacity():
    plt.switch_backend("agg")
    times = steady(36, a=0).index
    a = pd.DataFrame({"timestamp": times, "node_id": "a", "rx_bps": 900 * M, "tx_bps": 800 * M})
    gw = a.assign(node_id="gw", rx_bps=1700 * M, tx_bps=1700 * M)
    ax = meshcast.forecast(a, gw, topology({("a", "gw"): 1500}, {"a": "gw"}, medium="cable")).plot("a", "gw")
    history, *_, capacity = ax.lines
    assert (ax.get_title(), capacity.get_label()) == ("gw to a (routed)", "capacity, 1.5 Gbit/s")
    assert history.get_ydata()[0] == pytest.approx(900 * M)
    plt.close(ax.figure)


def test_a_what_if_finds_its_mesh_among_several():
    other = TRAFFIC[TRAFFIC.node_id == "c"].assign(node_id="x", mesh="north")
    after = meshcast.forecast(TRAFFIC, LINKS, other).what_if(fail_routers=["b"])
    assert after.cut_off == ["c"]
    assert set(after.routers.mesh) == {"default", "north"}


def test_the_command_asks_the_same_what_if(files, command, printed):
    asked = "--links", "--fail-router", "c", "--route", "b", "gw"
    expected = meshcast.forecast(TRAFFIC, LINKS).what_if(fail_routers=["c"], routes={"b": "gw"}).links
    assert by_pair(expected, "p50", M) == pytest.approx({"a-gw": 10, "a-b": 0, "b-gw": 15}, rel=0.05)
    np.testing.assert_allclose(
        numbers_of(printed("forecast", *files, *asked)), expected[QUANTILES], rtol=1e-6
    )
    assert "1 router would be cut off: 'c'" in command("forecast", *files, "--fail-link", "c", "b")[2]


def test_the_command_writes_parquet_and_csv_in_which_names_stay_text(long, command, tmp_path):
    long.replace({"gw": "=1+1"}).to_parquet(traffic := tmp_path / "traffic.parquet")
    for name in ("out.parquet", "out.csv"):
        assert command("forecast", traffic, "--out", tmp_path / name)[:2] == (0, "")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), meshcast.forecast(traffic).routers
    )
    first = next(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (first["node_id"], first["time"]) == ("'=1+1", "2024-01-03T00:00:00Z")
    assert ".csv or .parquet" in command("forecast", traffic, "--out", tmp_path / "out.xlsx")[2]


def test_the_graph_is_a_row_for_each_link():
    assert by_pair(meshcast.graph(TRAFFIC, LINKS), "capacity_bps", M) == {
        "a-b": 50,
        "a-gw": 100,
        "b-c": 20,
        "b-gw": 25,
    }


def test_links_with_no_times_hold_throughout_and_a_graph_can_be_passed_back():
    links = pd.DataFrame(
        {"source": ["gw", "x", "b"], "target": ["a", "y", "a"], "capacity_bps": [M, 2 * M, 3 * M]}
    )
    graph = meshcast.graph(TRAFFIC, links[links.source != "x"])
    assert by_pair(graph, "capacity_bps", M) == {"a-b": 3, "a-gw": 1}
    assert len(meshcast.graph(TRAFFIC, links)) == len(meshcast.graph(links)) == 3
    early = meshcast.forecast(TRAFFIC, graph, origin=START + pd.Timedelta("5min"))
    assert by_pair(early.links, "capacity_bps", M) == {"a-b": 3, "a-gw": 1}


def test_the_manual_s_examples_run():
    manual = (ROOT / "docs" / "python.md").read_text()
    first, *others = re.findall(r"(?s)```python\n(.*?)```", manual)
    plt.switch_backend("agg")
    exec("".join(["import meshcast\n", *others, first]), names := {})
    plt.close("all")
    assert names["result"].routers.p50[0] == pytest.approx(9 * M, rel=0.05)


def test_a_plot_shows_the_history_the_median_and_the_capacity():
    plt.switch_backend("agg")
    result = meshcast.forecast(TRAFFIC, LINKS)
    router, link = (
        {line.get_label(): line.get_ydata() for line in result.plot(*what).lines} for what in (["c"], "ba")
    )
    plt.close("all")
    np.testing.assert_allclose(router["history"], 10 * M)
    np.testing.assert_allclose(router["median"], result.routers.query("node_id == 'c'").p50)
    np.testing.assert_allclose(link["history"], 20 * M)
    assert link["capacity, 50.0 Mbit/s"] == [50 * M] * 2


def test_an_idle_link_is_drawn_against_its_capacity():
    plt.switch_backend("agg")
    axes = meshcast.forecast(TRAFFIC, LINKS).what_if(fail_routers="c", routes={"b": "gw"}).plot("a", "b")
    plt.close("all")
    assert axes.get_ylim() == pytest.approx((0, 1.05 * 50 * M))


def test_a_long_input_that_is_held_in_narrow_columns_loses_no_digit(monkeypatch):
    monkeypatch.setattr("streams.ingest.builder.LONG_READINGS", 1)
    times = pd.date_range(START, periods=5, freq="5min")
    small, large = (
        pd.DataFrame(
            {"timestamp": times, "node_id": name, "rx_bytes": first + 300 * np.arange(5), "tx_bytes": 0}
        )
        for name, first in (("small", 0), ("large", 2**40 + 1))
    )
    for inputs in ((small, small.assign(node_id="twin")), (small, large), (large, small)):
        assert meshcast.windows(*inputs).rx_bps.tolist() == [8] * 8


@pytest.mark.parametrize(
    ("reshape", "options"),
    [
        (lambda rates: rates.to_frame(7.0), {}),
        (lambda rates: rates.to_frame(7).stack(), {}),
        (lambda rates: rates.rename(None), {"node_id": "7"}),
        (lambda rates: rates.to_frame("bps").assign(router=7.0), {}),
    ],
    ids=["float heading", "stacked", "unnamed series", "float ids"],
)
def test_what_pandas_makes_of_a_table_keeps_its_router(reshape, options):
    rates = pd.Series(8e6, pd.date_range("2024-06-01", periods=4, freq="5min", tz="UTC"))
    windows = meshcast.windows(reshape(rates), **options)
    assert (windows["node_id"].tolist(), windows["total_bps"].tolist()) == (["7"] * 4, [8e6] * 4)
