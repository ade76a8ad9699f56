"""The model in use, and how a new file takes its place between two rounds."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from models.context import HOUR, Forecaster
from models.errors import ModelError
from streams.rounds.fallback import trial_round
from streams.rounds.round import Round, forecast_view
from streams.rounds.view import MeshView
from streams.runtime.status import WorkerStatus

log = logging.getLogger(__name__)

LOOK_EVERY_S = 1.0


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

    def forecast(self, view: MeshView) -> Round | None:
        """None if the model fails. The next round tries it again."""
        if self.candidate and view.horizon == HOUR:
            candidate, self.candidate = self.candidate, None
            try:
                result = trial_round(view, candidate, self.current)
            except Exception as error:
                self.refuse(error)
            else:
                log.warning("Took up the model %s in place of %s.", candidate.name, self.current.name)
                self.current, self.status.model = candidate, candidate.name
                self.status.model_swaps += 1
                return result
        try:
            return forecast_view(view, self.current)
        except Exception as error:
            log.error("The model failed (%r); the %s ahead is by last value.", error, view.horizon.name)
            return None

    def refuse(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, ModelError) else f"It raised {type(error).__name__}."
        self.status.model_problem = f"Refused the new model, and kept {self.current.name}. {cause}"
        self.status.model_refusals += 1
        log.error("%s", self.status.model_problem)
