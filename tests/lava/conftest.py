import numpy as np
import pytest
import snn_tsa_lava

from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron
from snn_tsa.values.network.operations import AvgPool, Bias, Conv, Gather, Linear, MaxPool, Reshape, Scale


def f32(values):
    return np.asarray(values, np.float32)


def neuron(beta=0.9, threshold=1.0, reset="subtract", instant_reset="none", **more):
    arrays = {key: f32(value) for key, value in more.items()}
    return Neuron("Leaky", f32(beta), f32(threshold), reset=reset, instant_reset=instant_reset, **arrays)


@pytest.fixture(scope="session")
def one_layer():
    """Makes a Network of one layer, `lif`, from its weights and its neurons' parameters."""

    def make(weight, **parameters):
        layers = {"lif": Layer((len(weight),), neuron(**parameters))}
        return Network((len(weight[0]),), layers, (Connection(INPUT, "lif", (Linear(f32(weight)),)),))

    return make


@pytest.fixture(scope="session")
def maze():
    """A Network with every kind of wiring and of affine operation, and an analog input for it."""
    rng = np.random.default_rng(0)

    def draw(*shape, size=0.5, mean=0.05):
        return f32(rng.normal(mean, size, shape))

    def between(low, high, *shape):
        return f32(rng.uniform(low, high, shape))

    pool = AvgPool((2, 2), (2, 2), (0, 0))
    layers = {
        "conv": Layer((4, 4, 4), neuron(between(0.5, 0.95, 4, 1, 1), between(0.5, 2, 4, 1, 1))),
        "pooled": Layer((3, 2, 2), neuron(0.8, reset="zero-old", spike_size=between(0.5, 2, 3, 1, 1))),
        "rows": Layer((3, 5), neuron(0.7, 0.6, "zero-old", alpha=between(0.3, 0.7, 5), gain=0.4)),
        "there": Layer((6,), neuron(1.0)),
        "back": Layer((6,), neuron(0.6, reset="none")),
        "head": Layer((3,)),
    }
    picked = Gather(np.array([[0, 5, -1], [70, 9, 9]]))
    connections = (
        Connection(INPUT, "conv", (Conv(draw(4, 1, 3, 3), (1, 1), (2, 2), (1, 1), 2), pool, Bias(draw(4, 1, 1)))),
        Connection(
            "conv",
            "pooled",
            (pool, Conv(draw(3, 4, 3, 3), (1, 1), (1, 1), (1, 1)), Scale(draw(3, 1, 1, mean=1))),
        ),
        Connection("pooled", "rows", (Reshape((3, 4)), Linear(draw(5, 4)), Bias(draw(5, size=0.1)))),
        Connection("rows", "there", (Reshape((15,)), Linear(draw(8, 15)), Bias(draw(8)), Linear(draw(6, 8)))),
        Connection(INPUT, "there", (picked, Reshape((6,)))),
        Connection("conv", "there", (Reshape((64,)), Linear(draw(6, 64, size=0.1, mean=0))), delay=1),
        Connection("there", "there", (Linear(draw(6, 6, mean=-0.2)), Bias(draw(6, size=0.1))), delay=1),
        Connection("back", "there", (Scale(f32(-0.3)),), delay=1),
        Connection("there", "back", (Linear(draw(6, 6, mean=0.2)),), delay=1),
        Connection("back", "head", (Linear(draw(3, 6)), Bias(draw(3)))),
        Connection("there", "head", (Linear(draw(3, 6, size=0.1)),), delay=1, signal="membranes"),
    )
    return Network((2, 6, 6), layers, connections, readout="mean"), draw(40, 3, 2, 6, 6, size=1, mean=0.2)


@pytest.fixture(scope="session")
def maze_on_lava(maze):
    return {precision: snn_tsa_lava.run(*maze, precision=precision) for precision in ("float", "fixed")}


@pytest.fixture(scope="session")
def mixed():
    """A Network with every mapping of a neuron, a sum and each kind of max pooling, and spikes for it."""
    rng = np.random.default_rng(1)

    def draw(*shape, size=0.3, mean=0.05):
        return f32(rng.normal(mean, size, shape))

    def dense(outputs, inputs, **spread):
        return Reshape((inputs,)), Linear(draw(outputs, inputs, **spread)), Bias(draw(outputs, size=0.03, mean=0))

    layers = {
        "gated": Layer((2, 4, 4), neuron(0.8, reset="zero-new", alpha=0.6, spike_size=0.5)),
        "looped": Layer((6,), neuron(0.7, reset="zero-new", alpha=0.5)),
        "uneven": Layer((5,), neuron(0.9, reset="zero-old", alpha=0.55)),
        "subtracting": Layer((5,), neuron(0.8, f32([1, 2, 1, 0.5, 1]), alpha=0.7)),
        "unreset": Layer((4,), neuron(0.6, reset="none", alpha=0.3)),
        "sum": Layer((1, 2, 2)),
        "custom": Layer((4,), neuron(0.8, instant_reset="subtract", alpha=0.4)),
        "head": Layer((2, 2, 2)),
    }
    padded = MaxPool((3, 3), (2, 2), (1, 1), (1, 1), ceil_mode=True)
    halving = MaxPool((2, 2), (2, 2), (0, 0), (1, 1))
    convolution = Conv(draw(2, 2, 3, 3, mean=-0.05), (1, 1), (1, 1), (1, 1)), Bias(draw(2, 1, 1))
    uneven = Linear(draw(5, 6, mean=0.2) * f32([[1], [1], [20], [1], [5]]))
    connections = (
        Connection(INPUT, "gated", (*convolution, padded, Scale(f32(0.7)))),
        Connection("gated", "looped", (halving, *dense(6, 8))),
        Connection("looped", "looped", (Linear(draw(6, 6)),), delay=1),
        Connection("looped", "uneven", (uneven, Bias(draw(5, size=0.01, mean=0)))),
        Connection(INPUT, "subtracting", dense(5, 72, size=0.1, mean=0.01)),
        Connection("uneven", "unreset", dense(4, 5, mean=0.3), delay=1),
        Connection("subtracting", "custom", dense(4, 5, mean=0.2)),
        Connection("uneven", "sum", (*dense(4, 5), Reshape((1, 2, 2)))),
        Connection("subtracting", "sum", (*dense(4, 5), Reshape((1, 2, 2))), delay=2),
        Connection("sum", "custom", (halving, *dense(4, 1))),
        Connection("gated", "head", (halving,)),
    )
    return Network((2, 6, 6), layers, connections, readout="mean"), f32(rng.random((40, 3, 2, 6, 6)) < 0.2)
