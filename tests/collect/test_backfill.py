import json
from urllib.parse import parse_qs, urlsplit

import pytest

from meshcast.cli.main import main
from streams.ingest.polling import backfill
from tests.ingest import examples as ex
from tests.ingest.reading import T0, Reader


def test_too_large_a_query_is_split_and_nothing_is_lost(serve, tmp_path, capsys):
    def answer(request):
        asked = {key: values[0] for key, values in parse_qs(urlsplit(request.path).query).items()}
        polls = range((int(asked["start"]) - T0) // 300, (int(asked["end"]) - T0) // 300 + 1)
        if len(polls) > 20:
            return "", 422, {}
        reply = ex.matrix(polls)
        results = reply["data"]["result"]
        results[:] = [one for one in results if asked["query"] == one["metric"]["__name__"] + '{job="mesh"}']
        return json.dumps(reply)

    span = ["--start", str(T0), "--end", str(T0 + 100 * 300), "--step", "300"]
    assert main(["backfill", serve(answer), *span, "--match", 'job="mesh"', "--stdout"]) == 0
    assert Reader(tmp_path)(capsys.readouterr().out).rates() == {"roof": [2_000_000] * 100}


def test_a_server_with_no_counters_or_no_api_fails_with_the_cause(serve, capsys):
    empty = json.dumps({"status": "success", "data": {"resultType": "matrix", "result": []}})
    for body, cause in ((empty, "has no usable node_network"), ("<html>", "not that of the query API")):
        assert main(["backfill", serve(lambda _, body=body: body), "--days", "0.1", "--stdout"]) == 1
        assert cause in capsys.readouterr().err


SPAN = ["--start", str(T0), "--end", str(T0 + 600), "--step", "300", "--stdout"]
PARTIAL = json.dumps(ex.matrix([0]) | {"warnings": ["store eu-1 is down"]})


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(backfill, "PAUSES_S", (0, 0))


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("fault", [("", 429, {"Retry-After": "0"}), ("", 503, {}), PARTIAL])
def test_a_busy_server_is_asked_again_with_the_tenant_s_header(serve, tmp_path, capsys, fault):
    asked = []

    def answer(request):
        asked.append((request.headers["X-Scope-OrgID"], request.headers["Authorization"]))
        reply, query = ex.matrix(range(3)), parse_qs(urlsplit(request.path).query)["query"][0]
        reply["data"]["result"] = [
            one for one in reply["data"]["result"] if one["metric"]["__name__"] == query
        ]
        return fault if len(asked) % 3 else json.dumps(reply)

    (tmp_path / "token").write_text("Authorization: Bearer abc\n")
    headers = ["--header", "X-Scope-OrgID: north", "--header", f"@{tmp_path / 'token'}"]
    assert main(["backfill", serve(answer), *SPAN, *headers]) == 0
    assert Reader(tmp_path)(capsys.readouterr().out).rates() == {"roof": [2_000_000] * 2}
    assert set(asked) == {("north", "Bearer abc")}


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (PARTIAL, "partial: 'store eu-1 is down'"),
        (json.dumps(ex.matrix([0]) | {"isPartial": True}), "partial"),
        (("", 429, {}), "still busy"),
        (("no org id", 401, {}), "the login was refused"),
        (("", 403, {}), "the login was refused"),
        ((json.dumps({"error": "parse error at 1:5"}), 400, {}), "parse error at 1:5'): check --match"),
    ],
)
def test_a_lasting_fault_is_no_success_and_is_named(serve, capsys, reply, cause):
    assert main(["backfill", serve(lambda _: reply), *SPAN]) == 1
    out, err = capsys.readouterr()
    assert (out, cause in err) == ("", True), err
