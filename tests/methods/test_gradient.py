import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa.interop import BatchFirst
from tests.zoo import CASES, Case, Tutorial, dense, leaky, made, random_model, spied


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


def with_snntorchs_surrogate(model, x, target, **options):
    """The same map from our pass back, with the arctangent as wide as snnTorch's and no loop bounded."""
    module = BatchFirst(model, x, **options)
    first = options.get("time_axis", 0) == 0
    x = x.clone().requires_grad_()
    scores = module(x.transpose(0, 1) if first else x)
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
    found = with_snntorchs_surrogate(model, x, 2, readout=readout)
    expected = by_autograd(model, x, stepwise, "3", 2, readout)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())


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
    found = with_snntorchs_surrogate(model, x, 1, **options)
    output = snn_tsa.trace(model, x, **options).output
    readout = "returned" if CASES[name].returns_scores else "count"
    assert_close(found, by_autograd(model, x, CASES[name].run, output, 1, readout))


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


@pytest.mark.parametrize(
    "build",
    [
        lambda: dense(between=lambda m, s: m.norm(m.fc2(s)), norm=nn.LayerNorm(3)),
        lambda: dense(between=lambda m, s: 3 * m.fc2(s).softmax(1) * m.fc2(s).tanh()),
        lambda: dense(
            between=lambda m, s: m.fc2(m.norm(s + m.lif1.mem)) / (1 + s.var(1, keepdim=True)), norm=nn.GroupNorm(2, 8)
        ),
    ],
)
def test_the_pass_over_a_models_own_operations_equals_autograd(build):
    torch.manual_seed(0)
    model, x = build(), (torch.rand(12, 4, 6) < 0.5).float()
    found = with_snntorchs_surrogate(model, x, 1)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert_close(found, by_autograd(model, x, lambda m, x: m(x), "lif2", 1, "count"))


def test_the_gradient_method_widens_the_arctangent_to_the_threshold_or_half_the_typical_membrane():
    class Wide(torch.autograd.Function):
        @staticmethod
        def forward(ctx, shift):
            ctx.width = ((shift + 0.5).square().mean(1, keepdim=True).sqrt() / 2).clamp_min(0.5)
            ctx.shift = shift
            return (shift > 0).float()

        @staticmethod
        def backward(ctx, g):
            return g / ctx.width / (1 + (torch.pi * ctx.shift / ctx.width) ** 2)

    model, x = Case(lambda: Tutorial(spike_grad=Wide.apply), values="counts").make()
    e = snn_tsa.explain(model, x, method="gradient", target=1, against=0)
    assert_close(e.values, by_autograd(model, x, lambda m, x: m(x), "lif2", 1, "count"))
