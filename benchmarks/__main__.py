"""`python -m benchmarks`: runs every section, and writes the table into docs/benchmarks.md."""

import argparse
import logging
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

import psutil

from benchmarks import report
from benchmarks.rig import Rig
from streams.errors import MeshcastError
from streams.runtime.kafka.child import exit_on_termination
from streams.runtime.kafka.local import LocalBroker

SECTIONS = {
    "peers": "throughput:peers",
    "variants": "throughput:variants",
    "topology": "topology_cost:measure",
    "model": "model_speed:measure",
    "latency": "rounds:latency",
    "size": "rounds:size",
    "recovery": "recovery:measure",
    "scale-out": "scale_out:measure",
    "commands": "commands:measure",
    "readers": "readers:measure",
    "million": "million:estimate",
}
PARTS = {"worker": "throughput:worker", "round": "rounds:one_large"}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS | PARTS, help="run these, and only print")
    parser.add_argument("--broker", help="host:port of a Kafka to use, in place of starting one")
    parser.add_argument("--scale", type=float, default=1, help="shrink the large inputs, and only print")
    return parser.parse_args()


def main() -> int:
    args, began_s, load = parse(), time.monotonic(), psutil.getloadavg()[0]
    exit_on_termination()
    logging.getLogger("aiokafka").setLevel(logging.ERROR)
    rows: list[report.Row] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meshcast-bench-")))
        broker = args.broker or stack.enter_context(LocalBroker(folder / "kafka")).address
        rig = Rig(broker, folder, args.scale)
        for name in args.only or SECTIONS:
            report.note(f"== {name}, at {time.monotonic() - began_s:.0f} s")
            section = resolve_name(f"benchmarks.{(SECTIONS | PARTS)[name]}")
            try:
                for row in section(rig):
                    rows.append(row)
                    report.note(str(row))
            except (report.WrongResult, MeshcastError, TimeoutError, AssertionError) as error:
                cause = " ".join(str(error).split())[-300:]
                rows.append(report.Row(name, f"**failed**: {cause}", meets_least=False))
    text = (
        f"{report.table(rows)}\n\n{report.hardware()}; load average {load:.1f} at the start. "
        f"The run took {(time.monotonic() - began_s) / 60:.0f} minutes."
    )
    print(text)
    if not args.only and args.scale == 1:
        report.write(text)
    return int(any(row.meets_least is False for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
