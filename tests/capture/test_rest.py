"""A run starts from rest, and nothing but state is set aside to get there."""

import copy
import random
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from tests.capture.plain import BATCH, CHANNELS, CLASSES, HIDDEN, STEPS, assert_explains, lif, linear, spikes, written
from tests.zoo import leaky

RESETS = {
    "layers": lambda m: vars(m)["_modules"].update(fc=nn.Linear(CHANNELS, HIDDEN)),
    "buffer": lambda m: m.mix.normal_(),
    "setting": lambda m: setattr(m, "gain", 1.0),
}


def one_step(m, frame):
    m.u = 0.9 * m.u + m.fc(frame)
    fired = (m.u > m.threshold).float()
    m.u = m.u - fired
    return m.head(fired)


def mean_of(model, x):
    return torch.stack([model(frame) for frame in x]).mean(0)


@pytest.mark.parametrize("name", RESETS)
@pytest.mark.parametrize("framework", [False, True])
def test_a_reset_changes_only_state(name, framework):
    def body(m, x):
        currents = m.fc(m.gain * x @ m.mix)
        return m.head((torch.stack([m.lif(each) for each in currents]) if framework else lif(currents)).sum(0))

    model, x = written(body, gain=2.0, lif=leaky()), spikes()
    model.register_buffer("mix", torch.eye(CHANNELS))
    scores = copy.deepcopy(model)(x)
    model.__class__ = type("Restarting", (type(model),), {"reset": RESETS[name]})
    assert_explains(snn_tsa.explain(model, x), scores)


def test_state_from_a_run_without_a_batch_axis_is_cleared():
    model, x = written(one_step, u=torch.zeros(HIDDEN), threshold=1), spikes()
    scores = mean_of(copy.deepcopy(model), x)
    mean_of(model, x[:, 0])
    assert_explains(snn_tsa.explain(model, x), scores)


@pytest.mark.parametrize("batch", [BATCH, CHANNELS])
def test_what_all_samples_change_together_is_no_state(batch):
    def body(m, x):
        m.centre = 0.9 * m.centre + 0.1 * x.mean((0, 1))[None]
        m.mix = m.mix + 0.01 * x[0].T @ x[1]
        return m.head(lif(m.fc((x - m.centre) @ m.mix)).sum(0))

    model = written(body, centre=0.3 * torch.rand(1, CHANNELS), mix=torch.rand(CHANNELS, CHANNELS))
    x = spikes(STEPS, batch, CHANNELS)
    assert_explains(snn_tsa.explain(model, x), copy.deepcopy(model)(x))


@pytest.mark.parametrize("earlier", [1, BATCH, 9])
def test_a_model_that_starts_afresh_for_another_batch_size_gets_its_own_start(earlier):
    def body(m, frame):
        if len(m.u) != len(frame):
            m.u = torch.full((len(frame), HIDDEN), 0.8)
        return one_step(m, frame)

    model, x = written(body, u=torch.zeros(0), threshold=1), spikes()
    scores = mean_of(copy.deepcopy(model), x)
    mean_of(model, spikes(STEPS, earlier, CHANNELS))
    assert_explains(snn_tsa.explain(model, x), scores)


def adapting(m, frame):
    out = one_step(m, frame)
    m.threshold = 1 + 0.9 * (m.threshold - 1) + 0.3 * m.u.relu()
    return out


def counting(m, frame):
    m.step += 1
    return one_step(m, frame * (m.step < STEPS - 2))


@pytest.mark.parametrize(("body", "name"), [(adapting, "threshold"), (counting, "step")])
def test_leftover_state_whose_rest_is_not_known_is_asked_about(body, name):
    model, x = written(body, u=0.0, threshold=1, step=0), spikes()
    e = snn_tsa.explain(model, x)
    assert_explains(e, mean_of(model, x))
    with pytest.raises(InputError, match=f"'{name}' holds .* value at rest is not known"):
        snn_tsa.explain(model, x)


