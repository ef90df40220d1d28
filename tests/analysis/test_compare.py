"""`compare` says what changes from one model to another, and in which layer."""

from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from tests.analysis.test_timing import integrator
from tests.capture.plain import lif, linear, spikes
from tests.zoo import Written, leaky, looped, made

X, LABELS = spikes(10, 40, 6), torch.arange(40) % 4


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def weights(seed):
    torch.manual_seed(seed)
    layers = nn.ModuleList(linear(*sizes, bias=False) for sizes in pairwise((6, 24, 24, 24, 4)))
    for layer in layers:
        layer.weight.data -= layer.weight.data.mean(1, keepdim=True) - 0.5 / layer.in_features
    return layers


def of_snntorch(seed=0, skip=False, **rule):
    def step(m, frame):
        first = m.lifs[0](m.fcs[0](frame))
        third = m.lifs[2](m.fcs[2](m.lifs[1](m.fcs[1](first))) + (0.3 * first if skip else 0))
        return m.lifs[3](m.fcs[3](third))

    return looped(step, fcs=weights(seed), lifs=nn.ModuleList(leaky(**rule) for _ in range(4)))


def by_hand(seed=0):
    def body(m, x):
        first = lif(m.fcs[0](x), lambda u: (u > 1).float())
        second = lif(m.fcs[1](first), lambda u: (u > 1).float())
        third = lif(m.fcs[2](second), lambda u: (u > 1).float())
        return m.fcs[3](third).sum(0)

    return Written(body, fcs=weights(seed))


def with_noise(model, sizes):
    model = deepcopy(model)
    for layer, size in zip(model.fcs, sizes, strict=True):
        layer.weight.data += size * layer.weight.data.std() * torch.randn_like(layer.weight)
    return model


@pytest.mark.parametrize("build", [of_snntorch, by_hand, lambda: of_snntorch(skip=True)])
@pytest.mark.parametrize("damaged", range(4))
def test_the_one_damaged_layer_is_found(build, damaged):
    a = build()
    b = with_noise(a, 2 * np.eye(4)[damaged])
    c = snn_tsa.compare(a, b, X, batch_size=25)
    names = [*c.layers.index, "<output>"]
    assert c.decision_agreement < 0.8 and c.culprit == names[damaged] and f"arises in layer {c.culprit}" in repr(c)
    swapped = c.layers["kept_if_swapped"].dropna().tolist()
    assert swapped[: damaged + 1] == pytest.approx([*[c.decision_agreement] * damaged, 1][:3])


def test_the_layer_that_costs_the_decisions_need_not_be_the_first_that_differs():
    a = of_snntorch()
    c = snn_tsa.compare(a, with_noise(a, [0.02, 0.02, 2, 0.02]), X)
    assert (c.first_difference.layer, c.culprit) == ("lifs.0", "lifs.2")


def test_no_layer_is_blamed_among_unrelated_models_or_behind_one_that_sends_its_membranes():
    c = snn_tsa.compare(of_snntorch(0), of_snntorch(1), X)
    assert c.decision_agreement < 0.6 and c.culprit is None

    def step(m, frame):
        m.lifs[1](m.fcs[1](m.lifs[0](m.fcs[0](frame))))
        return m.fcs[3](m.lifs[1].mem)

    a = looped(step, fcs=weights(0), lifs=nn.ModuleList([leaky(), leaky()]))
    c = snn_tsa.compare(a, with_noise(a, [0, 0.6, 0, 0]), X)
    assert c.decision_agreement < 1 and (c.first_difference.layer, c.culprit) == ("lifs.1", None)


def test_the_figures_equal_those_of_plain_pytorch():
    a = by_hand()
    b = with_noise(a, [0.3, 0, 0, 0])
    c = snn_tsa.compare(a, b, X, LABELS, batch_size=25)
    before, after = (model(X).argmax(1) for model in (a, b))
    first, second = (lif(model.fcs[0](X)) for model in (a, b))
    name = c.layers.index[0]
    assert c.decision_agreement == pytest.approx((before == after).float().mean().item())
    assert c.accuracy == pytest.approx([(found == LABELS).float().mean().item() for found in (before, after)])
    assert c.spike_f1[name] == pytest.approx(2 * (first * second).sum().item() / (first + second).sum().item())
    step, sample, neuron = (first != second).nonzero()[0].tolist()
    assert c.first_difference == (step, name, sample, neuron)
    np.testing.assert_array_equal(c.explanations[1].target, before)
    np.testing.assert_allclose(c.explanations[0].values, snn_tsa.explain(a, X, labels=LABELS).values, atol=1e-4)
    assert f"model b: accuracy {c.accuracy[1]:.1%}" in repr(c)
    assert f"Sample {(before != after).nonzero()[0].item()}\nmodel a: predicted" in c.plot().get_suptitle()


def test_a_model_equals_its_nir_round_trip_also_if_it_takes_the_batch_first(tmp_path):
    pytest.importorskip("nir")
    inner = of_snntorch(reset_mechanism="zero", reset_delay=False)
    model, x = Written(lambda m, x: m.inner(x.transpose(0, 1)).sum(0), inner=inner), X.transpose(0, 1)
    snn_tsa.trace(inner, X).save(tmp_path / "net.nir", dt=1e-4)
    network = snn_tsa.load(tmp_path / "net.nir")
    for pair in ((model, network), (network, model)):
        c = snn_tsa.compare(*pair, x)
        assert c.decision_agreement == 1 and list(c.spike_f1.values()) == [1] * 4 and c.culprit is None
        assert "no spike differs" in repr(c) and "in_b" in repr(c)


