"""What can be shown of the CUDA path with no GPU. `python -m models.gpu_check` does the rest."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from models import gpu_check, store
from models.forecaster import NetworkForecaster
from models.meshhstgt.day import DayNetwork
from models.meshhstgt.network import MeshHSTGT
from models.network import NetworkInput


@pytest.fixture(scope="module")
def inputs():
    network = store.load()
    context = gpu_check.sample_context(network, 8)
    history, observed = map(torch.tensor, context.read(network.lags(300), slice(None)))
    graph = map(torch.tensor, (context.edges, context.weights))
    return context, NetworkInput(history[None], observed[None], torch.zeros(1), 300, *graph)


def test_float16_stays_close_to_float32(inputs):
    network, (context, batch) = store.load(), inputs
    with torch.no_grad(), torch.autocast("cpu", torch.float16):
        halved = network(batch)[0].numpy()
    full = NetworkForecaster(network).forecast(context)
    assert (halved != full).any()
    np.testing.assert_allclose(halved, full, rtol=gpu_check.MAX_RARE_GAP)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="This torch has no CUDA.")
@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize(("build", "shape"), [(MeshHSTGT, (1, 12, 8, 3, 4)), (DayNetwork, (1, 24, 8, 1, 4))])
def test_no_tensor_is_left_on_the_cpu(inputs, build, shape):
    """Fake tensors hold no numbers, but refuse to mix devices as real ones do."""

    def faked(part):
        return torch.empty(part.shape, dtype=part.dtype, device="cuda") if torch.is_tensor(part) else part

    lags = len(build().lags(300))
    cut = replace(inputs[1], history=inputs[1].history[:, :lags], observed=inputs[1].observed[:, :lags])
    with FakeTensorMode(), torch.no_grad():
        with torch.device("cuda"):
            network = build()
        batch = NetworkInput(*map(faked, vars(cut).values()))
        forecast = network.predict(lambda nodes: batch, 8)
    assert (forecast.device.type, forecast.shape) == ("cuda", shape)
