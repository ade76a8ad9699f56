"""Complete rounds of forecasts, for programs that act on them. Imports neither torch nor Faust.

from streams.client import rounds

for each in rounds():
    for node_id, prediction in each.predictions.items():
        if prediction.total:
            print(each.origin, node_id, max(prediction.total.p90))
    for (source, target), link in each.links.items():
        print(source, target, link.overload_chance)
"""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator, Coroutine, Generator
from contextlib import aclosing
from threading import Thread
from typing import Any, Literal, overload

from streams.errors import MeshcastError
from streams.runtime.kafka.alert_feed import follow_alerts
from streams.runtime.kafka.assembly import Assembly, CompleteDay, CompleteRound, WholeRound, header
from streams.runtime.kafka.connection import check_broker, consumer_of, existing, read_until
from streams.settings import Settings

__all__ = ["CompleteDay", "CompleteRound", "MeshcastError", "Settings", "follow", "follow_alerts", "rounds"]

log = logging.getLogger(__name__)
AnyRound = WholeRound[Any, Any]
NEEDED_TOPICS = {"hour": ["rounds", "predictions.latest"], "day": ["day-ahead"]}


@overload
def rounds(
    settings: Settings | None = None,
    *,
    mesh: str | None = None,
    timeout_s: float | None = None,
    horizon: Literal["hour"] = "hour",
) -> Generator[CompleteRound]: ...
@overload
def rounds(
    settings: Settings | None = None,
    *,
    mesh: str | None = None,
    timeout_s: float | None = None,
    horizon: Literal["day"],
) -> Generator[CompleteDay]: ...
def rounds(
    settings: Settings | None = None,
    *,
    mesh: str | None = None,
    timeout_s: float | None = None,
    horizon: Literal["hour", "day"] = "hour",
) -> Generator[AnyRound]:
    """Yield each mesh's latest round, however old, and then every new one, once and in order.

    settings:  where the broker is; by default from the MESHCAST_* environment variables
    mesh:      follow only this one
    timeout_s: raise TimeoutError after waiting this long for a round
    horizon:   "hour" for the next twelve windows, or "day" for the next 24 hours, once an hour
    """
    # The loop has a thread of its own, so that it keeps its connections while the caller is busy.
    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    source: AsyncGenerator[AnyRound] = follow(settings, mesh=mesh, horizon=horizon)
    fetching: list[asyncio.Task[AnyRound]] = []

    def call[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def fetch() -> AnyRound:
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


@overload
def follow(
    settings: Settings | None = None, *, mesh: str | None = None, horizon: Literal["hour"] = "hour"
) -> AsyncGenerator[CompleteRound]: ...
@overload
def follow(
    settings: Settings | None = None, *, mesh: str | None = None, horizon: Literal["day"]
) -> AsyncGenerator[CompleteDay]: ...
async def follow(
    settings: Settings | None = None, *, mesh: str | None = None, horizon: str = "hour"
) -> AsyncGenerator[AnyRound]:
    """`rounds`, for asyncio."""
    if horizon not in NEEDED_TOPICS:
        raise MeshcastError(f'The horizon is "hour" or "day", not {horizon!r}.')
    settings = settings or Settings.from_environment()
    needed, assembly = NEEDED_TOPICS[horizon], Assembly(mesh)
    await check_broker(settings, *needed)
    while await existing(settings, *needed) != needed:
        await asyncio.sleep(0.25)
    has_warned = False
    while True:
        # An older worker has no topic for links, and a login may have no right to see it.
        links = await existing(settings, "links") if horizon == "hour" else []
        assembly.reads_links, assembly.has_missed_links = bool(links), False
        async with aclosing(read_topics(settings, needed + links, assembly)) as source:
            async for whole in source:
                if assembly.has_missed_links:
                    if await existing(settings, "links"):
                        break
                    if not has_warned:
                        log.warning("Rounds come without links: grant Read on %s.", settings.topic("links"))
                        has_warned = True
                yield whole


async def read_topics(settings: Settings, topics: list[str], assembly: Assembly) -> AsyncGenerator[AnyRound]:
    """Of the rounds that are stored at the start, yield only each mesh's newest."""
    async with consumer_of(settings, *topics) as consumer:
        ends = await consumer.end_offsets(list(consumer.assignment()))
        # A mesh's markers share a partition, so the newest is the last, whatever its revision.
        markers = {place: end for place, end in ends.items() if place.topic == settings.topic("rounds")}
        last = {
            found.mesh: (found.revision, message.value)
            async for message in read_until(consumer, markers)
            if (found := header(message.value))
        }
        assembly.first_wanted = {name: revision for name, (revision, _) in last.items()}
        newest = {whole.mesh: whole for _, marker in last.values() for whole in assembly.add(marker)}
        async for message in read_until(consumer, ends):
            newest |= {whole.mesh: whole for whole in assembly.add(message.value, was_stored=True)}
        for whole in newest.values():
            yield whole
        async for message in consumer:
            for whole in assembly.add(message.value):
                yield whole
