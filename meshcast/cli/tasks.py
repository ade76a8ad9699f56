"""Runs a command's coroutines side by side."""

import asyncio
from collections.abc import Coroutine
from typing import Any

CANCEL_AGAIN_S = 5


async def until_one_ends(*work: Coroutine[Any, Any, None], timeout_s: float | None = None) -> None:
    """Then cancel the rest, and raise that one's own error, which a TaskGroup would wrap."""
    tasks = list(map(asyncio.create_task, work))
    try:
        done, _ = await asyncio.wait(tasks, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        # A Kafka client that is just connecting may swallow a cancellation, and its task would then go on.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=CANCEL_AGAIN_S)
        await asyncio.gather(*tasks, return_exceptions=True)
