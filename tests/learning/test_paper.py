"""The paper's equations against plain restatements of them, and each baseline's defining mechanism."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from models.baselines.st_chebnet import chebyshev_terms
from models.errors import ModelError
from models.paper import graphs, timesnet
from models.paper.network import BranchFusion
from models.paper.protocol import MAX_ROUTERS, interpolate
from models.paper.stgc import TEGRU
from models.registry import network_class

NAN = float("nan")


def test_gaps_are_filled_linearly_and_held_at_the_ends():
    assert interpolate(torch.tensor([NAN, 2, NAN, NAN, 8, NAN])).tolist() == [2, 2, 4, 6, 8, 8]


def test_each_series_finds_its_own_periods():
    angle = 2 * torch.pi * torch.arange(60) / 60
    waves = torch.stack([(5 * angle).sin() + 0.5 * (7 * angle).sin() + 40, (20 * angle).cos()])
    periods, _ = timesnet.dominant_periods(waves)
    assert periods[0, :2].tolist() == [12, 9]
    assert periods[1, 0] == 3


def test_folding_puts_one_period_in_a_row():
    patches, _, _ = timesnet.fold(torch.arange(1.0, 61)[None], torch.tensor([[9]]))
    assert patches[0, 0, 0].tolist() == [1, 2, 10, 11]
    assert patches[0, 0, 4].tolist() == [9, 0, 18, 0]


def test_unfolding_undoes_folding_for_every_period():
    series, periods = torch.arange(1.0, 61)[None], torch.arange(2, 61)[None]
    patches, _, _ = timesnet.fold(series, periods)
    assert (timesnet.unfold(patches, periods)[0, :, :, 0] == series).all()


def test_gru_follows_equation_9():
    torch.manual_seed(0)
    gru, series, origin_s = TEGRU(1, 600), torch.randn(1, 1, 5, 1), torch.tensor([6 * 3600 + 600])
    clock = gru.encode_time(origin_s, 5)[0]
    assert clock[-1, :2].tolist() == pytest.approx([1, 0], abs=1e-6)
    w_z, w_r, w = torch.cat([gru.from_state.weight, gru.from_input.weight], 1).chunk(3)
    h = torch.zeros(gru.size)
    for x in torch.cat([series[0, 0], clock], 1):
        z, r = (w_z @ torch.cat([h, x])).sigmoid(), (w_r @ torch.cat([h, x])).sigmoid()
        h = (1 - z) * h + z * (w @ torch.cat([r * h, x])).tanh()
    torch.testing.assert_close(gru(series, origin_s)[0, 0], h)


def test_alignment_follows_equations_13_to_16():
    torch.manual_seed(0)
    align, (h, t) = BranchFusion("attention"), torch.randn(2, 5, 128)
    y, layer = torch.cat([h, t], 1), align.attention
    weights = layer.q_proj_weight.chunk(8), layer.k_proj_weight.chunk(8), layer.v_proj_weight.chunk(8)
    heads = [((h @ q.T) @ (t @ k.T).T / 4).softmax(1) @ (y @ v.T) for q, k, v in zip(*weights, strict=True)]
    expected = torch.cat(heads, 1) @ layer.out_proj.weight.T + align.project(y)
    torch.testing.assert_close(align(h[None], t[None])[0], expected)


def test_warping_forgives_a_small_shift_but_not_a_large_one():
    peaks = torch.eye(24)[[10, 12, 20]]
    assert graphs.dtw_distances(peaks)[0].tolist() == [0, 0, 2]


def test_similarity_graph_favours_routers_with_the_same_rhythm(panel):
    affinity = graphs.similarity_graph(panel)
    assert affinity[0, 1] > 0.9 > affinity[0, 2]


def test_distance_graph_joins_near_routers_and_skips_unplaced_ones():
    kernel = graphs.distance_graph(torch.tensor([[52, 13], [52.01, 13], [53, 13], [NAN, NAN]]))
    assert (kernel[0] > 0).tolist() == [True, True, False, False]


def test_chebyshev_terms_are_the_polynomials():
    terms = chebyshev_terms(torch.ones(1, 1, 1), torch.tensor([[0.3]]))
    assert terms.flatten().tolist() == pytest.approx(np.cos(np.arange(3) * np.arccos(0.3)))


def forecast(network, panel):
    with torch.no_grad():
        return network.eval()(panel.batch(network, np.array([400])).inputs)[0, :, :, 0, 0]


@pytest.mark.parametrize(
    ("arch", "options", "reached"),
    [
        ("fnn", {}, "a"),
        ("paper", {"layout": "timesnet"}, "a"),
        ("paper", {"layout": "graph"}, "abc"),
        ("paper", {"layout": "cascade"}, "abc"),
        ("paper", {"fusion": "sum"}, "abc"),
        ("st-chebnet", {}, "abc"),
        ("stsgcn", {}, "abc"),
        # These reach d, which has no link: by attention, a dense layer, a learned graph or similarity.
        *((arch, {}, "abcd") for arch in ("paper", "fc-lstm", "gwn", "stfgnn", "tsgan")),
    ],
)
def test_a_routers_history_reaches_only_whom_the_mechanism_allows(arch, options, reached, panel):
    torch.manual_seed(0)
    network = network_class(arch).for_panel(panel, **options)
    before = forecast(network, panel)
    panel.values[390:400, 0] *= 5
    changed = (forecast(network, panel) != before).any(0)
    assert "".join(np.array(panel.node_ids)[changed]) == reached


@pytest.mark.parametrize(("arch", "weighs"), [("paper", True), ("gwn", False), ("st-chebnet", False)])
def test_only_the_papers_network_weighs_links_by_capacity(arch, weighs, panel, make_panel, traffic):
    network, swapped = network_class(arch).for_panel(panel), make_panel(traffic, capacities=(5e7, 1e6))
    assert torch.equal(forecast(network, panel), forecast(network, swapped)) != weighs


def test_too_many_routers_are_refused(panel):
    with pytest.raises(ModelError, match=f"at most {MAX_ROUTERS} routers"):
        network_class("tsgan").for_panel(replace(panel, node_ids=["r"] * (MAX_ROUTERS + 1)))
