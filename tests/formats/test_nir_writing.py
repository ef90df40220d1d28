from dataclasses import replace

import h5py
import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning, UnsupportedModelError
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron, Scaling
from snn_tsa.values.network.operations import Bias
from tests import zoo

nir = pytest.importorskip("nir")


def traced(name):
    model, x, options = zoo.made(name)
    recording = snn_tsa.record(model, x, **options)
    return recording.network, recording.inputs


def within_nir(network):
    """The network with zero resets, from rest."""
    layers = {
        name: replace(layer, neuron=replace(layer.neuron, reset="zero-old"))
        if layer.neuron and any(layer.neuron.terms)
        else layer
        for name, layer in network.layers.items()
    }
    return replace(network, layers=layers, initial_state={})


def check_round_trip(network, x, path, **options):
    network.save(path, **options)
    nir.read(path)  # With nir's own type check.
    before, after = (snn_tsa.explain(n, x, method="path-s") for n in (network, snn_tsa.load(path)))
    assert before.values.any()
    np.testing.assert_allclose(after.scores, before.scores, atol=1e-4)
    np.testing.assert_allclose(after.values, before.values, atol=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name",
    [
        "loop outside", "nested blocks with batch norm", "norm, dropout and gain", "skip connection",
        "slicing, padding, joining", "regression", "head at each step", "output never fires", "population code",
        "feedback through two layers", "recurrence by cat", "graded spikes", "Synaptic", "Lapicque",
        "RLeaky convolution", "learned per-neuron parameters", "neuron as encoder", "einsum", "RLeaky one to one",
        "upsampling",
    ],
)  # fmt: skip
def test_a_graph_reads_back_with_the_same_decisions_and_maps(name, tmp_path):
    network, x = traced(name)
    check_round_trip(within_nir(network), x, tmp_path / "n.nir")


