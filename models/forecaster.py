"""Any network as a `Forecaster`."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from models import store
from models.context import DAY, QUANTILES, Context, Horizon
from models.device import choose_device, side_by_side
from models.errors import ModelError
from models.network import Network, NetworkInput


class NetworkForecaster:
    """Runs `network` where it lies, and for the day ahead `day`, or else the bundled day network.

    A point forecast stands for every quantile.
    """

    def __init__(self, network: Network, day: Network | None = None) -> None:
        self.network, self._own_day = network.eval(), day
        self.threads = torch.get_num_threads()
        self.name = f"{network.arch}-{store.checksum(store.weights(network, day))[:8]}"

    @cached_property
    def day(self) -> Network:
        return (self._own_day or store.bundled_day()).to(self.network.device).eval()

    def network_for(self, horizon: Horizon) -> Network:
        return self.day if horizon == DAY else self.network

    def forecast(self, context: Context) -> NDArray[np.float32]:
        network, nodes = self.network_for(context.horizon), len(context.node_ids)
        result = np.empty((context.horizon.steps, nodes, context.features, len(QUANTILES)), np.float32)
        if nodes:
            self._check(network, context)
            with torch.inference_mode():
                forecast = _predict(network, context, self.threads)[0].clamp(
                    0, torch.finfo(torch.float32).max
                )
                torch.from_numpy(result)[:, :, : forecast.shape[2]] = forecast
            result[:, :, forecast.shape[2] :] = np.nan
        return result

    def _check(self, network: Network, context: Context) -> None:
        config = network.config
        if config.get("window_s", context.window_s) != context.window_s:
            raise ModelError(
                f"Model {self.name} was trained on {config['window_s']} s windows, not {context.window_s} s; "
                "train it on this data or use the bundled model."
            )
        if "node_ids" in config and list(config["node_ids"]) != list(context.node_ids):
            raise ModelError(
                f"Model {self.name} forecasts only the {len(config['node_ids'])} routers that it was trained "
                "on; train it on this data or use the bundled model."
            )


def _predict(network: Network, context: Context, threads: int) -> torch.Tensor:
    """[1, step, node, feature, quantile]"""

    def put(array: NDArray[np.generic]) -> torch.Tensor:
        return torch.as_tensor(array, device=network.device)

    lags = network.lags(context.window_s)
    shared = put(np.array([context.origin_s])), context.window_s, put(context.edges), put(context.weights)

    def read(nodes: slice) -> NetworkInput:
        history, observed = context.read(lags, nodes)
        return NetworkInput(put(history)[None], put(observed)[None], *shared)

    each = partial(side_by_side, threads if network.device.type == "cpu" else 1)
    return network.predict(read, len(context.node_ids), each)


def load_forecaster(path: Path | None = None, device: str | None = None) -> NetworkForecaster:
    """The model in `path`, or the bundled one, on `device`, or on CUDA if there is a GPU that works."""
    network, day = store.load_horizons(path)
    return NetworkForecaster(network.to(choose_device(device)), day)
