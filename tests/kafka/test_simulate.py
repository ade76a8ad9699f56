import json
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

import meshcast
from meshcast.cli.main import main
from meshcast.cli.simulate import DATASET_END
from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.traffic import simulate as simulate_traffic
from schemas.times import iso, to_ms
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


def test_data_set_has_the_routes_of_each_window_so_a_spare_link_takes_over(tmp_path):
    assert simulate(tmp_path, "--days=3") == 0
    windows, mesh = 3 * 288, build_mesh(40)
    truth = simulate_traffic(mesh, to_ms(DATASET_END) // 1000 - 300 * windows, windows)
    hops = np.stack([truth.next_hops(step) for step in range(windows)])
    is_leaf, lasts = ~np.isin(np.arange(40), hops), hops == np.roll(hops, -1, axis=0)
    step, node = np.argwhere((hops != mesh.next_hop) & (hops >= 0) & is_leaf & lasts)[-1]
    origin = iso(truth.start_s + 300 * (int(step) + 1))
    links = meshcast.forecast(tmp_path, origin=origin).links.query("step == 1")
    own = links[(links.source == mesh.node_ids[node]) | (links.target == mesh.node_ids[node])]
    (used,) = own[own.p50 > 0].itertuples()
    assert (used.source, used.basis) == (mesh.node_ids[hops[step, node]], "routed")
    assert used.p10 / 2 < truth.rates_bps[step, node].sum() < 2 * used.p99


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
