"""STSGCN: graph convolutions over a local graph that spans routers and four consecutive steps at once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.network import NetworkInput
from models.paper.graphs import link_graph
from models.paper.protocol import SHORT_CHANNELS, SHORT_STEPS, PointNetwork, short_input

SPAN = 4
WIDTH = 128
LAYERS = 3
CONVOLUTIONS = 3


class SynchronousLayer(nn.Module):
    """Slides over [batch, time, node, channel], with weights of its own for each position."""

    def __init__(self, steps: int, nodes: int) -> None:
        super().__init__()
        windows = steps - SPAN + 1
        self.when = nn.Parameter(0.02 * torch.randn(steps, 1, WIDTH))
        self.where = nn.Parameter(0.02 * torch.randn(nodes, WIDTH))
        self.weights = nn.Parameter(torch.randn(CONVOLUTIONS, windows, WIDTH, 2 * WIDTH) * (2 / WIDTH) ** 0.5)
        self.biases = nn.Parameter(torch.zeros(CONVOLUTIONS, windows, 1, 2 * WIDTH))

    def forward(self, features: Tensor, graph: Tensor) -> Tensor:
        """`graph` is [span * node, span * node]. The result is shorter by the span less one."""
        nodes = features.shape[2]
        local = (features + self.when + self.where).unfold(1, SPAN, 1).permute(0, 1, 4, 2, 3).flatten(2, 3)
        middles = []
        for weight, bias in zip(self.weights, self.biases, strict=True):
            local = nn.functional.glu(torch.einsum("bwni,wio->bwno", graph @ local, weight) + bias)
            middles.append(local[:, :, SPAN // 2 * nodes : (SPAN // 2 + 1) * nodes])
        return torch.stack(middles).amax(0)


class STSGCN(PointNetwork):
    arch = "stsgcn"
    layer = SynchronousLayer

    def __init__(self, node_ids: Sequence[str], window_s: int) -> None:
        super().__init__(node_ids, window_s)
        *lengths, left = (SHORT_STEPS - layer * (SPAN - 1) for layer in range(LAYERS + 1))
        self.embed = nn.Sequential(nn.Linear(SHORT_CHANNELS, WIDTH), nn.ReLU())
        self.mask = nn.Parameter(torch.ones(SPAN * self.nodes, SPAN * self.nodes))
        self.layers = nn.ModuleList(self.layer(steps, self.nodes) for steps in lengths)
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(left * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
            for _ in range(HORIZON_STEPS)
        )

    def local_graph(self, links: Tensor) -> Tensor:
        """The links within each step, and each router joined to itself in the steps beside it."""
        steps, itself = torch.eye(SPAN, device=links.device), torch.eye(self.nodes, device=links.device)
        following = steps.roll(1, 1).triu()
        return torch.kron(steps, links) + torch.kron(following + following.T, itself)

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        graph = self.local_graph(link_graph(inputs))
        graph = self.mask * graph / graph.sum(-1, keepdim=True)
        features = self.embed(short_input(series))
        for layer in self.layers:
            features = layer(features, graph)
        features = features.transpose(1, 2).flatten(2)
        return torch.cat([head(features) for head in self.heads], -1)
