"""gw ── a ── b ── c, with a spare link from b to gw:  a carries b and c, and b carries c."""

import numpy as np
import pandas as pd
import pytest

import meshcast
from tests.api.meshes import M, by_pair, steady, topology, totals

CAPACITIES = {("gw", "a"): 100, ("a", "b"): 50, ("b", "c"): 20, ("b", "gw"): 25}
NEXT_HOPS = {"a": "gw", "b": "a", "c": "b"}


@pytest.fixture(scope="module")
def inputs():
    """Three weeks, more than a round sees. c doubles for two hours a day, and a grows by a tenth a week."""
    own = steady(21 * 288, gw=1, a=10, b=15, c=9)
    own.loc[own.index.hour.isin([19, 20]), "c"] *= 2
    own["a"] *= 1.1 ** (np.arange(len(own)) / (7 * 288))
    return totals(own, NEXT_HOPS), topology(CAPACITIES, NEXT_HOPS)


@pytest.fixture(scope="module")
def plan(inputs):
    return meshcast.plan(*inputs)


def test_the_fullest_link_comes_first_with_its_percentile_and_busy_hours(plan):
    assert list(by_pair(plan, "p95_bps")) == ["b-c", "a-b", "a-gw", "b-gw"]
    assert plan.p95_bps[[0, 1, 3]].tolist() == pytest.approx([18 * M, 33 * M, 0], rel=1e-4)
    assert plan.p95_utilisation[[0, 1, 3]].tolist() == pytest.approx([0.9, 0.66, 0], rel=1e-4)
    assert plan.hours_over_80.tolist() == [42, 0, 0, 0]


def test_growth_is_that_of_a_week_whatever_the_daily_cycle(plan):
    a_mbps = 10 * 1.1 ** np.linspace(0, 2, 1000).clip(0)
    expected = (1.1 * a_mbps.mean() + 24.75) / (a_mbps.mean() + 24.75) - 1
    assert plan.growth_per_week[:3].tolist() == pytest.approx([0, 0, expected], abs=1e-3)


def test_tomorrow_s_peak_is_in_the_busy_hours(plan):
    assert plan.tomorrow_peak_bps[0] == pytest.approx(18 * M, rel=0.15)
    assert plan.tomorrow_peak_at[0] in pd.to_datetime(["2024-01-22T19:00Z", "2024-01-22T20:00Z"])


def test_the_spare_link_suffers_most_when_all_three_routers_must_take_it(plan):
    worst = by_pair(plan, "worst_failure")
    assert worst["b-gw"] == "link a - gw"
    assert by_pair(plan, "failure_utilisation")["b-gw"] == pytest.approx((33 + 11.2) / 25, abs=0.05)
    assert plan.worst_failure[:3].isna().all()


def test_a_failure_s_percentile_is_exact_on_bursty_traffic():
    own = steady(2_000, gw=1, a=1, b=1, c=1) * np.random.default_rng(1).lognormal(1, 1, (2_000, 4))
    plan = meshcast.plan(totals(own, NEXT_HOPS), topology(CAPACITIES, NEXT_HOPS))
    p95_bps = np.sort(own.a + own.b + own.c)[1_899]
    assert by_pair(plan, "failure_utilisation")["b-gw"] == pytest.approx(p95_bps / (25 * M), rel=1e-4)


def test_links_and_routers_that_cut_others_off_are_counted(plan):
    assert by_pair(plan, "cuts_off") == {"b-c": 1, "a-b": 0, "a-gw": 0, "b-gw": 0}
    routers = dict(
        zip([*plan.source, *plan.target], [*plan.source_cuts_off, *plan.target_cuts_off], strict=True)
    )
    assert routers == {"gw": 3, "a": 0, "b": 1, "c": 0}


def test_a_link_is_hurt_by_a_detour_over_the_radio_that_it_shares():
    next_hops = {"a": "gw", "b": "gw", "c": "far"}
    links = topology({("gw", "a"): 0, ("gw", "b"): 0, ("b", "c"): 0, ("c", "far"): 0}, next_hops)
    links = links.drop(columns="capacity_bps").assign(medium="radio", phy_rate_bps=100 * M / 0.6)
    links.loc[links.source == "gw", "interface"] = "radio0"
    plan = meshcast.plan(totals(steady(36, gw=1, far=1, a=10, b=20, c=30), next_hops), links)
    assert by_pair(plan, "p95_utilisation")["a-gw"] == pytest.approx(0.3, abs=0.01)
    assert by_pair(plan, "worst_failure")["a-gw"] == "link c - far"
    assert by_pair(plan, "failure_utilisation")["a-gw"] == pytest.approx(0.6, abs=0.01)
    assert plan.growth_per_week.isna().all()


def test_a_detour_counts_in_the_hours_but_is_no_growth():
    own, detour = steady(9 * 288, gw=1, a=10, b=15, c=9), NEXT_HOPS | {"b": "gw"}
    start, end = own.index[[8 * 288, 8 * 288 + 144]]
    during = (own.index >= start) & (own.index < end)
    traffic = totals(own[~during], NEXT_HOPS), totals(own[during], detour)
    routes = (
        topology(CAPACITIES, NEXT_HOPS),
        topology(CAPACITIES, detour, start),
        topology(CAPACITIES, NEXT_HOPS, end),
    )
    plan = meshcast.plan(*traffic, *routes)
    assert by_pair(plan, "hours_over_80") == {"b-gw": 12, "a-b": 0, "b-c": 0, "a-gw": 0}
    assert by_pair(plan, "p95_bps", M) == pytest.approx({"b-gw": 24, "a-b": 24, "b-c": 9, "a-gw": 34})
    assert by_pair(plan, "growth_per_week")["a-b"] == pytest.approx(0, abs=1e-3)


def test_the_command_prints_a_table_and_writes_the_same_figures(command, inputs, plan, tmp_path):
    traffic, links = inputs
    traffic.to_parquet(tmp_path / "traffic.parquet")
    links.to_json(tmp_path / "links.jsonl", orient="records", lines=True, date_format="iso")
    files = tmp_path / "traffic.parquet", tmp_path / "links.jsonl"
    status, output, _ = command("plan", *files, "--out", tmp_path / "plan.csv")
    assert status == 0
    rows = [" ".join(line.split()) for line in output.splitlines()]
    assert rows[3].startswith("b - c 20.0 Mbit/s 18.0 Mbit/s 90% 42.0 h +0%")
    assert {"router gw cuts off 3 routers: 'a', 'b', 'c'", "link b - c cuts off 1 router: 'c'"} <= set(rows)
    written = pd.read_csv(tmp_path / "plan.csv")
    assert list(written) == list(plan)
    np.testing.assert_allclose(written.p95_bps, plan.p95_bps, rtol=1e-6)


def test_an_input_without_links_is_told_so(wide):
    with pytest.raises(meshcast.MeshcastError, match="no links"):
        meshcast.plan(wide)
