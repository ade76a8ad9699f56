"""Any network as a `Forecaster`."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from models import store
from models.context import FEATURES, HORIZON_STEPS, HOUR, QUANTILES, Context, Forecaster
from models.device import choose_device
from models.errors import ModelError
from models.naive import LastValue, SameTimeYesterday
from models.network import Inputs, Network


class NetworkForecaster:
    """Runs `network` where it lies. A point forecast stands for every quantile."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.name = f"{network.arch}-{store.checksum(network.state_dict())[:8]}"

    def forecast(self, context: Context) -> NDArray[np.float32]:
        if context.horizon != HOUR:
            # Yesterday's course, with the spread that the series shows from one step to the next.
            around = LastValue().forecast(context)[:1]
            return np.maximum(SameTimeYesterday().forecast(context) + around - around[..., 1:2], 0)
        nodes = len(context.node_ids)
        result = np.empty((HORIZON_STEPS, nodes, len(FEATURES), len(QUANTILES)), np.float32)
        if nodes:
            self._check(context)
            with torch.inference_mode():
                forecast = self._predict(context)[0].clamp(0, torch.finfo(torch.float32).max)
                torch.from_numpy(result)[:, :, : forecast.shape[2]] = forecast
            result[:, :, forecast.shape[2] :] = np.nan
        return result

    def _predict(self, context: Context) -> torch.Tensor:
        def put(array: NDArray[np.generic]) -> torch.Tensor:
            return torch.as_tensor(array, device=self.network.device)

        lags = self.network.lags(context.window_s)
        shared = put(np.array([context.origin_s])), context.window_s, put(context.edges), put(context.weights)

        def read(nodes: slice) -> Inputs:
            history, observed = context.read(lags, nodes)
            return Inputs(put(history)[None], put(observed)[None], *shared)

        return self.network.eval().predict(read, len(context.node_ids))

    def _check(self, context: Context) -> None:
        config = self.network.config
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


def load_forecaster(path: Path | None = None, device: str | None = None) -> Forecaster:
    """The model in `path`, or the bundled one, on `device`, or on CUDA if there is one."""
    return NetworkForecaster(store.load(path).to(choose_device(device)))
