"""FNN: fully connected layers over one router's history."""

from collections.abc import Sequence

from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.network import RECENT_STEPS, NetworkInput
from models.paper.protocol import PointNetwork


class FNN(PointNetwork):
    arch = "fnn"

    def __init__(self, node_ids: Sequence[str], window_s: int) -> None:
        super().__init__(node_ids, window_s)
        self.layers = nn.Sequential(
            *(nn.Linear(RECENT_STEPS, 12), nn.ReLU()),
            *(nn.Linear(12, 128), nn.ReLU()),
            *(nn.Linear(128, 64), nn.ReLU()),
            nn.Linear(64, HORIZON_STEPS),
        )

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        change: Tensor = self.layers(series)
        return change