def test_a_counter_that_changes_nothing_is_no_obstacle():
    def body(m, frame):
        m.calls += 1
        return one_step(m, frame)

    model, x = written(body, u=0.0, threshold=1, calls=50), spikes()
    assert_explains(snn_tsa.explain(model, x), mean_of(copy.deepcopy(model), x))


def test_state_outside_the_model_is_refused():
    outside = {"u": 0}

    def body(m, frame):
        u = 0.9 * outside["u"] + m.fc(frame)
        outside["u"] = u - (fired := (u > 1).float())
        return m.head(fired)

    with pytest.raises(UnsupportedModelError, match="state outside itself"):
        snn_tsa.explain(written(body), spikes())


PACKINGS = {
    "tuple": (lambda out, u: (out, u), lambda result: result),
    "state first": (lambda out, u: (u, out), lambda result: result[::-1]),
    "dict": (lambda out, u: {"out": out, "u": u}, lambda result: result.values()),
}


ZEROS = [0.0, torch.tensor(0.0), torch.zeros(HIDDEN), torch.zeros(BATCH, HIDDEN)]


@pytest.mark.parametrize(("name", "rest"), [*product(["tuple", "dict"], ZEROS), *product(["state first"], ZEROS[2:])])
def test_any_form_of_zeros_is_a_state_at_rest(name, rest):
    torch.manual_seed(0)
    (pack, unpack), fc, head = PACKINGS[name], linear(CHANNELS, HIDDEN), linear(HIDDEN, CLASSES)

    def step(frame, u):
        u = 0.9 * u + fc(frame)
        fired = (u > 1).float()
        return pack(head(fired), u - fired)

    x, u, total = spikes(), rest, 0
    for frame in x:
        out, u = unpack(step(frame, u))
        total = total + out
    assert_explains(snn_tsa.explain(step, x, forward_kwargs={"u": rest}), total / STEPS)


@pytest.mark.parametrize("draw", [lambda: torch.manual_seed(3), random.random, np.random.rand])
def test_numbers_that_a_model_draws_and_never_uses_are_put_back(draw, monkeypatch):
    monkeypatch.setattr("snn_tsa.capture.sandbox.active_count", lambda: 1)  # Earlier tests may have left threads.
    model, x = written(lambda m, x: (draw(), m.head(lif(m.fc(x)).sum(0)))[1]), spikes()
    before = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]
    snn_tsa.explain(model, x)
    assert (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]) == before


@pytest.mark.parametrize("static", [False, True])
def test_a_bare_call_runs_all_steps_of_a_snntorch_model_only_once(static):
    calls = []

    class Tutorial(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.lif, self.num_steps = linear(CHANNELS, CLASSES), leaky(), 100
            self.fc.register_forward_hook(lambda *_: calls.append(1))

        def forward(self, x):
            self.lif.reset_mem()
            return torch.stack([self.lif(self.fc(x if static else x[t])) for t in range(self.num_steps)])

    snn_tsa.explain(Tutorial(), spikes(BATCH, CHANNELS) if static else spikes(100, BATCH, CHANNELS))
    assert 100 <= len(calls) < 150


def test_a_model_of_one_step_without_state_runs_twice():
    calls = []
    model = written(lambda m, x: calls.append(len(x)) or m.head((m.fc(x) > 0.5).float()))
    x = spikes(BATCH, CHANNELS)
    e = snn_tsa.explain(model, x)
    assert calls == [2, BATCH]
    assert_explains(e, model(x))


@pytest.mark.parametrize("fixed", [False, True])
def test_a_long_input_is_tried_on_its_first_steps_if_the_model_takes_those(fixed):
    lengths = []

    def body(m, x):
        lengths.append(len(x))
        currents = m.fc(x.flatten(0, 1).unflatten(1, (-1, CHANNELS)).mean(1))
        return m.head(lif(currents.view(8 if fixed else len(x), -1, HIDDEN)).sum(0))

    model, x = written(body), spikes(8, 3, 2000 * CHANNELS)
    e = snn_tsa.explain(model, x)
    assert e.time_axis == 0 and lengths == ([4, 8, 8] if fixed else [4, 8])
    assert_explains(e, model(x))
