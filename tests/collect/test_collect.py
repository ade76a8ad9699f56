import asyncio
import gzip
import json
import os
import threading
from itertools import count

import pytest

from meshcast.cli.main import main
from meshcast.inputs import concerns
from streams.ingest.options import Options
from streams.ingest.polling import fetch
from streams.ingest.polling.fetch import Endpoint
from streams.ingest.polling.poller import Poller
from streams.ingest.resolver import Resolver
from tests.ingest import examples as ex
from tests.ingest.reading import T0, Reader, records_of


def poll_until(urls, is_enough, options=None, interval_s=0.01):
    """Return the records and the warnings."""
    records, warnings = [], []

    class Memory:
        async def send(self, batches):
            records.extend(records_of(batches))

    async def run():
        poller = Poller(Resolver(options or Options()), Memory().send, 60, warnings.append, concerns)
        polling = asyncio.create_task(poller.run(list(map(Endpoint, urls)), interval_s))
        async with asyncio.timeout(50):
            while not (is_enough(records) or polling.done()):
                await asyncio.sleep(0.01)
        assert polling.cancel()

    asyncio.run(run())
    return records, warnings


def test_hanging_endpoints_delay_no_other(serve):
    released, polls = threading.Event(), count()
    hanging = serve(lambda _: released.wait() and "")
    live = serve(lambda _: ex.scrape(next(polls)))
    try:
        urls = [*(f"{hanging}/{number}" for number in range(120)), live]
        records, warnings = poll_until(urls, lambda records: len(records) >= 5)
    finally:
        released.set()
    assert {record["node_id"] for record in records} == {live.removeprefix("http://")}
    assert not any("Cannot poll" in warning for warning in warnings)


def test_a_failing_endpoint_is_asked_ever_less_often_reported_once_and_taken_back(serve):
    live_polls, asked_at = [], []

    def flaky(_):
        asked_at.append(len(live_polls))
        return ("", 503, {}) if len(asked_at) <= 7 else ex.net_line(0, "flaky")

    urls = [serve(flaky), serve(lambda _: live_polls.append(1) or ex.net_line(0))]
    _, warnings = poll_until(urls, lambda records: any(record["node_id"] == "flaky" for record in records))
    assert asked_at[-1] > 2 * len(asked_at)
    assert warnings == [f"Cannot poll {urls[0]}: it answered HTTP 503.", f"{urls[0]}: It answers again."]


def test_polled_routers_find_each_other_and_the_inventory_names_them(serve, tmp_path):
    roof = serve(lambda _: ex.scrape(0))
    mast = serve(lambda _: ex.scrape(0, mac=ex.MAST_MAC, peer=ex.ROOF_MAC))
    inventory = Reader(tmp_path).write(f"node_id,aliases,gain_dbi\nroof,{ex.ROOF_MAC},9\n")
    records, _ = poll_until(
        [roof, mast],
        lambda records: any(one.get("source") == "roof" for one in records),
        Options(inventory=inventory),
    )
    names = {record.get("node_id") or record["target"] for record in records}
    assert names == {"roof", mast.removeprefix("http://")}
    assert any(record.get("gain_dbi") == 9 for record in records)


def test_a_reply_without_a_time_or_an_id_takes_the_poll_s(serve, capsys):
    reply = ex.device(0)
    reply["general"]["hostname"] = "OpenWrt"
    url = serve(lambda _: json.dumps(reply))
    assert main(["collect", "--once", "--stdout", f"{url}/status"]) == 0
    record = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert record["node_id"] == f"{url.removeprefix('http://')}/status"
    assert record["timestamp"] > (reply["general"]["local_time"] + 86_400) * 1000


def test_a_router_s_wrong_clock_is_pointed_out_and_can_be_overruled(serve, capsys):
    command = ["collect", "--once", "--stdout", serve(lambda _: ex.scrape(0))]
    assert main(command) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["timestamp"], "--poll-time" in err) == (T0 * 1000, True)
    assert main([*command, "--poll-time"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["timestamp"] > (T0 + 86_400) * 1000
    assert (json.loads(out)["uptime_s"], "--poll-time" in err) == (5000, False)


def test_a_file_that_is_no_longer_written_repeats_its_reading_and_shows_no_zero_traffic(tmp_path):
    file = Reader(tmp_path).write(ex.statistics(0))
    os.utime(file, (T0, T0))
    records, _ = poll_until([file.as_uri()], lambda records: len(records) >= 9)
    assert {record["timestamp"] for record in records if "rx_bytes" in record} == {T0 * 1000}


def test_each_fault_is_named_without_the_secrets_and_the_rest_is_published(
    serve, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(fetch, "MAX_REPLY_BYTES", 10_000)
    followed, released = [], threading.Event()
    elsewhere = serve(lambda _: followed.append(1) or ex.net_line(0, "elsewhere"))
    faults = {
        "its reply is over": lambda _: (gzip.compress(bytes(10**6)), 200, {"Content-Encoding": "gzip"}),
        "HTTP 302": lambda _: ("", 302, {"Location": elsewhere}),
        "none of the known formats": lambda _: "<html>Log in</html>",
        "no whole reply within 2 s": lambda _: released.wait() and "",
    }
    urls = [serve(answer).replace("//", "//me:secret@") + "/?key=secret" for answer in faults.values()]
    good = Reader(tmp_path).write(ex.net_line(0)).as_uri()
    status = main(["collect", "--once", "--stdout", "--timeout", "2", *urls, good])
    released.set()
    out, err = capsys.readouterr()
    assert (status, json.loads(out)["node_id"], followed) == (1, "roof", [])
    assert all(fault in err for fault in faults)
    assert "secret" not in err


@pytest.mark.parametrize(
    ("url", "node_id"),
    [
        ("10.1.0.1:9100/metrics", "10.1.0.1"),
        ("http://[fd00::1]:9100", "fd00::1"),
        ("https://a:8/b", "a:8/b"),
        ("a:9116/snmp?auth=x&target=10.1.0.2", "10.1.0.2"),
    ],
)
def test_a_polled_router_is_called_what_prometheus_and_routing_tables_call_it(url, node_id):
    assert Endpoint(url).node_id == node_id


def test_a_concern_is_told_once_for_each_endpoint_however_its_counts_change(serve):
    polls = count()
    url = serve(lambda _: ex.net_line(0) + "garbled\n" * (1 + next(polls)))
    _, warnings = poll_until([url], lambda records: len(records) >= 5)
    assert len(warnings) == 1
    assert url in warnings[0]
