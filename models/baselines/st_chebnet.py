"""ST-ChebNet: an LSTM per router, then graph convolutions by Chebyshev polynomials of the Laplacian."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.network import NetworkInput
from models.paper.graphs import link_graph
from models.paper.protocol import PointNetwork

LAYERS = 2
TERMS = 3
WIDTH = 64


def chebyshev_terms(features: Tensor, laplacian: Tensor) -> Tensor:
    """T0(L) x, T1(L) x, ... side by side, for x [batch, node, channel]."""
    terms = [features, laplacian @ features]
    while len(terms) < TERMS:
        terms.append(2 * laplacian @ terms[-1] - terms[-2])
    return torch.cat(terms, -1)


class STChebNet(PointNetwork):
    arch = "st-chebnet"

    def __init__(self, node_ids: Sequence[str], window_s: int) -> None:
        super().__init__(node_ids, window_s)
        self.lstm = nn.LSTM(1, WIDTH, batch_first=True)
        self.filters = nn.ModuleList(nn.Linear(TERMS * WIDTH, WIDTH) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, HORIZON_STEPS)

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        links = link_graph(inputs)
        scale = links.sum(-1).rsqrt()
        # 2 L / lambda_max - I, taking the largest eigenvalue at its bound of 2.
        laplacian = -scale[:, None] * links * scale
        _, (state, _) = self.lstm(series.flatten(0, 1)[..., None])
        features = state.view(len(series), self.nodes, WIDTH).float()
        for weights in self.filters:
            features = weights(chebyshev_terms(features, laplacian)).relu()
        change: Tensor = self.head(features)
        return change
