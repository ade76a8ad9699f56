"""What operators rely on in the bundled model."""

import numpy as np
import pytest
import torch

from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.traffic import simulate
from models import store
from models.meshhstgt import network
from models.meshhstgt.graph import NEIGHBOURS, neighbours
from models.metrics import router_sums, scores
from models.naive import LastValue

CHAIN = [(0, 1, 50), (1, 2, 20), (2, 3, 80)]


@pytest.fixture
def forecast(bundled, panel_of):
    return lambda rates, *rest: bundled.forecast(panel_of(rates, *rest).context(len(rates)))


def assert_usable(quantiles):
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles, prepend=0) >= 0).all()


def test_weights_are_small():
    assert store.BUNDLED.stat().st_size < 10_000_000


def test_beats_last_value_on_an_unseen_mesh_with_honest_intervals(bundled, panel_of):
    mesh = build_mesh(64, seed=5)
    links = np.vstack([mesh.links.pairs, mesh.links.capacity_bps]).T
    panel = panel_of(simulate(mesh, 0, 12 * 288, seed=5).rates_bps, links)

    def score(forecaster, feature):
        sums = 0
        for origin in range(9 * 288, 12 * 288 - 12, 37):
            values = panel.values[origin - 1 : origin + 12, :, feature]
            sums += router_sums(
                forecaster.forecast(panel.context(origin))[:, :, feature], values[1:], values[0]
            )
        return scores(sums)

    for feature in (0, 2):
        ours = score(bundled, feature)
        assert ours.pinball < 0.85 * score(LastValue(), feature).pinball
        assert 0.74 < ours.coverage < 0.86
        assert 0.003 < ours.above_p99 < 0.025


@pytest.mark.parametrize("windows", [1, 2, 12, 300, 4200])
@pytest.mark.parametrize("value", [1e-6, 1e6, 1e18])
def test_flat_series_forecasts_itself(forecast, windows, value):
    found = forecast(np.full((windows, 1, 2), value))
    assert_usable(found)
    np.testing.assert_allclose(found[:, 0, :, 1] / [2, 1, 1], value, rtol=0.15 if windows < 12 else 0.01)


def test_series_of_zeros_forecasts_zero(forecast):
    assert (forecast(np.zeros((500, 1, 2))) == 0).all()


def test_router_idle_for_a_day_stays_near_zero(forecast, rates):
    rates[-288:] = 0
    assert (forecast(rates)[:, :, 0, 1] < 0.02 * rates.sum(2).mean(0)).all()


@pytest.mark.parametrize("unit", [1e-12, 8, 1e20])
def test_unit_does_not_matter(forecast, rates, unit):
    np.testing.assert_allclose(forecast(rates * unit, CHAIN) / unit, forecast(rates, CHAIN), rtol=2e-3)


@pytest.mark.parametrize("window_s", [1, 60, 600, 900, 3600, 21_600, 86_400])
def test_any_window_length_reads_only_the_past(bundled, forecast, rates, window_s):
    assert bundled.network.lags(window_s).min() == 1
    assert_usable(forecast(rates, CHAIN, window_s))


def test_gaps_and_extremes_give_usable_quantiles(forecast, rates):
    rates[::2, 0] = rates[-12:, 1] = rates[:-1, 2] = np.nan
    rates[-1, 3], rates[-5, 4], rates[:, 4, 1] = 1e37, np.inf, 0
    assert_usable(forecast(rates, CHAIN))


def test_total_is_forecast_alike_without_rx_and_tx(forecast, rates):
    alone = forecast(rates.astype(np.float32).sum(2), CHAIN)
    assert np.isnan(alone[:, :, 1:]).all()
    np.testing.assert_allclose(alone[:, :, 0], forecast(rates, CHAIN)[:, :, 0], rtol=1e-5)


def test_interpolated_windows_count_only_where_little_else_is_known(bundled, panel_of, rates):
    panel = panel_of(rates)
    panel.observed[-9:-3, 0] = panel.observed[:, 1] = False
    before = bundled.forecast(panel.context(len(rates)))
    panel.values[-9:-3] *= 5
    after = bundled.forecast(panel.context(len(rates)))
    assert_usable(before)
    np.testing.assert_array_equal(after[:, 0], before[:, 0])
    assert (after[:, 1] != before[:, 1]).any()


@pytest.mark.parametrize("links", [CHAIN[1:], [(0, 1, 2), *CHAIN[1:]]], ids=["link lost", "capacity falls"])
def test_graph_change_moves_linked_routers_only(forecast, rates, links):
    before, after = forecast(rates, CHAIN), forecast(rates, links)
    assert np.abs(after[:, 1] / before[:, 1] - 1).max() > 1e-4
    np.testing.assert_array_equal(after[:, 4], before[:, 4])


def test_order_and_chunking_of_routers_do_not_matter(forecast, rates, monkeypatch):
    expected = forecast(rates, CHAIN)
    monkeypatch.setitem(network.CHUNK_NODES, "cpu", 2)
    mirrored = forecast(rates[:, ::-1], [(4 - a, 4 - b, capacity) for a, b, capacity in CHAIN])
    np.testing.assert_allclose(mirrored[:, ::-1], expected, rtol=1e-4)


def test_hourly_job_is_foreseen(forecast):
    load = np.random.default_rng(0).normal(100, 3, (280, 1))
    load[8::12] += 60
    median = forecast(load)[:, 0, 0, 1]
    assert median[4] > 135
    assert np.delete(median, 4).max() < 115


def test_hub_keeps_its_strongest_links(panel_of):
    panel = panel_of(np.ones((1, 20)), [(0, leaf, leaf) for leaf in range(1, 20)])
    table = neighbours(torch.tensor(panel.edges), torch.tensor(panel.weights), torch.ones(1, 20))
    assert table.nodes[0].tolist() == [0, *range(19, 19 - NEIGHBOURS, -1)]
    assert table.nodes[3][table.weight[3] > 0].tolist() == [3, 0]


def test_mesh_with_no_routers_has_no_forecasts(forecast):
    assert forecast(np.zeros((5, 0))).shape == (12, 0, 3, 4)
