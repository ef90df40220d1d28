"""Less usual spellings of a spike, a reset, an input and a result. Each is right, or refused with its cause."""

import dataclasses
import pickle

import numpy as np
import pytest
import snntorch as snn
import torch

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from tests.capture.plain import BATCH, CHANNELS, STEPS, assert_close, assert_explains, lif, spikes, written


def by_hand(ending=lambda s: s, **spelling):
    return written(lambda m, x: ending(lif(m.head(lif(m.fc(x), **spelling)), **spelling)))


def by_snntorch(ending, frames=lambda x: x, between=lambda s: s):
    def body(m, x):
        u, v, steps = m.lif1.reset_mem(), m.lif2.reset_mem(), []
        for frame in frames(x):
            hidden, u = m.lif1(m.fc(frame), u)
            fired, v = m.lif2(m.head(between(hidden)), v)
            steps.append((fired, v))
        return ending(*map(torch.stack, zip(*steps, strict=True)))

    return written(body, lif1=snn.Leaky(0.8), lif2=snn.Leaky(0.8))


def lowered_where_fired(u, s):
    u = u.clone()
    u[u > 1] -= 1
    return u


def cleared_where_fired(u, s):
    u = u.clone()
    u[s.bool()] = 0
    return u


def through_data(u, s):
    u.data = u.data - s
    return u


def to_zero(u, s):
    return u * (1 - s)


SPELLINGS = {
    "u[fired] -= 1": ({"reset": lowered_where_fired}, {}),
    "u.data =": ({"reset": through_data}, {}),
    "out=": ({"reset": lambda u, s: torch.sub(u, s, out=torch.empty(0))}, {}),
    "floor": ({"fire": lambda u: u.clamp(0, 1).floor()}, {}),
    "sigmoid": ({"fire": lambda u: (torch.sigmoid(u - 1) > 0.5).float()}, {}),
    "rounded sigmoid": ({"fire": lambda u: torch.sigmoid(4 * (u - 1)).round()}, {}),
    "u[s.bool()] = 0": ({"reset": cleared_where_fired}, {"reset": to_zero}),
    "masked_fill": ({"reset": lambda u, s: u.masked_fill(s.bool(), 0)}, {"reset": to_zero}),
}


