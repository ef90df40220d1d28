"""A neuron is read from its operations, whoever wrote it."""

import copy
import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa import UnsupportedModelError
from snn_tsa.capture.options import RunOptions
from snn_tsa.engine.forward import resume
from snn_tsa.interop import recording_from_spikes
from snn_tsa.runs.runner import open_runner
from snn_tsa.values.network.spikes import SpikeRule, surrogate_gain
from tests.runs.test_frameworks import MODELS, layers, sinabs, spikingjelly
from tests.runs.test_module_runs import assert_close, by_operations


class Loop(nn.Module):
    """Two layers of `step(current, spikes, u, w)`, which gives the last three anew. The first layer is recurrent."""

    def __init__(self, step, head=None):
        super().__init__()
        self.fc1, _, self.fc2, _ = layers(lambda: None)
        self.back, self.step, self.head = nn.Linear(8, 8), step, head

    def forward(self, x):
        first, second, outputs = [x.new_zeros(x.shape[1], 8)] * 3, [x.new_zeros(x.shape[1], 3)] * 3, []
        for frame in x:
            first = self.step(self.fc1(frame) + self.back(first[0]), *first)
            second = (self.head or self.step)(self.fc2(first[0]), *second)
            outputs.append(second[0])
        return torch.stack(outputs)


def zero_reset(x, s, u, w):
    u = 0.8 * u * (1 - s) + x
    return (u > 1).float(), u, w


def resting(x, s, u, w):
    w = 0.6 * w + x
    u = u + 0.25 * (0.3 - u + w)
    s = (u >= 1).float()
    return s, torch.where(s > 0, -0.2, u), w


def late_input(x, s, u, w):
    u = 0.7 * u + w
    s = (u > 1).float()
    return s, u - s, 0.5 * w + x


def integer(x, s, u, w):
    u = 0.5 * (u - s) + x
    return u.clamp(0, 4).round(), u, w


def adaptive_threshold(x, s, u, w):
    w = 0.9 * w + 0.3 * s
    threshold = 0.8 + 1.5 * w
    u = 0.8 * u + 0.5 * x
    s = (u > threshold).float()
    return s, u - s * threshold, w


def adaptive_current(x, s, u, w):
    w = 0.85 * w + 0.1 * u + 0.4 * s
    u = 0.8 * (u - s) + x - w
    return (u > 1).float(), u, w


def resonating(x, s, u, w):
    u, w = 0.8 * u - 0.4 * w + 0.5 * x, 0.4 * u + 0.8 * w
    return (u > 1).float(), u, w


def integrating(x, s, u, w):
    u = 0.8 * u + 0.2 * x
    return u, u, w


def norse_adaptive():
    norse = pytest.importorskip("norse.torch")
    return norse.SequentialState(*layers(lambda: norse.LSNN(dt=0.003))), lambda m, x: m(x)[0], 0


def by_hand(*steps):
    return lambda: (Loop(*steps), lambda m, x: m(x), 0)


LOWERED = MODELS | {step.__name__: by_hand(step) for step in (zero_reset, resting, late_input, integer)}
LOWERED |= {step.__name__: by_hand(step) for step in (adaptive_threshold, adaptive_current, resonating)}
LOWERED |= {
    "an integrator as the head": by_hand(zero_reset, integrating),
    "SpikingJelly, IF with a soft reset": lambda: spikingjelly("m", "IFNode", v_reset=None),
    "SpikingJelly, a reset potential": lambda: spikingjelly("m", v_reset=-0.3),
    "Sinabs, a lowest membrane": lambda: sinabs("IAF", min_v_mem=-1.0),
    "SpikingJelly, integer LIF": lambda: spikingjelly("m", "ILIFNode", v_threshold=0.5),
    "Norse, adaptive": norse_adaptive,
    "Sinabs, a synapse": lambda: sinabs("LIF", tau_mem=3.0, tau_syn=2.0),
}


