"""What is explained is what the model computes, also where the user's samples cannot tell that from something else."""

import queue
import threading
from functools import partial

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import spikegen
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from tests.capture.plain import (
    BATCH,
    CHANNELS,
    CLASSES,
    HIDDEN,
    STEPS,
    assert_close,
    assert_explains,
    lif,
    linear,
    spikes,
    written,
)
from tests.capture.test_promises import fingerprint
from tests.zoo import QUIET, leaky


def two_layers(ending, frames=lambda x: x, between=lambda s: s):
    def body(m, x):
        m.lif1.reset_mem(), m.lif2.reset_mem()
        return ending(torch.stack([m.lif2(m.head(between(m.lif1(m.fc(frame))))) for frame in frames(x)]))

    model = written(body, lif1=leaky(), lif2=leaky())
    model.fc.bias.data[:] = model.head.bias.data[:] = 0  # So that silence stays silent.
    return model


def late_starters(steps, count=12):
    """Samples of which the first nine are silent at step 0 and from step 20 on."""
    x = spikes(steps, count, CHANNELS)
    x[0, :9] = x[20:, :9] = 0
    return x


HIDDEN_BY_SILENCE = {
    "leaves out step 0": lambda: two_layers(lambda s: s[1:].sum(0)),
    "takes only the last 28 steps": lambda: two_layers(lambda s: s[-28:].sum(0)),
    "ignores late input": lambda: two_layers(
        lambda s: s.sum(0), lambda x: (f if t < 20 else 0 * f for t, f in enumerate(x))
    ),
    "feeds zeros late": lambda: two_layers(
        lambda s: s.sum(0), lambda x: (f if t < 20 else torch.zeros_like(f) for t, f in enumerate(x))
    ),
    "clips late input": lambda: two_layers(
        lambda s: s.sum(0), lambda x: (f.clamp(max=1) if t > 20 else f for t, f in enumerate(x))
    ),
}


@QUIET
@pytest.mark.parametrize("name", HIDDEN_BY_SILENCE)
def test_no_network_stands_in_for_what_the_first_samples_do_not_show(name, tmp_path):
    model, x = HIDDEN_BY_SILENCE[name](), late_starters(30)
    x[:, 10:] *= 3
    assert_close(snn_tsa.explain_dataset(model, list(x.unbind(1)), tmp_path / "all.h5").scores, model(x))
    with pytest.raises(UnsupportedModelError, match="no Network describes"):
        snn_tsa.trace(model, x[:, :3])
    assert snn_tsa.record(model, x[:, :3]).network is None
    assert_explains(snn_tsa.explain(model, x, batch_size=3), model(x))


@pytest.mark.parametrize("name", ["ignores late input", "feeds zeros late"])
def test_steps_that_a_model_ignores_get_no_credit(name):
    e = snn_tsa.explain(HIDDEN_BY_SILENCE[name](), late_starters(30)[:, :9])
    assert e.values[:20].any() and not e.values[20:].any()


def test_steps_whose_output_is_left_out_count_for_nothing_also_if_they_are_silent():
    x = spikes(40, 3, CHANNELS)
    x[:12] = 0
    ours, theirs = (two_layers(lambda s: s[-28:].sum(0), between=between) for between in (lambda s: s, torch.relu))
    assert_close(snn_tsa.explain(ours, x).values, snn_tsa.explain(theirs, x).values)


def test_a_data_set_is_proven_at_its_longest_sample(tmp_path):
    model, x = HIDDEN_BY_SILENCE["takes only the last 28 steps"](), spikes(40, 10, CHANNELS)
    samples = [*x[:12, :9].unbind(1), x[:, 9]]
    expected = torch.cat([model(sample[:, None]) for sample in samples])
    assert_close(snn_tsa.explain_dataset(model, samples, tmp_path / "all.h5").scores, expected)


def test_a_stream_is_proven_well_beyond_its_window():
    model, x = two_layers(lambda s: s[-200:].sum(0)), spikes(400, 1, CHANNELS)
    assert_close(snn_tsa.explain_stream(model, x[:, 0], window=400)[399].scores, model(x))


@pytest.mark.parametrize(
    "ending",
    [lambda s: s.mean(0), lambda s: s.sum(0) / len(s), lambda s: sum(s.unbind()) / len(s), lambda s: 3 * s.sum(0)],
)
@pytest.mark.parametrize("between", [lambda s: s, torch.relu])
def test_the_scores_are_the_numbers_that_the_model_returned(ending, between, tmp_path):
    model, x = two_layers(ending, between=between), spikes(7, BATCH, CHANNELS)
    e = snn_tsa.explain(model, x)
    np.testing.assert_array_equal(e.scores, model(x).detach())
    assert e.readout == "count" and "p =" not in repr(e)
    np.testing.assert_array_equal(
        snn_tsa.explain_dataset(model, list(x.unbind(1)), tmp_path / "all.h5").scores, e.scores
    )


