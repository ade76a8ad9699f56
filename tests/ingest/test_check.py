import io
import json
import sys

from meshcast.cli.main import main
from tests.ingest import examples as ex
from tests.links.field import route, steady


def test_check_says_what_was_understood_repaired_refused_and_is_missing(read, capsys):
    lines = [ex.net_line(poll, interface=name) for poll in (0, 1, 1, 2, 40, 41) for name in ("wan", "br-lan")]
    files = read.write("".join(lines) + "garbled\n" + ex.net_line(0, "barn")), read.write(ex.OLSR)
    assert main(["check", *map(str, files)]) == 0
    report = capsys.readouterr().out
    for expected in (
        "3: 2 with traffic, 2 with links",
        "2024-06-01T00:00:00Z to 2024-06-01T03:25:00Z",
        "every 5 min",
        "counted: 'wan' (2 routers)",
        "left out: 'br-lan' (1 router)",
        "the longest is 3.17 h from 2024-06-01T00:10:00Z, at 'roof'",
        "2 duplicate",
        "input-1, line 13",
        "1 quality",
        "No link reaches 'barn'",
        "meshcast backfill",
    ):
        assert expected in report


def test_refusals_are_summarised_on_stderr_and_names_stay_text(monkeypatch, capsys):
    rows = "timestamp,node_id,bps\n2024-06-01,roof,1\n1970-01-02,mast,1\n1970-01-03,\u202ebarn,1\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    assert main(["windows", "-"]) == 0
    out, err = capsys.readouterr()
    assert out.count("\n") == 1
    assert r"Refused 2 records of 'mast', '\u202ebarn', first at standard input, line 3: timestamp" in err


def test_an_input_with_nothing_usable_fails_with_the_cause(read, capsys):
    for command in ("check", "windows"):
        assert main([command, str(read.write("timestamp,node_id,bps\n1970-01-02,mast,1\n"))]) == 1
        assert "no usable record" in capsys.readouterr().err


def test_check_says_what_each_link_rests_on_and_what_would_make_it_measured(read, capsys):
    records = [
        *(route("gw", ["roof"]), route("roof", ["gw", "barn", "shed"], "gw")),
        *(route("barn", ["roof"], "roof"), route("shed", ["roof"], "roof")),
        *steady("gw", 9, 3, interface="mesh0"),
        *steady("roof", 14, 4, interface="mesh0"),
        *steady("roof", 1, 5, interface="mesh0", peer="barn"),
        *steady("barn", 5, 1, interface="mesh0"),
    ]
    assert main(["check", str(read.write("".join(json.dumps(each) + "\n" for each in records)))]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "1 measured, from counters for each neighbour: 'barn' - 'roof' 1 routed" in report
    assert "along their routes: 'gw' - 'roof' To have it measured, send counters for each neighbour" in report
    assert "reports no traffic: 'roof' - 'shed' To have it measured, send that router's traffic" in report


def test_check_does_not_say_that_every_record_was_used_of_a_file_that_gave_none(read, capsys):
    files = (
        read.write(ex.net_line(0) + ex.net_line(1)),
        read.write("cpu,host=roof usage_idle=97.5 1717200000000000000\n"),
    )
    assert main(["check", *map(str, files)]) == 0
    report = capsys.readouterr().out
    assert "every record was used" not in report
    assert str(files[1]) in report.split("Warnings")[1]
