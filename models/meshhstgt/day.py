"""The day-ahead network: 24 hourly peaks from six weeks of them, folded at the day.

    row 41  ...  row 6  ...  row 1   row 0 | the 24 hours to forecast
                 ^ a week before them      ^ the origin

Each row is 24 hours that begin at the origin's time of day, so a column is one hour of the day, and row
d + 1 leads up to row d as row 0 leads up to the forecast. The network knows no calendar: it finds weekends
by comparing rows. Each series is forecast alone.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from models.context import DAY, PEAK_HISTORY_S
from models.device import Each, in_turn
from models.meshhstgt.analogues import MAX_SCALED, Mixer, SourceQuantiles, weighted_quantiles
from models.meshhstgt.drift import daily_drift_h, refold
from models.meshhstgt.heads import QuantileHead
from models.meshhstgt.layers import GatedBlock, join, padded, zeroed
from models.meshhstgt.loss import pinball_loss
from models.meshhstgt.scaling import Scale, mean, present, scale_series, squash
from models.meshhstgt.timesnet import fold_days
from models.network import Network, NetworkInput, TrainingBatch, chunks

HOURS, WEEK = DAY.steps, 7
DAYS = PEAK_HISTORY_S // 86_400
TOKEN_WIDTH = 48
PROFILES, LEAD_INS = 3, 2
"""How many weighted means of the rows stand for the day to come, and for the day just past."""
ANALOGUE_ROWS = [*range(11), 13, 20, 27, 34, 41]
LATEST_DAYS = 3
SURPRISE_SPANS, LEVEL_SPANS = (1, 3, 8, 24), (16, 3 * HOURS)
CHUNK_SERIES = {"cpu": 384, "cuda": 12_800}


class DayNetwork(Network):
    arch = "meshhstgt-day"
    horizon = DAY
    analogue_rows: Tensor

    def __init__(self, width: int = 192, hidden: int = 256) -> None:
        super().__init__(width=width, hidden=hidden)
        self.token = nn.Linear(2 * HOURS + 8, TOKEN_WIDTH)
        self.age = nn.Parameter(0.1 * torch.randn(DAYS, TOKEN_WIDTH))
        self.embed = nn.Linear(padded(3 * TOKEN_WIDTH + 2 * DAYS + 7 * HOURS + 10), width)
        self.before = GatedBlock(width, hidden)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, TOKEN_WIDTH))
        self.weigh = zeroed(nn.Linear(TOKEN_WIDTH, PROFILES + LEAD_INS + 2))
        self.recency = nn.Parameter(_first_logits())
        courses = PROFILES + LEAD_INS + 1 + 6
        self.embed_courses = nn.Linear(padded(courses * HOURS + TOKEN_WIDTH + 8), width)
        self.after = nn.Sequential(GatedBlock(width, hidden), GatedBlock(width, hidden))
        self.head = QuantileHead(width, PROFILES + 4 + (LEAD_INS + 1) * len(SURPRISE_SPANS), HOURS)
        self.mixer = Mixer(width, 3 + len(LEVEL_SPANS), HOURS, 32)
        self.weigh_neighbours = nn.Sequential(nn.LayerNorm(width), zeroed(nn.Linear(width, 1)))
        self.register_buffer("analogue_rows", torch.tensor(ANALOGUE_ROWS), persistent=False)

    def lags(self, window_s: int) -> NDArray[np.int64]:
        return np.arange(DAYS * HOURS, 0, -1)

    def forward(self, inputs: NetworkInput) -> Tensor:
        """[batch, step, node, 1, quantile]: only totals are forecast."""
        quantiles, scale = self._forecast(_totals(inputs.history))
        unscaled = scale.decode(quantiles.flatten(1)).view(len(inputs.history), -1, 1, *quantiles.shape[1:])
        return unscaled.permute(0, 3, 1, 2, 4)

    def predict(self, read: Callable[[slice], NetworkInput], nodes: int, each: Each = in_turn) -> Tensor:
        return torch.cat(
            each(lambda some: self(read(some)), chunks(nodes, CHUNK_SERIES[self.device.type])), 2
        )

    def loss(self, batch: TrainingBatch) -> Tensor:
        history = _totals(batch.inputs.history)
        return pinball_loss(*self._forecast(history), _totals(batch.target), history, HOURS)

    def _forecast(self, history: Tensor) -> tuple[Tensor, Scale]:
        """From unscaled peaks [series, hour] to scaled quantiles [series, step, quantile]."""
        hourly, hours_back = history.flip(1), torch.arange(DAYS * HOURS, 0, -1, device=history.device)
        drift_h = daily_drift_h(hourly)
        history = history.clone()
        refold(history, hourly, drift_h, hours_back, (hours_back - 1) // HOURS + 1)
        rows, mask, last, scale = _scaled_rows(history)
        tokens, features, noise = self._describe(rows, mask, last, scale)
        state = self.before(self.embed(features).float())
        tokens = tokens * self.query(state).sigmoid()[:, None]
        logits = (self.weigh(tokens).float().mT + self.recency).clamp(-12, 12)  # [series, weighting, row]
        ahead, lead_in, analogues = logits.exp().split([PROFILES, LEAD_INS, 2], 1)
        profiles = _weighted_rows(ahead, rows, mask)
        # What the last 24 hours should have been: by the rows like them, and by what led up to profile 0.
        lead_in = torch.cat([lead_in[..., 1:], ahead[:, :1, :-1]], 1)
        surprise = (rows[:, :1] - _weighted_rows(lead_in, rows[:, 1:], mask[:, 1:])) * mask[:, :1] / noise
        evidence = self._evidence(rows, mask, analogues)

        # Every other course is told as its departure from profile 0, in units of the day-to-day noise.
        base = profiles[:, :1]
        bands = (evidence.quantiles[:2, :3].flatten(0, 1).transpose(0, 1) - base) / noise
        others = (profiles[:, 1:] - base) / noise
        pooled = mean(tokens, (ahead[:, 0] * mask.mean(2))[..., None], 1)
        levels = evidence.quantiles[3:, :, :, 0].movedim(2, 0)
        courses = (squash(part) for part in (base, others, surprise, bands, levels))
        state = self.after(state + self.embed_courses(join(*courses, pooled)))
        lately = torch.cat([mean(surprise[..., -n:], mask[:, :1, -n:]) for n in SURPRISE_SPANS], 1)
        plain = torch.cat([(rows[:, :1] - base) * mask[:, :1], last[..., None] - base, base], 1) / noise
        candidates = torch.cat([others, bands[:, 1::3], plain, lately.expand(-1, -1, HOURS)], 1)
        own = base.mT + noise * self.head(state, candidates.clamp(-100, 100))
        quantiles = self.mixer(state, own, evidence)
        # Where hours are noisy and alike, each one's neighbours say as much about it as its own past does.
        around = torch.cat([quantiles[:, :1], quantiles, quantiles[:, -1:]], 1)
        share = (self.weigh_neighbours(state).float() - 3).sigmoid()[..., None]
        return quantiles.lerp((around[:, :-2] + around[:, 2:]) / 2, share), scale

    def _describe(
        self, rows: Tensor, mask: Tensor, last: Tensor, scale: Scale
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Tokens [series, row, TOKEN_WIDTH], features [series, feature], and the noise [series, 1, 1].

        A row's token says how it departs from the usual day, how unlike its lead-in is to the last 24 hours,
        and how unlike it is itself to the rows a whole number of weeks before the forecast.
        """
        fold = fold_days(rows, mask)
        seen = fold.row_count / HOURS
        # With under two days there is no noise to measure, so assume some.
        noise = fold.spread + 0.02 + 0.5 * (2 - seen.sum(1, True)).clamp(0, 1)
        departure = squash(fold.departure / noise)
        lead_rows, lead_mask = (functional.pad(part[:, 1:], (0, 0, 0, 1)) for part in (rows, mask))
        both = lead_mask * mask[:, :1]
        offset = mean(rows[:, :1] - lead_rows, both)
        unlike = squash((rows[:, :1] - lead_rows - offset) * both / noise)
        weekly = mean(rows[:, WEEK - 1 :: WEEK], mask[:, WEEK - 1 :: WEEK], 1)
        weekly_mask = mask[:, WEEK - 1 :: WEEK].amax(1, keepdim=True)
        from_weekly = (rows - weekly) * mask * weekly_mask / noise
        height, roughness = squash(fold.height / noise), departure.abs().mean(2, True)
        facts = [
            height,
            roughness,
            seen,
            both.mean(2, True),
            squash(offset / noise),
            unlike.abs().mean(2, True),
        ]
        facts += [squash(from_weekly.mean(2, True)), squash(from_weekly.abs().mean(2, True))]
        tokens = functional.silu(self.token(torch.cat([departure, unlike, *facts], 2)) + self.age)

        # How fast a departure fades shows in the errors of carrying it forward.
        recent = fold.departure[:, : 2 * WEEK].flip(1).flatten(1) / noise[:, 0]
        errors = [(recent[:, lag:] - recent[:, :-lag]).abs().mean(1, True) for lag in (1, 3, 8, HOURS)]
        floor_below = (scale.level - scale.floor.log()).clamp(min=0)
        sizes = torch.cat([*errors, noise[:, 0], scale.unit, seen.sum(1), floor_below], 1)
        features = join(
            mean(tokens, seen, 1),
            tokens[:, 0],
            tokens[:, WEEK - 1],
            height,
            roughness,
            squash(torch.cat([rows[:, :2], fold.usual, weekly], 1)),
            1 - mask[:, 0],
            weekly_mask,
            departure.abs().sum(1, True) / fold.column_count.clamp(min=1),
            (sizes + 0.003).log() / 2,
            squash(last),
            scale.level / 3,
        )
        return tokens, features, noise

    def _evidence(self, rows: Tensor, mask: Tensor, weights: Tensor) -> SourceQuantiles:
        """Five sources. Each hour of earlier days: as it stood, moved to today's level, and on the latest
        days alone, which shows a new job. Then all hours together, over each of `LEVEL_SPANS`.

        weights: [series, 2, row], for the first two sources
        """
        height, seen = mean(rows, mask), mask.amax(2, keepdim=True)
        moved = functional.pad((height[:, :1] - height[:, 1:]) * seen[:, :1] * seen[:, 1:], (0, 0, 0, 1))
        chosen, shift, known, weights = (
            part.transpose(0, 1).index_select(0, self.analogue_rows)
            for part in (rows, moved, mask, weights.mT)
        )  # [analogue, series, ...]
        values = torch.stack([chosen, chosen + shift], 1)
        by_day = weighted_quantiles(values, weights.mT.contiguous()[..., None] * known[:, None]).transpose(
            0, 1
        )
        lately = weighted_quantiles(chosen[:LATEST_DAYS], known[:LATEST_DAYS])
        # Within a row the newest hour is last, so turn each round to count back from the origin.
        newest_first = [part[:, :WEEK].flip(2).flatten(1).T.contiguous() for part in (rows, mask)]
        levels = torch.stack([weighted_quantiles(*(part[:n] for part in newest_first)) for n in LEVEL_SPANS])
        level_support = torch.stack([newest_first[1][:n].mean(0) for n in LEVEL_SPANS])
        return SourceQuantiles(
            torch.cat([by_day, lately[None], levels[..., None].expand(-1, -1, -1, HOURS)]),
            torch.cat(
                [
                    known.mean(0).expand(2, -1, -1),
                    known[:LATEST_DAYS].mean(0, True),
                    level_support[..., None].expand(-1, -1, HOURS),
                ]
            ),
        )