@pytest.mark.parametrize("method", ["auto", "path-s"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_gives_the_usual_map(name, method):
    found, usual = (snn_tsa.explain(by_hand(**each), spikes(), method=method) for each in SPELLINGS[name])
    assert_explains(found, usual.scores)
    assert_close(found.values, usual.values)


@pytest.mark.parametrize(
    "rule",
    [
        lambda s, v: v.softmax(-1).sum(0),
        lambda s, v: v[3:].mean(0),
        lambda s, v: s[5:].sum(0),
        lambda s, v: s.sum(0) + torch.arange(4),
        lambda s, v: -s.sum(0),
    ],
)
def test_scores_that_come_after_the_spikes_are_the_decision(rule):
    model = by_snntorch(lambda s, v: {"spikes": s, "logits": rule(s, v)})
    assert_explains(snn_tsa.explain(model, spikes()), model(spikes())["logits"])


def test_scores_in_an_object_with_slots():
    output = dataclasses.make_dataclass("Output", ["logits"], slots=True)
    model = by_snntorch(lambda s, v: output(s[4:].sum(0)))
    assert_explains(snn_tsa.explain(model, spikes()), model(spikes()).logits)


@pytest.mark.parametrize("batch_size", [None, 1])
def test_spikes_that_go_only_into_a_softmax_are_votes(batch_size):
    for model in (by_hand(lambda s: s.softmax(-1).mean(0)), by_snntorch(lambda s, v: s.softmax(-1).mean(0))):
        e = snn_tsa.explain(model, spikes(), batch_size=batch_size)
        assert_explains(e, model(spikes()))
        assert_close(e.probabilities, model(spikes()))


def halved_in_numpy(s):
    s = s.detach().clone()
    s.numpy()[:] *= 0.5
    return s


@pytest.mark.parametrize(
    ("between", "cause"),
    [
        (halved_in_numpy, "numpy"),
        (lambda s: s / (1 + float(s.detach().numpy().max())), "numpy"),
        (lambda s: s.to_sparse().to_dense(), "sparse"),
        (lambda s: pickle.loads(pickle.dumps(s.detach())), "returns no scores|leaves torch"),
    ],
)
def test_other_ways_out_of_torch_are_refused(between, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        snn_tsa.explain(by_snntorch(lambda s, v: s.sum(0), between=between), spikes())


def test_random_neurons_and_a_models_own_autocast_are_refused():
    with pytest.raises(UnsupportedModelError, match="fire at random"):
        snn_tsa.explain(by_hand(fire=lambda u: (torch.rand_like(u) < torch.sigmoid(u - 1)).float()), spikes())
    model = by_snntorch(lambda s, v: s)
    with pytest.raises(UnsupportedModelError, match="autocast"):
        snn_tsa.explain(lambda x: torch.autocast("cpu")(model)(x), spikes())


@pytest.mark.parametrize("steps", [STEPS, CHANNELS])
def test_spikes_that_are_drawn_with_time_last(steps):
    model = by_snntorch(
        lambda s, v: s.sum(0), lambda x: (torch.rand(*x.shape, steps) < x[..., None]).float().unbind(-1)
    )
    x = spikes(BATCH, CHANNELS)
    np.testing.assert_array_equal(snn_tsa.explain(model, x).inputs, x.expand(steps, -1, -1))


def test_what_numpy_draws_does_not_depend_on_the_batch_size():
    def frames(x):
        return [(torch.from_numpy(np.random.rand(*x.shape)) < x).float() for _ in range(STEPS)]

    model, x = by_snntorch(lambda s, v: v.sum(0), frames), torch.full((BATCH, CHANNELS), 0.5)
    assert_close(snn_tsa.explain(model, x, batch_size=3).scores, snn_tsa.explain(model, x).scores)


@pytest.mark.parametrize(
    ("convert", "x"),
    [
        (lambda x: x / 255 if x.dtype == torch.uint8 else x, (200 * spikes()).byte()),
        (lambda x: torch.where(x, 1.0, 0.0), spikes().bool()),
    ],
)
def test_a_model_that_minds_the_type_of_x_gets_that(convert, x):
    model = written(lambda m, x: m.head(lif(m.fc(convert(x))).sum(0)))
    assert_explains(snn_tsa.explain(model, x), model(x))
    with pytest.raises(InputError, match="would give it other values"):
        snn_tsa.explain(model, x, method="integrated-gradients")


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_weights_that_are_doubles_in_a_function_or_sparse_in_a_buffer():
    torch.manual_seed(0)
    first, second, x = torch.rand(CHANNELS, 9).double(), torch.randn(9, 4).double(), spikes().double()

    def function(x):
        return lif(x @ first, fire=lambda u: (u > 1).double()).sum(0) @ second

    assert_explains(snn_tsa.explain(function, x), function(x))
    model = by_snntorch(lambda s, v: s.sum(0))
    model.register_buffer("unused", torch.eye(3).to_sparse_csr())
    assert_explains(snn_tsa.explain(model, spikes()), model(spikes()))


def test_one_step_is_too_few_to_trace():
    with pytest.raises(InputError, match="Trace with more steps"):
        snn_tsa.trace(by_snntorch(lambda s, v: s), spikes()[:1], time_axis=0)


@pytest.mark.parametrize("method", ["auto", "path-s"])
@pytest.mark.parametrize("most", [2, 1000])
def test_a_cap_that_takes_the_surplus_of_spikes_away(most, method):
    def fire(u):
        count = (u >= 1) * u.floor()
        return count - (count > most).float() * (count - most)

    model, x = by_hand(lambda s: s.sum(0), fire=fire), 3 * spikes()
    assert_explains(snn_tsa.explain(model, x, method=method), model(x))
