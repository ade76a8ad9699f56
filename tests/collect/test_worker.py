"""Collectors' own Kafka output, through a real worker."""

from schemas.times import iso
from tests.ingest import examples as ex
from tests.ingest.reading import T0

POLLS = 5


def test_telegraf_s_and_collectd_s_messages_become_windows_and_a_round(pipeline):
    pipeline.create_topics()
    for poll in range(POLLS):
        metric = ex.net_metric(poll) | {"tags": {"host": "json", "interface": "wan"}}
        # A rate describes the five minutes before its time.
        rates = ex.value_list(poll + 1, [250_000, 12.5], host="collectd")
        lines = [ex.net_line(poll, "lines", name) for name in ("wan", "br-lan")]
        values = [*lines, ex.jsonl([metric]), ex.jsonl([[rates]])]
        pipeline.send("traffic", [value.encode() for value in values], partition=0)
    pipeline.start_worker()
    origin = iso(T0 + 300 * (POLLS - 1))
    assert pipeline.wait_for_round(origin)["routers"] == 3
    windows = {(one["node_id"], one["start"]): one["rx_bps"] for one in pipeline.read("windows")}
    assert [rate for (_, start), rate in windows.items() if start < origin] == [2_000_000] * 3 * (POLLS - 1)
    assert not pipeline.read("dead-letters")