def made(name, steps=12, seed=0):
    """A model, its input, and its own output [time, batch, ...]."""
    torch.manual_seed(0)
    model, run, axis = LOWERED[name]()
    torch.manual_seed(seed)
    x = (torch.rand(steps, 5, 6) < 0.5).float().movedim(0, axis)
    with torch.no_grad():
        return model, x, run(copy.deepcopy(model).eval(), x).numpy(), axis


@pytest.mark.parametrize("name", LOWERED)
def test_a_network_from_silence_gives_the_models_own_output_and_map_on_other_input(name, tmp_path):
    model, x, output, axis = made(name, 20, seed=1)
    snn_tsa.trace(model, 0 * made(name)[1]).save(tmp_path / "network.h5")
    network = snn_tsa.load(tmp_path / "network.h5")
    recording = snn_tsa.record(network, x, time_axis=axis)
    assert output.any()
    assert_close((recording.membranes if "head" in name else recording.spikes)[network.output], output)
    for method in ("gradient", "path-s", "path-ns"):
        ours, theirs = snn_tsa.explain(network, x, method=method, time_axis=axis), by_operations(model, x, method)
        assert theirs.values.any()
        assert_close(ours.values, theirs.values)
    assert_close(ours.bias_share, theirs.bias_share, 1e-4)


@pytest.mark.parametrize("name", LOWERED)
def test_both_kinds_of_run_agree_on_tamed_paths_hidden_layers_and_tsa(name):
    model, x, _, axis = made(name)
    network, x = snn_tsa.trace(model, x), 3 * x  # A large typical membrane makes the taming matter.
    runs = [open_runner(m, x, RunOptions(axis), network=False).run(slice(0, 5)) for m in (network, model)]
    ours, theirs = (run.back(run.slopes(np.eye(3)[[0] * 5], surrogate=False), SpikeRule(False, True)) for run in runs)
    for found, expected in zip(ours, theirs, strict=True):
        assert_close(found, expected, 1e-4)
    of_a_framework = name in MODELS  # In lines of code, TSA cannot tell a neuron's gain from a weight.
    for method, layer in [("path-s", next(iter(network.layers))), *[("tsa-s", None)] * of_a_framework]:
        ours = snn_tsa.explain(network, x, method=method, layer=layer, time_axis=axis, readout="membrane")
        assert_close(ours.values, by_operations(model, x, method, layer, readout="membrane").values, 1e-4)


def alif(drop):
    """A neuron whose last spike raises its threshold, and takes `drop(s, old trace, new trace)` from its membrane."""

    def step(x, s, u, w):
        new = 0.9 * w + 0.3 * s
        u = 0.8 * u + 0.5 * x - drop(s, w, new)
        return (u > 0.8 + 1.5 * new).float(), u, new

    return step


def in_two_terms(x, s, u, w):
    u = 0.8 * u + 0.5 * x - 1.25 * s - 1.35 * w * s
    w = 0.9 * w + 0.3 * s
    return (u > 0.8 + 1.5 * w).float(), u, w


SPELLINGS = {
    "the raised threshold": [
        alif(lambda s, old, new: (0.8 + 1.5 * new) * s),
        alif(lambda s, old, new: s * (1.25 + 1.35 * old)),
        alif(lambda s, old, new: 0.8 * s + (2 * s) * new * 0.75),
        in_two_terms,
    ],
    "the threshold that was met": [adaptive_threshold, alif(lambda s, old, new: 0.8 * s * (0.8 + 1.5 * old))],
    "an adaptive current too": [
        alif(lambda s, old, new: (0.8 + 1.5 * new) * s + 0.3 * new),
        alif(lambda s, old, new: 1.34 * s + 0.27 * old + 1.35 * old * s),
    ],
    "a current alone": [alif(lambda s, old, new: s + new), alif(lambda s, old, new: 1.3 * s + 0.9 * old)],
}