def _totals(values: Tensor) -> Tensor:
    """From [batch, time, node, feature] to [series, time]."""
    return values[..., 0].mT.flatten(0, 1).contiguous()


def _scaled_rows(history: Tensor) -> tuple[Tensor, Tensor, Tensor, Scale]:
    """Rows [series, row, hour] that are zero in gaps, their mask, the last value [series, 1], and the scale.

    The level is that of the last week, not of the last hours, which depends on the time of day.
    """
    series = scale_series(history, present(history), DAYS * HOURS, robust=True)
    week = slice(-WEEK * HOURS, None)
    centre = mean(series.recent[:, week], series.recent_mask[:, week])
    values = (series.recent - centre).clamp_(-MAX_SCALED, MAX_SCALED)
    rows, mask = (
        part.view(-1, DAYS, HOURS).flip(1) for part in (values * series.recent_mask, series.recent_mask)
    )
    scale = series.scale._replace(level=series.scale.level + centre * series.scale.unit)
    return rows, mask, values[:, -1:], scale


def _weighted_rows(weights: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
    """Means [series, weighting, hour] of the known `rows`, by `weights` [series, weighting, row]."""
    with torch.autocast(rows.device.type, enabled=False):
        return (weights @ rows) / (weights @ mask + 1e-7)


def _first_logits() -> Tensor:
    """[weighting, row]: training starts with a liking for recent days and for the same day of the week."""
    row = torch.arange(DAYS)
    same_weekday, day_before = (row % WEEK == WEEK - 1).float(), (row % WEEK == 0).float()
    likings = [1.5 * same_weekday, 3 * same_weekday, -row / 4, 1.5 * day_before, -row / 4]
    return torch.stack([*likings, same_weekday, same_weekday]) - row / 14
