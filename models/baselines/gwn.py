"""Graph WaveNet: gated dilated causal convolutions, and diffusion over the links and a learned graph."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.network import NetworkInput
from models.paper.graphs import link_graph
from models.paper.protocol import SHORT_CHANNELS, SHORT_STEPS, PointNetwork, short_input

DILATIONS = (1, 2, 1, 2, 1, 2, 1, 2)
WIDTH, SKIP_WIDTH, END_WIDTH = 32, 256, 512
NODE_EMBEDDING = 10
HOPS = 2
DROPOUT = 0.3


class Diffusion(nn.Module):
    """A graph convolution on [batch, time, node, channel], with its residual path and batch norm."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.Linear((1 + 2 * HOPS) * WIDTH, WIDTH), nn.Dropout(DROPOUT))
        self.norm = nn.BatchNorm1d(WIDTH)

    def forward(self, features: Tensor, residual: Tensor, graphs: tuple[Tensor, Tensor]) -> Tensor:
        terms = [features]
        for graph in graphs:
            spread = features
            for _ in range(HOPS):
                terms.append(spread := graph @ spread)
        normed: Tensor = self.norm((self.mix(torch.cat(terms, -1)) + residual).flatten(0, 2))
        return normed.view_as(features)


class GraphWaveNet(PointNetwork):
    arch = "gwn"

    def __init__(self, node_ids: Sequence[str], window_s: int) -> None:
        super().__init__(node_ids, window_s)
        self.sources = nn.Parameter(torch.randn(self.nodes, NODE_EMBEDDING))
        self.targets = nn.Parameter(torch.randn(NODE_EMBEDDING, self.nodes))
        self.embed = nn.Linear(SHORT_CHANNELS, WIDTH)
        self.convolutions = nn.ModuleList(nn.Linear(2 * WIDTH, 2 * WIDTH) for _ in DILATIONS)
        self.skips = nn.ModuleList(nn.Linear(WIDTH, SKIP_WIDTH) for _ in DILATIONS)
        # Only the skip path of the last layer reaches the output.
        self.diffusions = nn.ModuleList(Diffusion() for _ in DILATIONS[:-1])
        self.head = nn.Sequential(
            nn.ReLU(), nn.Linear(SKIP_WIDTH, END_WIDTH), nn.ReLU(), nn.Linear(END_WIDTH, HORIZON_STEPS)
        )

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        # Links run both ways, so forward and backward diffusion are one matrix.
        links = link_graph(inputs)
        graphs = links / links.sum(-1, keepdim=True), (self.sources @ self.targets).relu().softmax(-1)
        padding = 1 + sum(DILATIONS) - SHORT_STEPS
        features = self.embed(nn.functional.pad(short_input(series), (0, 0, 0, 0, padding, 0)))
        skipped = []
        for layer, dilation in enumerate(DILATIONS):
            earlier, later = features[:, :-dilation], features[:, dilation:]
            signal, gate = self.convolutions[layer](torch.cat([earlier, later], -1)).chunk(2, -1)
            features = signal.tanh() * gate.sigmoid()
            skipped.append(self.skips[layer](features[:, -1]))
            if layer < len(self.diffusions):
                features = self.diffusions[layer](features, later, graphs)
        change: Tensor = self.head(torch.stack(skipped).sum(0))
        return change
