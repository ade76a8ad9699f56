import re
import signal
import subprocess
import sys
import urllib.request
from itertools import islice

import psutil
import pytest

from streams.runtime.kafka.child import free_port
from tests.support.pipeline import wait_until_gone

COMMAND = [sys.executable, "-m", "meshcast", "demo"]


def line_matching(pattern, lines):
    return next(found for line in lines if (found := re.search(pattern, line)))


def test_demo_shows_a_what_if_that_comes_true_and_a_dashboard_whatever_broker_is_set(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHCAST_BROKER", f"127.0.0.1:{free_port()}")
    monkeypatch.setenv("MESHCAST_SECURITY_PROTOCOL", "SSL")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen(COMMAND, **options) as demo:
        try:
            line_matching("forecasts for 213 routers", demo.stdout)
            with urllib.request.urlopen(line_matching(r"http://\S+", demo.stdout)[0]) as page:
                assert b"<html" in page.read().lower()
            asked = (
                r"What if the link between (\S+) and (\S+) failed.* between (\S+) and (\S+) would be (\d+)%"
            )
            router, uplink, *spare, percent = line_matching(asked, demo.stdout).groups()
            assert int(percent) > 100
            # The link then fails in the simulator, and the worker notices within a few rounds.
            soon = islice(demo.stdout, 40)
            line_matching(f"Reroute: {router} now routes through .*, instead of {uplink}", soon)
            line_matching(f"Alert: The link between {spare[0]} and {spare[1]} is expected to carry", soon)
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.communicate()[1]
    wait_until_gone(children)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_stopped_demo_leaves_no_process(number, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen(COMMAND, stderr=subprocess.PIPE, text=True) as demo:
        line_matching("Starting a worker", demo.stderr)
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(number)
    assert children
    wait_until_gone(children)


def test_demo_fails_if_no_forecast_arrived():
    done = subprocess.run([*COMMAND, "--seconds", "0.1"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "No forecast arrived" in done.stderr.splitlines()[-1]
