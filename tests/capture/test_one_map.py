"""One network gives one map, however its code is written and whichever way it is run."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from tests.capture.plain import BATCH, CHANNELS, CLASSES, HIDDEN, STEPS, assert_close, linear, spikes
from tests.foreign import Step
from tests.runs.test_module_runs import by_operations
from tests.zoo import QUIET

BETA, THRESHOLD = 0.75, 0.8
METHODS = ("auto", "path-s", "path-ns")

SPIKES = [
    lambda u: (u > THRESHOLD).float(),
    lambda u: Step.apply(u - THRESHOLD),
    lambda u: torch.where(u >= THRESHOLD, 1.0, 0.0),
    lambda u: (torch.sign(u - THRESHOLD) + 1) / 2,
    lambda u: torch.sign(u - THRESHOLD).clamp(min=0),
    lambda u: torch.heaviside((u - THRESHOLD) / THRESHOLD, torch.zeros(())),
    lambda u: 1 - (u < THRESHOLD).float(),
    lambda u: (u > THRESHOLD).float() + (u - u.detach()),
    lambda u: ((u > THRESHOLD).float() - u.sigmoid()).detach() + u.sigmoid(),
]
RESETS = {
    "subtract": [
        lambda u, s: u - THRESHOLD * s,
        lambda u, s: -s * THRESHOLD + u,
        lambda u, s: u - THRESHOLD * (u > THRESHOLD),
        lambda u, s: torch.sub(u, s, alpha=THRESHOLD),
        lambda u, s: torch.addcmul(u, s, torch.tensor(-THRESHOLD)),
        lambda u, s: torch.where(s > 0.5, u - THRESHOLD, u),
    ],
    "zero": [
        lambda u, s: u * (1 - s),
        lambda u, s: u - u * s,
        lambda u, s: torch.where(s > 0.5, 0, u),
        lambda u, s: u.masked_fill(u > THRESHOLD, 0),
    ],
}
IDLE_ON_SPIKES = [
    lambda s: s,
    lambda s: (s > 0).float(),
    lambda s: s.clamp(0, 1),
    lambda s: s.relu(),
    lambda s: s.abs(),
    lambda s: s.bool().float(),
    lambda s: (s != 0) * 1.0,
    lambda s: s * (s > 0),
    lambda s: (2 * s - 1).relu(),
    lambda s: s.clone() + 0,
]


class ByHand(nn.Module):
    def __init__(self, fire, reset):
        super().__init__()
        self.fire, self.after_firing, self.u = fire, reset, 0

    def forward(self, current):
        u = BETA * self.u + current
        fired = self.fire(u)
        self.u = self.after_firing(u, fired)
        return fired


def of_snntorch(kind):
    """The instant reset gives a threshold back to a membrane that is still above it, which these never are."""
    return snn.Leaky(BETA, THRESHOLD, init_hidden=True, reset_mechanism=kind, reset_delay=False)


def of_spikingjelly(kind):
    neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
    return neuron.LIFNode(1 / (1 - BETA), False, THRESHOLD, None if kind == "subtract" else 0.0)


def of_sinabs(kind):
    layers, activation = pytest.importorskip("sinabs.layers"), pytest.importorskip("sinabs.activation")
    reset = activation.MembraneSubtract() if kind == "subtract" else activation.MembraneReset()
    neuron = layers.LIF(
        -1 / np.log(BETA),
        spike_threshold=torch.tensor(THRESHOLD),
        spike_fn=activation.SingleSpike,
        reset_fn=reset,
        norm_input=False,
    )
    return nn.Sequential(nn.Unflatten(1, (1, -1)), neuron, nn.Flatten())


class Network(nn.Module):
    """Two layers, with a choice for each thing that can be written in several ways."""

    def __init__(self, seed, neurons, choose=lambda options: options[0]):
        super().__init__()
        torch.manual_seed(seed)
        self.fc1, self.fc2, self.lif1, self.lif2 = (
            linear(CHANNELS, HIDDEN),
            linear(HIDDEN, CLASSES),
            neurons(),
            neurons(),
        )
        for fc in (self.fc1, self.fc2):  # No current is above the threshold, so no membrane is above two.
            fc.weight.data = (
                fc.weight.data.add(0.3) / fc.weight.data.add(0.3).relu().sum(1, keepdim=True).clamp(min=0.1) * 0.7
            )
            fc.bias.data = fc.bias.data.abs() / 5
        self.first, self.between = choose(IDLE_ON_SPIKES), choose(IDLE_ON_SPIKES)
        self.loop = choose(["inside", "outside", "layer by layer"])
        self.time_axis = 0 if self.loop == "outside" else choose([0, 1, 2])
        self.ending = choose([torch.stack, list, sum, lambda steps: torch.stack(steps, 2).sum(2)])

    def step(self, frame):
        return self.lif2(self.fc2(self.between(self.lif1(self.fc1(self.first(frame))))))

    def forward(self, x):
        if self.loop == "outside":
            return self.step(x)
        x = x.movedim(self.time_axis, 0)
        if self.loop == "inside":
            return self.ending([self.step(frame) for frame in x])
        hidden = self.between(torch.stack([self.lif1(current) for current in self.fc1(self.first(x))]))
        return self.ending([self.lif2(current) for current in self.fc2(hidden)])


@QUIET
@pytest.mark.parametrize("seed", range(60))
def test_one_network_gives_one_map(seed):
    rng, x = random.Random(seed), spikes(2 * STEPS, BATCH, CHANNELS, seed=seed)
    kind = rng.choice(list(RESETS))
    by_hand = lambda kind: ByHand(rng.choice(SPIKES), rng.choice(RESETS[kind]))  # noqa: E731
    makers = [by_hand, by_hand, by_hand, of_snntorch, of_spikingjelly, of_sinabs]
    usual, other = Network(seed, lambda: of_snntorch(kind)), Network(seed, lambda: rng.choice(makers)(kind), rng.choice)
    network, idle = snn_tsa.trace(usual, x), (other.first, other.between)
    other.first = other.between = IDLE_ON_SPIKES[-1]  # The others are not linear for input that is no spikes.
    traced = snn_tsa.trace(other, x.movedim(0, other.time_axis)) if seed < 20 else network
    other.first, other.between = idle
    for method in METHODS:
        expected = snn_tsa.explain(network, x, method=method)
        assert expected.values.any()
        with rng.choice([nullcontext, torch.no_grad, torch.inference_mode])():
            options = {"method": method, "batch_size": rng.choice([None, 1, 2])}
            found = snn_tsa.explain(other, x.movedim(0, other.time_axis), **options)
        for e in (
            found,
            snn_tsa.explain(traced, x, method=method, time_axis=0),
            by_operations(usual, x, method),
            snn_tsa.explain(usual, x, method=method),
        ):
            assert_close(e.scores, expected.scores)
            assert_close(e.values, expected.values)


@pytest.mark.parametrize("method", METHODS)
def test_a_forward_in_inference_mode_gives_the_same_map(method):
    usual, other = (Network(0, lambda: ByHand(SPIKES[0], RESETS["zero"][0])) for _ in "ab")
    usual.fc2, other.fc2 = (nn.Sequential(model.fc2, nn.Softplus(9), nn.LayerNorm(CLASSES)) for model in (usual, other))
    inferring = torch.inference_mode()(lambda x: other(x))
    assert_close(*(snn_tsa.explain(model, spikes(), method=method).values for model in (inferring, usual)))


@pytest.mark.parametrize("clip", [lambda x: x.clamp(0, 1), lambda x: (x > 0).float()])
@pytest.mark.parametrize("method", METHODS)
def test_a_cell_with_two_events_behind_a_clamp_gets_the_credit_of_its_one_spike(clip, method):
    usual, clipping = (Network(0, lambda: of_snntorch("zero")) for _ in "ab")
    clipping.first, counts = clip, spikes() + spikes(seed=1)
    e = snn_tsa.explain(clipping, counts, method=method)
    assert_close(e.values, snn_tsa.explain(usual, counts.clamp(0, 1), method=method).values)
    assert list(snn_tsa.record(clipping, counts).spikes) == ["lif1", "lif2"]
