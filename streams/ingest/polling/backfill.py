"""Reads past byte counters from a Prometheus server's range API."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic_core import from_json

from streams.errors import MeshcastError
from streams.ingest.collectors.loose import dig, objects
from streams.ingest.collectors.prometheus_range import BOOTED, RECEIVED, SCRAPED, SENT, add_series
from streams.ingest.inputs import Inputs, Reading
from streams.ingest.polling.fetch import Endpoint, NoReply, fetch
from streams.ingest.roster import Roster

FIRST_STEPS = 60
MOST_STEPS = 10_000
"""Prometheus refuses a query of over 11,000."""
POINTS_PER_QUERY = 300_000
TOO_MUCH = (200, 422, 503)
"""The statuses of a reply that is too large, and of a query that loads too many samples or takes too long."""


@dataclass
class Backfill:
    session: aiohttp.ClientSession
    server: Endpoint
    roster: Roster
    step_s: int
    match: str = ""
    label: str = "instance"

    async def spans(self, start_s: int, end_s: int) -> AsyncIterator[tuple[Inputs, float]]:
        """Yield the history piece by piece, oldest first, each with the share that is then done."""
        at_s, steps = start_s, FIRST_STEPS
        while at_s <= end_s:
            last_s = min(at_s + (steps - 1) * self.step_s, end_s)
            try:
                found = await self.counters(at_s, last_s)
            except NoReply as error:
                if steps > 1 and error.status in TOO_MUCH:
                    steps = max(steps // 4, 1)
                    continue
                fix = "check --match" if error.status == 400 else "check that this is Prometheus's address"
                raise MeshcastError(f"Cannot query {self.server.name} ({error}): {fix}.") from None
            reading = Reading(self.roster)
            with reading.opened(self.server.name) as reading.harvest.position:
                add_series(found, reading.harvest, self.label)
            yield reading.finish(), (last_s - start_s + 1) / (end_s - start_s + 1)
            at_s = last_s + self.step_s
            steps = max(1, min(POINTS_PER_QUERY // max(len(found[RECEIVED]), 1), 4 * steps, MOST_STEPS))

    async def counters(self, start_s: int, end_s: int) -> dict[str, list[dict[str, Any]]]:
        selector = f"{{{self.match.strip('{} ')}}}" if self.match else ""
        queries = {name: name + selector for name in (RECEIVED, SENT, BOOTED)}
        # A range query stamps each value with its step's time, though its scrape may be minutes older.
        queries[SCRAPED] = f"timestamp({RECEIVED}{selector})"
        return {name: await self.query(query, start_s, end_s) for name, query in queries.items()}

    async def query(self, query: str, start_s: int, end_s: int) -> list[dict[str, Any]]:
        base = self.server.url
        path = base.path.rstrip("/").removesuffix("/api/v1/query_range") + "/api/v1/query_range"
        url = base.with_path(path, keep_query=True).update_query(
            query=query, start=start_s, end=end_s, step=self.step_s
        )
        try:
            answer = from_json((await fetch(self.session, url)).data)
        except ValueError:
            answer = None
        if dig(answer, "status") != "success":
            raise NoReply("its answer is not that of the query API")
        return objects(dig(answer, "data", "result"))
