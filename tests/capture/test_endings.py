"""Which of the things that a model returns is its decision."""

import numpy as np
import pytest
import torch
from snntorch import spikegen
from torch import nn

import snn_tsa
from tests.zoo import QUIET, STEPS, Written, headed, leaky, made, on_frames


@pytest.fixture
def x():
    return made("analog")[1] * 3


def built(after, traceable=True):
    torch.manual_seed(0)
    model = headed(after)
    model.second = nn.Linear(3, 2)
    if not traceable:
        model.fc1 = nn.Sequential(model.fc1, nn.Softsign())
    return model


RETURNS = {
    "a total beside the spikes": (lambda m, s: (s, s.sum((0, 2))), lambda out: out[0].sum(0)),
    "a total before the scores": (lambda m, s: (s.sum((0, 2))[:, None], m.head(s.sum(0))), lambda out: out[1]),
    "a label beside the scores": (lambda m, s: ((y := m.head(s.sum(0))).argmax(1), y), lambda out: out[1]),
    "a largest count beside the spikes": (lambda m, s: (s, s.sum(0).max(1)[0]), lambda out: out[0].sum(0)),
    "a hidden state beside the spikes": (lambda m, s: (s, m.lif1.mem * 2), lambda out: out[0].sum(0)),
}


@pytest.mark.parametrize("traceable", [True, False])
@pytest.mark.parametrize("name", RETURNS)
@QUIET
def test_statistics_are_not_taken_for_the_decision(name, traceable, x):
    after, scores = RETURNS[name]
    e = snn_tsa.explain(built(after, traceable), x, method="gradient")
    np.testing.assert_allclose(e.scores, scores(built(after, traceable)(x)).detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("traceable", [True, False])
def test_scores_come_before_the_features_that_they_are_made_of(traceable, x):
    model = built(lambda m, s: (features := m.head(s.mean(0)), m.second(features)), traceable)
    e = snn_tsa.explain(model, x, method="gradient")
    np.testing.assert_allclose(e.scores, model(x)[1].detach(), atol=1e-5)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_heads_steps_beside_its_last_step_are_asked_about(outputs, x):
    model = built(lambda m, s: (steps := m.head(s)[..., :outputs], steps[-1]))
    with pytest.raises(snn_tsa.InputError, match="two things that could each be its decision"):
        snn_tsa.explain(model, x)


MASKED = {
    "the last spikes": lambda u, s, wait: (u > 1).float() * (1 - s),
    "a comparison": lambda u, s, wait: (u > 1).float() * (wait <= 0).float(),
    "a selection": lambda u, s, wait: torch.where(wait > 0, 0.0, (u > 1).float()),
    "booleans": lambda u, s, wait: ((u > 1) & (wait <= 0)).float(),
}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("name", MASKED)
@QUIET
def test_spikes_behind_a_refractory_mask_are_read_over_all_steps(name, in_place):
    torch.manual_seed(0)
    weight = torch.randn(6, 8)
    x = (torch.rand(20, 4, 6) < 0.4).float()

    def model(x):
        u = s = wait = torch.zeros(x.shape[1], 8)
        spikes = torch.zeros(*x.shape[:2], 8) if in_place else [None] * len(x)
        for t, frame in enumerate(x):
            u = 0.9 * u - s + frame @ weight
            spikes[t] = s = MASKED[name](u, s, wait)
            wait = (wait - 1).clamp(min=0) + 2 * s
        return spikes if in_place else torch.stack(spikes)

    np.testing.assert_allclose(snn_tsa.explain(model, x).scores, model(x).mean(0), atol=1e-6)


def test_a_readout_function_reads_the_neurons_behind_mere_pooling(x):
    def pooled(spikes, _=None):
        return spikes.sum(0).view(-1, 3, 2).sum(-1)

    model = built(lambda m, s: pooled(s))
    recording = snn_tsa.record(model, x, readout=pooled)
    np.testing.assert_array_equal(snn_tsa.explain(recording, readout=pooled).scores, model(x).detach())
    with pytest.raises(snn_tsa.InputError, match="traced with a readout function"):
        snn_tsa.explain(recording)
    with pytest.raises(snn_tsa.InputError, match="head, which has no spikes"):
        snn_tsa.explain(made("head on the sequence")[0], x, readout=lambda spikes, _: spikes.sum(0))


def test_an_untraced_batch_first_output_is_read_by_sample_when_batch_and_steps_are_equal():
    def body(m, x):
        return m.head(torch.stack([m.lif(m.fc(frame).tanh()) for frame in x.unbind(1)], 1))

    torch.manual_seed(0)
    model, x = Written(body, fc=nn.Linear(6, 8), lif=leaky(), head=nn.Linear(8, 3)), 3 * torch.rand(4, 4, 6)
    e = snn_tsa.explain(model, x, method="gradient", time_axis=1)
    np.testing.assert_allclose(e.scores, model(x).mean(1).detach(), atol=1e-5)


@QUIET
def test_spikes_drawn_from_a_rearranged_input_are_not_laid_over_it():
    x = torch.rand(5, 2, 3)
    in_order = on_frames(lambda x: spikegen.rate(x.flatten(1), STEPS))
    assert snn_tsa.explain(in_order, x, time_axis=None).like_input().shape == (5, 2, 3)
    with pytest.warns(snn_tsa.SnnTsaWarning, match="rearranges"):
        e = snn_tsa.explain(on_frames(lambda x: spikegen.rate(x.transpose(1, 2).flatten(1), STEPS)), x, time_axis=None)
    assert e.like_input().shape == (5, 6)


def test_hidden_neurons_do_not_get_the_inputs_names(x):
    model = nn.Sequential(nn.Linear(6, 6), leaky(), nn.Linear(6, 3), leaky())
    assert snn_tsa.explain(model, x, layer="1", channels=list("abcdef")).channels is None
