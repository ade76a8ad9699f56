"""The CCW-GCN and the attention alignment, both over each router's strongest links."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.meshhstgt.layers import mlp
from models.meshhstgt.scaling import squash

NEIGHBOURS = 6
HEADS = 8
LIKENESSES, LIKENESS_STEPS = 4, 40


class Neighbours(NamedTuple):
    """[node, 1 + NEIGHBOURS]: the node itself, then its links by falling weight. Spare places weigh zero.

    A table of fixed width bounds a hub's cost, and sums in a fixed order, so a GPU repeats itself exactly.
    """

    nodes: Tensor
    weight: Tensor

    def pick(self, values: Tensor) -> Tensor:
        """From [node, ...] for every node, to [node, 1 + NEIGHBOURS, ...] for those of this table."""
        return values.index_select(0, self.nodes.flatten()).view(*self.nodes.shape, *values.shape[1:])

    def split(self, sizes: list[int]) -> list["Neighbours"]:
        return list(map(Neighbours, self.nodes.split_with_sizes(sizes), self.weight.split_with_sizes(sizes)))


class NeighbourView(NamedTuple):
    """What each router tells its neighbours.

    recurrent: [node, width], from the TE-GRU
    periodic:  [node, 2 * width], keys then values from TimesNet
    courses:   [node, LIKENESSES, LIKENESS_STEPS], of unit length
    sizes:     [node, 2], logarithms of the level and of its typical change
    known:     [node, 1], 1 if it has any history
    """

    recurrent: Tensor
    periodic: Tensor
    courses: Tensor
    sizes: Tensor
    known: Tensor


def neighbours(edges: Tensor, weights: Tensor, known: Tensor) -> Neighbours:
    """The table of the `known` [batch, node] neighbours, with nodes numbered through the batch."""
    batch, nodes = known.shape
    own = torch.arange(nodes, device=known.device)[:, None]
    # A last, weightless edge gives spare places something to point at.
    source, target = nn.functional.pad(edges, (0, 1), value=nodes - 1)
    weights = nn.functional.pad(weights, (0, 1))
    rank = torch.where(source == target, 0.0, weights.double().clamp(0, 1))
    # One sort puts the edges in order of source, and each source's in order of falling weight.
    key, order = (2 * source - rank).sort(stable=True)
    place = torch.searchsorted(key, 2 * own.double() - 1.5) + torch.arange(NEIGHBOURS, device=known.device)
    edge = order[place.clamp(max=len(order) - 1)]
    weight = rank[edge].float() * (source[edge] == own)
    index = torch.cat([own, torch.where(weight > 0, target[edge], own)], 1)
    loop = weights.new_zeros(nodes).index_add(0, source, weights * (source == target))
    weight = torch.cat([loop[:, None], weight], 1) * known[:, index]
    # An isolated router, and one with no self-loop given, weighs 1 to itself.
    weight[..., 0] += weight.sum(2) == 0
    first = nodes * torch.arange(batch, device=known.device)[:, None, None]
    return Neighbours((index + first).flatten(0, 1), weight.flatten(0, 1))


class GraphConvolution(nn.Module):
    """One residual step of the capacity-weighted convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Linear(2 * width, width)

    def forward(self, state: Tensor, table: Neighbours) -> Tensor:
        """From `state` [node, width] for every node, to the same for the nodes of `table`."""
        near = table.pick(state)
        spread = (near * table.weight[..., None]).sum(1)
        return near[:, 0] + nn.functional.silu(self.mix(torch.cat([near[:, 0], spread], 1)))


class Alignment(nn.Module):
    """Queries come from the graph branch, keys from TimesNet and values from both.

    A link alone does not say whether two routers share traffic, so each pair is also told how alike their
    recent courses were, and how their sizes compare.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.pair = mlp(LIKENESSES + 4, 32, width + HEADS)

    def forward(self, graph: Tensor, views: NeighbourView, table: Neighbours) -> Tensor:
        """From `graph` [node, width] for the nodes of `table`, to the same. `views` covers every node."""
        near, sizes, weight = (
            table.pick(views.courses),
            table.pick(views.sizes),
            table.weight[..., None],
        )
        alike = (near * near[:, :1]).sum(3)
        facts = [
            2 * alike,
            squash((sizes - sizes[:, :1]).clamp(-9, 9)),
            3 * weight,
            (weight + 0.01).log() / 2,
        ]
        pair, bias = self.pair(torch.cat(facts, 2)).split([graph.shape[1], HEADS], 2)
        key, value = table.pick(views.periodic).chunk(2, 2)
        score = (key * self.query(graph)[:, None]).unflatten(2, (HEADS, -1)).mean(3) + bias
        attention = score.float().masked_fill(weight == 0, -1e4).softmax(1)
        tokens = ((value + self.value(graph)[:, None]) * pair).unflatten(2, (HEADS, -1))
        aligned: Tensor = (attention[..., None] * tokens).sum(1).flatten(1)
        return aligned
