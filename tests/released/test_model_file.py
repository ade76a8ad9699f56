"""A model file that commit 42535cf wrote, beside the forecasts that it gave there."""

import numpy as np
import pytest

from models import store
from models.forecaster import load_forecaster
from tests.released.write_model import FORECASTS, MODEL, forecasts, panel


@pytest.mark.parametrize("saved_again", [False, True])
def test_name_and_forecasts_are_the_same(saved_again, tmp_path):
    store.save(store.load(MODEL), tmp_path / "again")
    forecaster = load_forecaster(tmp_path / "again" if saved_again else MODEL, "cpu")
    with np.load(FORECASTS) as expected:
        assert forecaster.name == expected["name"]
        np.testing.assert_allclose(forecasts(forecaster), expected["quantiles"], rtol=1e-3, atol=1)


def test_day_ahead_comes_from_the_bundled_weights():
    context = panel().peaks().context(300)
    found, bundled = (load_forecaster(path, "cpu").forecast(context)[:, :, 0] for path in (MODEL, None))
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(found, bundled)


def test_weights_carry_over_into_the_grown_network():
    old = store.load(MODEL)
    grown = old.grown().state_dict()
    assert len(grown) > len(old.state_dict())
    assert all(grown[name].equal(weight) for name, weight in old.state_dict().items())
