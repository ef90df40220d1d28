"""Models as research code writes them. Each is held against its own forward."""

import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from snntorch import spikegen
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from tests.runs.test_module_runs import assert_adds_up, assert_close
from tests.zoo import Written

STEPS, BATCH, CHANNELS, HIDDEN, CLASSES = 7, 5, 6, 9, 4


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(snn.SpikingNeuron, "instances", [])  # A DeltaLeaky there would break `utils.reset` later.
    torch.manual_seed(1)


def linear(inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    layer.weight.data.mul_(3).add_(0.75 / inputs)
    return layer


def written(body, **more):
    return Written(body, fc=linear(CHANNELS, HIDDEN), head=linear(HIDDEN, CLASSES), **more)


def spikes(*shape):
    return (torch.rand(*shape, CHANNELS) < 0.45).float()


def lif(currents, axis=0, fire=lambda u: u > 1):
    u, out = 0, []
    for current in currents.unbind(axis):
        u = 0.9 * u + current
        out.append(fire(u).float())
        u = u - out[-1]
    return torch.stack(out, axis)


def assert_scores(e, scores):
    assert e.scores.shape == scores.shape and e.values.any()
    assert_close(e.scores, scores.detach().numpy(), 1e-4)


class Stateful(nn.Module):
    def __init__(self, rest=0.0):
        super().__init__()
        self.v = self.rest = rest

    def forward(self, current):
        self.v = 0.9 * (self.v - self.rest) + self.rest + current
        fired = (self.v > self.rest + 1).float()
        self.v = self.v - fired
        return fired


@pytest.mark.parametrize("samples", [BATCH, 3, 1])
def test_state_that_an_earlier_run_left_is_cleared(samples):
    x = spikes(STEPS, BATCH)
    model = nn.Sequential(linear(CHANNELS, HIDDEN), Stateful(), linear(HIDDEN, CLASSES), Stateful())
    counts = sum(model(frame) for frame in x)
    assert_scores(snn_tsa.explain(model, x[:, :samples]), counts[:samples])

    model = written(lambda m, x: m.head(sum(m.lif(m.fc(frame)) for frame in x.unbind(1))), lif=Stateful())
    scores = model(x.transpose(0, 1))
    assert_scores(snn_tsa.explain(model, x.transpose(0, 1)[:samples]), scores[:samples])


def test_a_step_model_may_fire_before_it_takes_its_input():
    def body(m, x):
        fired = (m.mem > 1).float()
        m.syn, m.mem = 0.8 * m.syn + m.fc(x), (0.9 * m.mem + m.syn) * (1 - fired)
        return m.head(fired)

    model, x = written(body), spikes(STEPS, BATCH)
    model.syn, model.mem = torch.zeros(2, BATCH, HIDDEN)
    assert_scores(snn_tsa.explain(model, x), torch.stack([model(frame) for frame in x]).mean(0))


def test_a_resting_state_other_than_zero_is_kept_or_asked_for():
    model, x = written(lambda m, x: m.head(m.lif(m.fc(x))), lif=Stateful(-65.0)), spikes(STEPS, BATCH)
    scores = torch.stack([model(frame) for frame in x]).mean(0)
    with pytest.raises(InputError, match=r"'lif\.v'.*Reset the model"):
        snn_tsa.explain(model, x)
    model.lif.v = torch.full((BATCH, HIDDEN), -65.0)
    assert_scores(snn_tsa.explain(model, x), scores)


def test_a_train_method_that_switches_behaviour_is_followed():
    class Switching(Written):
        gain = 0.5

        def train(self, mode=True):
            self.gain = 0.5 if mode else 1.0
            return super().train(mode)

    layers = {"fc": linear(CHANNELS, HIDDEN), "head": linear(HIDDEN, CLASSES)}
    model, x = Switching(lambda m, x: m.head(lif(m.gain * m.fc(x)).mean(0)), **layers), spikes(STEPS, BATCH)
    e = snn_tsa.explain(model, x)
    assert model.gain == 0.5
    assert_scores(e, model.eval()(x))


def as_in_spytorch(m, x):
    """Each layer fires before it takes its current, and the output has one step more than the input."""
    syn = mem = torch.zeros(len(x), HIDDEN)
    flt = out = torch.zeros(len(x), CLASSES)
    outputs = [out]
    for current in m.fc(x).unbind(1):
        fired = (mem - 1 > 0).float()
        syn, mem = 0.8 * syn + current, (0.9 * mem + syn) * (1 - fired)
        flt, out = 0.8 * flt + m.head(fired), 0.9 * out + flt
        outputs.append(out)
    return torch.stack(outputs, 1)


def after(front):
    return lambda m, x: m.head(lif(m.fc(front(m, x)), 1).mean(1))


BATCH_FIRST = {
    "SpyTorch's loop": (as_in_spytorch, lambda output: output[:, -1]),
    "first steps dropped": (lambda m, x: m.head(lif(m.fc(x), 1))[:, 2:], lambda output: output.mean(1)),
    "time last, as long as the classes": (lambda m, x: m.head(lif(m.fc(x), 1))[:, -CLASSES:].mT, lambda o: o.mean(2)),
    "delays in the head": (lambda m, x: m.delays(F.pad(lif(m.fc(x), 1).mT, (2, 0))).mT, lambda o: o.mean(1)),
    "delayed input": (after(lambda m, x: F.pad(x, (0, 0, 3, 0))[:, :-3]), None),
    "padded input": (after(lambda m, x: F.pad(x, (0, 0, 3, 0))), None),
    "pooling over time": (after(lambda m, x: F.avg_pool1d(x.mT, 2).mT), None),
    "an LSTM first": (after(lambda m, x: 4 * m.lstm(x)[0]), None),
    "a softmax over the batch": (lambda m, x: m.head(lif(m.fc(x), 1).mean(1)).softmax(0), None),
}


@pytest.mark.parametrize("name", BATCH_FIRST)
def test_the_layout_and_the_decision_are_found(name):
    (body, rule), x = BATCH_FIRST[name], spikes(BATCH, STEPS)
    model = written(body, delays=nn.Conv1d(HIDDEN, CLASSES, 3), lstm=nn.LSTM(CHANNELS, CHANNELS, batch_first=True))
    e = snn_tsa.explain(model, x)
    assert e.time_axis == 1
    assert_scores(e, rule(model(x)) if rule else model(x))


@pytest.mark.parametrize("kind", ["PSN", "SlidingPSN"])
def test_neurons_that_take_all_steps_at_once(kind):
    neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
    layer = neuron.PSN(STEPS) if kind == "PSN" else neuron.SlidingPSN(2, step_mode="m")
    model, x = nn.Sequential(linear(CHANNELS, HIDDEN), layer, linear(HIDDEN, CLASSES)).eval(), spikes(STEPS, BATCH)
    assert_scores(snn_tsa.explain(model, x), model(x).mean(0))


def test_one_step_of_a_loop_is_not_one_static_sample():
    x, model = spikes(1, 3), written(lambda m, x: m.head(lif(m.fc(x)).sum(0)))
    assert_scores(snn_tsa.explain(model, x), model(x))
    model = nn.Sequential(snn.LeakyParallel(CHANNELS, CLASSES, beta=0.9, threshold=0.2))
    assert_scores(snn_tsa.explain(model, x), model(x).sum(0))


def firing_by(fire):
    torch.manual_seed(1)
    return written(lambda m, x: m.head(lif(m.fc(x), 0, fire).sum(0))), spikes(STEPS, BATCH)


@pytest.mark.parametrize(
    "fire",
    [
        lambda u: 1 - (u < 1).float(),
        lambda u: 1 - u < 0,
        lambda u: torch.sign(F.relu(u - 1)),
        lambda u: (torch.sign(u - 1) + 1) / 2,
        lambda u: (u - 1).clamp(0, 1).ceil(),
    ],
)
def test_every_way_to_write_a_spike_gives_the_same_maps(fire):
    usual, other = firing_by(lambda u: u > 1), firing_by(fire)
    for method in ("gradient", "path-s"):
        assert_close(snn_tsa.explain(*other, method=method).values, snn_tsa.explain(*usual, method=method).values, 1e-4)
    np.testing.assert_array_equal(snn_tsa.record(*other).spikes["spikes1"], snn_tsa.record(*usual).spikes["spikes1"])


def test_rounding_to_a_few_levels_makes_spikes():
    model, x = firing_by(lambda u: u.clamp(0, 4).round())
    assert_scores(e := snn_tsa.explain(model, x, method="path-s"), model(x))
    assert_adds_up(e)


def test_a_threshold_may_be_infinite():
    def body(m, x):
        v = 0
        for current in m.head(lif(m.fc(x))):
            v = 0.9 * v + current
            v = v * (1 - m.out(v))
        return v

    class Never(nn.Module):
        def forward(self, v):
            return (v - torch.inf > 0).float()

    model, x = written(body, out=Never()), spikes(STEPS, BATCH)
    assert_scores(snn_tsa.explain(model, x), model(x))


@pytest.mark.parametrize(
    ("body", "options", "words"),
    [
        (lambda m, x: m.head(lif(m.table((x.sum(2)).long())).mean(0)), {}, "only as positions"),
        (lambda m, x: m.head(lif(2 * m.fc(spikegen.latency(x[0], STEPS, normalize=True))).mean(0)), {}, "positions"),
        (lambda m, x: (m.head(r := lif(m.fc(x)).mean(0)), m.decoder(r)), {}, "two things.*scores="),
        (lambda m, x: m.head(lif(m.fc(x)))[..., :1].sigmoid().mean(0), {"task": "classes"}, "probability"),
        (lambda m, x: m.head(lif(m.fc(x))), {"scores": lambda o: o[3:].mean(0), "at": 1}, "NaN"),
    ],
)
def test_what_would_be_misread_is_refused(body, options, words):
    decoder = nn.Sequential(linear(HIDDEN, HIDDEN), nn.ReLU(), linear(HIDDEN, CHANNELS))
    model = written(body, table=nn.Embedding(CHANNELS + 1, HIDDEN), decoder=decoder)
    with pytest.raises((InputError, UnsupportedModelError), match=words):
        snn_tsa.explain(model, spikes(STEPS, BATCH), **options)


def test_scores_that_do_not_exist_yet_are_no_class():
    line = snn_tsa.timeline(
        written(lambda m, x: m.head(lif(m.fc(x)))), spikes(STEPS, BATCH), scores=lambda o: o[3:].mean(0)
    )
    assert (line.prediction[:3] == -1).all() and (line.prediction[3:] >= 0).all() and (line.settled >= 3).all()


def test_a_mask_of_zeros_and_ones_is_no_list_of_neurons():
    model, x = written(lambda m, x: m.head(m.lif(m.fc(x))), lif=Stateful()), spikes(STEPS, BATCH)
    by_mask, by_list = (snn_tsa.explain(model, x, silence={"lif": n}) for n in ([0, 0, 0, 0, 1, 1, 1, 0, 0], [4, 5, 6]))
    np.testing.assert_array_equal(by_mask.scores, by_list.scores)
