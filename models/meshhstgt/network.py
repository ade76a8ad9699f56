"""The hour-ahead network: each router is encoded alone, then aligned with its neighbours.

    history -> scaling -+-> TimesNet and analogues -> state ----------+-> head -> mixer -> total -> rx, tx
                        +-> TE-GRU -> CCW-GCN -> alignment with peers +

Inside, the batch and the nodes share one axis, called `series`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.context import HORIZON_STEPS, MIN_MEASURED_SHARE
from models.device import Each, in_turn
from models.meshhstgt import calibration, drift, timesnet
from models.meshhstgt.analogues import Analogues, SourceQuantiles
from models.meshhstgt.graph import LIKENESS_STEPS, Alignment, GraphConvolution, NeighbourView, neighbours
from models.meshhstgt.gru import TimeEncodedGRU
from models.meshhstgt.heads import Direction, Directions, QuantileHead
from models.meshhstgt.layers import GatedBlock, join, padded
from models.meshhstgt.loss import pinball_loss
from models.meshhstgt.scaling import TINY, Scale, Scaled, mean, present, scale_series, squash
from models.network import RECENT_STEPS, Network, NetworkInput, TrainingBatch, chunks

CHUNK_NODES = {"cpu": 512, "cuda": 25_600}
TRAINED_WINDOWS_S = 300, 3600
LEVEL_SPANS = 6, 24, timesnet.RECENT
GRAPH_WIDTH, MESSAGE_WIDTH = 48, 64
DIRECTION_LOSS_WEIGHT = 0.1


class Encoded(NamedTuple):
    """What is kept of some routers between the two passes.

    state:      [series, width]
    candidates: [series, candidate, step], scaled courses that the median may follow
    directions: for each pair of features after the total, such as rx and tx; None where none are known
    evidence:   the analogues' quantiles and the least width [series, 1]; None without analogues
    """

    state: Tensor
    candidates: Tensor
    scale: Scale
    view: NeighbourView
    directions: list[Direction | None]
    evidence: tuple[SourceQuantiles, Tensor] | None


class Decoded(NamedTuple):
    """Scaled quantiles [series, time, quantile]; for rx and tx, two rows a router."""

    quantiles: Tensor
    scale: Scale

    def unscaled(self, features: int) -> Tensor:
        """[series, feature, time, quantile]"""
        return self.scale.decode(self.quantiles.flatten(1)).view(-1, features, *self.quantiles.shape[1:])


class MeshHSTGT(Network):
    arch = "meshhstgt"

    def __init__(
        self, width: int = 256, hidden: int = 352, blocks: Sequence[int] = (2, 2), analogues: bool = True
    ) -> None:
        """`blocks` counts the gated layers before and after the alignment.

        `analogues` is False for the weights in a version 1 file. They were trained without analogues, without
        refolding days that drift, and without the scaling that resists absurd values.
        """
        super().__init__(width=width, hidden=hidden, blocks=list(blocks), analogues=analogues)
        self.days, self.periods, self.patches = (
            timesnet.DailyFold(),
            timesnet.PeriodFold(),
            timesnet.Patches(),
        )
        features = self.days.size + self.periods.size + self.patches.size + 3 * RECENT_STEPS + 12
        self.embed = nn.Linear(padded(features), width)
        self.before, self.after = (
            nn.Sequential(*(GatedBlock(width, hidden) for _ in range(n))) for n in blocks
        )
        self.message = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * MESSAGE_WIDTH))
        self.gru = TimeEncodedGRU(4, GRAPH_WIDTH)
        self.convolutions = nn.ModuleList(GraphConvolution(GRAPH_WIDTH) for _ in range(2))
        self.widen = nn.Linear(GRAPH_WIDTH, MESSAGE_WIDTH)
        self.alignment = Alignment(MESSAGE_WIDTH)
        self.fuse = nn.Linear(2 * MESSAGE_WIDTH + GRAPH_WIDTH, width)
        self.head = QuantileHead(width, timesnet.PROFILES + timesnet.PERIODS + len(LEVEL_SPANS))
        self.directions = Directions(width, robust=analogues)
        self.analogues = Analogues(width) if analogues else None

    def grown(self) -> "MeshHSTGT":
        """A copy that has analogues, for further pretraining. If they are new, they start with little say."""
        network = MeshHSTGT(self.config["width"], self.config["hidden"], self.config["blocks"])
        network.load_state_dict(self.state_dict(), strict=False)
        return network

    def lags(self, window_s: int) -> NDArray[np.int64]:
        """TimesNet's lags; then, with analogues, a window from each hour, to find the length of the day."""
        hourly = np.rint(np.arange(1, drift.HOURS_READ + 1) * 3600 / window_s).astype(np.int64).clip(1)
        return np.append(timesnet.lags(window_s), hourly) if self.analogues else timesnet.lags(window_s)

    def forward(self, inputs: NetworkInput) -> Tensor:
        return self._forecast([self._encode(inputs)], inputs)

    def predict(self, read: Callable[[slice], NetworkInput], nodes: int, each: Each = in_turn) -> Tensor:
        """Only a few chunks' history is in memory at once; each router leaves about 6 kB behind."""
        *most, last = chunks(nodes, CHUNK_NODES[self.device.type])
        with torch.autocast(self.device.type, torch.float16, enabled=self.device.type == "cuda"):
            parts = each(lambda some: self._encode(read(some)), most)
            return self._forecast([*parts, self._encode(inputs := read(last))], inputs, each)

    def loss(self, batch: TrainingBatch) -> Tensor:
        ((total, (directions, *_)),) = self._decode([self._encode(batch.inputs)], batch.inputs)
        # Both are [series, feature, time].
        history, target = (
            part.permute(0, 2, 3, 1).flatten(0, 1)
            for part in (batch.inputs.history[:, : timesnet.FOLDED], batch.target)
        )
        loss = pinball_loss(*total, target[:, 0], history[:, 0], HORIZON_STEPS // 2)
        if directions:
            sides = target[:, 1:].flatten(0, 1), history[:, 1:].flatten(0, 1)
            loss = loss + DIRECTION_LOSS_WEIGHT * pinball_loss(*directions, *sides, HORIZON_STEPS // 2)
        return loss

    def _encode(self, inputs: NetworkInput) -> Encoded:
        """All that can be said of each series without its neighbours."""
        history = inputs.history.transpose(1, 2).flatten(0, 1)  # [series, lag, feature]
        observed = inputs.observed.mT.flatten(0, 1)[:, : timesnet.FOLDED]  # [series, lag]
        total = history[:, : timesnet.FOLDED, 0].clone(memory_format=torch.contiguous_format)
        if self.analogues:
            hourly = history[:, timesnet.FOLDED :, 0].contiguous()
            drift_h = drift.daily_drift_h(hourly)
            places = timesnet.day_places(inputs.window_s, total.device)
            drift.refold(total[:, timesnet.RECENT :], hourly, drift_h, *places)
        trusted = _trusted(total, observed)
        series = scale_series(total, trusted, timesnet.RECENT, robust=bool(self.analogues))
        window_s = min(max(inputs.window_s, TRAINED_WINDOWS_S[0]), TRAINED_WINDOWS_S[1])

        days, echo = self.days(series), timesnet.autocorrelation(series)
        cycles, cycle_features = self.periods(series, echo)
        # The mean over each of LEVEL_SPANS, [series, span].
        levels = torch.cat([mean(series.recent[:, -n:], series.recent_mask[:, -n:]) for n in LEVEL_SPANS], 1)
        # The value, its change and the gaps, each [series, RECENT_STEPS].
        latest = [
            squash(series.recent[:, timesnet.LATEST]),
            squash(2 * series.change[:, timesnet.LATEST]),
            1 - series.recent_mask[:, timesnet.LATEST],
        ]
        facts = _facts(series, levels, window_s)
        state = self.embed(join(days.features, cycle_features, self.patches(series), *latest, facts)).float()
        evidence = None
        if self.analogues:
            measured = observed[:, timesnet.LATEST].float()
            sources, summary = self.analogues.gather(series, days.tokens, echo, measured, drift_h)
            least_width = calibration.least_width(series, echo, sources.quantiles[-1, :, :, 0])
            state, evidence = state + summary, (sources, least_width)
        state = self.before(state)

        ahead = days.profiles[..., timesnet.BACK : timesnet.BACK + HORIZON_STEPS]
        candidates = torch.cat([ahead, cycles, levels[..., None].expand(-1, -1, HORIZON_STEPS)], 1)
        surprise = nn.functional.pad(days.surprise[:, 0], (RECENT_STEPS - timesnet.BACK, 0))
        recurrent = self.gru(torch.stack([*latest, surprise], 2), window_s)
        view = NeighbourView(recurrent, self.message(state), *_signature(series, days), series.scale.known)
        directions = [
            self.directions.encode(sides, trusted, series.recent, series.scale)
            # Looking first saves a CPU work, but would make it wait for a GPU.
            if sides.numel() and (sides.is_cuda or present(sides[:, timesnet.LATEST]).any())
            else None
            for sides in torch.split(history[:, : timesnet.FOLDED, 1:], 2, 2)
        ]
        return Encoded(state, candidates.clamp(-100, 100), series.scale, view, directions, evidence)

    def _decode(
        self, parts: Sequence[Encoded], inputs: NetworkInput, each: Each = in_turn
    ) -> list[tuple[Decoded, list[Decoded | None]]]:
        """Each part's totals and directions. The parts, in order, make up the mesh."""
        views = NeighbourView(*map(torch.cat, zip(*(part.view for part in parts), strict=True)))
        sizes, known = [len(part.state) for part in parts], views.known.view(len(inputs.history), -1)
        tables = neighbours(inputs.edges, inputs.weights, known).split(sizes)
        graph = views.recurrent
        for convolution in self.convolutions:
            graph = torch.cat([convolution(graph, table) for table in tables])
        graphs = torch.split(graph, sizes)

        def decode(at: int) -> tuple[Decoded, list[Decoded | None]]:
            part, query = parts[at], self.widen(graphs[at])
            aligned = self.alignment(query, views, tables[at])
            state = self.after(part.state + self.fuse(torch.cat([aligned, query, part.view.recurrent], 1)))
            total = self.head(state, part.candidates)
            if self.analogues and part.evidence:
                sources, least_width = part.evidence
                total = calibration.widened(self.analogues.mixer(state, total, sources), least_width)
            sides = [
                own and Decoded(self.directions(own, state, total), own.scale) for own in part.directions
            ]
            return Decoded(total, part.scale), sides

        return each(decode, range(len(parts)))

    def _forecast(self, parts: Sequence[Encoded], inputs: NetworkInput, each: Each = in_turn) -> Tensor:
        """[batch, step, node, feature, quantile], in the input's units."""
        pieces = []
        for total, directions in self._decode(parts, inputs, each):
            whole = total.unscaled(1)
            unknown = (whole * torch.nan).expand(-1, 2, -1, -1)
            pieces.append(torch.cat([whole, *(own.unscaled(2) if own else unknown for own in directions)], 1))
        return torch.cat(pieces).view(len(inputs.history), -1, *pieces[0].shape[1:]).permute(0, 3, 1, 2, 4)


def _trusted(total: Tensor, observed: Tensor) -> Tensor:
    """The mask [series, lag] of the windows to read.

    Those are the measured ones, unless a router is polled so seldom that interpolated ones are all it has.
    """
    given = present(total)
    measured = given * observed.view(torch.uint8).contiguous()
    recent = slice(0, timesnet.RECENT)
    seldom = measured[:, recent].sum(1, True) < MIN_MEASURED_SHARE * given[:, recent].sum(1, True)
    return measured.addcmul_(given, seldom.float()).clamp_(max=1)


def _facts(series: Scaled, levels: Tensor, window_s: int) -> Tensor:
    """[series, 12]: numbers that scaling takes out of a series, or that sum it up."""
    scale, mask = series.scale, series.recent_mask
    roughness = [mean(series.change[:, -n:].abs(), mask[:, -n:]) for n in LEVEL_SPANS]
    zero = (scale.floor.log() - scale.level) / scale.unit
    logs = torch.cat([*roughness, scale.unit, mask.mean(1, True), -zero], 1).clamp(min=0).add(0.003).log() / 2
    window = torch.full_like(scale.unit, math.log2(window_s / 600))
    return torch.cat([logs, squash(levels), squash(scale.level / scale.unit) / 2, scale.level / 2, window], 1)


def _signature(series: Scaled, days: timesnet.Days) -> tuple[Tensor, Tensor]:
    """What neighbours are compared by: the `courses` and `sizes` of a `NeighbourView`."""
    changes = squash(2 * series.change[:, -2 * LIKENESS_STEPS :]).view(-1, 2, LIKENESS_STEPS)
    courses = torch.cat([changes, days.surprise[:, :1], days.profiles[:, :1, -LIKENESS_STEPS:]], 1).detach()
    courses = nn.functional.normalize(courses - courses.mean(2, keepdim=True), dim=2, eps=1e-2)
    scale = series.scale
    return courses, torch.cat([scale.level + (scale.peak + TINY).log(), scale.unit.log()], 1)
