"""Silencing, ranking and targeting hidden neurons; the timeline; labels and samples."""

from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError
from tests.foreign import FOREIGN
from tests.zoo import CASES, QUIET, STEPS, leaky, made, spied


def withheld(neurons):
    """A plain PyTorch hook. It writes in place, so that a recurrent layer's own loop misses the spikes too."""

    def hook(module, args, output):
        (output[0] if isinstance(output, tuple) else output).view(len(args[0]), -1)[:, neurons] = 0

    return hook


@QUIET
@pytest.mark.parametrize("name", [*CASES, "Alpha", "LayerNorm", "BNTT", "spiking attention"])
def test_silencing_equals_a_plain_hook(name):
    case = CASES.get(name) or FOREIGN[name]
    (model, x), (hooked, _) = case.make(), case.make()
    x = x.to(next(model.parameters()).dtype)
    layer = next(iter(snn_tsa.record(model, x, **case.options).spikes))
    recording = snn_tsa.record(model, x, silence={layer: [0, 2]}, **case.options)
    hooked.get_submodule(layer).register_forward_hook(withheld([0, 2]))
    given = x
    if case.values == "rates":  # The plain model gets the spikes that were drawn.
        hooked.body, given = CASES["event counts"].build().body, torch.tensor(recording.inputs)
    with torch.no_grad():
        spikes = spied(hooked, lambda: case.run(hooked, given))[0]
    for each, found in recording.spikes.items():
        np.testing.assert_array_equal(found, spikes[each])
    e = snn_tsa.explain(model, x, silence={layer: [0, 2]}, method="path-s", **case.options)
    total = e.values.reshape(*e.values.shape[:2], -1).sum((0, 2)) + e.bias_share + e.residual
    np.testing.assert_allclose(total, e.margin, atol=1e-3, rtol=1e-4)


def test_a_mask_silences_what_indices_do_and_bad_ones_are_refused():
    model, x, _ = made("loop inside")
    by_index, by_mask = (snn_tsa.explain(model, x, silence={"lif1": n}) for n in ([1], torch.arange(8) == 1))
    assert (by_index.values == by_mask.values).all() and "neurons of 'lif1' silenced" in repr(by_index)
    for silence, words in (({"lif1": [8]}, "0 to 7"), ({"fc1": [0]}, "'lif1', 'lif2'"), ([1], "must be a dict")):
        with pytest.raises(InputError, match=words):
            snn_tsa.explain(model, x, silence=silence)


@pytest.mark.parametrize("case", [CASES["loop inside"], FOREIGN["LayerNorm"]])
def test_a_hidden_neuron_as_the_target_has_its_spike_count_for_a_margin(case):
    model, x = case.make()
    counts = snn_tsa.record(model, x).spikes["lif1"][:8].sum(0)
    neuron = int(counts.sum(0).argmax())
    e = snn_tsa.explain(model, x, target=("lif1", neuron), method="path-s", at=7)
    np.testing.assert_allclose([e.margin, e.values.sum((0, 2)) + e.bias_share], [counts[:, neuron]] * 2, atol=1e-4)
    assert (
        f"neuron {neuron} of layer lif1" in repr(e) and f"neuron {neuron} of layer lif1" in e.plot().axes[0].get_title()
    )
    assert (e.prediction == snn_tsa.explain(model, x, at=7).prediction).all()
    assert snn_tsa.explain(model, x, target=("lif1", neuron), method="tsa-s").values.any()


@pytest.mark.parametrize("front", [nn.Identity(), nn.ReLU()])
def test_neurons_are_ranked_by_what_the_target_owes_them(front):
    model = nn.Sequential(front, leaky(0.0, reset_mechanism="zero"), nn.Linear(3, 2, bias=False))
    model[2].weight.data[:] = torch.tensor([[1.0, 4.0, 0.0], [0.0, 0.0, 0.5]])
    x = np.zeros((4, 1, 3))
    x[:, 0, 0] = x[0, 0, 1] = x[:2, 0, 2] = 1
    x[0, 0, 0] = 0
    ranking = snn_tsa.rank_neurons(model, x)
    assert ranking.to_dict("list") == {
        "layer": ["1"] * 3, "neuron": [1, 0, 2], "relevance": [1, 0.75, -0.25], "importance": [1, 0.75, 0.25],
        "rate": [0.25, 0.75, 0.5]
    }  # fmt: skip


