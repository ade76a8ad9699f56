"""What a reader of `mesh.topology` is left with."""

import itertools
import json

import pytest

from schemas.outputs import NetworkGraph
from streams.batch import Batch
from streams.rounds.mesh import Mesh
from streams.runtime.wire import InputPartition, halve_batch, pack, unpack
from tests.support.graphs import links_of, next_hops_of
from tests.topology.reporting import DAY_S, T0, antenna, build, channel, decoded, route
from topology.feed import TopologyFeed
from topology.netjson import whole_graph
from topology.table import LinkTable

LIMIT = 900_000


class Topic:
    """Compacted: each key has its last value."""

    def __init__(self, table, limit=LIMIT):
        self.feed, self.limit, self.values = TopologyFeed("m", table), limit, {}

    def follow(self, at_s=0):
        messages = dict(self.feed.messages(at_s * 1000, self.limit, at_once=True))
        assert all(len(value or b"") <= self.limit for value in messages.values())
        self.values = {key: value for key, value in (self.values | messages).items() if value}
        return sorted(messages)

    def links(self):
        graphs = map(json.loads, self.values.values())
        held = [(graph["router_id"], link) for graph in graphs for link in graph["links"]]
        assert all(link["source"] == router for router, link in held)
        return sorted((link for _, link in held), key=lambda link: (link["source"], link["target"]))

    def pairs(self):
        return sorted(tuple(sorted((link["source"], link["target"]))) for link in self.links())


def test_each_router_has_a_message_with_the_links_of_which_it_is_the_source():
    table = build(antenna("a", name="Old"), channel(), channel("c", "b"), antenna("a", 60, name="New"))
    topic = Topic(table)
    assert topic.follow() == [b"m/a", b"m/b", b"m/c"]
    graph = NetworkGraph.model_validate_json(topic.values[b"m/a"], extra="forbid")
    assert [(node.id, node.label) for node in graph.nodes] == [("a", "New"), ("b", None)]
    assert topic.links() == whole_graph("m", table)["links"]


def test_a_link_that_flaps_in_one_list_does_not_churn_the_topic():
    topic = Topic(table := build(channel(signal_dbm=-60), route("a", "b", 0, 1), route("b", "a", 0, 1)))
    topic.follow()
    for at_s in range(60, 1800, 60):
        build(route("a", "b" * (at_s % 120 > 0), at_s, 1), route("b", "a", at_s, 1), table=table)
        assert topic.follow(at_s) == []


def test_in_a_large_mesh_news_goes_out_at_once_and_drift_in_its_turn():
    pairs = [(f"a{at}", f"b{at}") for at in range(2_000)]
    topic = Topic(table := build(*(channel(*ends, signal_dbm=-60) for ends in pairs)))
    topic.follow()
    build(*(channel(*ends, 1, signal_dbm=-62) for ends in pairs), table=table)
    build(channel(*pairs[1], 2, signal_dbm=-88), route("a2", "", 2), channel("a3", "new"), table=table)
    assert topic.follow(2) == [b"m/a1", b"m/a2", b"m/a3"]
    assert len(topic.follow(60)) == len(pairs) - 3
    assert topic.links() == whole_graph("m", table)["links"]


def test_a_router_that_goes_right_after_a_restart_gets_its_tombstone():
    topic = Topic(table := build(route("z", "ab")))
    topic.follow()
    topic.feed = TopologyFeed("m", table)
    topic.feed.resume(LIMIT)
    build(route("z", "b", 60), table=table)
    topic.follow(60)
    assert sorted(topic.values) == [b"m/b", b"m/z"]


def test_a_hub_that_thousands_list_fits_the_topic_and_loses_no_link():
    leaves = [f"leaf-{at:05}" for at in range(8_000)]
    topic = Topic(build(*(route(leaf, ["hub"]) for leaf in leaves)))
    assert topic.follow() == [f"m/{name}".encode() for name in ("hub", *leaves)[1:]]
    assert topic.pairs() == [("hub", leaf) for leaf in leaves]


def test_routers_that_are_all_crowded_take_further_messages_for_as_long_as_they_need_them():
    names = [f"{at:02}" + '"\U0001f4e1' * 127 for at in range(30)]
    topic = Topic(table := build(*(route(name, names) for name in names)), limit=50_000)
    topic.follow()
    assert topic.pairs() == list(itertools.combinations(names, 2))
    build(*(route(name, names[:1], 60) for name in names), table=table)
    topic.follow(60)
    assert topic.pairs() == [(names[0], name) for name in names[1:]]


@pytest.mark.parametrize("further", [lambda value: [value], halve_batch])
def test_the_largest_record_travels_in_messages_that_fit_and_loses_nothing(further):
    names = [f"{at:05}" + "\U0001f4e1" * 251 for at in range(2_000)]
    routes = [{"destination": f"{at:0256}", "next_hop": names[at % 2_000]} for at in range(9_999)]
    record = route("a", names, routes=[*routes, {"destination": "default", "next_hop": names[7]}])
    values = list(
        pack(Batch("m", topology=decoded([record])), InputPartition("mesh.routes", 0), behind=False)
    )
    table = LinkTable()
    for value in itertools.chain(*map(further, values)):
        assert len(value) <= LIMIT
        assert not table.apply(unpack(value)[0].topology)
        table.update()
    assert (list(links_of(table)), next_hops_of(table)["a"]) == ([(name, "a") for name in names], names[7])


def test_a_mesh_that_only_ever_sent_topology_is_forgotten():
    mesh = Mesh("m", 300)
    topic = Topic(mesh.links)
    mesh.add(
        Batch("m", topology=decoded([channel(at_s=-99 * DAY_S), route("c", "d"), route("c", "", 1)])),
        T0 * 1000,
    )
    for day in range(16):
        mesh.step((T0 + day * DAY_S) * 1000)
        topic.follow(T0 + day * DAY_S)
        assert (mesh.is_empty, bool(topic.values)) == (day > 14, day <= 14)
