"""Complete rounds of forecasts, for programs that act on them. Imports neither torch nor Faust.

from streams.client import rounds

for each in rounds():
    for node_id, prediction in each.predictions.items():
        if prediction.total:
            print(each.origin, node_id, max(prediction.total.p90))
"""

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Generator
from contextlib import asynccontextmanager
from threading import Thread
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from streams.errors import MeshcastError
from streams.runtime.kafka.assembly import Assembly, CompleteRound
from streams.runtime.kafka.connection import check_broker, client_options
from streams.settings import Settings

__all__ = ["CompleteRound", "MeshcastError", "Settings", "follow", "rounds"]

Result = TypeVar("Result")


def rounds(
    settings: Settings | None = None, *, mesh: str | None = None, timeout_s: float | None = None
) -> Generator[CompleteRound, None, None]:
    """Yield each mesh's latest round, however old, and then every new one, once and in order.

    settings:  where the broker is; by default from the MESHCAST_* environment variables
    mesh:      follow only this one
    timeout_s: raise TimeoutError after waiting this long for a round
    """
    # The loop has a thread of its own, so that it keeps its connections while the caller is busy.
    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    source = follow(settings, mesh=mesh)
    fetching: list[asyncio.Task[CompleteRound]] = []

    def call(coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def fetch() -> CompleteRound:
        fetching[:] = [asyncio.ensure_future(anext(source))]
        if not (await asyncio.wait(fetching, timeout=timeout_s))[0]:
            raise TimeoutError(f"No round came within {timeout_s} s: check that a worker is getting traffic.")
        return fetching[0].result()

    async def close() -> None:
        for task in fetching:
            task.cancel()
        await asyncio.gather(*fetching, return_exceptions=True)
        await source.aclose()

    try:
        while True:
            yield call(fetch())
    finally:
        # A generator that is still open when Python exits is closed after its thread has been stopped.
        if not sys.is_finalizing():
            call(close())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


async def follow(
    settings: Settings | None = None, *, mesh: str | None = None
) -> AsyncGenerator[CompleteRound, None]:
    """`rounds`, for asyncio."""
    settings = settings or Settings.from_environment()
    await check_broker(settings)
    markers, predictions = settings.topic("rounds"), settings.topic("predictions.latest")
    assembly = Assembly(mesh)
    async with consumer_of(settings) as consumer:
        # Subscribing to a topic that is not there yet would create it, with the wrong retention.
        while not {markers, predictions} <= await consumer.topics():
            await asyncio.sleep(0.25)
    async with consumer_of(settings, markers) as consumer:
        async for value in stored_values(consumer):
            assembly.start_from(value)
    async with consumer_of(settings, markers, predictions) as consumer:
        async for message in consumer:
            for whole in assembly.add(message.value):
                yield whole


@asynccontextmanager
async def consumer_of(settings: Settings, *topics: str) -> AsyncIterator[AIOKafkaConsumer]:
    """Reads every partition from its start, in no group, so that it leaves nothing on the broker."""
    consumer = AIOKafkaConsumer(
        *topics, auto_offset_reset="earliest", metadata_max_age_ms=30_000, **client_options(settings)
    )
    try:
        await consumer.start()
        yield consumer
    except KafkaError as error:
        raise MeshcastError(
            f"Cannot read the forecasts at {settings.broker} ({type(error).__name__}): "
            "check Kafka's health and this user's rights."
        ) from None
    finally:
        await consumer.stop()


async def stored_values(consumer: AIOKafkaConsumer) -> AsyncIterator[bytes | None]:
    ends: dict[TopicPartition, int] = await consumer.end_offsets(list(consumer.assignment()))
    for partition, end in ends.items():
        while await consumer.position(partition) < end:
            for message in (await consumer.getmany(partition, timeout_ms=500)).get(partition, []):
                yield message.value
