"""Each measure, solved by hand, and with a good map against a bad one."""

from math import sqrt

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score

from snn_tsa import evaluate, explain
from snn_tsa.evaluation.batch import NEVER
from snn_tsa.evaluation.measures import balanced, ranked_segments, rate, retimed, shuffle

VOTES = [[1, 0], [0, 1]]


def score(model, x, values, measure, **options):
    method = values if callable(values) else lambda x, target: values
    return evaluate(model, x, methods={"m": method}, measures=[measure], **options)["m"][measure]


def test_flip_area_counts_the_flips_that_a_lead_survives(adder):
    x = np.zeros((70, 2, 2))
    x[:, 0, 0], x[:6, 1, 0] = 1, 1
    x[:65, 0, 1], x[:5, 1, 1] = 1, 1  # Class 0 leads by 5 and by 1, and wins a tie.
    found = score(adder(VOTES), x, x * [1, -1] + (1 - x) * [-1, 0.5], "flip-area")

    assert found.curve == ((1, 2, 4, 8, 16, 32, 64), (1, 0.5, 0.5, 0, 0, 0, 0))
    assert found.value == pytest.approx(2 / 7)
    assert found.interval == pytest.approx((1 / 7, 3 / 7))


def test_flip_area_removes_shares_of_the_nonzero_cells(adder):
    x = np.zeros((80, 1, 2))
    x[:50] = 2, 1.5  # 100 nonzero cells. The lead of 25 survives 12 removals.
    values = np.where(x == 0, 9, x * [1, -1])
    found = score(adder(VOTES), x, values, "flip-area")

    assert found.curve == ((1, 2, 5, 10, 20, 40), (1, 1, 1, 1, 0, 0))


def test_flip_area_breaks_ties_at_random(adder):
    x = np.ones((100, 40, 2))  # A tie, which any flip of channel 0 ends.
    first_flip = score(adder(VOTES), x, np.zeros_like(x), "flip-area").curve[1][0]
    assert 0.25 < first_flip < 0.75


def test_segments_are_cut_from_the_end_of_each_run_and_ranked_by_signed_mean():
    values = np.zeros((16, 2))
    values[:13, 0], values[13:, 0] = np.arange(1, 14), -1
    values[2:4, 1], values[5, 1], values[6, 1] = 5, -3, 1e-60  # The last is zero in float32.
    ranks, count = ranked_segments(values)

    assert count == 5
    assert ranks[:, 0].tolist() == [2] * 3 + [0] * 10 + [3] * 3
    assert ranks[:7, 1].tolist() == [NEVER, NEVER, 1, 1, NEVER, 4, NEVER]


def test_segments_of_equal_mean_go_by_the_later_channel_then_the_later_step():
    assert ranked_segments(np.ones((20, 2)))[0][::10].tolist() == [[3, 1], [2, 0]]


def test_correctness_is_the_area_under_the_padded_balanced_curve(adder):
    x, values = np.zeros((2, 40, 3, 2))
    x[:, 0, 0], x[:15, 0, 1], values[:, 0, 0] = 1, 1, 1  # Leads by 25: right, right, wrong, wrong.
    x[:, 1, 0], values[:10, 1, 0] = 1, 1  # One segment, which it survives.
    x[:5, 2, 1], values[:5, 2, 1] = 1, 1  # The only sample of class 1, wrong at once.
    found = score(adder(VOTES), x, values, "correctness")

    assert found.curve == ((1, 2, 3, 4), (0.5, 0.5, 0.25, 0.25))
    assert found.value == 0.375
    assert found.interval == pytest.approx((0, 0.375 + 1.96 * sqrt(0.375 * 0.625 / 3)))
    labelled = score(adder(VOTES), x, values, "correctness", labels=["b", "a", "a"], classes=["a", "b"])
    assert labelled.curve[1] == (0.5, 0.5, 1, 1)


def test_an_empty_map_has_the_worst_correctness(adder):
    x = np.ones((5, 2, 2))
    assert score(adder(VOTES), x, 0 * x, "correctness").value == 1


def test_fewer_ranks_give_nearly_the_same_correctness(adder):
    x = np.random.default_rng(0).random((200, 30, 2)) < [0.6, 0.4]
    values = np.random.default_rng(1).normal(size=x.shape)
    exact, sampled = (score(adder(VOTES), x, values, "correctness", max_ranks=n) for n in (None, 24))

    assert exact.curve[0] == sampled.curve[0] and exact.curve[1] != sampled.curve[1]
    assert sampled.value == pytest.approx(exact.value, abs=0.02)


def test_completeness_loses_the_decisions_that_rest_on_unmarked_cells(adder):
    x = np.zeros((300, 3, 2))
    x[-1, :2, 1], x[-1, 2, 0] = 1, 1  # Only the last step counts, and silence is class 0.
    values = x * np.array([1, 0.1, 1])[:, None]
    model = adder(VOTES, beta=0.0)

    assert score(model, x, values, "completeness").value == 1
    found = score(model, x, values, "completeness", epsilon=0.2)
    assert found.value == 0.75  # Class 1 keeps one of two, class 0 its only one.
    assert found.details["shuffled"].value == pytest.approx(1 - 2 / 1800)


def test_a_shuffle_stays_in_its_channel_and_in_the_unmarked_cells():
    random = np.random.default_rng(0)
    before, where = np.arange(120).reshape(40, 3), random.random((40, 3)) < 0.6
    after = before.copy()
    shuffle(after, where, random)

    assert (after[~where] == before[~where]).all() and (after != before).any(0).all()
    assert (np.sort(after, 0) == before).all()


