"""Faust's recovery of the tables, made to outlast a broker that fails while it runs."""

from typing import Any

from aiokafka.errors import KafkaError
from faust.tables.manager import TableManager
from faust.tables.recovery import RebalanceAgain, Recovery, ServiceStopped

RETRY_PAUSE_S = 1.0


class PersistentRecovery(Recovery):
    recovered_generation: int | None = None
    """The generation of the group for which the tables were last read to their ends."""

    async def on_recovery_completed(self, generation_id: int = 0) -> None:
        await super().on_recovery_completed(generation_id)
        self.recovered_generation = generation_id

    async def _wait(self, coro: Any, timeout: Any = None) -> None:
        """Faust crashes on an error here, and takes a timeout for a stop: it would never recover again."""
        try:
            await super()._wait(coro, timeout)
        except (ServiceStopped, KafkaError, TimeoutError):
            if self.should_stop:
                raise ServiceStopped from None
            self.log.warning("The broker did not answer during recovery; starting it again.")
            await self.sleep(RETRY_PAUSE_S)
            self.signal_recovery_start.set()
            raise RebalanceAgain from None


class Tables(TableManager):
    @property
    def recovery(self) -> PersistentRecovery:
        if not isinstance(self._recovery, PersistentRecovery):
            self._recovery = PersistentRecovery(self.app, self, beacon=self.beacon, loop=self.loop)
        return self._recovery
