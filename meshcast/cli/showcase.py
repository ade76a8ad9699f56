"""What `meshcast demo` runs: a simulated mesh, in fast-forward, through a real worker.

The simulator breaks links now and then. The demo looks ahead for a failure that will overload a spare link,
and starts just before it. All that it then prints of reroutes, alerts and what-ifs is the worker's answer.
"""

import asyncio
import os
import sys
import tempfile
import time
from contextlib import aclosing
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
from aiohttp import ClientError, ClientSession
from numpy.lib.stride_tricks import sliding_window_view

from meshcast.cli.progress import warn
from meshcast.cli.round_view import headline, show
from meshcast.cli.tasks import until_one_ends
from meshcast.simulator.live import Feed, simulate_ahead
from meshcast.simulator.mesh import NO_HOP, build_mesh
from meshcast.simulator.traffic import SimulatedTraffic
from streams.client import follow
from streams.errors import MeshcastError
from streams.runtime.kafka.child import Child, free_port
from streams.runtime.kafka.embedded import embedded_broker
from streams.runtime.kafka.outbox import Outbox
from streams.settings import Settings

ROUTERS = 213
DAY_WINDOWS, WEEK_S = 288, 7 * 86_400
# A first forecast from a few hours, then some days in steps that the embedded broker can hold.
HISTORY_STEPS = (DAY_WINDOWS // 4, *[DAY_WINDOWS // 2] * 4)
# The failure comes this many rounds after the history, lasts at least so long, and is one of so many days'.
CALM_WINDOWS, FAILURE_WINDOWS, SEARCHED_WINDOWS = 2, 12, 14 * DAY_WINDOWS
ROUND_PAUSE_S = 2
# This leaves two hours or more of fast-forward. After that the feed keeps to the wall clock.
HEAD_START_S = 5 * WEEK_S


def showcase(seconds: float | None) -> None:
    with embedded_broker() as address, tempfile.TemporaryDirectory(prefix="meshcast-demo-") as folder:
        port = free_port()
        worker = start_worker(address, Path(folder), port)
        try:
            warn(f"Starting a worker for {ROUTERS} simulated routers, in fast-forward. Ctrl-C stops.")
            demo = Demo(Settings(broker=address), worker, f"http://127.0.0.1:{port}/")
            asyncio.run(until_one_ends(demo.play(), demo.watch_worker(), timeout_s=seconds))
        finally:
            # Its broker is about to vanish, so it has nothing to save.
            worker.kill()
    if not demo.rounds_shown:
        raise MeshcastError(f"No forecast arrived within {seconds:g} s: allow more with --seconds.")


def start_worker(address: str, folder: Path, port: int) -> Child:
    """The user's own broker, login and prefix must not reach it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MESHCAST_")}
    chosen = Settings.from_environment()
    environment |= {
        "MESHCAST_BROKER": address,
        "MESHCAST_DATA_DIR": str(folder),
        "MESHCAST_GRACE_S": "1",
        "MESHCAST_MODEL": str(chosen.model.absolute()) if chosen.model else "",
        "MESHCAST_DEVICE": chosen.device or "",
    }
    command = [sys.executable, "-m", "faust", "-A", "streams.app", "worker", "--web-port", str(port)]
    return Child(command, folder / "worker.log", environment)


def worst_failure(traffic: SimulatedTraffic) -> tuple[int, int]:
    """The window and the router of the lasting uplink failure that puts the most load on a spare link."""
    first, mesh = sum(HISTORY_STEPS) + CALM_WINDOWS, traffic.mesh
    failed = sliding_window_view(
        traffic.uplink_failed[first - 1 : first + SEARCHED_WINDOWS], FAILURE_WINDOWS + 1, 0
    )
    step, node = np.nonzero(~failed[..., 0] & failed[..., 1:].all(axis=-1) & (mesh.uplinks[1] != NO_HOP))
    load = (
        traffic.rates_bps[first - 1 + step, node].sum(axis=1) / mesh.links.capacity_bps[mesh.uplinks[1, node]]
    )
    worst = np.nanargmax(load)
    return first + int(step[worst]), int(node[worst])


class Demo:
    def __init__(self, settings: Settings, worker: Child, dashboard: str) -> None:
        self.settings, self.worker, self.dashboard = settings, worker, dashboard
        self.rounds_shown = 0
        self.known: set[tuple[str, ...]] = set()

    async def watch_worker(self) -> None:
        while self.worker.running:
            await asyncio.sleep(0.2)
        last_words = self.worker.output().strip().rpartition("\n")[2].removeprefix("meshcast: ")
        raise MeshcastError(f"The worker stopped: {last_words or 'it was killed.'}")

    async def play(self) -> None:
        """Each step waits for its round, since the embedded broker would drop what the worker lags behind."""
        # Starting at the same time of the week gives every run the same traffic.
        start_s = (int(time.time()) - HEAD_START_S) // WEEK_S * WEEK_S
        mesh = build_mesh(ROUTERS)
        traffic = simulate_ahead(mesh, start_s, sum(HISTORY_STEPS), self.settings.window_s)
        failure, node = worst_failure(traffic)
        async with (
            Outbox(self.settings, compression="zstd") as outbox,
            aclosing(follow(self.settings)) as rounds,
        ):
            feed = Feed(outbox, traffic, failure - CALM_WINDOWS - sum(HISTORY_STEPS))
            for windows in chain(HISTORY_STEPS, repeat(1)):
                await feed.send(windows)
                async for whole in rounds:
                    if whole.origin.timestamp() >= feed.next_s - feed.window_s:
                        break
                if self.rounds_shown % FAILURE_WINDOWS:
                    print(headline(whole), flush=True)
                else:
                    show(whole, 5)
                    print(f"  Dashboard: {self.dashboard}\n", flush=True)
                self.rounds_shown += 1
                news = await self.news()
                if windows == 1:
                    print(*(f"  {sentence}\n" for sentence in news), sep="", end="", flush=True)
                    if feed.step == failure - 1:
                        await self.tell_what_if(mesh.node_ids[node], mesh.node_ids[mesh.next_hop[node]])
                    await asyncio.sleep(ROUND_PAUSE_S)

    async def ask(self, path: str) -> Any:
        try:
            async with (
                ClientSession(raise_for_status=True) as session,
                session.get(self.dashboard + path) as answer,
            ):
                return await answer.json()
        except ClientError as error:
            raise MeshcastError(f"The worker did not answer {path} ({error}).") from None

    async def news(self) -> list[str]:
        """The reroutes and alerts that the round before did not have."""
        mesh = await self.ask("api/map")
        news: dict[tuple[str, ...], str] = {
            (each["node_id"], each["time"]): f"Reroute: {each['node_id']} now routes through "
            f"{each['next_hop']}, instead of {each['previous']}."
            for each in mesh["reroutes"]
        }
        for each in mesh["raised"]:
            news[each["kind"], each.get("node_id"), each.get("peer")] = f"Alert: {each['message']}"
        known, self.known = self.known, set(news)
        return [sentence for key, sentence in news.items() if key not in known]

    async def tell_what_if(self, one: str, other: str) -> None:
        query = urlencode({"fail_link": [one, other]}, doseq=True)
        outcome = await self.ask(f"api/what-if?{query}&changed=true")
        known = (link for link in outcome["links"] if "utilisation" in link)
        load, source, target = max(
            (max(each["utilisation"]["p50"]), each["source"], each["target"]) for each in known
        )
        answer = f"The link between {source} and {target} would be {load:.0%} full."
        print(f"  What if the link between {one} and {other} failed? {answer}", flush=True)
