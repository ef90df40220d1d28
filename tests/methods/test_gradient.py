import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from tests.zoo import CASES, Tutorial, dense, headed, leaky, made, random_model, spied, with_layers


def by_autograd(model, x, run, output, target, readout):
    """The `gradient` map of the lead of `target` over class 0, through snnTorch itself."""
    x = x.clone().requires_grad_()
    spikes, membranes, returned = spied(model, lambda: run(model, x))
    scores = {
        "count": lambda: spikes[output].sum(0),
        "membrane": lambda: membranes[output][-1],
        "max": lambda: membranes[output].max(0).values,
        "returned": lambda: returned,
    }[readout]()
    (scores[:, target] - scores[:, 0]).sum().backward()
    return (x.grad * torch.where(x == 0, -1, x)).detach().numpy()


def stepwise(model, x):
    return [model(frame) for frame in x]


def assert_close(values, expected):
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(values, expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(30))
def test_gradient_equals_autograd_on_random_networks(seed):
    model, x = random_model(seed, steps=12)
    readout = ("count", "membrane", "max")[seed % 3]
    e = snn_tsa.explain(model, x, method="gradient", readout=readout, target=2, against=0)
    expected = by_autograd(model, x, stepwise, "3", 2, readout)
    np.testing.assert_allclose(e.values, expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    "name",
    [
        "convolution modules", "max pooling of spikes", "max pooling of a skip", "conv1d", "upsampling", "einsum",
        "nested blocks with batch norm", "slicing, padding, joining", "feedback through two layers", "graded spikes",
        "quantized state", "RLeaky convolution", "head after a sum", "head on the last membrane", "time last",
    ],
)  # fmt: skip
def test_gradient_equals_autograd_through_every_kind_of_connection(name):
    model, x, options = made(name)
    e = snn_tsa.explain(model, x, method="gradient", target=1, against=0, **options)
    output = snn_tsa.trace(model, x, **options).output
    readout = "returned" if CASES[name].returns_scores else "count"
    assert_close(e.like_input(), by_autograd(model, x, CASES[name].run, output, 1, readout))


def test_integrated_gradients_add_up_where_the_network_is_linear():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 3, bias=False), leaky(reset_mechanism="none"))
    e = snn_tsa.explain(model, torch.rand(9, 4, 6), method="integrated-gradients", target=1, against=0, passes=3)
    np.testing.assert_allclose(e.values.sum((0, 2)), e.scores[:, 1] - e.scores[:, 0], rtol=1e-4)


def test_integrated_gradients_average_the_gradient_from_silence_to_the_input():
    model, x, _ = made("analog")
    options = {"target": 1, "against": 0}
    along = [snn_tsa.explain(model, a * x, method="gradient", **options).values / a for a in (0.25, 0.75)]
    e = snn_tsa.explain(model, x, method="integrated-gradients", passes=2, **options)
    assert_close(e.values, np.mean(along, 0))


def parallel():
    return with_layers(
        lambda m, x: torch.stack([m.lif2(m.fc2(s)) for s in m.lif1(x)]), lif1=snn.LeakyParallel(6, 8, beta=0.8)
    )


@pytest.mark.parametrize(
    ("build", "run", "output", "readout"),
    [
        (lambda: dense(between=lambda m, s: m.norm(m.fc2(s)), norm=nn.LayerNorm(3)), None, "lif2", "count"),
        (lambda: headed(lambda m, s: m.head(s.mean(0).tanh())), None, "", "returned"),
        (lambda: Tutorial(spike_grad=torch.sigmoid), None, "lif2", "count"),
        (parallel, None, "lif2", "count"),
        (lambda: nn.Sequential(nn.Linear(6, 3), nn.Tanh(), leaky(threshold=200)), stepwise, "2", "membrane"),
    ],
)
def test_a_model_that_cannot_be_traced_falls_back_on_autograd(build, run, output, readout):
    torch.manual_seed(0)
    model, x = build(), (torch.rand(12, 4, 6) < 0.5).float()
    with pytest.warns(snn_tsa.SnnTsaWarning, match="autograd"):
        e = snn_tsa.explain(model, x, method="gradient", target=1, against=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert snn_tsa.explain(model, x, method="integrated-gradients", passes=2).values.any()
    assert_close(e.values, by_autograd(model, x, run or (lambda m, x: m(x)), output, 1, readout))
