"""The two branches, their alignment (equations 13 to 16), and the ablations that rewire them."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.network import RECENT_STEPS, NetworkInput
from models.paper.graphs import capacity_graph
from models.paper.protocol import PointNetwork
from models.paper.stgc import CCWGCN, SIZES, TEGRU
from models.paper.timesnet import CHANNELS, HEADS, TimesNet

WIDTH = SIZES[-1]
Fusion = Literal["attention", "concatenation", "sum"]
Layout = Literal["parallel", "timesnet", "graph", "cascade"]


class BranchFusion(nn.Module):
    """Fuses the graph branch's H and TimesNet's T, both [batch, node, width]."""

    def __init__(self, fusion: Fusion) -> None:
        super().__init__()
        self.fusion = fusion
        if fusion != "sum":
            self.project = nn.Linear(2 * WIDTH, WIDTH)
        if fusion == "attention":
            self.attention = nn.MultiheadAttention(WIDTH, HEADS, bias=False, vdim=2 * WIDTH, batch_first=True)

    def forward(self, spatial: Tensor, periodic: Tensor) -> Tensor:
        if self.fusion == "sum":
            return spatial + periodic
        both = torch.cat([spatial, periodic], -1)  # Equation 13
        fused: Tensor = self.project(both)
        if self.fusion == "attention":
            # Equations 14 to 16. They mix all routers, so a Transformer's residual path keeps each one's own.
            fused = fused + self.attention(spatial, periodic, both, need_weights=False)[0]
        return fused


class PaperMeshHSTGT(PointNetwork):
    arch = "paper"

    def __init__(
        self,
        node_ids: Sequence[str],
        window_s: int,
        layout: Layout = "parallel",
        fusion: Fusion = "attention",
    ) -> None:
        super().__init__(node_ids, window_s, layout=layout, fusion=fusion)
        self.layout = layout
        if layout != "graph":
            self.timesnet = TimesNet()
        if layout != "timesnet":
            self.gru, self.gcn = TEGRU(CHANNELS if layout == "cascade" else 1, window_s), CCWGCN()
        if layout in ("parallel", "timesnet"):
            self.summarise = nn.Linear(RECENT_STEPS * CHANNELS, WIDTH)
        if layout == "parallel":
            self.align = BranchFusion(fusion)
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, HORIZON_STEPS))

    def _periodic(self, series: Tensor) -> Tensor:
        features: Tensor = self.timesnet(series.flatten(0, 1))
        return features.view(*series.shape, CHANNELS)

    def _spatial(self, features: Tensor, inputs: NetworkInput) -> Tensor:
        mixed: Tensor = self.gcn(self.gru(features, inputs.origin_s), capacity_graph(inputs))
        return mixed

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        if self.layout == "graph":
            features = self._spatial(series[..., None], inputs)
        elif self.layout == "cascade":
            features = self._spatial(self._periodic(series), inputs)
        else:
            features = self.summarise(self._periodic(series).flatten(2))
        if self.layout == "parallel":
            features = self.align(self._spatial(series[..., None], inputs), features)
        change: Tensor = self.head(features)
        return change