@pytest.mark.parametrize("front", [nn.Identity(), nn.ReLU()])
def test_evaluate_changes_a_layers_spikes(front):
    """One of 20 hidden spikes decides, so removing the top one overturns every decision, and a random one few."""
    model = nn.Sequential(front, leaky(0.0, reset_mechanism="zero"), nn.Linear(20, 2, bias=False))
    model[2].weight.data[:] = torch.tensor([[0.01] * 20, [5.0] + [0] * 19])
    x = np.stack([np.ones((20, 20)), np.zeros((20, 20))])
    report = snn_tsa.evaluate(model, x, layer="1", methods=["auto"])
    assert report["auto"]["flip-area"].value == 0 and report["random"]["flip-area"].value > 0.6
    assert "randomization" not in report["auto"]


def test_evaluate_takes_a_data_set():
    model, x, _ = made("batch first")
    lengths, labels = [12, 7, 9, 12, 4], [0, 1, 2, 0, 1]
    dataset = [(sample[:length], label) for sample, length, label in zip(x, lengths, labels, strict=True)]
    options = {"methods": ["auto"], "measures": ["flip-area", "correctness"]}
    expected = snn_tsa.evaluate(model, x, at=np.array(lengths) - 1, labels=labels, **options)
    assert snn_tsa.evaluate(model, dataset, **options).to_json() == expected.to_json()
    with pytest.raises(InputError, match="one for each of 5 samples"):
        snn_tsa.evaluate(model, dataset, at=[1, 2], **options)


@QUIET
@pytest.mark.parametrize(
    "name", ["event counts", "RSynaptic", "head after a sum", "softmax of rates", "largest membrane", "first spikes",
             "lines in a loop", "a head with a ReLU", "convolution over time"]
)  # fmt: skip
def test_the_timeline_equals_runs_on_shortened_input(name):
    model, x = (CASES.get(name) or FOREIGN[name]).make()
    timeline = snn_tsa.timeline(model, x, batch_size=3)
    for step in (2, 6, STEPS - 1):
        e = snn_tsa.explain(model, x[: step + 1])
        np.testing.assert_allclose(timeline.scores[step], e.scores, rtol=1e-4, atol=1e-5)
    assert (timeline.prediction == timeline.scores.argmax(2)).all()
    assert (snn_tsa.explain(model, x, at="settled").at == timeline.settled).all()


def test_a_decision_settles_at_the_first_step_from_which_it_holds(tmp_path):
    model = nn.Sequential(snn.Leaky(1.0, reset_mechanism="none", init_hidden=True))
    x = np.array([[[0, 1], [2, 0]], [[3, 0], [0, 1]], [[0, 5], [0, 0]], [[1, 0], [0, 0]]], float)
    timeline = snn_tsa.timeline(model, x)
    assert timeline.settled.tolist() == [2, 0] and timeline.prediction[:, 0].tolist() == [1, 0, 1, 1]
    assert snn_tsa.timeline(model, x, task="regression").settled is None
    explained = snn_tsa.explain_dataset(model, [x[:, 0], x[:2, 0]], tmp_path / "all.h5", at="settled")
    assert explained.at.tolist() == [2, 1]