def test_one_end_of_each_run_moves_by_up_to_a_tenth():
    x = np.zeros((60, 2), bool)
    x[10:35, 0], x[50:59, 0], x[40:, 1] = True, True, True
    draws = [retimed(x, np.random.default_rng(seed)) for seed in range(150)]
    spans = {(steps[0], steps[-1]) for steps in (np.flatnonzero(draw[:45, 0]) for draw in draws)}

    assert spans == {(10 + d, 34) for d in range(-2, 3)} | {(10, 34 + d) for d in range(-2, 3)}
    assert all((draw[45:, 0] == x[45:, 0]).all() for draw in draws)
    assert {draw[:, 1].sum() for draw in draws} == {18, 19, 20, 21, 22}


def test_continuity_is_the_largest_distance(adder):
    x = np.zeros((60, 60, 2))
    x[10:50, :, 0] = 1  # Some sample loses the most, 4 of its 40 spikes.
    found = score(adder(VOTES), x, lambda x, target: 3 * x, "continuity")

    assert found.value == pytest.approx(3 * sqrt(4)) and found.interval is None
    assert found.details["scaled"].value == pytest.approx(sqrt(2 - 2 * sqrt(36 / 40)))


def test_compactness_is_the_mean_absolute_sum(adder):
    values = np.zeros((4, 3, 2))
    values[0, 0], values[:, 1, 0] = (3, -4), 0.5
    found = score(adder(VOTES), np.ones((4, 3, 2)), values, "compactness")

    assert found.value == pytest.approx((7 + 2 + 0) / 3)
    assert found.details["scaled"].value == pytest.approx((7 / 5 + 2) / 2)
    assert "1 of 3 samples the map is empty" in found.note


def test_localization_is_the_share_of_positive_attribution_inside_the_truth(adder):
    values, truth = np.zeros((2, 2, 3, 2))
    values[:, 0], values[:, 1], values[:, 2] = [[3, 1], [-5, -2]], -1, 1
    truth[:, :2, 0] = 1
    found = score(adder(VOTES), np.ones((2, 3, 2)), values, "localization", truth=truth)

    assert found.value == pytest.approx((0.75 + 0) / 2)
    assert "truth marks no cell" in found.note and "no positive value" in found.note


def test_randomization_is_the_rank_correlation_on_nonzero_inputs(adder):
    model, x, seen = adder(np.arange(12.0).reshape(2, 6)), np.ones((3, 1, 6)), []
    x[..., 0] = 0

    def weights(x, target):
        seen.append(model[0].weight[target[0]].numpy().copy())
        return np.broadcast_to(seen[-1], x.shape)

    found = score(model, x, weights, "randomization")
    assert len(seen) == 2 and seen[0].tolist() == [6, 7, 8, 9, 10, 11] == model[0].weight[1].tolist()
    assert found.value == pytest.approx(abs(spearmanr(seen[0][1:], seen[1][1:]).statistic))
    assert found.value < 1


def test_a_good_map_beats_a_bad_one_by_every_measure(adder):
    """Only the last steps of the first two channels matter. Each bad map is bad in the measure's own way."""
    random = np.random.default_rng(0)
    x = (random.random((5, 24, 6)) < 0.5).repeat(12, 0)
    model, truth = adder([[1, -0.6, 0, 0, 0, 0], [-0.7, 1, 0, 0, 0, 0]], beta=0.7), np.arange(6)[None, None] < 2

    def good(x, target):
        return explain(model, x, method="path-ns", target=target).values

    bad = {
        "elsewhere": lambda x, target: good(x, target)[::-1, :, ::-1],
        "noise": lambda x, target: random.normal(size=x.shape),
        "blind": lambda x, target: x * np.arange(len(x))[:, None, None],
    }
    report = evaluate(model, x, methods={"good": good, **bad}, truth=truth)

    def lead(measure, rival):
        return report["good"][measure].value - report[rival][measure].value

    assert lead("correctness", "elsewhere") < -0.5 and lead("flip-area", "elsewhere") < -0.4
    assert lead("completeness", "elsewhere") > 0.2 and lead("localization", "elsewhere") == 1
    assert lead("continuity", "noise") < -10 and lead("compactness", "noise") < -100
    assert report["blind"]["randomization"].value == 1 and lead("randomization", "blind") < -0.2
    assert lead("flip-area", "random") < -0.2 and report["random"]["randomization"].value < 0.15


def test_balanced_accuracy_is_that_of_scikit_learn():
    classes, predictions = np.random.default_rng(0).choice([0, 2, 3], (2, 50), p=[0.6, 0.3, 0.1])
    assert balanced(classes, classes == predictions) == pytest.approx(balanced_accuracy_score(classes, predictions))


def test_intervals_are_the_papers_and_the_normal_theorys(adder):
    assert rate(0.404, 100).interval == pytest.approx((0.404 - 0.096, 0.404 + 0.096), abs=5e-4)  # Table IV.
    values = np.random.default_rng(0).normal(5, size=400)
    half = 1.96 * values.std() / 20
    found = score(adder(VOTES), np.ones((1, 400, 2)), values[None, :, None] * [1, 0], "compactness")
    assert found.interval == pytest.approx((values.mean() - half, values.mean() + half), abs=0.01)
