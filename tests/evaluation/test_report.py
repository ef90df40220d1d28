import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from snn_tsa import InputError, evaluate, trace
from tests import zoo

NAME = "=<b>$\\mine$"


@pytest.fixture(scope="module")
def report():
    model, x, _ = zoo.made("loop inside")
    return evaluate(trace(model, x), x, methods=["path-ns", {NAME: lambda x, target: x}])


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def test_csv_holds_every_score_and_no_formula(report, tmp_path):
    report.to_csv(tmp_path / "report.csv")
    table = pd.read_csv(tmp_path / "report.csv").set_index(["method", "measure"])
    score = report["path-ns"]["compactness"]

    assert (tmp_path / "report.csv").read_text() == report.to_csv()
    assert table.loc["path-ns", "compactness"][:3].tolist() == pytest.approx([score.value, *score.interval])
    assert table.value["path-ns", "compactness-scaled"] == pytest.approx(score.details["scaled"].value)
    assert np.isnan(table.value[f"'{NAME}", "randomization"])
    with pytest.raises(InputError, match="does not exist"):
        report.to_csv(tmp_path / "missing" / "report.csv")


def test_json_is_strict_and_holds_the_curves(report):
    saved = json.loads(report.to_json(), parse_constant=pytest.fail)
    score = report["random"]["flip-area"]

    assert saved["scores"]["random"]["flip-area"]["curve"] == list(map(list, score.curve))
    assert saved["scores"]["random"]["flip-area"]["interval"] == list(score.interval)
    assert saved["scores"][NAME]["randomization"]["value"] is None
    assert (saved["samples"], saved["settings"]["perturb"], saved["notes"]) == (5, "flip", list(report.notes))


def test_text_and_html_show_values_directions_and_notes(report):
    for text in (repr(report), report._repr_html_()):
        assert f"{report['random']['flip-area'].value:.3g} [" in text
        assert "completeness (higher is better)" in text and "intervals are too narrow" in text
    assert NAME in repr(report) and "=<b>" not in report._repr_html_()


def test_the_plot_shows_each_curve_and_interval(report):
    figure = report.plot()
    figure.canvas.draw()
    panels = {ax.get_title().partition(" (")[0]: ax for ax in figure.axes}

    assert list(panels) == list(report["random"])
    for line, scores in zip(panels["flip-area"].lines, report.values(), strict=True):
        np.testing.assert_array_equal(line.get_xydata().T, scores["flip-area"].curve)
    assert tuple(panels["completeness"].lines[1].get_xdata()) == report["path-ns"]["completeness"].interval


def test_one_measure_goes_on_the_users_axes(report):
    figure, ax = plt.subplots()
    assert report.plot("compactness-scaled", ax=ax) is figure and ax.get_title() == "compactness-scaled"
    with pytest.raises(InputError, match="measures must be"):
        report.plot("continuity")
    with pytest.raises(InputError, match="5 panels"):
        report.plot(ax=ax)


def test_the_text_fits_100_columns_and_starts_with_flip_area(report):
    lines = repr(report).splitlines()
    assert lines[1].split()[0] == "flip-area"
    assert all(len(line) <= 100 and not line.endswith("\\") for line in lines)
    assert all(f" {name}" in repr(report) for name in report.to_frame()["measure"])
