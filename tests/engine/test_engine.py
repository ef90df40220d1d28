"""Random networks: the engine against snnTorch, and the kernels against the plain loops."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa.engine.cells import Cells
from snn_tsa.engine.forward import resume
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron, State
from tests.lowering import test_any_neuron
from tests.zoo import infer_membranes, made, random_model, simulate, spied


@pytest.mark.parametrize("seed", range(60))
def test_the_engine_equals_snntorch(seed):
    model, x = random_model(seed)
    network = snn_tsa.trace(model, x[:3, :1])
    with torch.no_grad():
        spikes, membranes, _ = spied(model, lambda: [model(frame) for frame in x])
    recording = snn_tsa.record(network, x)
    for name in spikes:
        np.testing.assert_array_equal(recording.spikes[name], spikes[name])
        np.testing.assert_allclose(recording.membranes[name], membranes[name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_the_kernels_equal_the_plain_engine(seed, monkeypatch):
    model, x = random_model(seed)

    def results():
        recording = snn_tsa.record(model, x)
        replay = snn_tsa.record(recording.network, x)
        maps = [snn_tsa.explain(recording, method=method, readout="mean") for method in ("path-ns", "gradient")]
        return [*replay.spikes.values(), *replay.membranes.values(), maps[0].bias_share, *(e.values for e in maps)]

    compiled = results()
    monkeypatch.setattr(Cells, "has_kernel", False)
    for fast, plain in zip(compiled, results(), strict=True):
        np.testing.assert_allclose(fast, plain, rtol=1e-4, atol=1e-5 * np.abs(plain).max() + 1e-20)


@pytest.mark.parametrize("name", ["integer", "adaptive_threshold", "resonating", "Sinabs, a lowest membrane"])
def test_torch_follows_the_rarer_neurons_as_the_kernels_do(name, monkeypatch):
    model, x, _, axis = test_any_neuron.made(name)

    def results():
        network = snn_tsa.trace(model, x)
        return [snn_tsa.explain(network, x, method=method, time_axis=axis).values for method in ("path-ns", "gradient")]

    compiled = results()
    monkeypatch.setattr(Cells, "has_kernel", False)
    for fast, plain in zip(compiled, results(), strict=True):
        np.testing.assert_allclose(fast, plain, rtol=1e-4, atol=1e-5 * np.abs(plain).max())


@pytest.mark.parametrize("name", ["RSynaptic", "feedback through two layers", "instant reset", "recurrence by cat"])
def test_a_run_goes_on_from_its_saved_state(name):
    model, x, _ = made(name)
    network, x = snn_tsa.trace(model, x), x.numpy()
    whole = simulate(network, x)
    _, state = resume(network, x[:5], network.initial_state)
    rest, _ = resume(network, x[5:], state)
    for layer, values in whole.membranes.items():
        np.testing.assert_allclose(rest.membranes[layer], values[5:], atol=1e-5)


def test_a_reversed_axis_of_one_is_taken():
    model, x, _ = made("analog")
    network, x = snn_tsa.trace(model, x), x[:, :1].contiguous().numpy()
    found, expected = (snn_tsa.explain(network, given).values for given in (x[:, ::-1], x))
    np.testing.assert_array_equal(found, expected)


def test_shapes_that_disagree_never_reach_a_kernel():
    model, x, _ = made("analog")
    recording = snn_tsa.record(model, x)
    layers = recording.network.layers
    with pytest.raises(snn_tsa.InputError, match=r"do not fit together.*'lif2'"):
        snn_tsa.record(replace(recording.network, layers=layers | {"lif2": replace(layers["lif2"], shape=(2,))}), x)
    recording.spikes["lif1"] = recording.spikes["lif1"][:2]
    with pytest.raises(snn_tsa.InputError, match=r"spikes do not fit.*'lif1'"):
        snn_tsa.explain(recording, method="gradient")


def test_membranes_follow_from_given_spikes():
    model = nn.Sequential(snn.Leaky(beta=0.5, init_hidden=True))
    x = np.full((3, 1, 1), 0.75, np.float32)
    early = np.array([1, 0, 0], np.float32).reshape(x.shape)  # By itself the neuron would fire at step 1.
    recording = infer_membranes(snn_tsa.trace(model, x), x, {"0": early})
    assert recording.membranes["0"].ravel().tolist() == [0.75, 0.125, 0.8125]


def test_membranes_follow_from_given_spikes_around_a_loop_of_membranes():
    neuron = Neuron("Leaky", np.array(0.5), np.array(1.0), reset="subtract")
    connections = Connection(INPUT, "a"), Connection("a", "b"), Connection("b", "a", delay=1, signal="membranes")
    network = Network((3,), dict.fromkeys("ab", Layer((3,), neuron)), connections)
    x = np.random.default_rng(0).random((12, 2, 3), np.float32)
    own = snn_tsa.record(network, x)
    implied = snn_tsa.interop.recording_from_spikes(network, x, own.spikes)
    assert own.spikes["b"].any()
    for name, membranes in own.membranes.items():
        np.testing.assert_array_equal(implied.membranes[name], membranes)


@pytest.mark.parametrize("change", [-1, 1])
def test_a_start_with_another_number_of_states_never_reaches_a_kernel(change):
    model, x, _, _ = test_any_neuron.made("adaptive_threshold")
    network = snn_tsa.trace(model, x)
    name, layer = next((name, layer) for name, layer in network.layers.items() if layer.has_further_states)
    zeros = np.zeros((1, *layer.shape))
    further = np.zeros((1, layer.neuron.dynamics.shape[1] - 1 + change, *layer.shape))
    with pytest.raises(snn_tsa.InputError, match="an initial state"):
        snn_tsa.record(replace(network, initial_state={name: State(zeros, further, zeros)}), x)


def test_a_second_process_does_not_compile_the_kernels_again():
    snn_tsa.explain(*made("analog")[:2], method="path-s")
    code = """
import snn_tsa
from snn_tsa.engine import adjoints, cells
from tests.zoo import made
snn_tsa.explain(*made("analog")[:2], method="path-s")
print([(len(k.stats.cache_hits), len(k.stats.cache_misses)) for k in (cells.advance, adjoints.retreat)])
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert run.stdout.strip() == "[(1, 0), (1, 0)]", run.stderr
