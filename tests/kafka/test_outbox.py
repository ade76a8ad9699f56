"""Messages fit the limit that their topic really has."""

import asyncio
import os

import pytest

from streams.runtime.kafka import outbox as module
from streams.runtime.kafka.outbox import Outbox, TooLarge, Undeliverable, halve_lines

pytestmark = pytest.mark.usefixtures("real_broker")


def send(pipeline, values, split=None, problems=None, **settings):
    async def run():
        async with Outbox(pipeline.settings(**settings), "gzip", None, problems) as outbox:
            for value in values:
                outbox.add("windows", b"key", value, split=split)
            await outbox.flush()

    asyncio.run(run())


def noise(size):
    return os.urandom(size // 2).hex().encode()


def stored(pipeline):
    return [message.value() for message in pipeline.messages("windows")]


def test_lines_are_split_to_fit_and_stay_in_order(pipeline):
    pipeline.create_by_hand("windows", max_message_bytes=5_000)
    lines = [noise(200) for _ in range(600)]
    send(pipeline, [b"\n".join(lines[:300]), *lines[300:]], split=halve_lines)
    assert b"\n".join(stored(pipeline)).splitlines() == lines


def test_message_that_cannot_fit_is_named_and_the_others_are_stored(pipeline):
    pipeline.create_by_hand("windows", max_message_bytes=1 << 20)
    with pytest.raises(TooLarge, match=f"3,000,000 bytes .* {pipeline.topic('windows')}"):
        send(pipeline, [b"before", noise(3_000_000), b"after"])
    assert stored(pipeline) == [b"before", b"after"]


def test_topic_that_takes_nothing_is_not_tried_for_ever(pipeline, monkeypatch):
    pipeline.create_by_hand("windows", max_message_bytes=20)
    monkeypatch.setattr(module, "REFUSAL_PATIENCE_S", 0.2)
    problems = {}
    with pytest.raises(Undeliverable, match=r"max\.message\.bytes"):
        send(pipeline, [b"value"], problems=problems)
    assert list(problems) == [pipeline.topic("windows")]


@pytest.mark.parametrize(("codec", "fits"), [(None, True), ("zstd", True), ("none", False)])
def test_setting_chooses_the_codec(pipeline, codec, fits):
    pipeline.create_by_hand("windows", max_message_bytes=5_000)
    try:
        send(pipeline, [b"x" * 100_000], compression=codec)
    except TooLarge:
        assert not fits
    assert len(stored(pipeline)) == fits