@pytest.mark.parametrize("method", ["gradient", "path-s", "path-ns"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_an_adaptive_reset_gives_one_map_however_it_is_spelled(name, method):
    maps = []
    for step in SPELLINGS[name]:
        torch.manual_seed(0)
        model, x = Loop(step), 2 * (torch.rand(20, 5, 6) < 0.5).float()
        maps += [by_operations(model, x, method), snn_tsa.explain(snn_tsa.trace(model, x), x, method=method)]
    assert maps[0].values.any()
    for other in maps[1:]:
        assert_close(other.values, maps[0].values, 1e-4)
        if method != "gradient":
            assert_close(other.bias_share, maps[0].bias_share, 1e-4)


class Stacked(Loop):
    """The same network, with one line of code for both layers."""

    def forward(self, x):
        states, outputs = [[x.new_zeros(x.shape[1], size)] * 3 for size in (8, self.fc2.out_features)], []
        for signal in x:
            for number, fc in enumerate([self.fc1, self.fc2]):
                current = fc(signal) if number else fc(signal) + self.back(states[0][0])
                states[number] = self.step(current, *states[number])
                signal = states[number][0]
            outputs.append(signal)
        return torch.stack(outputs)


@pytest.mark.parametrize("method", ["gradient", "path-s"])
def test_adaptive_layers_may_share_their_code(method):
    maps = []
    for kind in (Loop, Stacked):
        torch.manual_seed(0)
        model, x = kind(SPELLINGS["the raised threshold"][0]), 2 * (torch.rand(20, 5, 6) < 0.5).float()
        maps.append(by_operations(model, x, method).values)
    assert maps[0].any()
    assert_close(maps[1], maps[0], 1e-4)


@pytest.mark.parametrize("layer", ["spikes1", "spikes2"])
def test_silencing_spares_a_layer_of_the_same_code_and_size(layer):
    torch.manual_seed(0)
    model, x = Stacked(SPELLINGS["the raised threshold"][0]), 2 * (torch.rand(20, 5, 6) < 0.5).float()
    model.fc2 = nn.Linear(8, 8)
    model.fc2.weight.data += 0.5
    silenced = snn_tsa.explain(model, x, silence={layer: [0, 1]})
    assert_close(silenced.scores, snn_tsa.explain(snn_tsa.trace(model, x), x, silence={layer: [0, 1]}).scores)
    if layer == "spikes1":
        model.fc2.weight.data[:, :2] = model.back.weight.data[:, :2] = 0
        assert_close(silenced.scores, model(x).sum(0).detach().numpy())


class Surrogate(torch.autograd.Function):
    """Fires above zero, with the slope of `surrogate_gain` for a threshold of 1."""

    @staticmethod
    def forward(context, excess):
        context.save_for_backward(excess)
        return (excess > 0).float()

    @staticmethod
    def backward(context, slopes):
        return slopes * surrogate_gain(context.saved_tensors[0], 0, 1)


def masked(x, s, u, w):
    u = 0.8 * u + 0.15 * x - 0.9 * s.detach()
    return Surrogate.apply(u - 1) * (1 - s), u, w


def saturating(x, s, u, w):
    w = 0.9 * w + 0.3 * s * (1 - w)
    u = 0.8 * u + 0.5 * x - s
    return (u > 1 + w).float(), u, w


def test_a_refractory_mask_leaves_the_reset_a_constant():
    torch.manual_seed(0)
    model = Stacked(masked)
    del model.back
    model.back = torch.zeros_like
    x = 2 * (torch.rand(20, 5, 6) < 0.5).float()
    ours = snn_tsa.explain(model, x, readout="count", task="regression", target=0)
    (slopes,) = torch.autograd.grad(model(x.requires_grad_())[..., 0].sum(), x)
    assert_close(ours.values[x > 0], (slopes * x).detach().numpy()[x > 0], 1e-4)


def test_a_trace_that_saturates_does_not_size_the_reset():
    torch.manual_seed(0)
    model, x = Loop(saturating), 2 * (torch.rand(20, 5, 6) < 0.5).float()
    assert not open_runner(model, x, RunOptions(), network=False).run(slice(0, 5)).capture.feedback.adaptive
    assert_close(snn_tsa.explain(snn_tsa.trace(model, x), x).values, by_operations(model, x, "gradient").values, 1e-4)


@pytest.mark.parametrize(("kind", "counts"), [("IFNode", 6), ("LIFNode", 0)])
def test_reaching_the_threshold_is_enough_in_spikingjelly(kind, counts):
    model = spikingjelly("m", kind)[0][:2]
    model[0].weight.data, model[0].bias.data = 0.5 * torch.eye(8, 6), torch.zeros(8)
    x = torch.ones(12, 3, 6)
    assert snn_tsa.record(snn_tsa.trace(model, x), x).spikes["1"][:, 0, 0].sum() == counts


def test_sinabs_with_sum_pooling_and_a_fixed_batch():
    sl = pytest.importorskip("sinabs.layers")
    torch.manual_seed(0)
    neurons = [sl.IAFSqueeze(batch_size=4, min_v_mem=-1.0) for _ in "ab"]
    inner = nn.Sequential(nn.Conv2d(2, 3, 3), neurons[0], sl.SumPool2d(2), nn.Flatten(), nn.Linear(12, 3), neurons[1])
    model, x = lambda x: inner(x.flatten(0, 1)).unflatten(0, x.shape[:2]), torch.poisson(torch.ones(4, 10, 2, 6, 6))
    network = snn_tsa.trace(model, x)
    e = snn_tsa.explain(network, x)
    assert_close(e.values, snn_tsa.explain(model, x).values)
    assert e.scores.any() and np.array_equal(e.scores, model(x).sum(1).detach())


class ResNet(nn.Module):
    """A static image, time folded into the batch, sums before and after neurons, and a head after the loop."""

    def __init__(self):
        super().__init__()
        based = "spikingjelly.activation_based"
        neuron, layer = (pytest.importorskip(f"{based}.{name}") for name in ("neuron", "layer"))
        self.convs = nn.ModuleList(
            layer.SeqToANNContainer(nn.Conv2d(n, 4, 3, padding=1), nn.BatchNorm2d(4)) for n in (1, 4, 4)
        )
        self.cells, self.head = nn.ModuleList(neuron.IFNode(step_mode="m") for _ in range(3)), nn.Linear(4, 3)

    def forward(self, image):
        x = self.cells[0](self.convs[0](image.repeat(4, 1, 1, 1, 1)))
        x = self.cells[1](self.convs[1](x) + x)
        x = self.cells[2](self.convs[2](x)) + x
        return self.head(x.mean((3, 4)).mean(0))


def test_a_spiking_resnet_keeps_its_scores():
    torch.manual_seed(0)
    model, x = ResNet().eval(), 2 * torch.randn(7, 1, 6, 6)
    network = snn_tsa.trace(model, x[:3])
    e = snn_tsa.explain(network, x, time_axis=None, steps=4)
    assert_close(e.like_input(), snn_tsa.explain(model, x).like_input())
    silence = {"cells.1": [0, 40, 41, 100]}  # The spikes that skip to this layer are not its own.
    ours, theirs = (snn_tsa.explain(m, x, time_axis=None, steps=4, silence=silence) for m in (network, model))
    assert_close(ours.scores, theirs.scores)
    assert_close(e.scores, model(x).detach().numpy())


def test_a_counterfactual_is_searched_on_the_network_and_holds_for_the_model():
    model, x, _, _ = made("SpikingJelly, all steps")
    assert open_runner(model, x, RunOptions()).for_reruns().run(slice(0, 5)).network
    found = snn_tsa.counterfactual(model, x)
    assert found.found.any()
    np.testing.assert_array_equal(snn_tsa.explain(model, found.inputs).prediction, found.new_prediction)


@pytest.mark.parametrize("kind", ["alif", "rf"])
def test_trained_heartbeat_networks_lower(kind, data_dir, monkeypatch):
    monkeypatch.setenv("SNN_TSA_DATA", str(data_dir))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    handwritten = importlib.import_module("handwritten")
    model, x = handwritten.Heartbeat(kind), handwritten.heartbeats("test")[0][:150, :6]
    network = snn_tsa.trace(model, x[:40, :2])
    assert_close(snn_tsa.record(network, x).membranes[network.output], model(x).numpy(), 1e-4)
    assert_close(snn_tsa.explain(network, x).values, snn_tsa.explain(model, x).values, 1e-4)


def quadratic(x, s, u, w):
    u = u * (1 - s) + 0.1 * u * u + x
    return (u > 1).float(), u, w


def bounded(x, s, u, w):
    u = (0.9 * u - s + x).clamp(min=-100)
    return (u > 1).float(), u, w


def refractory(x, s, u, w):
    u = (0.9 * u + x) * (1 - s)
    return (u > 1).float(), u, w


@pytest.mark.parametrize(("step", "words"), [(quadratic, "'mul'"), (bounded, "'clamp'"), (refractory, "refractory")])
def test_what_does_not_lower_is_named_and_still_recorded(step, words):
    model, x = Loop(step), made("zero_reset")[1]
    with pytest.raises(UnsupportedModelError, match=f"spikes1.*{words}"):
        snn_tsa.trace(model, x)
    assert snn_tsa.record(model, x).network is None


@pytest.mark.parametrize("changed", ["reset", "input"])
def test_a_step_that_differs_is_found_though_the_layer_never_fires(changed):
    def model(x):
        u, spikes = 0, []
        for t, frame in enumerate(x):
            u = 0.5 * u + frame @ torch.ones(6, 3) * (2 if (t, changed) == (5, "input") else 1)
            spikes.append((u > 100).float())
            u = u if (t, changed) == (5, "reset") else u * (1 - spikes[-1])
        return torch.stack(spikes)

    with pytest.raises(UnsupportedModelError, match=r"step [56]"):
        snn_tsa.trace(model, np.zeros((12, 3, 6), np.float32))


@pytest.mark.parametrize(
    "name", ["SpikingJelly, one step", "SpikingJelly, IF", "SpikingJelly, a reset potential", "Norse, cells"]
)
def test_a_nir_graph_gives_the_models_own_spikes(name, tmp_path):
    model, x, output, _ = made(name)
    snn_tsa.trace(model, x).save(tmp_path / "graph.nir")
    network = snn_tsa.load(tmp_path / "graph.nir")
    np.testing.assert_array_equal(snn_tsa.record(network, x).spikes[network.output], output)


@pytest.mark.parametrize(
    ("name", "words"),
    [("Sinabs, IAF", "several spikes"), ("resonating", "further state"), ("late_input", "subtraction")],
)
def test_what_nir_lacks_is_refused_by_name(name, words, tmp_path):
    with pytest.raises(UnsupportedModelError, match=words):
        snn_tsa.trace(*made(name)[:2]).save(tmp_path / "graph.nir")


@pytest.mark.parametrize("name", ["Sinabs, LIF", "adaptive_threshold", "an integrator as the head"])
def test_a_network_goes_on_from_its_state_and_silences_as_the_model_does(name):
    model, x, _, axis = made(name)
    network, inputs = snn_tsa.trace(model, x), x.movedim(axis, 0).numpy()
    later = resume(network, inputs[5:], resume(network, inputs[:5], network.initial_state)[1])[0]
    assert_close(later.membranes[network.output], snn_tsa.record(network, inputs).membranes[network.output][5:])
    if name == "adaptive_threshold":
        own = snn_tsa.record(network, inputs)
        assert_close(recording_from_spikes(network, inputs, own.spikes).membranes["spikes2"], own.membranes["spikes2"])
    silence = {next(iter(network.layers)): [0, 3]}
    ours = snn_tsa.explain(network, inputs, silence=silence)
    assert_close(ours.scores, snn_tsa.explain(model, x, silence=silence).scores)


def test_a_mask_on_the_spikes_leaves_the_reset_a_constant():
    def plain(x, s, u, w):
        u = 0.8 * u + x - s
        return (u > 1).float(), u, w

    def masked(x, s, u, w):
        s, u, _ = plain(x, s, u, w)
        return s * (w != -1), u, w + s  # The mask depends on the spikes, and lets all of them pass.

    maps = []
    for step in (plain, masked):
        torch.manual_seed(0)
        maps.append(by_operations(Loop(step), 2 * (torch.rand(20, 5, 6) < 0.5).float(), "gradient").values)
    assert maps[0].any()
    assert_close(*maps)
