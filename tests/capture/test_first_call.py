"""With no arguments, a call explains the model's own decision, or asks for what only the user can know."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import spikegen
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from tests.capture.test_promises import fingerprint
from tests.zoo import CASES, QUIET, STEPS, Case, Tutorial, Written, dense, headed, leaky, made, on_frames, with_layers

SIZE = 6


def built(build, shape, values="spikes"):
    """A model, a fresh copy of it, and an input."""
    case = Case(build, shape, values=values)
    return case.make()[0], *case.make()


def counts(model, x, **arguments):
    with torch.no_grad():
        return model(x, **arguments).sum(0).numpy()


FRAMES = {
    0: lambda x: x,
    1: lambda x: x.unbind(1),
    2: lambda x: (x[..., t] for t in range(x.shape[2])),
    None: lambda x: [x.mean(1)] * SIZE,
}


@pytest.mark.parametrize("traceable", [True, False])
@pytest.mark.parametrize("axis", FRAMES)
def test_the_layout_is_found_also_when_all_axes_are_equally_long(axis, traceable):
    def build():
        return on_frames(FRAMES[axis] if traceable else lambda x: FRAMES[axis](x.tanh()))

    model, fresh, x = built(build, (SIZE, SIZE, SIZE), "counts")
    e = snn_tsa.explain(model, x)
    assert e.time_axis == axis and e.like_input().shape == x.shape
    np.testing.assert_array_equal(e.scores, counts(fresh, x))
    words = {0: "[time, batch, ...]", 1: "[batch, time, ...]", 2: "[batch, ..., time]", None: "static [batch, ...]"}
    assert f"Read x as {words[axis]}, and the decision from the spike counts of 'lif2'" in repr(e)


@QUIET
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.options and not case.stepwise])
def test_every_model_with_its_own_loop_needs_no_options(name):
    model, x, options = made(name)
    np.testing.assert_array_equal(snn_tsa.explain(model, x).values, snn_tsa.explain(model, x, **options).values)


def test_a_network_remembers_a_layout_that_was_found():
    model, x, _ = made("batch first")
    recording, expected = snn_tsa.record(model, x), snn_tsa.explain(model, x).scores
    for inputs in (x, recording.inputs):
        np.testing.assert_array_equal(snn_tsa.explain(recording.network, inputs).scores, expected)
    with pytest.raises(InputError, match="two ways"):
        snn_tsa.explain(recording.network, x[:, :5])
    model, x, _ = made("static, own loop")
    np.testing.assert_array_equal(snn_tsa.explain(snn_tsa.trace(model, x), x).scores, snn_tsa.explain(model, x).scores)


def test_images_do_not_become_the_steps_of_one_sample(tmp_path):
    flat = nn.Sequential(nn.Flatten(), nn.Linear(16, 3), leaky(threshold=0.1))
    convolutional = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3), leaky(threshold=0.01))
    x = torch.rand(5, 1, 4, 4)
    with pytest.raises(InputError, match=r"two ways.*time_axis=None.*time_axis=0"):
        snn_tsa.explain(flat, x)
    with pytest.raises(InputError, match="needs steps="):
        snn_tsa.explain(convolutional, x)
    with pytest.raises(InputError, match="steps="):
        snn_tsa.explain_dataset(flat, list(x), tmp_path / "images.h5")
    for model in (flat, convolutional):
        assert snn_tsa.explain(model, x, steps=5, readout="mean").values.shape == (5, *x.shape)


def cleared(m, x):
    spk, _ = m.lif1(m.fc1(x), m.lif1.init_leaky())
    return m.lif2(m.fc2(spk), m.lif2.init_leaky())


def forgetful():
    return with_layers(cleared, lif1=snn.Leaky(0.9, threshold=0.3), lif2=snn.Leaky(0.9, threshold=0.3))


def test_a_model_that_clears_its_state_makes_one_step_for_each_decision_or_runs_in_our_loop():
    model, fresh, x = built(forgetful, (STEPS, 5, 6), "counts")
    spikes = torch.stack([fresh(frame)[0] for frame in x]).detach()
    np.testing.assert_array_equal(snn_tsa.explain(model, x[0]).scores, spikes[0])
    np.testing.assert_array_equal(snn_tsa.explain(model, x).scores, spikes.sum(0))
    with snn_tsa.Recorder(model) as recorder:
        for frame in x:
            model(frame)
    np.testing.assert_array_equal(snn_tsa.explain(recorder.recording).scores, spikes.sum(0))


BATCHES = {
    "squeezes": lambda x: (frame.squeeze() for frame in x),
    "takes only one sample": lambda x: (frame.view(6) for frame in x),
    "takes the first sample": lambda x: (frame[:1] for frame in x),
}


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("front", [lambda x: x, torch.tanh])
@pytest.mark.parametrize("name", BATCHES)
def test_a_model_without_a_batch_axis(name, front, batch):
    def build():
        return on_frames(lambda x: BATCHES[name](front(x)))

    model, _, x = built(build, (STEPS, batch, 6), "counts")
    expected = [counts(built(build, x.shape)[0], x[:, [sample]]).ravel() for sample in range(batch)]
    np.testing.assert_array_equal(snn_tsa.explain(model, x).scores, expected)
    assert snn_tsa.explain(model, x, method="lookahead", passes=2).values.any()


@pytest.mark.parametrize("batch", [2, 3, 5])
def test_a_second_input_for_each_sample_stays_with_its_sample(batch):
    def body(m, x, context, gains):
        return torch.stack([m.lif2(gains * m.fc2(m.lif1(m.fc1(frame) + context))) for frame in x])

    model, fresh, x = built(lambda: with_layers(body), (STEPS, batch, 6))
    arguments = {"context": torch.randn(batch, 8), "gains": torch.tensor([1.0, 2.0, 3.0])}
    e = snn_tsa.explain(model, x, forward_kwargs=arguments, batch_size=2)
    np.testing.assert_array_equal(e.scores, counts(fresh, x, **arguments))
    c = snn_tsa.counterfactual(model, x, forward_kwargs=arguments, max_flips=20)
    again = counts(built(lambda: with_layers(body), x.shape)[0], torch.tensor(c.inputs), **arguments)
    np.testing.assert_array_equal(again.argmax(1), c.new_prediction)


def test_a_train_method_of_the_models_own_is_not_called():
    class Trainer(Tutorial):
        def train(self, loader, epochs):
            raise AssertionError

    model, x = Trainer(), 3 * made("analog")[1]
    np.testing.assert_array_equal(snn_tsa.explain(model, x).scores, model(x)[0].sum(0).detach())
    assert model.training


def first_times(spikes):
    steps = torch.arange(len(spikes))[:, None, None]
    return torch.where(spikes > 0, steps, 99).amin(0)


RULES = {
    "population code": lambda out: out[0].sum(0).view(-1, 3, 2).sum(2),
    "first spike": lambda out: -first_times(out[0]),
    "first spike by argmax": lambda out: -torch.cat([out[0], torch.ones_like(out[0][:1])]).argmax(0),
    "late membranes": lambda out: out[1][-4:].mean(0),
    "last membrane": lambda out: out[1][-1],
}


@pytest.mark.parametrize("rule", RULES)
def test_scores_gives_the_users_own_rule(rule):
    def build():
        return nn.Sequential(nn.Linear(6, 8), leaky(), nn.Linear(8, 6), leaky(output=True))

    model, fresh, x = built(build, (STEPS, 8, 6))
    expected = RULES[rule]([torch.stack(part) for part in zip(*(fresh(frame) for frame in x), strict=True)]).detach()
    e = snn_tsa.explain(model, x, scores=RULES[rule], method="path-s")
    np.testing.assert_array_equal(e.prediction, expected.argmax(1))
    np.testing.assert_allclose(e.values.sum((0, 2)) + e.bias_share, e.margin, atol=1e-4)
    assert e.values.any() and "scores= function" in repr(e)
    if "argmax" not in rule:
        np.testing.assert_allclose(e.scores, expected, atol=1e-5)


@pytest.mark.parametrize("front", [nn.Identity, nn.Tanh])
@pytest.mark.parametrize(
    "ending",
    [
        lambda m, s: (s[-1], m.lif2.mem),
        lambda m, s: (m.head(s.sum(0)), m.second(s.sum(0))),
        lambda m, s: (m.head(s), m.second(s)),
    ],
)
def test_two_results_that_could_each_be_the_decision_are_asked_about(ending, front):
    model, x = headed(ending), 3 * made("analog")[1]
    model.second, model.fc1 = nn.Linear(6, 3), nn.Sequential(model.fc1, front())
    with pytest.raises(InputError, match=r"two things.*scores="):
        snn_tsa.explain(model, x)
    assert len(snn_tsa.explain(model, x, scores=lambda out: out[1] if out[1].ndim == 2 else out[1][-1])) == 5


def test_labels_show_a_rule_that_is_plainly_wrong():
    model, labels = nn.Sequential(leaky(beta=0.0)), np.arange(20) % 2
    x = np.zeros((6, 20, 2))
    x[0, range(20), labels] = x[2:, range(20), 1 - labels] = 1  # The true class fires first, and the other more often.
    with pytest.raises(InputError, match="readout 'first-spike' gets 20 more"):
        snn_tsa.explain(model, x, labels=labels)
    assert (snn_tsa.explain(model, x, labels=labels, readout="first-spike").prediction == labels).all()
    population = np.repeat(np.roll(x, 1, 2)[2:], 25, 2) * (np.arange(50) % 25 > 5)
    with pytest.raises(InputError, match=r"50 outputs.*scores="):
        snn_tsa.explain(model, population, labels=labels)


def integrating(after, width=1, front=nn.Identity):
    """A model whose last membranes are its input, summed over two steps."""
    parts = {"front": front(), "hidden": leaky(0.0), "lif": leaky(1.0, reset_mechanism="none", output=True)}

    def body(m, x):
        return after(torch.stack([m.lif(frame + 0 * m.hidden(frame))[1] for frame in m.front(x)]))

    x = np.array([[1.0, -1.0], [-3.0, 1.5]])[:width].T[None].repeat(2, 0)
    return Written(body, **parts), x


BOTH_KINDS = pytest.mark.parametrize("front", [nn.Identity, lambda: nn.Hardtanh(-9, 9)])


@BOTH_KINDS
def test_one_logit_is_two_classes(front):
    for ending, task in ((lambda u: u[-1].sigmoid(), "auto"), (lambda u: u[-1], "classes")):
        e = snn_tsa.explain(*integrating(ending, front=front), task=task, classes=["no", "yes"])
        assert e.prediction.tolist() == [1, 0] and "predicted yes (p = 0.88)" in repr(e)
        np.testing.assert_allclose(e.probabilities[:, 1], torch.tensor([2.0, -2.0]).sigmoid(), rtol=1e-6)
        np.testing.assert_allclose(e.values.sum((0, 2)), [2, 2], rtol=1e-6)


@BOTH_KINDS
@pytest.mark.parametrize("ending", [lambda u: 100 * u[-1], lambda u: 100 * u, lambda u: u.sum(0) * 200 / 3])
def test_a_regression_gives_its_outputs_at_their_own_scale(ending, front, tmp_path):
    model, x = integrating(ending, 2, front)
    for how in ({"task": "regression"}, {"labels": [[0.5, 1], [2, 3]]}):
        e = snn_tsa.explain(model, x, target=1, **how)
        assert e.prediction is None and e.probabilities is None and "output 1 is -600" in repr(e)
        np.testing.assert_allclose([e.margin, e.values.sum((0, 2))], [[-600, 300]] * 2, rtol=1e-5)
    assert "what drives output 1" in e.plot().axes[0].get_title()
    e.save(tmp_path / "page.html")
    with pytest.raises(InputError, match="regression has none"):
        snn_tsa.counterfactual(model, x, task="regression")
    explained = snn_tsa.explain_dataset(model, list(zip(x.swapaxes(0, 1), e.labels, strict=True)), tmp_path / "all.h5")
    assert explained.prediction is None and (explained[:].labels == e.labels).all()


@BOTH_KINDS
def test_several_labels_are_each_on_or_off(front):
    model, x = integrating(lambda u: u[-1].sigmoid(), 2, front)
    e = snn_tsa.explain(model, x, labels=[[1, 1], [0, 0]], target=1)
    assert e.task == "multilabel" and e.prediction.tolist() == [[True, False], [False, True]]
    np.testing.assert_allclose(e.margin, [-6, 3])
    x[1] *= -0.5
    c = snn_tsa.counterfactual(model, x, task="multilabel", against=1)
    assert c.found.all() and (c.new_prediction[:, 1] != c.prediction[:, 1]).all()
    report = snn_tsa.evaluate(model, x, task="multilabel", methods=["auto"], measures="flip-area")
    assert report["auto"]["flip-area"].value == 0


def test_a_stream_follows_the_task():
    model, _ = integrating(lambda u: u[-1].sigmoid())
    spikes = np.array([[1.0], [-3.0], [4.0]])
    assert snn_tsa.explain_stream(model, spikes).prediction.tolist() == [1, 0, 1]
    stream = snn_tsa.explain_stream(model, spikes, task="regression")
    assert stream.prediction is None and stream[1].scores[0] == pytest.approx(1 / (1 + np.e**2))


def test_the_repr_flags_a_tie_and_gives_counts_no_probability():
    x = np.zeros((4, 2, 2))
    x[:3, 0, 0] = x[0, 0, 1] = x[:2, 1] = 1
    text = repr(snn_tsa.explain(nn.Sequential(leaky(beta=0.0, reset_mechanism="zero")), x))
    assert "class 0 (score 3 against 1 for class 1)" in text and "(a tie with class 1)" in text and "p =" not in text


NORMALISED = {
    "item": lambda x: x / x.max().item(),
    "a branch": lambda x: x / 4 if x.max() > 2 else x,
}


@pytest.mark.parametrize("name", NORMALISED)
def test_a_value_that_passes_through_python_is_not_frozen(name, tmp_path):
    def build():
        return on_frames(NORMALISED[name])

    model, fresh, x = built(build, (STEPS, 6, 6), "rates")
    x = x * torch.arange(1.0, 7.0)[:, None]
    alone = [counts(built(build, x.shape)[0], x[:, [sample]])[0] for sample in range(6)]
    np.testing.assert_array_equal(snn_tsa.explain_dataset(model, list(x.unbind(1)), tmp_path / "a.h5").scores, alone)
    np.testing.assert_array_equal(snn_tsa.explain(model, x, batch_size=2).scores, counts(fresh, x))
    for call, given in ((snn_tsa.trace, x), (snn_tsa.explain_stream, x[:, 0])):
        with pytest.raises(UnsupportedModelError, match="leaves torch"):
            call(model, given)


def test_logging_and_checks_of_the_input_do_no_harm():
    def frames(x):
        assert x.max() <= 1
        rates.append(x.mean().item())
        return x

    rates = []
    assert snn_tsa.trace(on_frames(frames), made("loop inside")[1]).output == "lif2"


def test_a_network_cannot_stand_in_for_a_model_that_draws_its_spikes():
    with pytest.raises(UnsupportedModelError, match="draws its input spikes"):
        snn_tsa.trace(on_frames(lambda x: spikegen.rate(x, STEPS)), torch.ones(3, 6))


@pytest.mark.parametrize("mixer", [lambda: nn.BatchNorm1d(3, track_running_stats=False), lambda: nn.Softmax(0)])
def test_a_model_that_mixes_samples_runs_on_the_whole_batch(mixer):
    model, fresh, x = built(lambda: dense(between=lambda m, s: m.norm(m.fc2(s)), norm=mixer()), (STEPS, 6, 6))
    e = snn_tsa.explain(model, x, batch_size=2)
    np.testing.assert_array_equal(e.scores, counts(fresh, x))
    np.testing.assert_array_equal(e.values, snn_tsa.explain(model, x).values)
    if isinstance(model.norm, nn.BatchNorm1d):
        e = snn_tsa.explain(model, x, method="path-s", batch_size=2)
        np.testing.assert_allclose(e.values.sum((0, 2)) + e.bias_share + e.residual, e.margin, atol=1e-3)


def test_a_network_ignores_autocast():
    model, x, _ = made("nested blocks with batch norm")
    network = snn_tsa.trace(model, x)
    with torch.autocast("cpu"):
        found = snn_tsa.explain(network, x, method="gradient")
    np.testing.assert_array_equal(found.values, snn_tsa.explain(network, x, method="gradient").values)


def test_a_million_steps_are_refused_before_any_is_run():
    model, calls = nn.Sequential(nn.Linear(784, 500), leaky()), []
    model.register_forward_hook(lambda *_: calls.append(1))
    with pytest.raises(InputError, match="SNN_TSA_MAX_CELLS"):
        snn_tsa.explain(model, torch.rand(4, 784), steps=10**6)
    assert len(calls) < 10


def test_threads_that_explain_one_module_leave_it_whole():
    model, x, _ = made("loop outside")
    before, expected = fingerprint(model), snn_tsa.explain(model, x).values
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: snn_tsa.explain(model, x).values, range(12)))
    assert fingerprint(model) == before and all(np.array_equal(values, expected) for values in found)


def test_channels_are_matched_by_name():
    model, x, _ = made("loop inside")
    network, order = snn_tsa.trace(model, x, channels=list("abcdef")), [2, 0, 1, 5, 4, 3]
    e = snn_tsa.explain(network, x[..., order], channels=["abcdef"[i] for i in order])
    np.testing.assert_allclose(e.values, snn_tsa.explain(network, x).values[..., order], atol=1e-6)


def test_a_network_does_not_take_a_batch_for_the_steps_that_it_was_traced_on():
    model, x, _ = made("batch first")
    network = snn_tsa.trace(model, x)
    assert len(snn_tsa.explain(network, x[:2])) == 2
    with pytest.raises(InputError, match="two ways"):
        snn_tsa.explain(network, torch.ones(STEPS, STEPS + 3, 6))


@QUIET
def test_labels_question_the_readout_in_every_call_but_not_on_a_selection_of_mistakes():
    model, labels = nn.Sequential(leaky(0.0), leaky(0.0, threshold=1e3)), np.arange(30) % 3
    x = torch.zeros(STEPS, 30, 3)
    x[:-1, range(30), labels], x[-1, :, 0] = 1, 1  # The last step speaks for class 0, and all others for the label.
    wrong = snn_tsa.explain(model, x).prediction != labels
    assert wrong.mean() > 0.25
    for call in (snn_tsa.explain, snn_tsa.timeline, snn_tsa.rank_neurons):
        with pytest.raises(InputError, match="not read by 'membrane'"):
            call(model, x, labels=labels)
    assert len(snn_tsa.explain(model, x[:, wrong], labels=labels[wrong], against="label")) == wrong.sum()
