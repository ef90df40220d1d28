"""What cannot be mapped is refused by name, before Lava starts."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
import snn_tsa_lava

from snn_tsa import InputError, UnsupportedModelError
from snn_tsa.values.network import INPUT, Connection, Layer, Network, State
from snn_tsa.values.network.operations import MaxPool

X = np.ones((3, 1, 1))
POOLING = MaxPool((1, 1), (1, 1), (0, 0), (1, 1))


@pytest.fixture(autouse=True)
def no_worker(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("Lava was started"))


@pytest.mark.parametrize("precision", ["float", "fixed"])
@pytest.mark.parametrize(
    ("connections", "words"),
    [
        ([Connection("a", "b"), Connection("b", "b", (POOLING,), delay=1)], "'b'.*loop would take more steps"),
        ([Connection("a", "b", signal="membranes")], "'b'.*membranes of 'a'"),
        ([Connection("a", "b"), Connection("b", "a", delay=1)], "'[ab]'.*loop would take more steps"),
        ([Connection("a", "b"), Connection("head", "b", delay=1)], "'head'.*lies in a loop"),
        ([Connection("a", "b"), Connection("head", "head", delay=1)], "'head'.*lies in a loop"),
        ([Connection("b", "b", delay=1)], "'b'.*never reaches"),
    ],
)
def test_wiring_that_lava_cannot_follow(one_layer, connections, words, precision):
    layer = replace(one_layer([[1.0]]).layers["lif"], shape=(1, 1, 1))
    ends = Connection(INPUT, "a"), Connection("b", "head")
    network = Network((1, 1, 1), {"a": layer, "b": layer, "head": Layer((1, 1, 1))}, (*ends, *connections))
    with pytest.raises(UnsupportedModelError, match=words):
        snn_tsa_lava.run(network, X[..., None, None], precision=precision)


def test_membranes_cannot_reach_neurons_by_way_of_a_sum(one_layer):
    layer = one_layer([[1.0]]).layers["lif"]
    connections = Connection(INPUT, "a"), Connection("a", "sum", signal="membranes"), Connection("sum", "b")
    with pytest.raises(UnsupportedModelError, match=r"'b'.*membranes of 'a'"):
        snn_tsa_lava.run(Network((1,), {"a": layer, "sum": Layer((1,)), "b": layer}, connections), X)


def test_neurons_that_lava_cannot_follow(one_layer):
    started = replace(one_layer([[1.0]]), initial_state={"lif": State(*np.ones((3, 1, 1)))})
    for network, words in [
        (one_layer([[1.0]], threshold=-0.5), "threshold of zero or below"),
        (one_layer([[1.0]], beta=-0.5), "decay outside 0 to 1"),
        (one_layer([[np.nan]]), "NaN"),
        (started, "initial state"),
    ]:
        with pytest.raises(UnsupportedModelError, match=f"Layer 'lif' cannot run on Lava: .*{words}"):
            snn_tsa_lava.run(network, X, precision="fixed")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"network": "model.h5"}, r"not str\. snn_tsa\.trace"),
        ({"precision": "int8"}, "'float', 'fixed'"),
        ({"precision": "fixed", "headroom": 0}, "headroom must be a number above 0"),
        ({"approximate": "yes"}, "approximate must be True or False"),
        ({"compact": True}, "need precision='fixed'"),
        ({"timeout": 0}, "timeout must be"),
        ({"x": np.ones((3, 1, 2))}, r"takes \(1,\)"),
        ({"x": X * np.nan}, "NaN"),
    ],
)
def test_bad_arguments(one_layer, given, words):
    with pytest.raises(InputError, match=words):
        snn_tsa_lava.run(**{"network": one_layer([[1.0]]), "x": X} | given)
