"""Lookahead and counterfactuals, which both try changes out."""

import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from tests.zoo import QUIET, STEPS, dense, leaky, made


def undecided():
    """A network in which no class wins by its bias."""
    torch.manual_seed(0)
    model = dense()
    model.fc1.weight.data *= 3
    rates = snn_tsa.record(model, torch.rand(STEPS, 100, 6) < 0.4).spikes["lif1"].mean((0, 1))
    model.fc2.bias.data = 0.1 - model.fc2.weight.data @ torch.from_numpy(rates)
    return model


def survives(network, x, values, count):
    """The share of decisions that outlast flipping each sample's `count` top cells."""
    rows = values.swapaxes(0, 1).reshape(x.shape[1], -1)
    top = rows >= np.sort(rows, 1)[:, [-count]]
    flipped = np.abs(x - top.reshape(x.shape[1], STEPS, -1).swapaxes(0, 1))
    before, after = (snn_tsa.record(network, inputs).membranes["lif2"][-1].argmax(1) for inputs in (x, flipped))
    return (before == after).mean()


def test_lookahead_starts_from_the_gradient_and_improves_on_it():
    x = (np.random.default_rng(0).random((STEPS, 200, 6)) < 0.4).astype(np.float32)
    network = snn_tsa.trace(undecided(), x, readout="membrane")
    gradient = snn_tsa.explain(network, x, method="gradient").values
    first, last = (snn_tsa.explain(network, x, method="lookahead", passes=passes).values for passes in (1, 8))
    np.testing.assert_allclose(first, gradient / np.abs(gradient).sum((0, 2), keepdims=True), atol=1e-6)
    assert survives(network, x, last, 2) < survives(network, x, gradient, 2)


@QUIET
def test_lookahead_by_removal_gives_silences_nothing():
    model, x, _ = made("convolution modules")
    values = snn_tsa.explain(model, x, method="lookahead").values
    assert values[x != 0].any() and not values[x == 0].any()


def test_the_fewest_flips_are_found_where_they_are_known():
    """Two counters, at 5 and 2 spikes. A tie goes to class 0, so class 1 needs four changes."""
    model = nn.Sequential(leaky(1.0, reset_mechanism="none"))
    x = (np.arange(6)[:, None, None] < [[5, 2]]).astype(np.float32)
    c = snn_tsa.counterfactual(model, x, classes=["left", "$right$"])
    assert (c.found, c.flips, c.prediction, c.new_prediction) == ([True], [4], [0], [1])
    assert "4 changes, left becomes $right$" in repr(c)
    assert "4 changes, left becomes $right$" in c.plot().axes[0].get_title()
    assert (snn_tsa.counterfactual(model, x, perturb="remove").inputs <= x).all()
    with pytest.warns(snn_tsa.SnnTsaWarning, match="max_flips"):
        short = snn_tsa.counterfactual(model, x, max_flips=3)
    assert not short.found.any() and (short.inputs == x).all()


@pytest.mark.parametrize("traceable", [True, False])
def test_snntorch_confirms_each_counterfactual(traceable):
    def build():
        torch.manual_seed(1)
        return dense(between=lambda m, s: 3 * (m.fc2(s) if traceable else m.fc2(s).tanh()))

    x = (torch.rand(STEPS, 4, 6, generator=torch.Generator().manual_seed(0)) < 0.5).float()
    c = snn_tsa.counterfactual(build(), x, max_flips=12)
    before, after = (build()(torch.as_tensor(inputs)).sum(0).argmax(1).numpy() for inputs in (x, c.inputs))
    assert c.found.any()
    np.testing.assert_array_equal(c.found, before != after)
    np.testing.assert_array_equal(c.flips, (c.inputs != x.numpy()).sum((0, 2)))


def test_against_names_the_class_to_reach():
    model, x = undecided(), made("loop inside")[1]
    c = snn_tsa.counterfactual(model, x, against=2, readout="mean")
    reached = snn_tsa.explain(model, c.inputs, readout="mean").prediction
    assert c.found.any() and (reached[c.found] == 2).all() and not c.found[c.prediction == 2].any()


def test_a_static_input_stays_static():
    model, x, options = made("static, our loop")
    c = snn_tsa.counterfactual(model, x, readout="mean", **options)
    assert c.found.any() and (c.inputs == c.inputs[0]).all()
    np.testing.assert_array_equal(c.flips, (c.inputs[0] != x.numpy()).sum(1))


def test_a_counterfactual_gives_a_real_lead_and_no_tie():
    model, x = nn.Sequential(leaky(beta=0.0, reset_mechanism="none")), np.zeros((3, 1, 2))
    x[0, 0, 1] = 1  # Removing this spike would let class 0 win by a tie.
    c = snn_tsa.counterfactual(model, x, readout="count")
    assert (c.flips, c.new_prediction, c.new_margin) == ([2], [0], [-1])
