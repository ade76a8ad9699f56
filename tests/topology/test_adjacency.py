import numpy as np
import pytest

from topology.adjacency import normalised_adjacency


def test_the_adjacency_is_symmetric_normalised_and_free_of_units():
    pairs, capacity_bps = np.array([[0, 1], [1, 2]]), np.array([1e6, 9e6])
    edges, weights = normalised_adjacency(pairs, capacity_bps, nodes=4)
    dense = np.zeros((4, 4))
    dense[tuple(edges)] = weights
    assert np.allclose(dense, dense.T)
    assert (np.linalg.eigvalsh(dense).max(), dense[3, 3]) == pytest.approx((1, 1))
    assert np.allclose(normalised_adjacency(pairs, capacity_bps / 1e6, nodes=4)[1], weights)
