"""Reads `alerts.all` for the client."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from pydantic import ValidationError

from schemas.outputs import AlertEvent
from streams.runtime.kafka.connection import check_broker, consumer_of, existing, read_until
from streams.settings import Settings

TOPIC = "alerts.all"
LOOK_EVERY_S = 5


async def follow_alerts(
    settings: Settings | None = None, *, mesh: str | None = None
) -> AsyncGenerator[list[AlertEvent]]:
    """Yield a list of the alerts that are raised now, and then one for each change. Repeats are left out."""
    settings = settings or Settings.from_environment()
    raised: dict[tuple[str | None, ...], AlertEvent] = {}

    def take(value: bytes | None) -> list[AlertEvent]:
        # Whatever some other program wrote here is passed over.
        with suppress(ValidationError):
            event = AlertEvent.model_validate_json(value or b"")
            before = raised.pop(key := (event.mesh, event.kind, event.node_id, event.peer), None)
            if mesh in (None, event.mesh) and event.state == "raised":
                raised[key] = event
            if raised.get(key) != before:
                return [event]
        return []

    await check_broker(settings)
    if is_missing := not await existing(settings, TOPIC):
        yield []
        while not await existing(settings, TOPIC):
            await asyncio.sleep(LOOK_EVERY_S)
    async with consumer_of(settings, TOPIC) as consumer:
        async for message in read_until(consumer, await consumer.end_offsets(list(consumer.assignment()))):
            take(message.value)
        if raised or not is_missing:
            yield sorted(raised.values(), key=lambda event: event.raised_at or event.origin)
        async for message in consumer:
            if news := take(message.value):
                yield news
