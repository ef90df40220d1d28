import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from snn_tsa import InputError, SnnTsaWarning, evaluate, explain, record, trace
from tests import zoo
from tests.zoo import made


def values(report, method):
    return {measure: score.value for measure, score in report[method].items()}


def long_runs(steps=60, batch=6):
    return (torch.rand(steps // 12, batch, 6, generator=torch.manual_seed(0)) < 0.5).float().repeat_interleave(12, 0)


def untraceable():
    return zoo.Case(lambda: zoo.dense(between=lambda m, s: torch.tanh(m.fc2(s)))).make()


@pytest.mark.parametrize(
    "name",
    [
        "loop outside", "static, own loop", "static, our loop", "time last", "max pooling of spikes",
        "pruned and parametrized",
    ],
)  # fmt: skip
def test_a_users_function_scores_as_the_same_method_of_ours(name):
    model, x, options = zoo.made(name)
    before = copy.deepcopy(model.state_dict())

    def explanation(part, target):
        assert (part.dtype, part.shape, target.dtype) == (x.dtype, x.shape, torch.int64)
        return explain(model, part, method="path-s", target=target, **options)

    def array(part, target):
        return explanation(part, target).like_input()

    report = evaluate(model, x, methods=["path-s", explanation, array], truth=x != 0, **options)

    assert list(report) == ["path-s", "explanation", "array", "random"]
    assert {"flip-area", "compactness", "localization", "randomization"} <= report["random"].keys()
    for row in ("explanation", "array"):
        assert values(report, row) == pytest.approx(values(report, "path-s"), rel=1e-4)
    assert report["path-s"]["randomization"].value < 1 and report["path-s"]["compactness"].value > 0
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())


def test_a_module_its_network_and_its_recording_get_the_same_report_in_any_batches():
    model, x = zoo.made("analog")[0], long_runs()
    options = {"methods": ["tsa-ns", "lookahead"], "at": [59, 30, 59, 45, 59, 20], "seed": 3}
    expected = evaluate(model, x, **options)

    assert len(expected["random"]) == 6
    for arguments in ((trace(model, x), x.numpy().astype(bool)), (record(model, x),)):
        report = evaluate(*arguments, **options, batch_size=4)
        for method in expected:
            assert values(report, method) == pytest.approx(values(expected, method), rel=1e-4)
    assert values(evaluate(model, x, methods=[], seed=4), "random") != values(expected, "random")


def test_steps_after_the_explained_one_play_no_part():
    model, x = zoo.made("analog")[0], long_runs()
    whole, cut = evaluate(model, x, methods="path-ns", at=35), evaluate(model, x[:36], methods="path-ns")
    for method in whole:
        assert values(whole, method) == pytest.approx(values(cut, method), rel=1e-5)


def test_a_function_gets_its_own_copy_of_an_array_and_leaves_the_model_as_it_was():
    model, x, _ = zoo.made("loop outside")
    x, state = x.numpy().astype(np.uint8), torch.get_rng_state()
    kept = x.copy()

    def careless(part, target):
        assert part.dtype == np.uint8 and isinstance(target, np.ndarray) and not model[1].mem.any()
        model.train()(torch.ones(part.shape[1:]))
        part[:], target[:] = 0, 0
        return torch.rand(part.shape)

    report = evaluate(model, x, methods=[careless, "path-s"], measures=["flip-area", "randomization"])

    assert values(report, "path-s") == values(evaluate(model, x, measures=["flip-area", "randomization"]), "path-s")
    assert report["careless"]["randomization"].value < 0.4  # It draws anew at each call.
    assert (x == kept).all() and not model.training and torch.equal(state, torch.get_rng_state())


def test_the_weights_come_back_after_an_interruption():
    model, x, _ = zoo.made("loop inside")
    before = model.fc1.weight.detach().clone()

    def interrupted(x, target):
        if not torch.equal(model.fc1.weight, before):
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt):
        evaluate(model, x, methods=[interrupted], measures="randomization")
    assert torch.equal(model.fc1.weight, before)


def test_a_function_cannot_be_randomized_through_a_network():
    model, x, _ = zoo.made("loop inside")
    report = evaluate(trace(model, x), x, methods={"mine": lambda x, target: x}, measures="randomization")

    assert np.isnan(report["mine"]["randomization"].value)
    assert any("randomization of mine" in note and "torch module" in note for note in report.notes)


def test_an_untraceable_model_is_measured_through_its_own_forward():
    model, x = untraceable()
    report = evaluate(model, x, methods=["gradient", {"mine": lambda x, target: x}])

    assert list(report["mine"]) == ["flip-area", "correctness", "completeness", "compactness", "randomization"]
    assert report["gradient"]["flip-area"].value < report["random"]["flip-area"].value
    assert report["gradient"]["randomization"].value < report["mine"]["randomization"].value == 1
    assert {"gradient", "path-s", "random"} <= set(evaluate(model, x, measures="compactness"))


def test_a_model_that_draws_its_spikes_is_measured_on_those_spikes():
    model, x, options = zoo.made("rate code in forward")
    recording, measures = record(model, x, **options), ["flip-area", "correctness"]
    report = evaluate(model, x, methods=["path-s", {"rates": lambda x, target: x}], measures=measures, **options)
    drawn = evaluate(recording, methods=["path-s", {"rates": lambda s, target: x.expand(s.shape)}], measures=measures)

    assert all(values(report, method) == values(drawn, method) for method in report)
    with pytest.raises(InputError, match="another draw"):
        evaluate(model, x, methods=[lambda x, target: explain(model, x, target=target, seed=1, **options)], **options)


