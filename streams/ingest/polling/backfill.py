"""Reads past traffic from where operators keep it: a Prometheus server, or an InfluxDB."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import aiohttp

from schemas.text import decode_json
from streams.errors import MeshcastError
from streams.ingest.collectors.influx import LABEL_FIELDS, is_partial, read_influx_answer
from streams.ingest.collectors.prometheus import add_results, why_partial
from streams.ingest.inputs import InputReader, Inputs
from streams.ingest.loose import dig, listed, objects, text
from streams.ingest.names import COUNTERS, metric_named
from streams.ingest.polling.fetch import Endpoint, NoReply, fetch
from streams.ingest.resolver import Resolver
from streams.ingest.telemetry import Source, Telemetry

FIRST_STEPS = 60
MOST_STEPS = 10_000
"""Prometheus refuses a query of over 11,000."""
READINGS_PER_QUERY = 200_000
PAUSES_S = (0.5, 1, 2, 4, 8, 15)
"""Before each further try of a query that a busy server put off, or answered only in part."""
PLAIN_RETRIES = 4
LONGEST_PAUSE_S = 120
BUSY = (429, 502, 503, 504)
TOO_MUCH = re.compile(
    r"too many samples|exceed|timed? ?out|too large|its reply is over|no whole reply", re.IGNORECASE
)
LOGIN = "give the login in the URL, as in https://user:password@host, or a token or tenant with --header"
ADVICE = {
    400: "check --match",
    401: f"the login was refused: {LOGIN}",
    403: f"the login was refused: {LOGIN}",
    404: "check the address, and pass --database if this is InfluxDB",
    **dict.fromkeys(BUSY, "it is still busy after several tries, so try again later"),
}


class TooMuch(NoReply):
    """A query for a shorter span may succeed."""


class Partial(NoReply):
    """The server could not reach all of its data."""


@dataclass
class QueryApi:
    session: aiohttp.ClientSession
    endpoint: Endpoint
    headers: Mapping[str, str]
    failures: int = 0
    """Since the last answer."""

    async def ask(self, path: str, **query: str | int) -> Any:
        """Return the decoded answer, trying again while the server is busy."""
        base = self.endpoint.url
        url = base.with_path(base.path.rstrip("/").removesuffix(path) + path, keep_query=True).update_query(
            query
        )
        while True:
            try:
                answer = decode_json((await fetch(self.session, url, self.headers)).data)
                if reason := isinstance(answer, dict) and why_partial(answer):
                    raise Partial(f"its answer is partial: {reason}")
            except ValueError:
                return None
            except NoReply as error:
                await self.recover(error)
            else:
                self.failures = 0
                return answer

    async def recover(self, error: NoReply) -> None:
        """Wait for the next try, or raise."""
        if error.status in (200, 413, 422) or (error.status != 429 and TOO_MUCH.search(str(error))):
            raise TooMuch(str(error), error.status)
        if self.failures == len(PAUSES_S) or not (error.status in BUSY or isinstance(error, Partial)):
            raise error
        await asyncio.sleep(min(max(PAUSES_S[self.failures], error.retry_after_s), LONGEST_PAUSE_S))
        self.failures += 1
        # A proxy that keeps giving up may not say that the query takes too long.
        if error.status in (503, 504) and self.failures > PLAIN_RETRIES:
            raise TooMuch(str(error), error.status)


@dataclass
class PrometheusArchive:
    api: QueryApi
    match: str
    label: str

    lacks: ClassVar[str] = (
        "has no usable node_network_* or SNMP counters then: check the span, --match and --label"
    )
    FAMILIES: ClassVar[tuple[str, ...]] = (
        "node_network_receive_bytes_total node_network_transmit_bytes_total node_boot_time_seconds",
        "ifHCInOctets ifHCOutOctets sysUpTime ifType ifType_info ifName",
        "ifInOctets ifOutOctets sysUpTime ifType ifType_info ifName",
        "wifi_station_receive_bytes_total wifi_station_transmit_bytes_total wifi_network_noise_dbm",
        "node_wifi_station_receive_bytes_total node_wifi_station_transmit_bytes_total node_network_info",
    )
    """Each exporter's metrics. The others are asked for only if the first has any series."""

    async def read(self, start_s: int, end_s: int, step_s: int, telemetry: Telemetry) -> None:
        selector = f"{{{self.match.strip('{} ')}}}" if self.match else ""

        async def query(expression: str) -> list[dict[str, Any]]:
            answer = await self.api.ask(
                "/api/v1/query_range", query=expression, start=start_s, end=end_s, step=step_s
            )
            if dig(answer, "status") != "success":
                raise NoReply("its answer is not that of the query API", 404)
            return objects(dig(answer, "data", "result"))

        results: dict[str, list[dict[str, Any]]] = {}
        scrape_times = []
        for first, *others in map(str.split, self.FAMILIES):
            if results.setdefault(first, await query(first + selector)):
                scrape_times += await query(f"timestamp({first}{selector})")
                results |= {name: await query(name + selector) for name in others if name not in results}
        add_results([one for found in results.values() for one in found], scrape_times, telemetry, self.label)


