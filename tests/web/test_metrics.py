"""The metrics of the mesh in town.py, and the shipped rules and Grafana dashboard on a real Prometheus."""

import json
import re
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from streams.runtime.kafka.child import free_port
from streams.web.metrics import GAUGES
from tests.links.field import M
from tests.rounds.rig import channel
from tests.support.pipeline import ROOT, wait_for
from tests.web.site import HOSTILE, fetch, installed, samples
from tests.web.town import RATES, star, town

PROMETHEUS = ROOT / "docker" / "prometheus"
DASHBOARD = json.loads((ROOT / "docker" / "grafana" / "meshcast.json").read_text())
GRAFANA_VARIABLES = {"$mesh": ".*", "$router": "hill", "$__rate_interval": "10s"}


def values(found, name, **labels):
    named = (each for each in found if each.name == f"meshcast_{name}")
    return [each.value for each in named if labels.items() <= each.labels.items()]


def test_link_has_its_own_figures_for_the_hour_and_the_day(workers):
    workers.start()
    found, link = samples(workers), {"source": "gw", "target": "hill"}
    assert values(found, "link_capacity_bps", **link) == [50 * M]
    assert values(found, "link_forecast_bps", level="p50", **link) == [40 * M, 30 * M, 10 * M]
    assert values(found, "link_utilisation", level="p50", **link) == pytest.approx([0.6, 0.6])
    assert values(found, "link_info", basis="routed", capacity_source="configured", **link) == [1]


def test_links_and_alerts_are_capped_and_the_fullest_links_are_kept(workers):
    rates = {f"roof-{number}": (9.2 + number / 10) * M for number in range(6)} | {"calm": M}
    workers.start(graph=star(rates), rates=rates, metrics_links=2, metrics_alerts=4)
    found = samples(workers)
    assert {each.labels["target"] for each in found if "target" in each.labels} == {"roof-4", "roof-5"}
    assert len(values(found, "alert_since_timestamp_seconds", kind="overload")) == 4
    assert values(found, "alerts_raised", kind="overload") == [6]
    assert (values(found, "links_unlisted"), values(found, "alerts_unlisted")) == ([5], [2])


def test_names_stay_text(workers):
    workers.start(graph=star([HOSTILE]), rates={HOSTILE: 9.9 * M})
    assert len(values(samples(workers), "alert_since_timestamp_seconds", node_id=HOSTILE, peer="hub")) == 1


def test_manual_lists_every_gauge():
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert [name for name in GAUGES if f"`{name}`" not in manual] == []


def test_promtool_passes_the_configuration_and_each_rule_s_cases():
    cases = Path(__file__).with_name("rule_cases.yml")
    for arguments in (["check", "config", PROMETHEUS / "prometheus.yml"], ["test", "rules", cases]):
        done = subprocess.run([installed("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    rules = re.findall(r"alert: (\w+)", (PROMETHEUS / "rules.yml").read_text())
    assert set(rules) == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_alerts_reach_alertmanager_and_every_grafana_query_has_an_answer(workers, run, tmp_path):
    # This link's capacity is a guess, so its load must not head the panels.
    worker = workers.start(graph=[*town(), channel("x", "y")], rates=RATES | {"x": 900 * M, "y": 900 * M})
    for _ in range(14):
        rates = {"hill": (54 * M, 14 * M), "gw": (62 * M, 62 * M)}
        workers.elsewhere(worker.next_round, without=["mill"], **rates)
    worker.refuse(None, "mill", "Why.", time.time())
    worker.status.lag["mesh.traffic", 0] = 3
    prometheus, alertmanager = SimpleNamespace(port=free_port()), SimpleNamespace(port=free_port())

    # The shipped files, with this machine's addresses and less waiting.
    config = (PROMETHEUS / "prometheus.yml").read_text().replace("30s", "500ms")
    config = config.replace("worker:6066", f"127.0.0.1:{workers.port}")
    config = config.replace("alertmanager:9093", f"127.0.0.1:{alertmanager.port}")
    assert re.findall(r'targets: \["([^:]*)', config) == ["127.0.0.1"] * 2
    (tmp_path / "prometheus.yml").write_text(config.replace("rules.yml", str(PROMETHEUS / "rules.yml")))
    options = (
        f"--config.file={PROMETHEUS}/alertmanager.yml",
        "--storage.path=alerts",
        "--cluster.listen-address=",
    )
    run(
        alertmanager.port,
        "prometheus-alertmanager",
        *options,
        f"--web.listen-address=127.0.0.1:{alertmanager.port}",
    )
    options = "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--rules.alert.resend-delay=1s"
    run(prometheus.port, "prometheus", *options, f"--web.listen-address=127.0.0.1:{prometheus.port}")

    def delivered():
        return {each["annotations"]["summary"] for each in fetch(alertmanager, "/api/v2/alerts")[1]}

    expected = {"The link between gw and hill may overload.", "Router mill has stopped reporting."}
    wait_for(lambda: expected <= delivered(), "the alerts")

    def answer(query):
        for name, value in GRAFANA_VARIABLES.items():
            query = query.replace(name, value)
        status, body = fetch(prometheus, f"/api/v1/query?{urlencode({'query': query})}")
        assert status == 200, body
        return body["data"]["result"]

    wait_for(lambda: answer("rate(meshcast_records_total[10s])"), "a second scrape")
    panels = [(panel["title"], each["expr"]) for panel in DASHBOARD["panels"] for each in panel["targets"]]
    assert [title for title, query in panels if not answer(query)] == []
    first = {title: float(answer(query)[0]["value"][1]) for title, query in panels}
    assert (first["Silent routers"], first["Failing workers"]) == (1, 0)
    assert first["Fullest links in the next hour"] == pytest.approx(52 / 50)
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert answer(series)[0]["metric"][label]
    for name in set(re.findall(r"meshcast_\w+", (PROMETHEUS / "rules.yml").read_text())):
        assert answer(name), name