def test_a_method_takes_its_options():
    model, x, _ = zoo.made("max pooling of spikes")
    methods = {"printed": {"method": "tsa-s", "cumulative": True}, "sam-layer": {"layer": "lif"}, "ours": "path-s"}
    report = evaluate(model, x, methods=methods, measures="compactness")

    for row, options in (("printed", methods["printed"]), ("sam-layer", {"method": "sam-layer", "layer": "lif"})):
        total = np.abs(explain(model, x, **options).values).sum()
        assert report[row]["compactness"].value == pytest.approx(total / 5, rel=1e-5)


def test_decisions_that_a_rerun_does_not_repeat_are_reported():
    model, x, _ = zoo.made("loop inside")
    recording = record(model, x)
    rolled = replace(recording, spikes=recording.spikes | {"lif2": np.roll(recording.spikes["lif2"], 1, 2)})
    with pytest.warns(SnnTsaWarning, match="5 of 5 decisions come out differently"):
        evaluate(rolled, methods=[], measures="flip-area")


@pytest.mark.parametrize(
    ("name", "measure", "cause"),
    [
        ("analog", "correctness", "zeros and ones"),
        ("event counts", "continuity", "zeros and ones"),
        ("loop inside", "continuity", "a run of 10 steps"),
        ("static, our loop", "completeness", "the same at every step"),
        ("rate code in forward", "continuity", "draws its spikes"),
        ("loop inside", "localization", "truth="),
    ],
)
def test_a_measure_that_does_not_suit_the_input_says_so(name, measure, cause):
    model, x, options = zoo.made(name)
    with pytest.raises(InputError, match=f"{measure}.*{cause}"):
        evaluate(model, x, measures=[measure], **options)
    report = evaluate(model, x, methods=[], **options)
    assert measure not in report["random"]
    assert any(measure in note and cause in note for note in report.notes)


def test_an_explanation_is_no_method_and_is_not_pasted_into_the_error():
    model, x, _ = zoo.made("loop inside")
    with pytest.raises(InputError, match=r"not Explanation\. .* a finished map will not do\.$"):
        evaluate(model, x, methods=[explain(model, x, method="sam")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["tsa"]}, "method must be one of .*not 'tsa'"),
        ({"methods": 3}, "methods must be"),
        ({"methods": {"map": np.ones(3)}}, "must be a name, a dict of options or a function"),
        ({"methods": {"random": "sam"}}, "a name of its own"),
        ({"methods": [lambda x, t: x, lambda x, t: -x]}, "a name of its own"),
        ({"methods": {"path-s": {"layer": "lif1"}}}, "takes no"),
        ({"methods": {"m": lambda x, t: x[0]}}, r"'m' must have the shape of x, \(12, 5, 6\)"),
        ({"methods": {"m": lambda x, t: torch.ones(12, 5, 6)}, "batch_size": 2}, "in batches"),
        ({"methods": {"m": lambda x, t: x / 0}}, "'m' holds NaN"),
        ({"methods": {"m": lambda x, t: None}}, "'m' must be a tensor or an array"),
        ({"methods": {"m": lambda x, t: explain(zoo.Tutorial(), x, target=(t + 1) % 3)}}, "target=target"),
        (
            {"methods": {"m": lambda x, t: explain(zoo.Tutorial(), x, target=t, layer="lif1")}},
            "a map of what is evaluated",
        ),
        ({"measures": ["area"]}, "measures must be"),
        ({"measures": []}, "measures must be"),
        ({"labels": [0, 1]}, "one entry for each of 5"),
        ({"labels": [3] * 5}, "between 0 and 2"),
        ({"truth": np.ones((12, 6))}, "shape of x"),
        ({"truth": np.ones((12, 2, 6))}, "shape of x"),
        ({"truth": np.full((1, 1, 6), 0.5)}, "zeros and ones"),
        ({"perturb": "blur"}, "perturb must be"),
        ({"epsilon": -1}, "epsilon"),
        ({"max_ranks": 1}, "max_ranks"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(*zoo.made("loop inside")[:2], **options)


def test_only_a_long_run_shows_progress(capsys, monkeypatch):
    arguments, options = zoo.made("loop inside")[:2], {"methods": [], "measures": "compactness"}
    monkeypatch.setattr("snn_tsa.progress.QUIET_SECONDS", 1000)
    evaluate(*arguments, **options)
    monkeypatch.setattr("snn_tsa.progress.QUIET_SECONDS", 0)
    evaluate(*arguments, **options, progress=False)
    assert capsys.readouterr() == ("", "")
    evaluate(*arguments, **options)
    shown = capsys.readouterr()
    assert "Evaluating" in shown.err and not shown.out


def test_a_single_output_has_no_decisions_to_change(adder):
    model, x = adder([[1, -1]]), torch.eye(2)[:, None]
    assert list(evaluate(model, x, methods="path-s")["path-s"]) == ["compactness", "randomization"]
    with pytest.raises(InputError, match="a regression has none"):
        evaluate(model, x, methods="path-s", measures="flip-area")

    def two_scores(spikes, membranes):
        return torch.cat([membranes[-1], 0.5 + 0 * membranes[-1]], 1)

    report = evaluate(model, x, methods="path-ns", measures="flip-area", readout=two_scores)
    assert report["path-ns"]["flip-area"].curve[1][:3] == (0, 0, 1)  # With all four cells flipped, the sum is 0 again.


def test_names_of_classes_are_checked_without_labels(adder):
    with pytest.raises(InputError, match="2 names"):
        evaluate(adder([[1, 0], [0, 1]]), torch.eye(2)[:, None], classes=["one"])


def test_naming_the_random_row_changes_nothing():
    model, x, _ = made("event counts")
    named, usual = (
        evaluate(model, x, methods=methods, measures=["compactness"]).to_frame()
        for methods in (["random", "gradient"], ["gradient"])
    )
    assert named.equals(usual)
