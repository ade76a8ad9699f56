"""Debian's collectd, node exporter and Prometheus, on loopback."""

import json
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from meshcast.cli.main import main
from streams.ingest.decoder import Intake
from streams.ingest.messages import read_messages
from streams.runtime.kafka.child import free_port
from tests.ingest.reading import T0, Reader, records_of
from tests.support.pipeline import wait_for

COLLECTD = """
Hostname "roof"
BaseDir "."
Interval 0.2
LoadPlugin interface
LoadPlugin uptime
"""
MARK_AS_COUNTERS = """
LoadPlugin target_set
<Chain "PreCache">
  <Target "set">
    MetaData "meshcast" "counters"
  </Target>
</Chain>
"""


def wait_until_served(url):
    def answers():
        try:
            return urllib.request.urlopen(url, timeout=5).close() or True
        except OSError:
            return False

    wait_for(answers, url, 60)


def loopback_bytes():
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


def on_loopback(records):
    return [record for record in records if record.get("interface") == "lo"]


def test_the_node_exporter_s_counters_are_the_kernel_s(program, capsys):
    address = f"127.0.0.1:{free_port()}"
    collectors = [f"--collector.{name}" for name in ("disable-defaults", "netdev", "stat", "time", "uname")]
    collectors.append("--collector.netdev.device-exclude=^$")  # Debian leaves out loopback.
    program("prometheus-node-exporter", f"--web.listen-address={address}", *collectors)
    wait_until_served(f"http://{address}/metrics")
    before = loopback_bytes()
    assert main(["collect", "--once", "--stdout", f"http://{address}/metrics"]) == 0
    (record,) = on_loopback(map(json.loads, capsys.readouterr().out.splitlines()))
    assert before <= record["rx_bytes"] <= loopback_bytes()
    assert (record["node_id"], record["uptime_s"] > 0) == (address, True)


def test_backfill_recovers_true_rates_from_prometheus(program, tmp_path, capsys):
    if not shutil.which("promtool"):
        pytest.skip("prometheus is not installed")
    # Scrapes every 45 s beat against steps of 60 s, which would ripple the rates if steps dated the readings.
    labels = '{instance="roof:9100",device="wan"}'
    lines = [
        f"node_network_{way}_bytes_total{labels} {250_000 * second} {T0 + second}\n"
        for way in ("receive", "transmit")
        for second in range(0, 7201, 45)
    ]
    (tmp_path / "past").write_text("".join(lines) + "# EOF\n")
    subprocess.run(
        ["promtool", "tsdb", "create-blocks-from", "openmetrics", "past", "data"], cwd=tmp_path, check=True
    )
    (tmp_path / "empty.yml").touch()
    address = f"127.0.0.1:{free_port()}"
    storage = "--storage.tsdb.path=data", "--storage.tsdb.retention.time=100y"
    program("prometheus", "--config.file=empty.yml", f"--web.listen-address={address}", *storage)
    wait_until_served(f"http://{address}/-/ready")
    assert main(["backfill", address, "--start", str(T0), "--end", str(T0 + 7500), "--stdout"]) == 0
    read = Reader(tmp_path)
    assert read(capsys.readouterr().out).rates() == {"roof": [2_000_000] * 24}
    assert read("".join(lines)).rates() == {"roof": [2_000_000] * 24}


def test_collectd_s_write_http_gives_counters(program, serve, tmp_path):
    bodies, before = [], loopback_bytes()
    url = serve(
        lambda request: bodies.append(request.rfile.read(int(request.headers["Content-Length"]))) or ""
    )
    node = f'<Node "a">\nURL "{url}"\nFormat "JSON"\n</Node>'
    output = f"LoadPlugin write_http\n<Plugin write_http>\n{node}\n</Plugin>\n"
    (tmp_path / "conf").write_text(COLLECTD + output)
    program("collectd", "-f", "-C", "conf")
    wait_for(lambda: len(bodies) > 2, "collectd's posts", 60)
    records = on_loopback(Reader(tmp_path)(b"\n".join(bodies)).records)
    assert all(before <= record["rx_bytes"] <= loopback_bytes() for record in records)
    assert any("uptime_s" in record for record in records)


@pytest.mark.parametrize(("store_rates", "field"), [("", "rx_bps"), ("StoreRates false", "rx_bytes")])
def test_collectd_s_write_kafka_is_read_as_it_comes(program, pipeline, tmp_path, store_rates, field):
    pipeline.create_topics()
    output = f"""LoadPlugin write_kafka
<Plugin write_kafka>
  Property "metadata.broker.list" "{pipeline.address}"
  <Topic "{pipeline.topic("traffic")}">
    Format JSON
    Key "roof"
    {store_rates}
  </Topic>
</Plugin>
"""
    (tmp_path / "conf").write_text(COLLECTD + output + MARK_AS_COUNTERS * bool(store_rates))
    program("collectd", "-f", "-C", "conf")

    def readings():
        values = [message.value() for message in pipeline.messages("traffic")]
        read_messages(intake := Intake(2**42, "traffic"), values, range(len(values)))
        records = records_of(intake.batches())
        assert not intake.refusals
        return len(on_loopback(records)) >= 3 and records

    assert all(field in record for record in wait_for(readings, "collectd's messages", 60))
