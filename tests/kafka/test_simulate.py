import json
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from meshcast.cli.main import main
from streams.ingest.inputs import read_inputs
from tests.support.pipeline import wait_for


def simulate(folder, *options):
    return main(["simulate", "--routers", "40", "--days", "0.5", "--out", str(folder), *options])


def test_data_set_is_read_back_whole_and_a_seed_repeats_it(tmp_path):
    assert simulate(tmp_path) == 0
    first = (tmp_path / "traffic.parquet").read_bytes()
    inputs = read_inputs([tmp_path])
    assert (inputs.window_s, list(inputs.refusals)) == (300, [])
    assert simulate(tmp_path) == 0
    assert (tmp_path / "traffic.parquet").read_bytes() == first


def test_real_data_set_is_not_written_over(tmp_path, capsys):
    (tmp_path / "traffic.parquet").write_bytes(b"measured")
    assert simulate(tmp_path) == 1
    assert "another folder" in capsys.readouterr().err
    assert (tmp_path / "traffic.parquet").read_bytes() == b"measured"


@pytest.mark.parametrize(
    "option",
    ["--routers=0", "--days=0", "--days=nan", "--days=1e9", "--seed=-1", "--end=soon", "--end=2999-01-01"],
)
def test_impossible_option_is_named(tmp_path, capsys, option):
    assert simulate(tmp_path, option) == 1
    assert option.partition("=")[0] in capsys.readouterr().err


def test_live_mesh_sends_every_kind_and_keeps_up_with_the_clock(pipeline):
    command = [sys.executable, "-m", "meshcast", "simulate", "--live", "--routers=5", "--days=0.001"]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, env=pipeline.environment(window_s=1)))
        stack.callback(process.kill)
        newest_s = wait_for(lambda: max((each["timestamp"] for each in sent(pipeline)), default=0))
        wait_for(lambda: max(each["timestamp"] for each in sent(pipeline)) >= newest_s + 2)
        assert max(each["timestamp"] for each in sent(pipeline)) <= time.time()
    assert all(pipeline.read(topic) for topic in ("antennas", "channels", "routes"))


def sent(pipeline):
    return [record for message in pipeline.messages("traffic") for record in json.loads(message.value())]