def test_probabilities_are_no_other_readout_and_get_no_second_softmax():
    model, x = two_layers(lambda s: s.softmax(-1).mean(0)), spikes()
    e = snn_tsa.explain(model, x)
    assert_explains(e, model(x))
    assert_close(e.probabilities, model(x))
    for sample in range(BATCH):
        assert_close(snn_tsa.explain(model, x[:, [sample]]).values, e.values[:, [sample]])


def test_a_model_that_returns_the_spikes_of_an_lstm_is_read_by_those():
    model = written(
        lambda m, x: torch.stack([m.lif(frame) for frame in x]),
        lif=snn.SLSTM(CHANNELS, 3, threshold=0.05, init_hidden=True),
    )
    e = snn_tsa.explain(model, spikes())
    assert_explains(e, model(spikes()).sum(0))


@pytest.mark.parametrize("batch", [HIDDEN, 2])
def test_a_weight_that_forward_rewrites_is_no_state(batch):
    def body(m, x):
        m.mixing = m.mixing / m.mixing.norm(dim=1, keepdim=True)
        return m.head(lif(m.fc(x) @ m.mixing).mean(0))

    model, x = written(body), spikes(STEPS, batch, CHANNELS)
    model.register_buffer("mixing", torch.rand(HIDDEN, HIDDEN))
    e = snn_tsa.explain(model, x)
    assert_explains(e, model(x))
    assert "Cleared" not in repr(e)


class Resting(nn.Module):
    def __init__(self, rest):
        super().__init__()
        self.rest = rest
        self.reset()

    def reset(self):
        self.u = self.rest

    def forward(self, current):
        self.u = 0.9 * self.u + current
        fired = (self.u > 1).float()
        self.u = self.u - fired
        return fired


@pytest.mark.parametrize("rest", [0.5, torch.linspace(0, 1, HIDDEN), torch.linspace(0, 1, HIDDEN)[None]])
def test_a_models_own_reset_gives_its_rest_and_the_repr_says_so(rest):
    model, x = written(lambda m, x: m.head(m.lif(m.fc(x))), lif=Resting(rest)), spikes()
    fresh = snn_tsa.explain(model, x)
    assert_explains(fresh, torch.stack([model(frame) for frame in x]).mean(0))
    before, used = fingerprint(model), snn_tsa.explain(model, x)
    assert_close(used.values, fresh.values)
    assert fingerprint(model) == before
    assert "Cleared the state left in 'lif'." in repr(used) and "Cleared" not in repr(fresh)
    assert "Cleared the state left in 'lif'." in repr(snn_tsa.explain(lambda frame: model(frame), x))


def test_a_reset_that_draws_the_weights_anew_does_not_change_them():
    model = written(lambda m, x: m.head(lif(m.fc(x)).mean(0)))
    model.fc.reset = model.fc.reset_parameters
    before = fingerprint(model)
    assert_explains(snn_tsa.explain(model, spikes()), model(spikes()))
    assert fingerprint(model) == before


def test_norses_state_between_calls_goes_back_to_norses_rest():
    norse = pytest.importorskip("norse.torch")

    def body(m, frame):
        fired, m.state = m.cell(3 * m.fc(frame), m.state)
        return m.head(fired)

    parameters = norse.LSNNParameters(v_leak=torch.tensor(0.3))
    model, x = written(body, cell=norse.LSNNCell(parameters), state=None), spikes()
    scores = torch.stack([model(frame) for frame in x]).mean(0)
    for batch in (BATCH, 3):
        e = snn_tsa.explain(model, x[:, :batch])
        assert_explains(e, scores[:batch])
        assert "Cleared the state left in 'state" in repr(e)