@pytest.mark.parametrize(
    ("modules", "kinds"),
    [
        (lambda: [nn.Conv2d(2, 3, 3), nn.AvgPool2d(2, divisor_override=1)], ["Conv2d", "AvgPool2d", "Scale"]),
        (lambda: [nn.ZeroPad2d(1), nn.Conv2d(2, 3, 3)], ["Conv2d"]),
        (lambda: [nn.ZeroPad2d((2, 1, 0, 1)), nn.Conv2d(2, 3, 2, stride=2)], ["Affine", "Flatten", "Linear"]),
        (lambda: [nn.ZeroPad2d(1), nn.AvgPool2d(2), nn.Conv2d(2, 3, 1)], ["Affine", "Flatten", "Linear", "Linear"]),
        (lambda: [nn.AvgPool2d(3, 2, 1, count_include_pad=False)], ["Flatten", "Linear"]),
        (lambda: [nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect")], ["Affine", "Flatten", "Linear"]),
    ],
)
def test_sums_and_padding_are_written_in_nirs_own_nodes(modules, kinds, tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(*modules(), zoo.leaky(reset_mechanism="zero")), 3 * torch.rand(6, 2, 2, 8, 8)
    check_round_trip(snn_tsa.trace(model, x), x, tmp_path / "n.nir")
    found = [type(node).__name__ for node in nir.read(tmp_path / "n.nir").nodes.values()]
    assert sorted(found) == sorted([*kinds, "Input", "LIF", "Output"])


@pytest.mark.parametrize(
    ("shape", "each", "kinds"),
    [
        ((2, 3, 3), (2, 1, 1), ["Conv2d"]),
        ((2, 3), (2, 1), ["Conv1d"]),
        ((2, 3, 3), (3,), ["Flatten", "Affine"]),
        ((3,), (3,), ["Affine"]),
    ],
)
def test_a_bias_without_weights_gets_some_that_change_nothing(shape, each, kinds, tmp_path):
    random = np.random.default_rng(0)
    layer = Layer(shape, Neuron("Leaky", np.array(0.9), np.array(1.0), reset="zero-old"))
    network = Network(shape, {"lif": layer}, (Connection(INPUT, "lif", (Bias(random.random(each, "float32") / 4),)),))
    check_round_trip(network, random.random((20, 2, *shape), "float32"), tmp_path / "n.nir")
    found = [type(node).__name__ for node in nir.read(tmp_path / "n.nir").nodes.values()]
    assert sorted(found) == sorted([*kinds, "Input", "LIF", "Output"])


def test_only_a_step_that_was_given_is_kept(tmp_path):
    network = within_nir(traced("loop outside")[0])
    for dt in (None, 0.002):
        network.save(tmp_path / "n.nir", dt=dt)
        assert snn_tsa.load(tmp_path / "n.nir").step == dt
    snn_tsa.load(tmp_path / "n.nir").save(tmp_path / "again.nir")
    assert nir.read(tmp_path / "again.nir").metadata["dt"] == 0.002


def test_time_constants_are_those_of_the_step(tmp_path):
    model = nn.Sequential(nn.Linear(2, 3, bias=False), zoo.leaky(0.9, reset_mechanism="zero"))
    network = snn_tsa.trace(
        model, torch.ones(4, 2, 2), channels=["$x", "é"], classes=list("abc"), readout="first-spike"
    )
    network.save(tmp_path / "n.nir", dt=0.002)
    nodes, back = nir.read(tmp_path / "n.nir").nodes, snn_tsa.load(tmp_path / "n.nir")
    assert sorted(type(node).__name__ for node in nodes.values()) == ["Input", "LIF", "Linear", "Output"]
    np.testing.assert_allclose([nodes["1"].tau, nodes["1"].r], [[0.02] * 3, [10] * 3], rtol=1e-5)
    assert (back.channels, back.classes, back.readout) == (("$x", "é"), ("a", "b", "c"), "first-spike")


def test_snntorchs_instant_zero_reset_is_exact(tmp_path):
    options = {"reset_mechanism": "zero", "reset_delay": False, "threshold": 0.5, "init_hidden": True}
    case = zoo.Case(lambda: zoo.dense(lambda: snn.Synaptic(0.6, 0.8, **options), lambda: snn.Leaky(1.0, **options)))
    model, x = case.make()
    snn_tsa.trace(model, x).save(tmp_path / "n.nir")
    assert np.array_equal(snn_tsa.record(snn_tsa.load(tmp_path / "n.nir"), x).spikes["lif2"], model(x).detach())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("loop inside", "'lif1' resets by subtraction"),
        ("RLeaky", "'lif1' stays at zero for the step after"),
        ("convolution modules", "max pooling"),
        ("quantized state", "rounds its state"),
        ("learned initial state", "initial state"),
        ("head after a sum", "bias is added to the scores"),
    ],
)
def test_what_nir_cannot_say_is_named_unless_allowed(name, words, tmp_path):
    network, path = traced(name)[0], tmp_path / "n.nir"
    with pytest.raises(UnsupportedModelError, match=words):
        network.save(path)
    assert not list(tmp_path.iterdir())
    with pytest.warns(SnnTsaWarning, match=words):
        network.save(path, approximate=True)
    assert list(snn_tsa.load(path, exporter="nir").layers) == list(network.layers)
    nir.read(path)


@pytest.mark.filterwarnings("ignore::snn_tsa.SnnTsaWarning")
@pytest.mark.parametrize(
    "name",
    [
        "loop inside", "RLeaky", "convolution modules", "quantized state", "learned initial state", "head after a sum",
        "zero reset",
    ],
)  # fmt: skip
def test_our_own_file_loads_as_it_was_saved(name, tmp_path):
    model, x, options = zoo.made(name)
    snn_tsa.trace(model, x, **options).save(tmp_path / "n.nir", approximate=True)
    ours, back = snn_tsa.explain(model, x, **options), snn_tsa.explain(snn_tsa.load(tmp_path / "n.nir"), x, **options)
    np.testing.assert_allclose(back.scores, ours.scores, atol=1e-5)
    np.testing.assert_allclose(back.values, ours.values, atol=1e-4)


def test_the_layout_the_task_and_the_scaling_are_kept(tmp_path):
    kept = {"scaling": Scaling(2.0, -1, "sigmoid"), "task": "multilabel", "traced_on": (1, 20, 4)}
    replace(traced("zero reset")[0], **kept).save(tmp_path / "n.nir")
    assert kept.items() <= vars(snn_tsa.load(tmp_path / "n.nir")).items()


@pytest.mark.filterwarnings("ignore:To other tools")
def test_an_approximated_file_is_never_read_in_another_way_unasked(tmp_path):
    (network, x), path = traced("loop inside"), tmp_path / "n.nir"
    network.save(path, approximate=True)
    assert repr(snn_tsa.load(path, dt=1e-4, reset="subtract", reset_delay=True)) == repr(network)
    for options in ({"dt": 1e-5}, {"reset": "zero"}, {"reset_delay": False}):
        with pytest.raises(InputError, match="Leave out the options"):
            snn_tsa.load(path, **options)
    nir.write(tmp_path / "copy.nir", nir.read(path))
    with h5py.File(path, "r+") as file:
        file["node/nodes/lif1/v_threshold"][0] = 5
    for changed in (path, tmp_path / "copy.nir"):
        with pytest.raises(InputError, match=r'was changed.*exporter="nir"'):
            snn_tsa.load(changed)
    found, expected = (
        snn_tsa.record(n, x).spikes for n in (snn_tsa.load(changed, exporter="nir"), within_nir(network))
    )
    np.testing.assert_array_equal(found["lif2"], expected["lif2"])


@pytest.mark.parametrize(
    ("name", "words"),
    [("max pooling of spikes", "feeds layer 'out'.*ceil_mode"), ("head on the last membrane", "its membranes")],
)
def test_some_things_have_no_approximation(name, words, tmp_path):
    with pytest.raises(UnsupportedModelError, match=words):
        traced(name)[0].save(tmp_path / "n.nir", approximate=True)


def test_unknown_options_are_refused(tmp_path):
    with pytest.raises(InputError, match="dt and approximate"):
        traced("loop outside")[0].save(tmp_path / "n.nir", step=1)


@pytest.mark.parametrize(("name", "dt"), [("cnn_sinabs", 1), ("braille_noDelay_bias_zero", 1e-4)])
def test_published_graphs_survive_a_round_trip(name, dt, data_dir, tmp_path):
    network = snn_tsa.load(data_dir / f"nir/{name}.nir", dt=dt)
    x = np.random.default_rng(0).random((40, 2, *network.input_shape)) < 0.1
    check_round_trip(network, x, tmp_path / "n.nir", dt=dt)


def test_a_readout_function_is_not_replaced_by_a_named_one(tmp_path):
    model, x, _ = zoo.made("zero reset")
    snn_tsa.trace(model, x, readout=lambda s, m: -m[-1]).save(tmp_path / "net.nir")
    with pytest.raises(InputError, match="readout function"):
        snn_tsa.explain(snn_tsa.load(tmp_path / "net.nir"), x)


def test_spikes_that_a_readout_function_may_read_are_not_dropped(tmp_path):
    model = zoo.dense(lambda: zoo.leaky(reset_mechanism="zero"), lambda: zoo.leaky(reset_mechanism="none"))
    network = snn_tsa.trace(model, np.ones((5, 2, 6)), readout=lambda s, m: s.sum(0))
    with pytest.raises(UnsupportedModelError, match="'lif2' fires without a reset"):
        network.save(tmp_path / "net.nir")


def test_a_step_of_zero_is_refused_even_if_the_network_has_its_own(tmp_path):
    network = replace(within_nir(traced("loop inside")[0]), step=0.001)
    with pytest.raises(InputError, match="one step, must be a number above 0"):
        network.save(tmp_path / "n.nir", dt=0)
