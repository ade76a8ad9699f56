import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streams.errors import MeshcastError
from tests.ingest.examples import jsonl

HEAD = "timestamp,node_id,rx_bps,tx_bps\n"
CLEAN = HEAD + "2024-06-21T10:00:00Z,roof,1234.5,20\n2024-06-21T10:05:00Z,roof,1500000,30\n"
RECORDS = [
    {"node_id": "roof", "timestamp": 1_718_964_000_000, "rx_bps": 1234.5, "tx_bps": 20},
    {"node_id": "roof", "timestamp": 1_718_964_300_000, "rx_bps": 1_500_000, "tx_bps": 30},
]
SEMICOLONS = CLEAN.replace(",", ";")


def dated(pattern):
    return SEMICOLONS.replace("2024-06-21T10:00:00Z", pattern.format("00")).replace(
        "2024-06-21T10:05:00Z", pattern.format("05")
    )


def parquet(columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


SAME = {
    "clean": CLEAN,
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal comma": SEMICOLONS.replace("1234.5", "1234,5"),
    "thousands points": SEMICOLONS.replace("1234.5", "1.234,5").replace("1500000", "1.500.000"),
    "thousands spaces": SEMICOLONS.replace("1234.5", "1\u00a0234,5").replace("1500000", "1 500 000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1500000", '"1,500,000"'),
    "title rows": "sep=,\nTraffic, by router\n\nExported,yesterday\n" + CLEAN,
    "quotes": CLEAN.replace("roof", '"roof"'),
    "spaces before quotes": CLEAN.replace("roof", ' "roof"'),
    "empty rows": CLEAN.replace("20\n", "20\n\n  \n") + ",,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "words": CLEAN.replace(HEAD, "Time,Host Name,RX (bit/s),TX BPS\n"),
    "unit in the heading": CLEAN.replace("rx_bps", "In (kB/s)")
    .replace("1234.5", "0.1543125")
    .replace("1500000", "187.5"),
    "unit in the cells": CLEAN.replace("rx_bps", "rx")
    .replace("1234.5", "1.2345 kb/s")
    .replace("1500000", "1.5 Mb/s"),
    "day first": dated("21/06/2024 10:{}"),
    "month first": dated("6/21/24 10:{}:00 AM"),
    "dots": dated("21.06.2024 10:{}:00"),
    "year first": dated("2024/06/21 10:{}"),
    "dotted time": dated("2024-06-21 10.{}"),
    "dotted date and time": dated("21.6.2024 10.{}.00"),
    "digits only": dated("2024062110{}00"),
    "digits only, to the minute": dated("2024062110{}"),
    "JSON Lines with no last line end": jsonl(RECORDS).rstrip(),
    "month name": dated("Jun 21, 2024 12:{}:00 GMT+2"),
    "date and time apart": CLEAN.replace("timestamp", "Date,Time").replace("21T", "21,"),
    "JSON array": RECORDS,
    "JSON Lines": "\ufeff\r\n" + jsonl(RECORDS).replace("\n", "\r\n\r\n"),
    "JSON with keys in any case": [{key.upper(): value for key, value in RECORDS[0].items()}, RECORDS[1]],
    "JSON with typed text": [RECORDS[0] | {"rx_bps": "1234,5", "timestamp": "21.06.2024 10:00"}, RECORDS[1]],
    "JSON with unknown keys": [record | {"device": "ER-X", "distance": 5} for record in RECORDS],
    "other columns": CLEAN.replace("\n", ",1.234,5,6\n").replace("bps,1.234,5,6", "bps,Value,Distance,Total"),
    "Parquet": parquet({key: [record[key] for record in RECORDS] for key in RECORDS[0]}),
    "wide export": CLEAN.replace(HEAD, "Time,roof rx_bps,roof tx_bps\n").replace(",roof,", ","),
    "long export": "time,instance,metric,value\n"
    + "".join(
        f"{r['timestamp']},roof:9100,{key},{r.get(key, 9)}\n"
        for r in RECORDS
        for key in ("rx_bps", "tx_bps", "cpu")
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_saved_another_way_gives_the_same_records(read, name):
    result = read(SAME[name])
    assert result.records == RECORDS
    assert not result.inputs.refusals


@pytest.mark.parametrize(
    ("content", "message", "options", "field", "value"),
    [
        (
            dated("01/06/2024 00:{}"),
            "line 2: timestamp '01/06/2024 00:00'.*--dates",
            {"dates": "day-first"},
            "timestamp",
            1_717_200_000_000,
        ),
        (
            SEMICOLONS.replace("1234.5", "1.234"),
            "line 2: rx_bps '1.234'.*--decimal",
            {"decimal": "comma"},
            "rx_bps",
            1234,
        ),
        (
            CLEAN.replace("1234.5", '"1,234"'),
            "line 2: rx_bps '1,234'.*--decimal",
            {"decimal": "point"},
            "rx_bps",
            1234,
        ),
        (
            dated("24-06-21 10:{}"),
            "line 2: timestamp '24-06-21 10:00'.*--dates",
            {"dates": "year-first"},
            "timestamp",
            RECORDS[0]["timestamp"],
        ),
        (CLEAN.replace("_bps", ""), "has no unit.*--unit", {"unit": "B/s"}, "tx_bps", 160),
        (
            "Time,roof,mast\n2024-06-21 10:00,2,\n",
            "'roof' gives no unit.*--unit",
            {"unit": "Mbit/s"},
            "bps",
            2e6,
        ),
    ],
)
def test_what_could_mean_two_things_is_asked_not_guessed(read, content, message, options, field, value):
    with pytest.raises(MeshcastError, match=message):
        read(content)
    assert read(content, **options).records[0][field] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dated("45464.41{}"), "line 2: .*day number"),
        (dated("1.71896E+12"), "line 2: .*rounded by a spreadsheet"),
        (dated("2024-06-21 12:{} CEST"), "line 2: .*names the zone CEST"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("roof", '"roof', 1), "line 2: .*quotes"),
        (CLEAN.replace("tx_bps", "RX_BPS"), "two columns"),
        (CLEAN.replace("timestamp", "when"), "no timestamp column"),
        (json.dumps(RECORDS, indent=1)[:-20], "not valid JSON.*ends too soon"),
        (SAME["Parquet"][:-20], "not a whole Parquet file"),
        (" \n", "empty"),
        ({key: [value] for key, value in RECORDS[0].items()}, "whole columns"),
        ('Dear all,\nname, rank and "number\nare below\n', "none of the known formats"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause_named(read, content, message):
    with pytest.raises(MeshcastError, match=message):
        read(content)


@pytest.mark.parametrize(
    "row",
    [
        "2024-06-21T10:10:00Z,roof,12,5,30\n",
        "2024-06-21T10:10:00Z,roof,12",
        "Total,,1501234.5,50\n",
        "10:10,roof,1,2\n",
    ],
)
def test_a_bad_row_is_refused_by_its_line_and_the_others_are_kept(read, row):
    result = read("Title\n" + CLEAN + "\n" + row)
    assert result.records == RECORDS
    assert [refusal.position for refusal in result.inputs.refusals] == [6]


def test_a_refusal_is_traced_to_its_own_file(read):
    inputs = read(CLEAN, jsonl(RECORDS) + "{\n").inputs
    assert inputs.locate(inputs.refusals[0].position).endswith("input-2, line 3")


def test_local_times_follow_the_zone_and_a_repeated_hour_is_refused(read):
    result = read(dated("2024-06-21 12:{}") + "2024-10-27 02:30;roof;1;2\n", timezone="Europe/Berlin")
    assert result.records == RECORDS
    assert "clocks change" in result.inputs.refusals[0].reason


def test_grafana_columns_of_prometheus_counters_are_read(read):
    rows = "2024-06-21 10:00:00,0,0\n2024-06-21 10:05:00,75000000,0\n2024-06-21 10:10:00,,\n"
    series = [
        f'"node_network_{way}_bytes_total{{device=""wan"",instance=""roof:9100""}}"'
        for way in ("receive", "transmit")
    ]
    result = read(f'"Time",{",".join(series)}\n{rows}')
    assert result.rates() == {"roof": [2_000_000]}
    assert not result.inputs.refusals


@pytest.mark.parametrize(
    ("heading", "bps"),
    [("Total Bps", 1), ("total_Bps", 8), ("Traffic (Mbit/s)", 1e6), ("RATE MBPS", 1e6), ("rate KiB/s", 8192)],
)
def test_bits_are_told_from_bytes(read, heading, bps):
    assert read(f"time,node,{heading}\n2024-06-21,roof,1\n").records[0]["bps"] == bps


def test_ids_stay_text_and_lookalikes_are_pointed_out(read):
    result = read(CLEAN.replace("roof", "007", 1) + "2024-06-21T10:10:00Z,ROOF,1,2\n")
    assert [record["node_id"] for record in result.records] == ["007", "roof", "ROOF"]
    assert "'roof' and 'ROOF' count as two routers" in result.inputs.warnings[0]


def test_rounded_counters_are_pointed_out(read):
    result = read(CLEAN.replace("_bps", "_bytes").replace("1500000", "5.23751E+11"))
    assert "rounded counters" in result.inputs.warnings[0]


def test_bytes_per_interval_are_pointed_out_and_a_counter_that_wraps_is_not(read):
    def warnings(count):
        rows = (f"{1_718_964_000 + 300 * poll},roof,{count(poll)},0\n" for poll in range(30))
        return read(HEAD.replace("_bps", "_bytes") + "".join(rows)).inputs.warnings

    assert "bytes per interval" in warnings(lambda poll: 10**6 * (poll * 7 % 11))[0]
    assert not warnings(lambda poll: poll * 1_500_000_000 % 2**32)


def test_a_json_number_keeps_its_point_beside_typed_decimal_commas(read):
    records = read([RECORDS[0] | {"rx_bps": "1234,5"}, RECORDS[1] | {"rx_bps": 1.234}]).records
    assert [record["rx_bps"] for record in records] == [1234.5, 1.234]


def test_keys_inside_a_list_may_be_in_any_case_too(read):
    route = {"node_id": "roof", "timestamp": "2024-06-21", "Neighbors": [{"NodeID": "Mast", "QUALITY": 0.5}]}
    assert read([route]).records[0]["neighbors"] == [{"node_id": "Mast", "quality": 0.5}]


def test_a_table_holds_any_kind_of_record(read):
    result = read(
        "Kind;Node ID;Timestamp;Latitude;Longitude;Neighbours\nAntenna;roof;2024-06-21;48,125;11,500;\n"
        'ROUTE;roof;2024-06-21;;;"[{""node_id"":""mast"",""quality"":0.5}]"\n',
        "source,target,timestamp,Capacity (Mbit/s)\nroof,mast,2024-06-21,40\n",
    )
    assert result.of("antenna")[0]["latitude"] == 48.125
    assert (result.links["mast", "roof"].capacity_bps, result.links["mast", "roof"].quality) == (40e6, 0.5)
