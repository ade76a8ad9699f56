import pytest

from streams.errors import MeshcastError
from tests.ingest import examples as ex
from tests.ingest.reading import T0
from tests.support.graphs import links_of


def test_inventory_values_win_over_a_collector_s_whatever_its_time_or_medium(read):
    inventory = (
        "node_id;latitude;longitude;source;target;capacity_bps\nroof;50,5;8,25\n;;;mast;roof;3000000\n"
    )
    result = read(ex.yanic(0), ex.yanic(1), ex.OPENWIFIMAP, inventory=inventory)
    link = result.links["mast", "roof"]
    assert (link.capacity_bps, link.capacity_source) == (3e6, "configured")
    assert {record["latitude"] for record in result.of("antenna") if record["node_id"] == "roof"} == {50.5}


def test_gains_raise_a_link_s_estimate(read):
    def shannon_bps(gain):
        rows = f"roof,48.1,11.5,{gain}\nmast,48.12,11.5,{gain}\n"
        result = read(ex.NETWORK_GRAPH, inventory="node_id,latitude,longitude,gain_dbi\n" + rows)
        return result.links["mast", "roof"].shannon_bps

    assert shannon_bps(15) > shannon_bps(0)


def test_an_alias_renames_a_router_in_every_input(read):
    records = f"timestamp,node_id,bps\n{T0 + 900},10.1.0.1,5\n"
    inventory = f"node_id,aliases\nNorth,10.1.0.1 {ex.ROOF_MAC.upper().replace(':', '-')}\n"
    result = read(ex.yanic(0), ex.yanic(1), records, inventory=inventory)
    assert result.rates("total_bps").keys() == {"North"}
    assert result.links.keys() == {("North", "mast")}


def test_the_mesh_option_covers_inputs_and_inventory(read):
    result = read(*ex.TRAFFIC["influx"], inventory="source,target\nroof,mast\n", mesh="north")
    assert {record["mesh"] for record in result.records} == {"north"}
    assert links_of(result.meshes["north"].links).keys() == {("mast", "roof")}


@pytest.mark.parametrize(
    ("inventory", "message"),
    [
        ("node_id,gain_dbi\nroof,5\nmast,500\n", "line 3: gain_dbi '500'"),
        ("node_id,aliases\nroof,x\nmast,x\n", "line 3: the alias 'x' belongs to two"),
        ("source,capacity_bps\nroof,5\n", "line 2: target is missing"),
        ("a,b\n1,2\n", "no line has known headings"),
    ],
)
def test_a_fault_in_the_inventory_stops_with_its_line(read, inventory, message):
    with pytest.raises(MeshcastError, match=message):
        read(ex.OLSR, inventory=inventory)
