"""Strong recurrent loops and tiny thresholds make slopes explode, unless the pass back is tamed."""

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from tests.runs.test_module_runs import assert_adds_up, assert_close, by_operations
from tests.zoo import dense, leaky, made


def looped(steps, strength=5):
    torch.manual_seed(0)
    loop = snn.RLeaky(beta=0.8, linear_features=32, init_hidden=True)
    loop.recurrent.weight.data *= strength
    output = snn.Leaky(beta=0.9, reset_mechanism="none", init_hidden=True)
    model, x = nn.Sequential(nn.Linear(5, 32), loop, nn.Linear(32, 2), output), (torch.rand(steps, 4, 5) < 0.5).float()
    model[0].weight.data *= 4
    return model, x


def largest_claim(e):
    return (np.abs(e.values).max((0, 2)) / np.abs(e.scores).max(1)).max()


@pytest.mark.parametrize("method", ["gradient", "integrated-gradients", "path-s", "path-ns"])
def test_a_strong_loop_gives_a_map_of_the_outputs_size(method):
    model, x = looped(3000, strength=10)
    e = snn_tsa.explain(snn_tsa.trace(model, x[:5]), x, method=method)
    assert 0 < largest_claim(e) < 5
    if method == "path-s":
        assert_adds_up(e)
        assert e.residual.all()


@pytest.mark.parametrize("method", ["path-s", "gradient"])
def test_both_kinds_of_run_tame_a_loop_alike(method):
    model, x = looped(120, strength=10)
    ours, theirs = by_operations(model, x, method), snn_tsa.explain(model, x, method=method)
    assert_close(ours.values, theirs.values, 1e-4)
    if method == "path-s":
        assert theirs.residual.any()
        assert_close([ours.bias_share, ours.residual], [theirs.bias_share, theirs.residual], 1e-4)


def test_paths_through_a_weak_loop_leave_no_residual():
    assert not snn_tsa.explain(*looped(200, strength=1), method="path-s").residual.any()


def test_a_loop_that_is_the_only_route_is_followed():
    loop = snn.RLeaky(beta=0.0, all_to_all=False, V=1.5, reset_mechanism="none", init_hidden=True)
    x = np.zeros((20, 1, 1))
    x[0] = 1.5  # The neuron keeps itself firing from then on.
    assert snn_tsa.explain(nn.Sequential(loop), x, method="gradient").values[0] > 0


def test_tiny_thresholds_are_tamed_with_an_honest_remainder():
    torch.manual_seed(0)
    model = dense(*[lambda: leaky(0.3, threshold=1e-3)] * 2, fc1=nn.Linear(6, 300), fc2=nn.Linear(300, 3))
    x = torch.randn(40, 5, 6)
    for e in (snn_tsa.explain(model, x, method="path-s"), by_operations(model, x, "path-s")):
        assert_adds_up(e)
        assert largest_claim(e) < 5 and e.residual.any()
    first, second = (
        snn_tsa.explain(model, x * k, target=0).values.ravel() for k in (1, 1 + 1e-3 * torch.randn_like(x))
    )
    assert np.corrcoef(first, second)[0, 1] > 0.95


@pytest.mark.parametrize("scale", [2.0**-10, 2.0**7])
def test_the_gradient_does_not_depend_on_a_layers_scale(scale):
    model, x, _ = made("event counts")
    expected = snn_tsa.explain(model, x, method="gradient").values
    for values in (model.fc1.weight, model.fc1.bias, model.lif1.threshold):
        values.data *= scale
    assert_close(snn_tsa.explain(model, x, method="gradient").values, expected)


@pytest.mark.parametrize("method", ["auto", "path-s", "path-ns"])
def test_a_contrast_depends_on_a_rival_that_never_fired(method):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), leaky(threshold=1.0))
    model[0].weight.data[:] = torch.diag(torch.tensor([2, 0.1, 0.1]))
    first, second = (snn_tsa.explain(model, np.ones((5, 1, 3)), method=method, against=rival) for rival in (1, 2))
    assert first.scores[0, 1:].tolist() == [0, 0]
    assert np.sign(first.values.sum(0)).tolist() == [[1, -1, 0]] and np.sign(second.values.sum(0)).tolist() == [
        [1, 0, -1]
    ]
    if method == "path-s":
        assert_adds_up(first)


@pytest.mark.parametrize("run", [snn_tsa.explain, by_operations])
def test_the_bound_on_a_loop_does_not_depend_on_later_steps(run):
    model, x = looped(12)
    assert_close(
        run(model, x, method="gradient", at=[5, 11, 11, 11]).values[:6, 0],
        run(model, x[:6], method="gradient").values[:, 0],
    )


def test_a_losing_target_that_never_fired_has_a_map_of_its_own():
    model = nn.Sequential(nn.Linear(3, 3, bias=False), leaky(threshold=1.0))
    model[0].weight.data[:] = torch.diag(torch.tensor([2, 0.1, -0.1]))
    e = snn_tsa.explain(model, np.ones((5, 1, 3)), method="path-s", target="all")
    assert np.sign(e.values.sum(1))[1:, 0].tolist() == [[-1, 1, 0], [-1, 0, -1]]


def test_a_few_neurons_far_below_zero_do_not_flatten_the_gradient_of_a_deep_network():
    def chain(bias):
        torch.manual_seed(0)
        layers = [layer for _ in range(8) for layer in (nn.Linear(16, 16), leaky(threshold=0.5))]
        for weights in layers[::2]:
            weights.weight.data *= 3
            weights.weight.data[0], weights.bias.data[0] = 0, bias
        return nn.Sequential(*layers, nn.Linear(16, 3))

    x = torch.rand(10, 4, 16, generator=torch.Generator().manual_seed(0))
    usual, inhibited = (abs(snn_tsa.explain(chain(bias), x, method="gradient").values).max() for bias in (-1, -1e4))
    assert inhibited > usual * 1e-6  # By the root mean square alone, each layer would take a factor of thousands.


@pytest.mark.parametrize(("shape", "method"), [((4, 4), "gradient"), ((2, 8, 8), "path-s")])
def test_the_default_does_not_depend_on_how_the_same_input_is_shaped(shape, method):
    torch.manual_seed(0)
    x = (torch.rand(8, 3, *shape) < 0.5).float()
    model = nn.Sequential(nn.Flatten(), nn.Linear(x[0, 0].numel(), 8), leaky(), nn.Linear(8, 3))
    frames, rows = (snn_tsa.explain(model, each, time_axis=0) for each in (x, x.flatten(2)))
    assert frames.method == rows.method == method
    np.testing.assert_array_equal(frames.values.reshape(rows.values.shape), rows.values)
