"""Dense graphs [node, node]: the mesh's own, and the distance and similarity graphs that rival it."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from models.network import NetworkInput
from models.panel import Panel
from models.paper.protocol import PointNetwork, interpolate, z_scale

DAY_HOURS = 24
WARP_HOURS = 3
SIMILAR_ROUTERS = 4
MIN_KERNEL_WEIGHT = 0.1


def capacity_graph(inputs: NetworkInput) -> Tensor:
    """The normalised capacities of equations 10 and 11, as the core computed them."""
    nodes = inputs.history.shape[2]
    return inputs.weights.new_zeros(nodes, nodes).index_put(
        (inputs.edges[0], inputs.edges[1]), inputs.weights
    )


def link_graph(inputs: NetworkInput) -> Tensor:
    """One for each link and self-loop, whatever its capacity."""
    return (capacity_graph(inputs) > 0).float()


def distance_graph(degrees: Tensor) -> Tensor:
    """A Gaussian kernel on the distances between positions [node, (latitude, longitude)]."""
    latitude, longitude = degrees.double().deg2rad().T
    on_globe = torch.stack(
        [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()]
    )
    distance = (on_globe[:, None] - on_globe[:, :, None]).square().sum(0).sqrt()
    kernel = (distance / distance[distance.isfinite()].std()).square().neg().exp()
    return torch.where(kernel >= MIN_KERNEL_WEIGHT, kernel, 0)


def dtw_distances(series: Tensor, band: int = WARP_HOURS) -> Tensor:
    """Dynamic time warping between all pairs of [node, time], shifting by at most `band` steps."""
    nodes, length = series.shape
    unreachable = series.new_full((nodes, nodes), torch.inf)
    above = {-1: series.new_zeros(nodes, nodes)}
    for i in range(length):
        row: dict[int, Tensor] = {}
        for j in range(max(0, i - band), min(length, i + band + 1)):
            cheapest = above.get(j, unreachable).minimum(above.get(j - 1, unreachable))
            row[j] = (series[:, i, None] - series[:, j]).abs() + cheapest.minimum(row.get(j - 1, unreachable))
        above = row
    return above[length - 1]


def _daily_distances(panel: Panel) -> Tensor:
    """Warping distances between the routers' mean days. Whole series would cost hours for a large mesh."""
    mean, deviation = z_scale(panel)
    scores = (torch.tensor(panel.values[..., 0]) - mean) / deviation
    hour = (panel.start_s + panel.window_s * torch.arange(len(scores))) // 3600 % DAY_HOURS
    days = torch.stack([scores[hour == each].nanmean(0) for each in range(DAY_HOURS)], 1)
    return dtw_distances(interpolate(days).nan_to_num())


def _strongest(affinity: Tensor) -> Tensor:
    """One between each router, itself and its closest few, in both directions."""
    closest = affinity.topk(min(SIMILAR_ROUTERS + 1, len(affinity))).indices
    chosen = torch.eye(len(affinity)).scatter(1, closest, 1.0)
    return chosen.maximum(chosen.T)


def similarity_graph(panel: Panel) -> Tensor:
    """The ablation's graph: a router's warping distances describe it, and Pearson's r compares two."""
    distances = _daily_distances(panel)
    centred = torch.nn.functional.normalize(distances - distances.mean(1, keepdim=True))
    correlation = centred @ centred.T
    return _strongest(correlation) * correlation.clamp(min=0)


class SimilarityNetwork(PointNetwork):
    """Keeps in `similar` [node, node] which routers' days looked most alike in the training data."""

    similar: Tensor

    def __init__(self, node_ids: Sequence[str], window_s: int) -> None:
        super().__init__(node_ids, window_s)
        self.register_buffer("similar", torch.eye(self.nodes))

    @classmethod
    def for_panel(cls, panel: Panel, **options: Any) -> Self:
        network = super().for_panel(panel, **options)
        network.similar = _strongest(-_daily_distances(panel))
        return network
