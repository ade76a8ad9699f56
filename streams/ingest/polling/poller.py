"""Polls each endpoint on a schedule of its own, so that a dead one delays no other."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from streams.batch import Batch
from streams.errors import MeshcastError
from streams.ingest.inputs import InputReader, Inputs
from streams.ingest.polling.fetch import Endpoint, NoReply, fetch, open_session
from streams.ingest.resolver import Resolver
from streams.ingest.telemetry import Source

LONGEST_BACKOFF_S = 300
"""Well under the hour across which a gap is still filled."""
STAGGER_S = 0.005
GATHER_S = 0.25
HOUSEKEEPING_S = 3_600
ADDRESS_LIFETIME_S = 86_400
COUNTS = re.compile(r" and [\d,]+ more|(?<= )[\d,]+( (record|link)s?)?(?=[ ,:%])")


class Poller:
    """Replies that come close together go into one batch, which costs far less than one for each.

    They are read off the event loop, on one thread, because they share the resolver.
    """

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
        self.reader, self.thread = InputReader(resolver), ThreadPoolExecutor(1)
        self.told_s: dict[str, float] = {}
        """When each concern last arose. It is told when it begins, and not again as its counts change."""
        self.sending = asyncio.Lock()

    async def run(self, endpoints: Sequence[Endpoint], interval_s: float | None) -> int:
        """Poll for ever or, with no interval, once. Return how many endpoints gave nothing."""
        # Looking up a dead name holds a thread.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(endpoints) + 4))
        async with open_session(self.timeout_s) as self.session:
            if interval_s is None:
                faults = list(filter(None, await asyncio.gather(*map(self.poll, endpoints))))
                for fault in faults:
                    self.warn(fault)
                inputs = await self.publish(with_inventory=True)
                return len(faults) if inputs and inputs.batches else len(endpoints)
            stagger_s = min(STAGGER_S, interval_s / len(endpoints))
            polls = (self.follow(one, at * stagger_s, interval_s) for at, one in enumerate(endpoints))
            await asyncio.gather(self.keep_house(), self.keep_publishing(min(GATHER_S, interval_s)), *polls)
            return 0

    async def follow(self, endpoint: Endpoint, delay_s: float, interval_s: float) -> None:
        clock = asyncio.get_running_loop().time
        due, pause_s, known = clock() + delay_s, interval_s, None
        while True:
            await asyncio.sleep(due - clock())
            async with self.sending:
                pass  # While the broker is away, replies must not pile up.
            fault = await self.poll(endpoint)
            if fault != known:
                self.warn(fault or f"{endpoint.name}: It answers again.")
            pause_s = max(interval_s, min(2 * pause_s, LONGEST_BACKOFF_S)) if fault and known else interval_s
            due, known = max(due + pause_s, clock()), fault

    async def poll(self, endpoint: Endpoint) -> str | None:
        """Add the endpoint's reply to the next batch, or return why there is none."""
        began = time.time()
        try:
            data, written_ms = await fetch(self.session, endpoint.url)
            midway_ms = round((began + time.time()) * 500)
            polled = Source(endpoint.name, midway_ms, endpoint.node_id, polled=True)
            # Dated by each poll, the counters of a file that is no longer written would read as no traffic.
            source = polled if written_ms is None else Source(endpoint.name, written_ms)
            await self.off_loop(lambda: self.reader.add_reply(data, source))
        except NoReply as error:
            return f"Cannot poll {endpoint.name}: {error}."
        except MeshcastError as error:
            return str(error)
        return None

    async def keep_publishing(self, pause_s: float) -> None:
        while True:
            await asyncio.sleep(pause_s)
            if self.reader.files:
                await self.publish(with_inventory=False)

    async def publish(self, with_inventory: bool) -> Inputs | None:
        def finish() -> Inputs:
            reader, self.reader = self.reader, InputReader(self.resolver)
            return reader.finish(with_inventory)

        try:
            inputs = await self.off_loop(finish)
        except MeshcastError as error:
            self.tell([str(error)])
            return None
        self.tell(self.concerns(inputs))
        async with self.sending:
            await self.send(inputs.batches)
        return inputs

    def tell(self, messages: Iterable[str]) -> None:
        for message in messages:
            if (gist := COUNTS.sub("", message)) not in self.told_s:
                self.warn(message)
            self.told_s[gist] = time.time()

    async def keep_house(self) -> None:
        """Send the inventory anew, since workers forget quiet routers, and drop what is outdated."""
        while True:
            now_s = time.time()
            self.told_s = {gist: at_s for gist, at_s in self.told_s.items() if at_s > now_s - HOUSEKEEPING_S}
            await self.off_loop(self.resolver.addresses.forget, int(now_s - ADDRESS_LIFETIME_S) * 1000)
            await self.send(await self.off_loop(self.resolver.inventory_batches, [int(now_s * 1000)], 0))
            await asyncio.sleep(HOUSEKEEPING_S)

    async def off_loop[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self.thread, function, *arguments)
