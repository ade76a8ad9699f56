"""Polls each endpoint on a schedule of its own, so that a dead one delays no other."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from streams.batch import Batch
from streams.errors import MeshcastError
from streams.ingest.inputs import InputReader, Inputs
from streams.ingest.polling.fetch import Endpoint, NoReply, fetch, open_session
from streams.ingest.resolver import Resolver
from streams.ingest.telemetry import Source

LONGEST_BACKOFF_S = 300
"""Well under the hour across which a gap is still filled."""
STAGGER_S = 0.005
HOUSEKEEPING_S = 3_600
ADDRESS_LIFETIME_S = 86_400

Reply = tuple[bytes, Source]
Result = TypeVar("Result")


class Poller:
    def __init__(
        self,
        resolver: Resolver,
        send: Callable[[list[Batch]], Awaitable[None]],
        timeout_s: float,
        warn: Callable[[str], None],
        concerns: Callable[[Inputs], Iterable[str]],
    ) -> None:
        self.resolver, self.timeout_s = resolver, timeout_s
        self.send, self.warn, self.concerns = send, warn, concerns
        # Replies are read off the event loop, and one at a time because they share the resolver.
        self.thread = ThreadPoolExecutor(1)

    async def run(self, endpoints: Sequence[Endpoint], interval_s: float | None) -> int:
        """Poll for ever or, with no interval, once. Return how many endpoints gave nothing."""
        # Looking up a dead name holds a thread.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(endpoints) + 4))
        async with open_session(self.timeout_s) as self.session:
            if interval_s is None:
                return await self.once(endpoints)
            stagger_s = min(STAGGER_S, interval_s / len(endpoints))
            polls = (self.follow(one, at * stagger_s, interval_s) for at, one in enumerate(endpoints))
            await asyncio.gather(self.keep_house(), *polls)
            return 0

    async def once(self, endpoints: Sequence[Endpoint]) -> int:
        """Read the replies together, so that each can resolve the others' addresses."""
        reader = InputReader(self.resolver)

        async def succeeds(endpoint: Endpoint) -> bool:
            try:
                await self.off_loop(reader.add_reply, *await self.ask(endpoint))
            except MeshcastError as error:
                self.warn(str(error))
                return False
            return True

        outcomes = await asyncio.gather(*map(succeeds, endpoints))
        inputs = reader.finish()
        for message in self.concerns(inputs):
            self.warn(message)
        await self.send(inputs.batches)
        return outcomes.count(False) if inputs.batches else len(endpoints)

    async def follow(self, endpoint: Endpoint, delay_s: float, interval_s: float) -> None:
        clock = asyncio.get_running_loop().time
        due, pause_s = clock() + delay_s, interval_s
        failed, told = False, set[str]()
        while True:
            await asyncio.sleep(due - clock())
            try:
                inputs = await self.off_loop(self.translate, *await self.ask(endpoint))
            except MeshcastError as error:
                news, batches = [str(error)], []
                pause_s = max(interval_s, min(2 * pause_s, LONGEST_BACKOFF_S)) if failed else interval_s
            else:
                news, batches, pause_s = list(self.concerns(inputs)), inputs.batches, interval_s
                if batches and failed:
                    news.append("It answers again.")
            # Say a thing when it begins, and not again because a count in it has changed.
            gists = {re.sub(r"[\d,]+", "", message): message for message in news}
            for message in (gists[gist] for gist in gists if gist not in told):
                self.warn(message if endpoint.name in message else f"{endpoint.name}: {message}")
            failed, told = not batches, set(gists)
            await self.send(batches)
            due = max(due + pause_s, clock())

    async def ask(self, endpoint: Endpoint) -> Reply:
        began = time.time()
        try:
            data, written_ms = await fetch(self.session, endpoint.url)
        except NoReply as error:
            raise MeshcastError(f"Cannot poll {endpoint.name}: {error}.") from None
        if written_ms is not None:
            # Dated by each poll, the counters of a file that is no longer written would read as no traffic.
            return data, Source(endpoint.name, written_ms)
        midway_ms, overrules_clock = round((began + time.time()) * 500), bool(self.resolver.options.poll_time)
        return data, Source(endpoint.name, midway_ms, endpoint.node_id, True, overrules_clock)

    def translate(self, data: bytes, source: Source) -> Inputs:
        reader = InputReader(self.resolver)
        reader.add_reply(data, source)
        return reader.finish(with_inventory=False)

    async def keep_house(self) -> None:
        """Send the inventory anew, since workers forget quiet routers, and drop outdated addresses."""
        while True:
            now_s = time.time()
            await self.off_loop(self.resolver.addresses.forget, int(now_s - ADDRESS_LIFETIME_S) * 1000)
            await self.send(await self.off_loop(self.resolver.inventory_batches, [int(now_s * 1000)], 0))
            await asyncio.sleep(HOUSEKEEPING_S)

    async def off_loop(self, function: Callable[..., Result], *arguments: object) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self.thread, function, *arguments)