@dataclass
class InfluxArchive:
    """Speaks InfluxQL, as InfluxDB 1 does, and 2 and 3 on their `/query`."""

    api: QueryApi
    match: str
    database: str
    fields: dict[str, list[str]] = field(default_factory=dict)
    """What to select from each measurement."""

    lacks: ClassVar[str] = (
        "has no usable counters of Telegraf or yanic then: check the span, --database and --match"
    )
    WANTED: ClassVar[set[str]] = COUNTERS | {"uptime", "uptime_s"}

    async def query(self, statement: str) -> Any:
        database, _, policy = self.database.partition("/")
        answer = await self.api.ask("/query", q=statement, db=database, rp=policy, epoch="ms")
        if not (results := objects(dig(answer, "results"))):
            raise NoReply("its answer is not that of InfluxDB's query API", 404)
        if error := text(results[0].get("error")):
            raise (TooMuch if TOO_MUCH.search(error) else NoReply)(f"it answered {error[:200]!r}")
        if is_partial(answer):
            raise TooMuch("it cuts its answers short: raise its max-row-limit")
        return answer

    async def find_fields(self) -> None:
        """Operators rename measurements, so only their fields show which hold traffic."""
        for series in objects((await self.query("SHOW FIELD KEYS"))["results"][0].get("series")):
            names = {text(row[0]) for row in listed(series.get("values")) if listed(row)}
            meant = {name: metric.field for name in names if (metric := metric_named(name))}
            wanted = {name for name in meant if meant[name] in self.WANTED} | names & LABEL_FIELDS
            if wanted and (COUNTERS & set(meant.values()) or series.get("name") in ("system", "snmp")):
                self.fields[text(series.get("name"))] = sorted(wanted)

    async def read(self, start_s: int, end_s: int, step_s: int, telemetry: Telemetry) -> None:
        if not self.fields:
            await self.find_fields()
        condition = f" AND ({self.match})" if self.match else ""
        span = f"time >= {start_s}s AND time < {end_s + step_s}s{condition}"
        answers = [
            await self.query(
                f"SELECT {', '.join(map(quoted, names))} FROM {quoted(measurement)} WHERE {span} GROUP BY *"
            )
            for measurement, names in self.fields.items()
        ]
        read_influx_answer([(telemetry.position, answer) for answer in answers], telemetry)


Archive = PrometheusArchive | InfluxArchive
"""Its `read` tells of the steps from `start_s` to `end_s`, and `lacks` is what to say if there were none."""


def quoted(name: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", name).replace("\n", r"\n") + '"'


async def read_history(
    archive: Archive, name: str, resolver: Resolver, start_s: int, end_s: int, step_s: int
) -> AsyncIterator[tuple[Inputs, float]]:
    """Yield the history piece by piece, oldest first, each with the share that is then done."""
    at_s, steps, most_steps = start_s, FIRST_STEPS, MOST_STEPS
    while at_s <= end_s:
        last_s, reader = min(at_s + (steps - 1) * step_s, end_s), InputReader(resolver)
        try:
            with reader.opened(name) as position:
                reader.telemetry.position, reader.telemetry.source = position, Source(name)
                await archive.read(at_s, last_s, step_s, reader.telemetry)
        except NoReply as error:
            if isinstance(error, TooMuch) and steps > 1:
                steps = most_steps = max(steps // 4, 1)
                continue
            advice = f": {ADVICE[error.status]}" if error.status in ADVICE else ""
            rest = f" What came before was sent, so go on with --start {at_s}." if at_s > start_s else ""
            raise MeshcastError(f"Cannot query {name} ({error}){advice}.{rest}") from None
        inputs = reader.finish()
        yield inputs, (last_s - start_s + 1) / (end_s - start_s + 1)
        readings = sum(len(batch.readings) for batch in inputs.batches)
        at_s, most_steps = last_s + step_s, min(most_steps + most_steps // 4 + 1, MOST_STEPS)
        steps = max(1, min(READINGS_PER_QUERY * steps // max(readings, 1), 4 * steps, most_steps))
