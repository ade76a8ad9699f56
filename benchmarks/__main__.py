"""`python -m benchmarks`: runs the sections, and writes their rows into docs/benchmarks.md."""

import argparse
import logging
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

import psutil

from benchmarks import report
from benchmarks.rig import Rig
from streams.runtime.kafka.child import exit_on_termination
from streams.runtime.kafka.local import LocalBroker

SECTIONS = {
    "steady": "steady:measure",
    "latency": "rounds:latency",
    "large": "rounds:large",
    "what-if": "what_if:measure",
    "commands": "commands:measure",
    "peers": "throughput:peers",
    "readers": "readers:measure",
    "model": "model_speed:measure",
    "variants": "throughput:variants",
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="run only these sections")
    parser.add_argument("--scale", type=float, default=1, help="shrink the inputs, and only print")
    parser.add_argument("--broker", help="host:port of a Kafka to use, in place of starting one")
    parser.add_argument("--broker-folder", type=Path, help="its log.dirs, to count the bytes that it stores")
    return parser.parse_args()


def run_section(name: str, rig: Rig) -> Iterator[report.Row]:
    try:
        yield from resolve_name(f"benchmarks.{SECTIONS[name]}")(rig)
    except Exception as error:
        # The other sections' minutes are not lost with it.
        traceback.print_exc()
        cause = " ".join(str(error).split())[-300:].replace("|", "/")
        yield report.Row(name, f"**failed**: {cause}", meets=(None, False), leads=True)


def main() -> int:
    args, began_s, load = parse(), time.monotonic(), psutil.getloadavg()[0]
    exit_on_termination()
    logging.getLogger("aiokafka").setLevel(logging.ERROR)
    results: dict[str, list[report.Row]] = {}

    def finish() -> None:
        minutes = (time.monotonic() - began_s) / 60
        conditions = f"{report.hardware()}; load average {load:.1f} at the start; {minutes:.0f} minutes."
        print(conditions)
        if results and args.scale == 1:
            report.write(results, list(SECTIONS), conditions)

    with ExitStack() as stack:
        # An interrupted run still keeps the sections that it has finished.
        stack.callback(finish)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshcast-bench-")))
        broker = args.broker or stack.enter_context(LocalBroker(folder / "kafka")).address
        rig = Rig(broker, folder, args.scale, args.broker_folder if args.broker else folder / "kafka/topics")
        for name in args.only or SECTIONS:
            report.note(f"== {name}, at {time.monotonic() - began_s:.0f} s")
            results[name] = list(run_section(name, rig))
            print(*results[name], sep="\n", flush=True)
    return int(any(row.meets[1] is False for rows in results.values() for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
