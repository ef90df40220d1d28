import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from snn_tsa.interop import BatchFirst, for_quantus, from_captum
from tests import zoo

attr = pytest.importorskip("captum.attr")
TARGET = np.array([0, 1, 2, 1, 0])
OTHER = (TARGET + 1) % 3


def contrast(method, x):
    """Captum's map of the target's score, less that of another class. We explain that with `against=OTHER`."""
    return method(x, TARGET) - method(x, OTHER)


def counts(model, x):
    result = model(x)
    return (result[0] if isinstance(result, tuple) else result).sum(0)


def by_autograd(model, x, at=None):
    """The input times the gradient of the same contrast, through snnTorch itself. `at` is where it is taken."""
    at = (x if at is None else at).clone().requires_grad_()
    spikes, _, _ = zoo.spied(model, lambda: model(at))
    scores = list(spikes.values())[-1].sum(0)
    (scores[range(5), TARGET] - scores[range(5), OTHER]).sum().backward()
    return (at.grad * x).numpy()


@pytest.mark.parametrize("name", ["loop inside", "batch first", "time last", "static, own loop"])
def test_input_times_gradient_is_that_of_snntorch(name):
    model, x, options = zoo.made(name)
    found = contrast(from_captum(attr.InputXGradient(BatchFirst(model, x, **options))), x)
    assert found.any()
    np.testing.assert_allclose(found, by_autograd(model, x), atol=1e-5)


def test_integrated_gradients_keep_steps_and_samples_apart():
    model, x, _ = zoo.made("loop inside")
    found = contrast(from_captum(attr.IntegratedGradients(BatchFirst(model, x)), n_steps=4, method="riemann_middle"), x)
    expected = np.mean([by_autograd(model, x, (part + 0.5) / 4 * x) for part in range(4)], 0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_ablation_starts_each_run_from_zero_state():
    model, x, _ = zoo.made("loop outside")
    channels = torch.arange(6).expand(1, 12, 6)
    found = from_captum(attr.FeatureAblation(BatchFirst(model, x)), feature_mask=channels)(x, TARGET)
    whole, without = (
        snn_tsa.explain(model, y, method="path-s").scores[range(5), TARGET] for y in (x, x * (torch.arange(6) != 2))
    )
    assert (whole != without).any()
    np.testing.assert_array_equal(found[0, :, 2], whole - without)


def test_a_model_that_cannot_be_traced_runs_its_own_operations():
    model, x = zoo.Case(lambda: zoo.dense(between=lambda m, s: m.fc2(s).tanh())).make()
    module = BatchFirst(model, x)
    gradient = by_autograd(model, x)
    path = snn_tsa.explain(model, x, method="path-s", target=TARGET).values
    assert gradient.any() and path.any()
    np.testing.assert_allclose(contrast(from_captum(attr.InputXGradient(module)), x), gradient, atol=1e-5)
    np.testing.assert_allclose(for_quantus("path-s")(module, x.transpose(0, 1), TARGET), path.swapaxes(0, 1), atol=1e-5)


def test_captums_methods_take_part_in_evaluate():
    model, x, _ = zoo.made("loop inside")
    method = from_captum(attr.InputXGradient(BatchFirst(model, x)))
    report = snn_tsa.evaluate(model, x, methods={"captum": method}, measures=["compactness", "flip-area"])
    size = np.abs(method(x, counts(model, x).argmax(1))).sum((0, 2)).mean()
    assert report["captum"]["compactness"].value == pytest.approx(size, rel=1e-4)


def test_misuse_is_refused():
    model, x, _ = zoo.made("loop inside")
    with pytest.raises(InputError, match="BatchFirst"):
        from_captum(attr.Saliency(model))
    with pytest.raises(InputError, match="BatchFirst"):
        for_quantus("path-s")(nn.Identity(), x, TARGET)
    with pytest.raises(InputError, match="batch first"):
        BatchFirst(model, x)(x)
    drawing, rates, options = zoo.made("rate code in forward")
    with pytest.raises(UnsupportedModelError, match="draws its spikes"):
        BatchFirst(drawing, rates, **options)


def test_quantus_scores_our_maps():
    quantus = pytest.importorskip("quantus")
    model, x, _ = zoo.made("loop inside")
    e, weights = snn_tsa.explain(model, x, method="path-s", readout="mean"), model.fc1.weight.clone()
    given = {
        "model": BatchFirst(model, x, readout="mean"),
        "x_batch": x.transpose(0, 1).numpy(),
        "y_batch": e.prediction,
    }
    given |= {"channel_first": True, "explain_func": for_quantus("path-s"), "device": "cpu"}

    sparseness = quantus.Sparseness(disable_warnings=True)
    np.testing.assert_allclose(
        sparseness(**given, a_batch=None), sparseness(**given, a_batch=e.values.swapaxes(0, 1)), atol=1e-4
    )

    curves = quantus.PixelFlipping(features_in_step=6, perturb_baseline=0.0, disable_warnings=True)(
        **given, a_batch=None
    )
    silent = snn_tsa.explain(model, 0 * x, method="path-s", readout="mean").probabilities[range(5), e.prediction]
    np.testing.assert_allclose(np.array(curves)[:, -1], silent, atol=1e-5)

    similarity = quantus.MPRT(disable_warnings=True)(**given, a_batch=None)
    assert np.mean(similarity["original"]) > 0.99 > np.mean(similarity["weights.0"])
    assert torch.equal(model.fc1.weight, weights)


def test_captums_convergence_delta_leaves_the_map_as_it_is():
    model, x, _ = zoo.made("loop inside")
    method = attr.IntegratedGradients(BatchFirst(model, x))
    plain, with_delta = (from_captum(method, n_steps=2, return_convergence_delta=asked) for asked in (False, True))
    np.testing.assert_array_equal(with_delta(x, TARGET), plain(x, TARGET))


def test_quantus_evaluate_locates_our_maps_in_time_and_channel():
    quantus = pytest.importorskip("quantus")
    model, x, _ = zoo.made("loop inside")
    e, module = snn_tsa.explain(model, x, method="path-ns", readout="mean"), BatchFirst(model, x, readout="mean")
    maps = e.values.swapaxes(0, 1)[:, None]
    strongest = maps == maps.max(axis=(1, 2, 3), keepdims=True)
    names = "PointingGame TopKIntersection RelevanceMassAccuracy RelevanceRankAccuracy AttributionLocalisation AUC"
    options = {"disable_warnings": True, "abs": False}
    metrics = {name: getattr(quantus, name)(**options, **{"k": 1} if "TopK" in name else {}) for name in names.split()}
    metrics["NonSensitivity"] = quantus.NonSensitivity(disable_warnings=True)
    scores = quantus.evaluate(
        metrics, {"ours": for_quantus("path-ns")}, module, x.transpose(0, 1).numpy()[:, None], e.prediction,
        s_batch=strongest, explain_func_kwargs={}, call_kwargs={"run": {"channel_first": True, "device": "cpu"}},
    )["ours"]  # fmt: skip
    assert {name: len(found) for name, found in scores.items()} == dict.fromkeys(metrics, 5)
    for name in ("PointingGame", "TopKIntersection", "RelevanceRankAccuracy", "AUC"):
        np.testing.assert_allclose(scores[name], 1)
    with pytest.raises(InputError, match="for_quantus\\('sam'\\)"):
        for_quantus("path-ns")(module, x.transpose(0, 1), TARGET, method="sam")
