import json
import random

import pytest

from streams.ingest.collectors.influx import FEWEST_FOR_COLUMNS
from streams.ingest.decoder import Intake
from streams.ingest.messages import read_messages
from tests.ingest import examples as ex
from tests.ingest.reading import T0, records_of


def take(values, fetch=None):
    records, refusals, fetch = [], [], fetch or len(values)
    for start in range(0, len(values), fetch):
        intake, some = Intake((T0 + 10**6) * 1000, "traffic"), values[start : start + fetch]
        read_messages(intake, some, range(start, start + len(some)))
        records += records_of(intake.batches())
        refusals += [(refusal.position, refusal.code) for refusal in intake.refusals]
    return sorted(records, key=json.dumps), sorted(refusals)


def as_bytes(value):
    return (value if isinstance(value, str) else ex.jsonl([value])).encode()


LINES = [
    ex.net_line(1, interface=r"roof\ link"),
    ex.net_line(1, interface="all"),
    ex.net_line(1, host="a,mesh=north"),
    ex.net_line(1, host="a,host=b"),
    ex.net_line(1, host="é") + ex.net_line(2, host="é"),
    ex.net_line(1).replace("err_in", "bytes_recv"),
    ex.net_line(1).replace("bytes_sent=", "bytes_sent=-"),
    ex.net_line(1).replace("bytes_sent", "other"),
    ex.net_line(1).replace("\n", "\r\n"),
    ex.net_line(1).rpartition(" ")[0],
    ex.net_line(1).rpartition(" ")[0] + " 9999999999999999999",
    f"system,host=roof uptime=5i {T0}",
    f"wireless,host=roof,interface=mesh0 level=-58i {T0}",
    f"link,source.id=roof,target.id=mast,type=wifi tq=80 {T0}",
    "not line protocol",
    " ",
]
JSON = [
    ex.net_metric(0),
    {"metrics": [ex.net_metric(1)]},
    [ex.value_list(3, [5.5, 1])],
    {"a": 1},
    '{"fields":{',
]


@pytest.mark.parametrize(
    "odd", [LINES[:-1], LINES, JSON, LINES + JSON], ids=["lines", "blank", "json", "mixed"]
)
def test_batching_changes_no_record_and_no_dead_letter(odd):
    plain = [ex.net_line(poll, f"r{poll % 7}") for poll in range(FEWEST_FOR_COLUMNS)]
    values = list(map(as_bytes, odd if odd is JSON else plain + odd))
    random.Random(1).shuffle(values)
    alone = take(values, 1)
    assert all(alone)
    assert take(values) == alone
    assert take(values, 7) == alone


def test_telegraf_and_collectd_become_the_same_records():
    expected = {"node_id": "roof", "interface": "wan", "timestamp": T0 * 1000}
    expected |= {"rx_bytes": ex.count(0), "tx_bytes": ex.count(0) // 2}
    for value in (ex.net_line(0), ex.net_metric(0), [ex.value_list(0, [ex.count(0), ex.count(0) // 2])]):
        assert take([as_bytes(value)]) == ([expected], [])


def test_a_collectd_rate_is_put_in_the_interval_that_it_describes():
    values = [[ex.value_list(0, [None, None])], [ex.value_list(1, [250_000, 12.5])]]
    (record,), refusals = take(list(map(as_bytes, values)))
    assert (record["timestamp"], record["rx_bps"], record["tx_bps"]) == ((T0 + 150) * 1000, 2_000_000, 100)
    assert not refusals


def test_small_collectd_counters_are_counters_when_marked():
    (record,), _ = take([as_bytes([ex.value_list(0, [648, 70], meta={"meshcast": "counters"})])])
    assert record["rx_bytes"] == 648


def test_unrelated_metrics_are_ignored_and_the_rest_is_a_dead_letter():
    unrelated = [
        f"cpu,host=a idle=1.5 {T0}",
        ex.metric("mem", 0, {"free": 1}),
        [ex.value_list(0, [1], "load", "load")],
    ]
    values = [
        *map(as_bytes, [*unrelated, ex.MESHVIEWER, "junk"]),
        b"",
        b"\xff\xfe",
        b'{"fields":{"a":' + b"[" * 9999,
    ]
    codes = ["unknown_format", "bad_line", "empty", "bad_line", "bad_json"]
    assert take(values) == ([], list(enumerate(codes, len(unrelated))))


def test_a_message_of_many_bad_lines_is_one_dead_letter_and_its_good_line_is_kept():
    records, refusals = take([as_bytes("junk\n" * 1000 + ex.net_line(0))])
    assert (len(records), refusals) == (1, [(0, "bad_line")])


def test_damaged_messages_never_raise_or_harm_their_neighbours():
    dice, originals = random.Random(2), list(map(as_bytes, LINES + JSON))
    values = [
        bytes(dice.randrange(256) if dice.random() < 0.02 else byte for byte in dice.choice(originals))
        for _ in range(3000)
    ]
    records, refusals = take([*values, as_bytes(ex.net_line(0, "last"))])
    assert refusals
    assert sum(record.get("node_id") == "last" for record in records) == 1
