"""What every network takes, returns and must say about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.context import HOUR, Horizon
from models.device import Each, in_turn

if TYPE_CHECKING:
    from models.panel import Panel

RECENT_STEPS = 60


@dataclass(frozen=True)
class NetworkInput:
    """One mesh at a batch of origins.

    history:  [batch, time, node, feature], unscaled, a row per lag of `Network.lags`; NaN in gaps
    observed: [batch, time, node], True where measured and False where interpolated or missing
    origin_s: [batch], Unix time
    edges:    [2, edge], with `weights` [edge], as in `Context`
    """

    history: Tensor
    observed: Tensor
    origin_s: Tensor
    window_s: int
    edges: Tensor
    weights: Tensor


@dataclass(frozen=True)
class TrainingBatch:
    """`target` is [batch, time, node, feature], unscaled, and NaN wherever it was not measured."""

    inputs: NetworkInput
    target: Tensor


def chunks(nodes: int, most: int) -> list[slice]:
    return [slice(start, min(start + most, nodes)) for start in range(0, nodes, most)]


class Network(nn.Module):
    """A forecasting network. Scaling lives inside it, and is saved with it.

    A subclass hands its constructor's arguments, as JSON values, to this constructor: a model file rebuilds
    it from them. Whatever else it takes from data belongs in buffers. Two arguments have a fixed meaning:
    `node_ids` ties it to those routers in that order, and `window_s` to that window length.
    """

    arch: ClassVar[str]
    horizon: ClassVar[Horizon] = HOUR

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def for_panel(cls, panel: "Panel", **options: Any) -> Self:
        """An untrained network for this training data."""
        return cls(**options)

    def lags(self, window_s: int) -> NDArray[np.int64]:
        """The windows that it reads, counted back from the origin. By default the last 60, oldest first."""
        return np.arange(RECENT_STEPS, 0, -1)

    def forward(self, inputs: NetworkInput) -> Tensor:
        """Return [batch, time, node, feature, quantile] in the input's units.

        A point forecast has one quantile. A network that forecasts only the total has one feature.
        """
        raise NotImplementedError

    def loss(self, batch: TrainingBatch) -> Tensor:
        """The scalar that training lowers. Missing targets must not count."""
        raise NotImplementedError

    def predict(self, read: Callable[[slice], NetworkInput], nodes: int, each: Each = in_turn) -> Tensor:
        """`forward` for a whole mesh. `read` gives the history of a range of nodes, with the whole graph.

        A network that can work through a large mesh in pieces overrides this, and hands those to `each`.
        """
        return self.forward(read(slice(0, nodes)))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
