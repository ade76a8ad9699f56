"""The model in use, and how a new file takes its place between two rounds."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from models.context import Context, Forecaster
from models.errors import ModelError
from streams.rounds.forecast import Forecast, forecast
from streams.rounds.mesh import Mesh
from streams.runtime.status import WorkerStatus

log = logging.getLogger(__name__)

LOOK_EVERY_S = 1.0
# A new model is refused if its first step strays this much further from the last window than the old one's.
STRAY_FACTOR, STRAY_SHARE, STRAY_BPS = 3.0, 0.5, 1e3


class Models:
    """A file that loads becomes the candidate; the next round tries it, and forecasts whatever the result."""

    def __init__(self, load: Callable[[], Forecaster], path: Path | None, status: WorkerStatus) -> None:
        self.load, self.path, self.status = load, path, status
        self.loaded = self.stamp()
        self.current = load()
        self.candidate: Forecaster | None = None
        status.model = self.current.name

    def stamp(self) -> tuple[int, ...] | None:
        try:
            found = self.path.stat() if self.path else None
        except OSError:
            return None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    async def watch(self) -> None:
        seen = self.loaded
        while self.path:
            await asyncio.sleep(LOOK_EVERY_S)
            before, seen = seen, await asyncio.to_thread(self.stamp)
            # A file that is still changing is being copied.
            if seen == before != self.loaded:
                self.loaded = seen
                await asyncio.to_thread(self.reload)

    def reload(self) -> None:
        try:
            candidate = self.load()
        except Exception as error:
            self.refuse(error)
        else:
            self.candidate = None if candidate.name == self.current.name else candidate
            self.status.model_problem = None

    def forecast(self, mesh: Mesh, context: Context) -> Forecast:
        candidate, self.candidate = self.candidate, None
        if candidate is not None:
            try:
                result = self.trial(candidate, mesh, context)
            except Exception as error:
                self.refuse(error)
            else:
                log.warning("Took up the model %s in place of %s.", candidate.name, self.current.name)
                self.current, self.status.model = candidate, candidate.name
                self.status.model_swaps += 1
                return result
        return forecast(mesh, context, self.current)

    def trial(self, candidate: Forecaster, mesh: Mesh, context: Context) -> Forecast:
        result = forecast(mesh, context, candidate)
        last = context.read(np.array([1]), slice(None))[0][0, :, 0].astype(np.float64)

        def strayed(each: Forecast) -> float:
            return float(np.nansum(np.abs(each.quantiles[:, 0, 1, 0] - last)))

        # The old model is asked only in doubt, which spares a large mesh a second forecast.
        in_doubt = strayed(result) > np.nansum(STRAY_SHARE * last + STRAY_BPS)
        if in_doubt and strayed(result) > STRAY_FACTOR * strayed(forecast(mesh, context, self.current)):
            raise ModelError(
                f"The forecasts of {candidate.name} are nowhere near the traffic; train it again."
            )
        return result

    def refuse(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, ModelError) else f"It raised {type(error).__name__}."
        self.status.model_problem = f"Refused the new model, and kept {self.current.name}. {cause}"
        self.status.model_refusals += 1
        log.error("%s", self.status.model_problem)
