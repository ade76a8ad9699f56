"""Inputs like those of operators' bug reports, judged by the checkers that come with their right results."""

import json
import re
import runpy
from functools import cache

import pytest

from meshcast.cli.main import main
from schemas.times import to_ms
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared


def expected(folder):
    path = SHARED / folder / "expected.json"
    return json.loads(path.read_text()) if path.exists() else {"absent": None}


@cache
def checker(name):
    return runpy.run_path(str(SHARED / "tools" / f"check_{name}.py"))


REPORTS, CASES = expected("reports"), expected("cases")


@pytest.mark.parametrize("name", REPORTS)
def test_a_reported_input_gives_the_right_result_or_says_why_not(name, capsys, monkeypatch):
    case = REPORTS[name]
    monkeypatch.chdir(SHARED / "reports")
    status, (out, err) = main(case["run"]), capsys.readouterr()
    if "may_refuse" in case and not out.strip():
        assert re.search(case["may_refuse"], err, re.IGNORECASE)
        return
    assert status == 0, err
    kind = "rate" if "rates" in case else "capacity" if "capacities" in case else "link"
    assert not list(checker("reports")[f"{kind}_faults"](out, case))


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_known_windows_or_graph(name, capsys):
    case = CASES[name]
    assert main([case["command"], str(SHARED / "cases" / name)]) == 0
    faults = checker("cases")["window_faults" if case["command"] == "windows" else "graph_faults"]
    assert not list(faults(capsys.readouterr().out, case))


def as_messages(path, mesh):
    """Each line is a message of its own, as a collector sends it, under a mesh of its own."""
    lines = [line for line in path.read_text().splitlines() if re.match(r"\w+,", line)]
    lines = [line.replace(",", f",mesh={mesh},", 1) for line in lines]
    # An export has each field on a line of its own, which only one message can hold together.
    return ["\n".join(lines).encode()] if "inspect" in path.name else [line.encode() for line in lines]


def test_the_worker_gives_the_commands_windows_for_line_protocol(pipeline, capsys):
    paths = sorted(SHARED.glob("reports/*.lp"))
    pipeline.create_topics()
    wanted = {}
    for path in paths:
        main(["windows", str(path), "--mesh", path.stem])
        wanted |= last_of(map(json.loads, capsys.readouterr().out.splitlines()))
        pipeline.send("traffic", as_messages(path, path.stem), partition=0)
    pipeline.start_worker(grace_s=1)
    pipeline.wait_until_committed()

    def published():
        return last_of(pipeline.read("windows"))

    pipeline.wait_for(lambda: published().keys() >= wanted.keys(), "every window", 60)
    assert {key: rates for key, rates in published().items() if key in wanted} == wanted
    assert {mesh for mesh, *_ in wanted} >= {path.stem for path in paths} - {"same-host"}
    assert not any(mesh == "same-host" for mesh, *_ in published())
    assert any("OpenWrt" in json.dumps(letter) for letter in pipeline.read("dead-letters"))


def last_of(windows):
    """A later record of a window replaces an earlier one."""
    found = {(one["mesh"], one["node_id"], to_ms(one["start"])): one for one in windows}
    return {key: (one["rx_bps"], one["tx_bps"]) for key, one in found.items() if one["status"] != "partial"}
