"""meshcast broker: Apache Kafka on loopback, until it is interrupted."""

import argparse
from pathlib import Path

from meshcast.cli.progress import warn


def port(text: str) -> int:
    if not 0 <= int(text) < 65536:
        raise ValueError
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=port, default=9092, help="0 picks a free one (default: 9092)")
    parser.add_argument(
        "--data-dir", type=Path, help="where topics are kept (default: MESHCAST_DATA_DIR/kafka)"
    )


def run(args: argparse.Namespace) -> None:
    from streams.runtime.kafka.child import exit_on_termination, free_port
    from streams.runtime.kafka.local import LocalBroker, java, kafka_jars
    from streams.settings import Settings

    exit_on_termination()
    java()
    kafka_jars(notify=warn)
    data_dir = args.data_dir or Settings.from_environment().data_dir / "kafka"
    with LocalBroker(data_dir, args.port or free_port()) as broker:
        print(broker.address, flush=True)
        warn(f"Apache Kafka is ready, with its data in {broker.data_dir}. Ctrl-C stops it.")
        assert broker.child
        # 143 is how a JVM ends after an orderly shutdown on SIGTERM.
        if broker.child.process.wait() not in (0, 143):
            raise broker.failure("stopped")
