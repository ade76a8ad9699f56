"""A link's history is rebuilt as the routes now in force would have made it."""

import numpy as np
import pytest

from models.context import DAY, HOUR
from tests.links.field import Field, M, round_of

WINDOWS = 30
LAGS = np.arange(WINDOWS, 0, -1)


def histories(forecast):
    links = forecast.links
    found = forecast.link_history(np.arange(len(links)), LAGS)
    return {pair: found[:, at] for at, pair in enumerate(zip(links.source, links.target, strict=True))}


def settled(field):
    """The windows that no change of route follows. Own traffic that is a remainder is exact only in those."""
    return np.append((field.next_hop[1:] == field.next_hop[:-1]).all(axis=1), True)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("style", ["ports", "unnamed", "peers", "cables", "gluon", "mesh only", "totals"])
def test_history_is_the_sum_of_the_routers_now_behind_the_link(style, seed):
    field = Field.random(seed)
    found, exact = histories(round_of(field.records(style), windows=WINDOWS)), settled(field)
    features = slice(1 if style == "totals" else 3)
    for pair, truth in field.truth().items():
        np.testing.assert_allclose(found[pair][exact, features], truth[exact, features], atol=M / 1000)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("style", ["ports", "peers", "cables"])
def test_routes_that_nobody_reports_are_found_from_the_counters(style, seed):
    field = Field.random(seed, reroutes=0)
    found = histories(round_of(field.records(style, with_routes=False), windows=WINDOWS))
    for pair, truth in field.truth().items():
        np.testing.assert_allclose(found[pair], truth, atol=M / 1000)


@pytest.mark.parametrize("style", ["ports", "totals", "mesh only", "gluon"])
def test_relays_total_follows_the_routes_at_once(style):
    field = Field.random(5, reroutes=16)
    always = Field(field.names, field.pairs, field.own, np.tile(field.next_hop[-1], (WINDOWS, 1)))
    view, exact = round_of(field.records(style), windows=WINDOWS).view, settled(field)
    found = view.router_history(LAGS, np.arange(len(field.names)))[0][exact, :, 0]
    truth = {name: sum(always.ports(style, at).values()).sum(0) for at, name in enumerate(field.names)}
    assert (field.next_hop[0] != field.next_hop[-1]).sum() >= 2
    np.testing.assert_allclose(found.T, [truth[name][exact] for name in view.node_ids], atol=M / 1000)


def test_directions_that_the_totals_hide_are_not_invented():
    forecast = round_of(Field.random(0).records("totals"), windows=WINDOWS)
    busy = forecast.links.last_bps > 0
    assert busy.any()
    assert np.isnan(forecast.links.quantiles[busy, 1:]).all()


def test_day_ahead_reads_the_peak_of_the_sum_not_the_sum_of_peaks():
    field = Field.random(2, windows=48)
    forecast = round_of(field.records("ports"), windows=48, horizon=DAY)
    found = forecast.link_history(np.arange(len(forecast.links)), np.arange(4, 0, -1))
    for at, pair in enumerate(zip(forecast.links.source, forecast.links.target, strict=True)):
        peaks = field.truth()[pair].reshape(4, 12, 3).max(axis=1)
        np.testing.assert_allclose(found[:, at], peaks, atol=M / 1000)
        np.testing.assert_allclose(forecast.links.quantiles[at, :, 1, 23], peaks[-1], rtol=1e-3)


def test_order_of_the_records_leaves_no_trace():
    records = Field.random(3).records("ports")
    shuffled = [records[at] for at in np.random.default_rng(0).permutation(len(records))]
    first, second = (round_of(each, windows=WINDOWS).links for each in (records, shuffled))
    np.testing.assert_array_equal(first.quantiles, second.quantiles)


@pytest.mark.parametrize("horizon", [HOUR, DAY])
def test_a_large_mesh_s_blocks_and_threads_change_no_history(monkeypatch, horizon):
    def history():
        view = round_of(Field.random(1, windows=60).records("totals"), windows=60, horizon=horizon).view
        return view.link_history(np.arange(1, 61), np.flatnonzero(view.flows.is_busy))[0]

    whole = history()
    monkeypatch.setattr("topology.demand.BLOCK_CELLS", 1)
    monkeypatch.setattr("topology.demand.LEAST_BLOCK_LAGS", 500 if horizon == DAY else 7)
    monkeypatch.setattr("streams.rounds.view.MOST_HELD_WINDOWS", 14 * 24 * 2)
    assert np.isfinite(whole[:4]).any()
    np.testing.assert_allclose(history(), whole, rtol=1e-5)