def test_labels_and_sample_numbers_survive_selection_and_saving(tmp_path):
    model, x, _ = made("loop inside")
    labels, options = ["y", "x", "z", "z", "y"], {"classes": list("xyz"), "target": "label"}
    whole = snn_tsa.explain(model, x, labels=labels, batch_size=2, **options)
    whole[1:][[0, 2]].save(tmp_path / "some.h5")
    dataset = list(zip(x.unbind(1), labels, strict=True))
    explained = snn_tsa.explain_dataset(model, dataset, tmp_path / "all.h5", batch_size=2, **options)
    for e in (snn_tsa.load(tmp_path / "some.h5"), explained[[1, 3]]):
        assert (e.samples.tolist(), e.labels.tolist(), e.target.tolist()) == ([1, 3], [0, 2], [0, 2])
        assert "sample 3" in repr(e) and set(e.to_frame()["sample"]) == {1, 3}
    for e in (whole, explained):
        np.testing.assert_allclose(e.summary("label", "all").loc["z"], whole.values[:, 2:4].sum(0).mean(0), atol=1e-5)


@QUIET
@pytest.mark.parametrize("method", ["gradient", "path-s", "path-ns", "integrated-gradients", "lookahead"])
@pytest.mark.parametrize("name", ["loop inside", "lines in a loop"])
def test_with_labels_a_wrong_sample_is_contrasted_with_its_class_and_a_right_one_is_not(name, method, tmp_path):
    model, x = (CASES.get(name) or FOREIGN[name]).make()
    usual = snn_tsa.explain(model, x, method=method)
    wrong, rivals = np.arange(len(usual)) % 2 == 1, (usual.prediction + 1) % usual.scores.shape[1]
    labels, contrast = (
        np.where(wrong, rivals, usual.prediction),
        snn_tsa.explain(model, x, method=method, against=rivals),
    )
    dataset = list(zip(x.unbind(1), labels, strict=True))
    for e in (
        snn_tsa.explain(model, x, method=method, labels=labels),
        snn_tsa.explain(model, x, method=method, labels=labels, against="label"),
        snn_tsa.explain(model, x, method=method, against=labels),
        snn_tsa.explain_dataset(model, dataset, tmp_path / "all.h5", method=method)[:],
    ):
        for samples, expected in ((wrong, contrast), (~wrong, usual)):
            for field in ("values", "margin"):
                found, wanted = (getattr(each[samples], field) for each in (e, expected))
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
        assert "map is against" in repr(e[1]) and "map is against" not in repr(e[0])


def test_labels_bring_no_contrast_to_a_named_target_or_to_tsa():
    model, x, _ = made("loop inside")
    for options in ({"target": 1}, {"target": "all"}, {"target": "label"}, {"method": "tsa-s"}):
        assert snn_tsa.explain(model, x, labels=[0, 1, 2, 0, 1], **options).against is None


def test_a_target_against_itself_is_an_error_only_if_it_is_named_for_every_sample():
    model, x, _ = made("loop inside")
    usual = snn_tsa.explain(model, x)
    with pytest.raises(InputError, match="target itself"):
        snn_tsa.explain(model, x, target=1, against=1)
    e = snn_tsa.explain(model, x, labels=usual.prediction, against="label")
    np.testing.assert_array_equal(e.values, usual.values)
    as_saved_by_0_2_0 = replace(e, values=0 * e.values, margin=0 * e.margin)
    assert "the map is empty" in repr(as_saved_by_0_2_0) and "empty" not in repr(e)


def test_a_stream_explains_the_steps_that_predict_its_rival():
    model, x, _ = made("loop inside")
    usual = snn_tsa.explain_stream(model, x[:, 0], window=4)
    rival = usual.prediction[-1]
    contrasted, own = snn_tsa.explain_stream(model, x[:, 0], window=4, against=rival), usual.prediction == rival
    np.testing.assert_allclose(contrasted.by_channel[own], usual.by_channel[own], rtol=1e-4, atol=1e-6)
    assert f"the predicted class against class {rival}" in contrasted.plot().axes[1].get_title()


def test_a_counterfactual_is_saved_with_its_margins(tmp_path):
    model = nn.Sequential(leaky(1.0, reset_mechanism="none"))
    snn_tsa.counterfactual(model, np.arange(6)[:, None, None] < [[2, 5]]).save(tmp_path / "c.h5")
    c = snn_tsa.load(tmp_path / "c.h5")
    assert (c.flips, c.margin, c.new_margin, c.tied) == ([4], [3], [-1], [False])
