"""Debian's collectd, node exporter, Prometheus and InfluxDB, on loopback."""

import json
import shutil
import subprocess
import urllib.request
from itertools import product
from pathlib import Path
from urllib.parse import urlencode

import pytest

from meshcast.cli.main import main
from streams.ingest.decoder import Intake
from streams.ingest.messages import read_messages
from streams.runtime.kafka.child import free_port
from tests.ingest.reading import T0, Reader, records_of
from tests.support.pipeline import wait_for

WAYS, MAC = ("receive", "transmit"), "06:00:00:00:0b:01"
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
    series = [f'node_network_{way}_bytes_total{{instance="roof:9100",device="wan"}}' for way in WAYS]
    series += [f'ifHC{way}Octets{{instance="10.0.0.2",ifIndex="2",ifName="e0"}}' for way in ("In", "Out")]
    series += [
        f'wifi_station_{way}_bytes_total{{instance="roof:9100",ifname="wan",mac="{MAC}"}}' for way in WAYS
    ]
    series += [f'wifi_network_noise_dbm{{instance="10.0.0.2",bssid="{MAC}",mode="Mesh Point"}}']
    lines = [f"{one} {250_000 * second} {T0 + second}\n" for one in series for second in range(0, 7201, 45)]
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
    imported, rates = read(capsys.readouterr().out), {"roof": [2_000_000] * 24, "10.0.0.2": [2_000_000] * 24}
    assert imported.rates() == read("".join(lines[: 6 * 161])).rates() == rates
    assert {record.get("peer") for record in imported.of("traffic")} == {None, "10.0.0.2"}
    # A saved answer has no scrape times, and goes on repeating the last counters for five minutes.
    query = urlencode({"query": '{ifIndex="2"}', "start": T0, "end": T0 + 9000, "step": 45})
    with urllib.request.urlopen(f"http://{address}/api/v1/query_range?{query}") as answer:
        assert read(answer.read()).rates() == {"10.0.0.2": [2_000_000] * 24}


INFLUXDB = """
reporting-enabled = false
bind-address = "127.0.0.1:{}"
meta = {{ dir = "meta" }}
data = {{ dir = "data", wal-dir = "wal" }}
monitor = {{ store-enabled = false }}
logging = {{ level = "error" }}
[http]
bind-address = "127.0.0.1:{}"
auth-enabled = true
log-enabled = false
max-row-limit = 400
"""
POINTS = [
    "net,host=roof,interface=wan bytes_recv={n}i,bytes_sent={n}i,err_in=0i",
    "net,host=roof,interface=all ip_forwarding=1i",
    'system,host=roof uptime={up}i,uptime_format="1 day, 2:00"',
    "cpu,host=roof usage_idle=99.5",
    r"my\ ports,source=10.0.0.2,host=nms,sysName=mast,ifName=to\ roof ifHCInOctets={n}i,ifHCOutOctets={n}i",
    r"my\ ports,agent_host=10.0.0.3,host=nms,sysName=HeartOfGold,index=2 ifInOctets={n}i,ifOutOctets={n}i",
    "node,nodeid=02ff,hostname=barn traffic.rx.bytes={n}i,traffic.tx.bytes={n}i,time.up={up}i",
]


def test_backfill_and_every_export_recover_true_rates_from_influxdb(program, tmp_path, capsys):
    if not shutil.which("influx"):
        pytest.skip("influxdb-client is not installed")
    port = free_port()
    (tmp_path / "conf").write_text(INFLUXDB.format(free_port(), port))
    program("influxd", "-config", "conf")
    wait_until_served(f"http://127.0.0.1:{port}/ping")

    def influx(*arguments):
        login = "-host", "127.0.0.1", "-port", str(port), "-username", "me", "-password", "secret"
        return subprocess.run(["influx", *login, *arguments], capture_output=True, check=True).stdout

    influx("-execute", "CREATE USER me WITH PASSWORD 'secret' WITH ALL PRIVILEGES")
    influx("-execute", "CREATE DATABASE mesh")
    lines = [
        f"{point.format(n=250_000 * at, up=900 + at)} {T0 + at}"
        for point in POINTS
        for at in range(0, 3601, 60)
    ]
    written = f"http://127.0.0.1:{port}/write?db=mesh&precision=s&u=me&p=secret"
    urllib.request.urlopen(written, "\n".join(lines).encode()).close()
    read, rates = Reader(tmp_path), dict.fromkeys(("roof", "mast", "10.0.0.3", "02ff"), [2_000_000] * 12)

    def backfill(login, *arguments):
        span = "--start", str(T0 - 7200), "--end", str(T0 + 7200)
        return main(
            ["backfill", f"{login}127.0.0.1:{port}", *span, "--stdout", *arguments]
        ), *capsys.readouterr()

    status, out, _ = backfill("me:secret@", "--database", "mesh")
    assert (status, read(out).rates()) == (0, rates)
    assert all("uptime_s" in one for one in read(out).of("traffic") if one["node_id"] in ("roof", "02ff"))
    out = backfill("me:secret@", "--database", "mesh/autogen", "--match", "sysName = 'mast'")[1]
    assert read(out).rates().keys() == {"mast"}
    for login, arguments, cause in (
        ("me:wrong@", ["--database", "mesh"], "the login was refused"),
        ("me:secret@", ["--database", "mush"], "database not found"),
        ("me:secret@", [], "pass --database"),
    ):
        status, _, err = backfill(login, *arguments)
        assert (status, cause in err, "secret" in err) == (1, True, False), err
    for form, precision, grouping in product(("csv", "json"), ("ns", "rfc3339"), ("", " GROUP BY *")):
        query = f'SELECT * FROM net{grouping}; SELECT * FROM cpu; SELECT * FROM "my ports", node{grouping}'
        export = read(
            influx("-database", "mesh", "-format", form, "-precision", precision, "-execute", query)
        )
        assert (export.rates(), export.inputs.refusals) == (rates, []), (form, precision, grouping)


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
