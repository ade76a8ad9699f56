"""One set of checks, crossed with every forecaster: the default, the paper's, its rivals and ablations."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from meshcast.learning.experiments import VARIANTS, Variant
from models import store
from models.errors import ModelError
from models.forecaster import NetworkForecaster, load_forecaster
from models.naive import LastValue, SameTimeYesterday
from models.registry import ARCHITECTURES, DEFAULT_ARCH, network_class
from models.training import TrainingPlan, fit

ORIGIN = 400
TIED = {name: variant for name, variant in VARIANTS.items() if variant.graph == "capacity"}
NETWORKS = {**TIED, DEFAULT_ARCH: Variant(DEFAULT_ARCH)}
OTHERS = {"last": LastValue, "yesterday": SameTimeYesterday, "bundled": lambda: load_forecaster(None, "cpu")}


def build(name, panel):
    torch.manual_seed(0)
    variant = NETWORKS[name]
    return network_class(variant.arch).for_panel(panel.until(300), **variant.options)


@pytest.fixture(params=NETWORKS)
def network(request, panel):
    return build(request.param, panel)


@pytest.fixture(params=[*TIED, *OTHERS])
def forecaster(request, panel):
    name = request.param
    return OTHERS[name]() if name in OTHERS else NetworkForecaster(build(name, panel))


def total(forecaster, panel):
    return forecaster.forecast(panel.context(ORIGIN))[:, :, 0]


def test_every_architecture_is_checked():
    assert {variant.arch for variant in NETWORKS.values()} == set(ARCHITECTURES)


def test_gaps_zeros_flats_and_bursts_give_finite_ordered_quantiles(forecaster, make_panel, traffic):
    traffic[ORIGIN - 30 : ORIGIN - 10, 0] = traffic[ORIGIN - 3 :, 0] = np.nan
    traffic[:, 1], traffic[:, 2] = 0, 7
    traffic[ORIGIN - 1, 3] *= 1e4
    forecast = total(forecaster, make_panel(traffic))
    assert forecast.shape == (12, 4, 4)
    assert np.isfinite(forecast).all()
    assert (np.diff(forecast, prepend=0) >= 0).all()


def test_only_the_past_is_read_and_nothing_is_changed(forecaster, panel):
    values = panel.values.copy()
    before = total(forecaster, panel)
    np.testing.assert_array_equal(panel.values, values)
    panel.values[ORIGIN:] *= 9
    np.testing.assert_array_equal(total(forecaster, panel), before)
    panel.values[:ORIGIN] *= 9
    assert (total(forecaster, panel)[..., 1] > before[..., 1]).all()


def test_router_with_no_history_gets_no_forecast_and_spoils_no_other(forecaster, make_panel, traffic):
    traffic[:, 1] = np.nan
    forecast = total(forecaster, make_panel(traffic))
    assert np.isnan(forecast[:, 1]).all()
    assert np.isfinite(forecast[:, [0, 2, 3]]).all()


def test_forecast_does_not_depend_on_its_batch_mates(network, panel):
    with torch.no_grad():
        alone, together = (
            network.eval()(panel.batch(network, np.array(origins)).inputs)[0, :, :, 0]
            for origins in ([ORIGIN], [ORIGIN, 70, 333])
        )
    torch.testing.assert_close(alone, together, rtol=1e-4, atol=0)


def test_training_lowers_the_loss_and_survives_save_and_load(network, panel, tmp_path):
    batch = panel.batch(network, np.array([ORIGIN, 350]))
    before = network.eval().loss(batch).item()
    fit(network, lambda rng: batch, TrainingPlan(steps=4, rate=2e-4, anneal=False))
    assert network.loss(batch).item() < before
    store.save(network, tmp_path / "model")
    loaded = load_forecaster(tmp_path / "model", "cpu")
    np.testing.assert_array_equal(total(loaded, panel), total(NetworkForecaster(network), panel))


def test_unmeasured_targets_do_not_count(network, panel):
    panel.observed[ORIGIN + 2 : ORIGIN + 5] = False
    before = network.eval().loss(panel.batch(network, np.array([ORIGIN])))
    panel.values[ORIGIN + 2 : ORIGIN + 5] *= 9
    assert network.loss(panel.batch(network, np.array([ORIGIN]))) == before


@pytest.mark.parametrize("name", TIED)
def test_every_layer_takes_part(name, panel):
    network = build(name, panel)
    network.loss(panel.batch(network, np.array([ORIGIN, 350]))).backward()
    assert [key for key, weight in network.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("name", TIED)
def test_tied_network_refuses_another_mesh(name, panel):
    forecaster = NetworkForecaster(build(name, panel))
    with pytest.raises(ModelError, match="routers that it was trained on"):
        total(forecaster, replace(panel, node_ids=["a", "b", "c", "x"]))
