import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import psutil
from confluent_kafka import Producer

from streams.runtime.kafka.child import free_port
from tests.support.pipeline import Pipeline, wait_until_gone

COMMAND = [sys.executable, "-m", "meshcast", "broker"]


@contextmanager
def running(port, folder, stop_with):
    command = [*COMMAND, "--port", str(port), "--data-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"127.0.0.1:{port}\n"
            children = psutil.Process(process.pid).children(recursive=True)
            yield children
        finally:
            process.send_signal(stop_with)
    wait_until_gone(children)


def failure(*arguments, environment=None):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=environment)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


def test_data_outlives_a_kill_and_no_java_is_left_behind(launcher, tmp_path):
    port, folder = free_port(), tmp_path / "dätä folder"
    with closing(Pipeline(f"127.0.0.1:{port}", tmp_path)) as pipeline:
        with running(port, folder, signal.SIGKILL) as children:
            sockets = [each for child in children for each in child.net_connections()]
            hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets}
            assert hosts == {"127.0.0.1"}
            assert "Another broker" in failure("--port", 0, "--data-dir", folder)
            producer = Producer({"bootstrap.servers": pipeline.address})
            producer.produce(pipeline.topic("unknown"), b"old", timestamp=1_000_000_000_000)
            assert producer.flush(60) == 0
            del producer
        with running(port, folder, signal.SIGTERM):
            (message,) = pipeline.messages("unknown")
    assert message.value() == b"old"
    assert message.timestamp()[1] > 1_700_000_000_000, "retention would delete it at once"


def test_taken_port_is_named(launcher, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in failure("--port", taken.getsockname()[1], "--data-dir", tmp_path)


def test_missing_java_and_maven_are_named(tmp_path):
    environment = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    assert "needs Java" in failure(environment=environment)
    (tmp_path / "java").touch(mode=0o755)
    assert "needs Maven" in failure(environment=environment)
