"""meshcast simulate: a made-up mesh, as a data set or on the input topics."""

import argparse
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

from meshcast.cli.progress import progress, warn
from streams.errors import MeshcastError

if TYPE_CHECKING:
    from streams.settings import Settings

DAY_S = 86_400
# A data set ends at a fixed time, so that a seed always gives the same files.
DATASET_END = "2025-06-02T00:00:00Z"
MAX_ROUTER_WINDOWS = 500_000_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--routers", type=int, default=213, metavar="N", help="default: 213")
    parser.add_argument("--days", type=float, default=8, metavar="D", help="days of history (default: 8)")
    parser.add_argument("--seed", type=int, default=0)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, metavar="DATASET", help="write a data set to this folder")
    target.add_argument("--live", action="store_true", help="publish the history, then go on in real time")
    parser.add_argument("--end", default=DATASET_END, metavar="T", help="with --out (default: %(default)s)")
    parser.add_argument("--mesh", default="default", help="with --live, the mesh's name (default: default)")


def run(args: argparse.Namespace) -> None:
    import asyncio

    from schemas.limits import MAX_ROUTERS
    from streams.settings import Settings

    settings = Settings.from_environment()
    if not 1 <= args.routers <= MAX_ROUTERS or args.seed < 0:
        raise MeshcastError(f"--routers should be from 1 to {MAX_ROUTERS:,}, and --seed at least 0.")
    windows = args.days * DAY_S / settings.window_s
    if not (0 if args.live else 2) <= windows <= MAX_ROUTER_WINDOWS / args.routers:
        most_days = MAX_ROUTER_WINDOWS / args.routers * settings.window_s / DAY_S
        raise MeshcastError(f"--days should cover from two windows to {most_days:.1f} days, for this mesh.")
    if args.live:
        asyncio.run(publish(args, settings, round(windows)))
    else:
        write(args, settings.window_s, round(windows))


def write(args: argparse.Namespace, window_s: int, windows: int) -> None:
    from meshcast.simulator.mesh import build_mesh
    from meshcast.simulator.records import link_rows, node_rows, route_tables, traffic_tables
    from meshcast.simulator.traffic import simulate
    from schemas.times import EARLIEST_MS, to_ms
    from streams.ingest.dataset import write_dataset

    try:
        start_s = (to_ms(args.end) // 1000 // window_s - windows) * window_s
    except ValueError as error:
        raise MeshcastError(f"--end {error}, not {args.end!r}.") from None
    if start_s * 1000 < EARLIEST_MS or start_s + windows * window_s > time.time():
        raise MeshcastError("A data set has to lie between the year 2000 and now: change --end or --days.")
    if (args.out / "traffic.parquet").exists() and not is_simulated(args.out):
        raise MeshcastError(f"{args.out} holds a data set of real routers: choose another folder for --out.")
    mesh = build_mesh(args.routers, args.seed)
    with progress("Simulating") as advance:
        traffic = simulate(mesh, start_s, windows, window_s, args.seed)
        advance(0.7)
        write_dataset(
            args.out,
            traffic_tables(traffic),
            node_rows(mesh),
            link_rows(mesh),
            topology=route_tables(traffic),
        )
    print(f"Wrote {args.routers:,} routers and {windows:,} windows of {window_s} s to {args.out}")


def is_simulated(folder: Path) -> bool:
    """Whether writing over this data set loses only what a seed can make again."""
    nodes = folder / "nodes.csv"
    return nodes.exists() and bool(re.search(rb"^router-0+,gateway 0,", nodes.read_bytes(), re.MULTILINE))


async def publish(args: argparse.Namespace, settings: Settings, windows: int) -> None:
    from meshcast.simulator.live import MESSAGE_WINDOWS, Feed, simulate_ahead
    from meshcast.simulator.mesh import build_mesh
    from schemas.inputs import MESH_PATTERN
    from schemas.limits import MAX_ID_LENGTH
    from streams.runtime.kafka.connection import check_broker
    from streams.runtime.kafka.outbox import Outbox
    from streams.runtime.kafka.topics import ensure_inputs

    if not re.fullmatch(MESH_PATTERN, args.mesh[: MAX_ID_LENGTH + 1]) or len(args.mesh) > MAX_ID_LENGTH:
        raise MeshcastError(f"--mesh should be up to {MAX_ID_LENGTH} printable characters, without a slash.")
    await check_broker(settings)
    await ensure_inputs(settings)
    start_s = int(time.time()) - windows * settings.window_s
    mesh = build_mesh(args.routers, args.seed)
    traffic = simulate_ahead(mesh, start_s, windows, settings.window_s, args.seed)
    async with Outbox(settings, compression="zstd") as outbox:
        feed = Feed(outbox, traffic, name=args.mesh, seed=args.seed)
        with progress("Publishing history") as advance:
            for sent in range(0, windows + 1, MESSAGE_WINDOWS):
                await feed.send(min(MESSAGE_WINDOWS, windows + 1 - sent))
                advance(sent / (windows + 1))
        warn(
            f"Sent the history to {settings.topic('traffic')}; a window follows every {settings.window_s} s."
        )
        while True:
            await feed.send(1)
