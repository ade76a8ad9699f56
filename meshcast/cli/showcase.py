"""What `meshcast demo` runs."""

import asyncio
import os
import sys
import tempfile
import time
from contextlib import aclosing
from itertools import chain, repeat
from pathlib import Path

from meshcast.cli.progress import warn
from meshcast.cli.round_view import show
from meshcast.simulator.live import Feed, simulate_ahead
from meshcast.simulator.mesh import build_mesh
from streams.client import follow
from streams.errors import MeshcastError
from streams.runtime.kafka.child import Child, free_port
from streams.runtime.kafka.embedded import embedded_broker
from streams.runtime.kafka.outbox import Outbox
from streams.settings import Settings

ROUTERS = 213
DAY_WINDOWS = 288
# A first forecast from a few hours, then a week in steps that the embedded broker can hold.
HISTORY_STEPS = (DAY_WINDOWS // 4, *[DAY_WINDOWS // 2] * 14)
ROUND_PAUSE_S = 2
# Enough for two hours of fast-forward. After that the feed keeps to the wall clock.
HEAD_START_S = 21 * 86_400


def showcase(seconds: float | None) -> None:
    with embedded_broker() as address, tempfile.TemporaryDirectory(prefix="meshcast-demo-") as folder:
        port = free_port()
        worker = start_worker(address, Path(folder), port)
        try:
            warn(f"Starting a worker for {ROUTERS} simulated routers, in fast-forward. Ctrl-C stops.")
            demo = Demo(Settings(broker=address), worker, f"http://127.0.0.1:{port}/")
            asyncio.run(demo.run(seconds))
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


class Demo:
    def __init__(self, settings: Settings, worker: Child, dashboard: str) -> None:
        self.settings, self.worker, self.dashboard = settings, worker, dashboard
        self.rounds_shown = 0

    async def run(self, seconds: float | None) -> None:
        tasks = [asyncio.create_task(self.play()), asyncio.create_task(self.watch_worker())]
        try:
            done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def watch_worker(self) -> None:
        while self.worker.running:
            await asyncio.sleep(0.2)
        last_words = self.worker.output().strip().rpartition("\n")[2].removeprefix("meshcast: ")
        raise MeshcastError(f"The worker stopped: {last_words or 'it was killed.'}")

    async def play(self) -> None:
        """Each step waits for its round, since the embedded broker would drop what the worker lags behind."""
        async with (
            Outbox(self.settings, compression="zstd") as outbox,
            aclosing(follow(self.settings)) as rounds,
        ):
            start_s = int(time.time()) - HEAD_START_S
            feed = Feed(outbox, simulate_ahead(build_mesh(ROUTERS), start_s, sum(HISTORY_STEPS), 300))
            for windows in chain(HISTORY_STEPS, repeat(1)):
                await feed.send(windows)
                async for whole in rounds:
                    if whole.origin.timestamp() >= feed.next_s - feed.window_s:
                        break
                show(whole, routers=5)
                print(f"  Dashboard: {self.dashboard}\n", flush=True)
                self.rounds_shown += 1
                await asyncio.sleep(ROUND_PAUSE_S if windows == 1 else 0)
