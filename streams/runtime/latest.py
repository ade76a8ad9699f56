"""What a worker shows of a mesh between two rounds."""

from dataclasses import dataclass
from typing import Self

from models.context import HOUR, Horizon
from schemas.columns import Floats
from streams.rounds.accuracy import summary
from streams.rounds.alerts import RaisedAlert
from streams.rounds.ledger import Ledger
from streams.rounds.mesh import Mesh
from streams.rounds.round import Round
from streams.rounds.silence import Silence


@dataclass(frozen=True, eq=False)
class Latest:
    """It shares nothing that the mesh goes on to change, so any thread may read it at any time.

    A revision is 0 for a round that was worked out again after a takeover, and not published.
    """

    hour: Round
    revision: int
    sent_at_s: float
    alerts: tuple[RaisedAlert, ...]
    """All that are raised, the oldest first."""
    silent: dict[str, Silence]
    wrong_clocks: dict[str, int]
    """By router, how many seconds its clock is ahead. A slow clock's figure is negative."""
    tallies: dict[Horizon, Floats]
    """[row, router], with the routers of `hour`; see `streams.rounds.accuracy`."""
    day: Round | None = None
    day_revision: int = 0

    @classmethod
    def of(cls, mesh: Mesh, ledger: Ledger, hour: Round, revision: int, sent_at_s: float) -> Self:
        wrong_clocks = mesh.clock.punctuality.wrong_clocks(mesh.traffic.index)
        tallies = {horizon: each.tallies_of(hour.routers.series) for horizon, each in ledger.accuracy.items()}
        return cls(
            hour, revision, sent_at_s, ledger.alerts.all(), ledger.alerts.silent, wrong_clocks, tallies
        )

    def accuracy(self, row: int | None = None, horizon: Horizon = HOUR) -> dict[str, float | None]:
        """Of the whole mesh, or of one row of `hour.routers`."""
        tallies = self.tallies[horizon]
        return summary(tallies.sum(axis=1) if row is None else tallies[:, row], horizon)
