"""TSGAN: graph attention among the routers whose series are alike under dynamic time warping."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.network import RECENT_STEPS, NetworkInput
from models.paper.graphs import SimilarityNetwork

LAYERS = 3
HEADS = 8
WIDTH = 128


class GraphAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(WIDTH, WIDTH, bias=False)
        self.score = nn.Parameter(torch.randn(HEADS, WIDTH // HEADS, 2) * (HEADS / WIDTH) ** 0.5)

    def forward(self, features: Tensor, joined: Tensor) -> Tensor:
        """Each router of [batch, node, channel] attends to those that `joined` [node, node] marks."""
        values: Tensor = self.project(features).unflatten(-1, (HEADS, -1)).transpose(1, 2)
        own, other = (values @ self.score).unbind(-1)
        scores = nn.functional.leaky_relu(own[..., :, None] + other[..., None, :], 0.2)
        attended = scores.masked_fill(~joined, -torch.inf).softmax(-1) @ values
        return nn.functional.elu(attended.transpose(1, 2).flatten(2))


class TSGAN(SimilarityNetwork):
    arch = "tsgan"

    def __init__(self, node_ids: Sequence[str], window_s: int) -> None:
        super().__init__(node_ids, window_s)
        self.embed = nn.Linear(RECENT_STEPS, WIDTH)
        self.layers = nn.ModuleList(GraphAttention() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, HORIZON_STEPS)

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        features = self.embed(series)
        for layer in self.layers:
            features = features + layer(features, self.similar > 0)
        change: Tensor = self.head(features)
        return change
