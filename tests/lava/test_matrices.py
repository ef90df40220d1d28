"""A chain of operations and its sparse matrix do the same, and so does the chain made from a matrix."""

from inspect import isabstract, isclass

import numpy as np
import pytest
import torch
from snn_tsa_lava.planning import as_operations
from snn_tsa_lava.populations import pooling_windows

from snn_tsa.values.network import operations
from snn_tsa.values.network.operations import AvgPool, Conv, MaxPool
from snn_tsa.values.network.portable import as_matrix


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_matches_torch(seed):
    rng = np.random.default_rng(seed)
    axes, groups = seed % 3 + 1, seed % 2 + 1
    kernel, stride, padding, dilation = (tuple(rng.integers(low, low + 3, axes).tolist()) for low in (1, 1, 0, 1))
    x, weight = rng.normal(size=(4, *rng.integers(7, 10, axes))), rng.normal(size=(6, 4 // groups, *kernel))
    convolve = getattr(torch.nn.functional, f"conv{axes}d")
    expected = convolve(torch.tensor(x), torch.tensor(weight), None, stride, padding, dilation, groups)
    matrix, _ = as_matrix([Conv(weight, stride, padding, dilation, groups)], x.shape)
    np.testing.assert_allclose(matrix @ x.ravel(), expected.ravel(), atol=1e-12)


def test_overlapping_padded_pooling_matches_torch_for_each_sample_of_a_batch():
    x = torch.randn(3, 2, 7, 6, dtype=torch.float64)
    matrix, _ = as_matrix([AvgPool((3, 2), (2, 1), (1, 1))], (2, 7, 6))
    expected = torch.nn.functional.avg_pool2d(x, (3, 2), (2, 1), (1, 1))
    np.testing.assert_allclose(x.flatten(1).numpy() @ matrix.T, expected.flatten(1), atol=1e-12)


@pytest.mark.parametrize("options", [((2, 2), (2, 2), (0, 0), (1, 1), False), ((3, 2), (2, 3), (1, 1), (2, 1), True)])
def test_the_windows_of_max_pooling_match_torch(options):
    x = -torch.rand(2, 7, 8)  # Below zero, so that the padding would win if it counted.
    found = x.numpy().ravel()[pooling_windows(MaxPool(*options), x.shape)].max(1)
    np.testing.assert_array_equal(found, torch.nn.functional.max_pool2d(x, *options).ravel())


def test_a_rounded_matrix_becomes_a_chain_again(maze):
    network, _ = maze
    for connection in network.connections:
        shape = network.layers[connection.source].shape if connection.source in network.layers else (2, 6, 6)
        target = network.layers[connection.target].shape
        matrix, _ = as_matrix(connection.operations, shape)
        matrix.data = matrix.data.round(1)
        matrix.eliminate_zeros()
        chain = as_operations(matrix, connection.operations, shape, target)
        again, bias = as_matrix(chain, shape)
        assert abs(again - matrix).max() < 1e-12 and not bias.any()
        for operation in chain:
            shape = operation.shape_after(shape)
        assert shape == target


def test_every_kind_of_operation_is_tested_on_lava(maze, mixed):
    """A new kind must get its matrix, or be refused in `check_mappable`."""
    classes = filter(isclass, vars(operations).values())
    kinds = {kind for kind in classes if issubclass(kind, operations.Operation) and not isabstract(kind)}
    assert {type(step) for c in maze[0].connections + mixed[0].connections for step in c.operations} == kinds
