import json
from urllib.parse import parse_qs, urlsplit

from meshcast.cli.main import main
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