class Policy(nn.Module):
    """Takes and returns its state."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.fc, self.head, self.lif = linear(CHANNELS, HIDDEN), linear(HIDDEN, CLASSES), snn.Synaptic(0.5, 0.9)

    def one(self, obs, mem):
        mem = 0.9 * mem + self.fc(obs)
        fired = (mem > 1).float()
        return self.head(fired), mem - fired

    def optional(self, obs, mem=None):
        return self.one(obs, 0 if mem is None else mem)

    def two(self, obs, syn, mem, gain=1):
        fired, syn, mem = self.lif(gain * self.fc(obs), syn, mem)
        return self.head(fired), syn, mem

    def in_another_order(self, obs, mem, syn):
        return self.two(obs, syn, mem)

    def packed(self, obs, state):
        out, *state = self.two(obs, *state)
        return out, tuple(state)


def by_loop(step, x, *state):
    outputs = []
    for obs in x:
        out, *state = step(obs, *state)
        outputs.append(out)
    return torch.stack(outputs).mean(0)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_model_of_one_step_gets_its_state_back(batch_size):
    policy, x, zeros, start = Policy(), spikes(), torch.zeros(BATCH, HIDDEN), torch.rand(BATCH, HIDDEN)
    gain = 2 * torch.rand(BATCH, HIDDEN)
    cases = [
        (policy.one, {"mem": zeros}, by_loop(policy.one, x, zeros)),
        (policy.one, {"mem": start}, by_loop(policy.one, x, start)),
        (policy.optional, None, by_loop(policy.one, x, zeros)),
        (policy.two, {"mem": start, "syn": zeros}, by_loop(policy.two, x, zeros, start)),
        (
            partial(policy.two, gain=2),
            {"mem": start, "syn": zeros},
            by_loop(partial(policy.two, gain=2), x, zeros, start),
        ),
        (policy.in_another_order, {"mem": start, "syn": zeros}, by_loop(policy.two, x, zeros, start)),
        (policy.packed, {"state": (zeros, start)}, by_loop(policy.two, x, zeros, start)),
    ]
    for step, arguments, expected in cases:
        assert_explains(snn_tsa.explain(step, x, forward_kwargs=arguments, batch_size=batch_size), expected)
    with pytest.raises(InputError, match="forward_kwargs="):
        snn_tsa.explain(policy.one, x)
    with pytest.raises(InputError, match=r"functools\.partial"):
        snn_tsa.explain(policy.two, x, forward_kwargs={"mem": start, "syn": zeros, "gain": gain})


def test_a_state_that_is_taken_but_not_returned_is_asked_about():
    policy = Policy()
    with pytest.raises(InputError, match="afresh"):
        snn_tsa.explain(lambda obs, mem=None: policy.optional(obs, mem)[0], spikes())


DRAWS = {
    "spikegen.rate": lambda x: spikegen.rate(x, BATCH),
    "a comparison at each step": lambda x: ((torch.rand_like(x) < x).float() for _ in range(STEPS)),
    "rand": lambda x: (x > torch.rand(STEPS, *x.shape)).float(),
    "poisson": lambda x: (torch.poisson(x) for _ in range(STEPS)),
    "noise": lambda x: (x + torch.randn_like(x) for _ in range(STEPS)),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("between", [lambda s: s, torch.relu])
def test_what_is_drawn_does_not_depend_on_the_batch(name, between, tmp_path):
    model, x = two_layers(lambda s: s, DRAWS[name], between), torch.rand(12, CHANNELS)
    whole = snn_tsa.explain(model, x)
    assert (whole.inputs[:, 0] != snn_tsa.explain(model, x[[1, 0]]).inputs[:, 1]).any() or name == "noise"
    explained = snn_tsa.explain_dataset(model, list(x), tmp_path / "all.h5", batch_size=4)[:]
    for other in (explained, *(snn_tsa.explain(model, x, batch_size=size) for size in (1, BATCH, 7))):
        np.testing.assert_array_equal(other.inputs, whole.inputs)
        assert_close(other.values, whole.values)


def test_a_model_that_draws_with_numpy_repeats_itself_and_leaves_the_generator_as_it_was():
    model = two_layers(lambda s: s, lambda x: x * torch.tensor(np.random.rand(*x.shape), dtype=x.dtype) * 2)
    before = fingerprint(model)
    np.testing.assert_array_equal(snn_tsa.explain(model, spikes()).values, snn_tsa.explain(model, spikes()).values)
    assert fingerprint(model) == before


@pytest.mark.parametrize("frames", [lambda x: x, lambda x: torch.bernoulli(x * 0.9)])
def test_another_thread_keeps_its_random_numbers_and_the_weights_that_it_loads(frames):
    model, x, drawn = two_layers(lambda s: s, frames), spikes(), []
    expected, asked, done = snn_tsa.explain(model, x), queue.Queue(), queue.Queue()

    def work():
        while asked.get():
            drawn.append(torch.rand(()).item())
            model.load_state_dict({"fc.weight": torch.full((HIDDEN, CHANNELS), 0.25)}, strict=False)
            done.put(True)

    model.register_forward_pre_hook(lambda *_: asked.put(True) or (done.get() and None))
    (thread := threading.Thread(target=work, daemon=True)).start()
    found = snn_tsa.explain(model, x)
    asked.put(False), thread.join()
    assert_close(found.values, expected.values)
    assert len(set(drawn)) == len(drawn) > 1 and torch.rand(()).item() not in drawn
    assert (model.fc.weight == 0.25).all()
