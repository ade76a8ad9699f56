"""What the workers of these tests are fed, and how they are asked."""

import json
import os
import shutil
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.rounds.rig import M, channel
from tests.series.driver import T0, WINDOW_S, rate
from tests.support.pipeline import PATIENCE_S

HOSTILE = '<img src=x onerror="window.ran=1"><script>window.ran=1</script> &amp; %{x} "\\'
WINDOWS, GAP = 30, 20
LISTED_IN_METRICS = 2


def small_mesh():
    """`full` nearly fills its link and has a gap; `quiet` has a hostile name, and HOSTILE is an id."""
    records = [channel("full", "quiet", 10 * M), channel("quiet", HOSTILE, 100 * M)]
    records.append({"kind": "antenna", "timestamp": T0, "node_id": "quiet", "name": f"name {HOSTILE}"})
    return records + [
        rate(WINDOW_S * window, bps, node_id)
        for window in range(WINDOWS + 1)
        for node_id, bps in (("full", 9.8 * M), ("quiet", 40 * M), (HOSTILE, 20 * M))
        if (node_id, window) != ("full", GAP)
    ]


def installed(name):
    """The program's path. CI must not pass by skipping."""
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"Needs {name} on the PATH.")
    return path


def samples(worker):
    with urllib.request.urlopen(f"http://127.0.0.1:{worker.port}/metrics", timeout=PATIENCE_S) as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples]


def fetch(worker, path, method="GET", **headers):
    """The status, and the body as JSON."""
    request = urllib.request.Request(f"http://127.0.0.1:{worker.port}{path}", None, headers, method=method)
    try:
        response = urllib.request.urlopen(request, timeout=PATIENCE_S)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def wait_until_known(pipeline, mesh, routers):
    """Until both workers list the mesh's whole round."""

    def knows(worker):
        listed = fetch(worker, "/api/status")[1]["meshes"]
        return any((each["mesh"], each.get("routers")) == (mesh, routers) for each in listed)

    pipeline.wait_for(lambda: all(map(knows, pipeline.workers)), f"both workers to list {mesh}")