def test_spikes_of_another_size_are_the_same_spikes():
    a, b = of_snntorch(), of_snntorch()
    b.lifs[0] = leaky(graded_spikes_factor=4.0)
    b.fcs[1].weight.data /= 4
    networks = [snn_tsa.trace(model, X) for model in (a, b)]
    c = snn_tsa.compare(*networks, X)
    assert c.spike_f1["lifs.0"] == 1 and c.layers.loc["lifs.0", "kept_if_swapped"] == c.decision_agreement


def test_a_regression_is_compared_over_all_steps():
    x = np.zeros((10, 1, 1))
    x[0] = 1
    c = snn_tsa.compare(integrator([[1]], 0.5), integrator([[3]], 0.5), x, [0.25])
    np.testing.assert_allclose(c.output_change.ravel(), 2 * 0.5 ** np.arange(10))
    assert c.decision_agreement is c.accuracy is None
    assert "over the last 10 steps, the output moves by 0.4 on average and 2 at most" in repr(c)
    assert "model a: mean absolute error 0.248" in repr(c)


@pytest.mark.parametrize("traced", [False, True])
def test_an_ann_is_held_against_the_rates_of_its_converted_network(traced):
    first, second, third = weights(0)[0], nn.Linear(24, 24), nn.Linear(24, 4)
    ann = Written(
        lambda m, x: m.fcs[2](m.fcs[1](m.fcs[0](x).relu()).relu_()), fcs=nn.ModuleList([first, second, third])
    )
    x = torch.rand(30, 6) / 4
    neurons = [snn.Leaky(1.0, init_hidden=True) for _ in range(2)]
    model = nn.Sequential(first, neurons[0], second, neurons[1], third)
    options = {"steps": 100, "readout": "mean"}
    c = snn_tsa.compare(ann, snn_tsa.trace(model, x, **options) if traced else model, x, ann(x).argmax(1), **options)
    assert c.spike_f1 is c.first_difference is c.culprit is c.recordings[0] is None
    assert c.accuracy == (1, c.decision_agreement) and c.decision_agreement > 0.9
    assert list(c.layers.index) == ["1", "3"] and (c.layers["correlation"] > 0.99).all()
    assert c.layers.loc["1", "rate_a"] == pytest.approx(first(x).relu().mean().item())
    assert "the ANN: accuracy 100.0%" in repr(c) and len(c.plot().axes) == 2

    saturated = snn_tsa.compare(ann, model, 100 * x, steps=20)
    assert saturated.layers.loc["1", "correlation"] < 0.9
    with pytest.raises(snn_tsa.UnsupportedModelError, match="spik"):
        snn_tsa.compare(model, ann, x, **options)


def test_an_ann_that_ends_in_a_sigmoid_decides_by_its_logit():
    torch.manual_seed(0)
    first, last, x = nn.Linear(6, 8), nn.Linear(8, 1), torch.rand(30, 6)
    last.bias.data -= last(first(x).relu()).median().item() + 1e-4
    ann = nn.Sequential(first, nn.ReLU(), last, nn.Sigmoid(), nn.Flatten(0))
    model = nn.Sequential(first, snn.Leaky(1.0, init_hidden=True), last)
    c = snn_tsa.compare(ann, model, x, (ann(x) > 0.5).long(), steps=50, readout="mean", task="classes")
    assert c.accuracy[0] == 1


def test_models_of_other_shapes_are_compared_by_their_decisions():
    c = snn_tsa.compare(of_snntorch(), integrator(np.eye(4, 6)[::-1]), X)
    assert c.spike_f1 is None and c.layers.empty and "layers without a match are left out" in repr(c)
    assert "a is read by 'count' and b by 'membrane'" in repr(c) and c.plot().axes


def test_what_cannot_be_compared_is_refused():
    network = integrator(np.eye(4, 6))
    with pytest.raises(snn_tsa.InputError, match=r"40, 4\), but those of b .*40, 3\)"):
        snn_tsa.compare(network, integrator(np.eye(3, 6)), X)
    with pytest.raises(snn_tsa.InputError, match=r"'regression'.*pass task="):
        snn_tsa.compare(network, replace(network, task="regression"), X)
    with pytest.raises(snn_tsa.InputError, match="different inputs"):
        snn_tsa.compare(snn_tsa.record(network, X), snn_tsa.record(network, 1 - X))
    with pytest.raises(snn_tsa.InputError, match="holds its own input"):
        snn_tsa.compare(network, snn_tsa.record(network, 1 - X), X)
    with pytest.raises(snn_tsa.InputError, match="x must be"):
        snn_tsa.compare(by_hand(), by_hand(), 3.0)
    with pytest.raises(snn_tsa.InputError, match="x is missing"):
        snn_tsa.compare(network, network)


@pytest.mark.parametrize("name", ["static, own loop", "rate code in forward"])
def test_a_network_gets_the_steps_and_the_drawn_spikes_of_its_module(name):
    model, x, options = made(name)
    c = snn_tsa.compare(model, snn_tsa.record(model, x, **options).network, x, **options)
    np.testing.assert_array_equal(*(recording.inputs for recording in c.recordings))
    assert c.decision_agreement == 1 and set(c.spike_f1.values()) == {1}
