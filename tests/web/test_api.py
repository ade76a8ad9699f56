from urllib.parse import urlencode

import psutil
import pytest

from tests.web.site import HOSTILE, LISTED_IN_METRICS, fetch, samples


def test_either_worker_serves_the_published_predictions(cluster):
    for worker in cluster.workers:
        _, page = fetch(worker, "/api/forecasts")
        published = [each for each in cluster.read("predictions") if each["mesh"] == "default"]
        published = [each for each in published if each["revision"] == page["revision"]]
        assert page["predictions"] == sorted(published, key=lambda each: each["node_id"])
        assert len(published) == page["routers"] == 3


def test_either_worker_serves_the_published_links_and_works_out_a_what_if(cluster):
    for worker in cluster.workers:
        _, page = fetch(worker, "/api/links")
        published = [each for each in cluster.read("links") if each["mesh"] == "default"]
        published = [each for each in published if each["revision"] == page["revision"]]
        assert page["links"] == sorted(published, key=lambda each: each["source"])
        assert len(published) == 2
        _, outcome = fetch(worker, "/api/what-if?" + urlencode({"fail_link": ["quiet", HOSTILE]}, True))
        assert [(each["source"], each["target"]) for each in outcome["links"]] == [("full", "quiet")]


def test_either_worker_names_the_router_whose_records_are_refused(cluster):
    for worker in cluster.workers:
        found = cluster.wait_for(lambda worker=worker: fetch(worker, "/api/refusals")[1]["refusals"])
        assert [(each["node_id"], each["records"]) for each in found] == [("full", 1)]
        assert "rx_bps" in found[0]["reason"]


def test_forecasts_come_in_pages_or_by_router(cluster):
    def listed(**query):
        _, page = fetch(cluster.workers[0], f"/api/forecasts?{urlencode(query)}")
        return [each["node_id"] for each in page["predictions"]], page["next_offset"]

    assert listed(limit=2) == ([HOSTILE, "full"], 2)
    assert listed(limit=2, offset=2) == (["quiet"], None)
    assert listed(offset=9) == ([], None)
    assert listed(node_id=HOSTILE) == ([HOSTILE], None)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/forecasts?mesh=unknown", 404),
        ("/api/router?node_id=unknown", 404),
        ("/api/forecasts?limit=0", 400),
        ("/api/forecasts?offset=many", 400),
        ("/static/missing.js", 404),
    ],
)
def test_wrong_request_gets_a_sentence(cluster, path, status):
    for worker in cluster.workers:
        found, body = fetch(worker, path)
        assert (found, body["error"][-1]) == (status, ".")


def test_server_is_read_only_on_loopback_and_answers_only_to_its_own_names(cluster):
    worker = cluster.workers[0]
    sockets = psutil.Process(worker.process.pid).net_connections()
    assert [each.laddr for each in sockets if each.status == "LISTEN"] == [("127.0.0.1", worker.port)]
    assert fetch(worker, "/api/status", "POST")[0] == 405
    assert fetch(worker, "/api/status", Host="stranger.example")[0] == 403
    assert fetch(worker, "/healthz", Host="localhost") == (200, {"schema": 1, "status": "ok", "problems": []})


def test_metrics_count_the_pipeline_and_list_only_the_fullest_routers(cluster):
    by_worker = [samples(worker) for worker in cluster.workers]

    def summed(name, **labels):
        found = (each for own in by_worker for each in own if each.name == f"meshcast_{name}")
        return sum(each.value for each in found if labels.items() <= each.labels.items())

    assert (summed("healthy"), summed("refusals_total")) == (2, 2)
    assert summed("routers", mesh="default") == 3
    assert summed("router_forecast_bps", node_id="full", level="p50", step="1") == pytest.approx(9.8e6, 0.1)
    assert summed("routers_unlisted") >= 1
    for own in by_worker:
        assert len({each.labels.get("node_id") for each in own} - {None}) <= LISTED_IN_METRICS
