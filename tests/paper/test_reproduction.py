import json

import numpy as np
import pandas as pd
import pytest

import snn_tsa
from snn_tsa.cli import main
from snn_tsa.paper import figures, published_model
from snn_tsa.paper.chosen_windows import STEPS, windows
from snn_tsa.paper.reproduction import PAPER_METHODS, printed
from snn_tsa.training.series import tasks


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["reproduce", *map(str, arguments)])
    return ended.value.code


def test_the_synthetic_windows_hold_25_of_each_class():
    found, task = windows("synthetic"), tasks("synthetic")["synthetic"]

    assert found.inputs.shape == (1000, 100, 3) and np.bincount(found.labels).tolist() == [25] * 4
    np.testing.assert_array_equal(found.inputs[:, 0], task.spikes[637_170:638_170])


def test_the_adl_windows_are_the_authors(data_dir):
    listed = json.loads((data_dir / "tsa-paper/evaluation_steps.json").read_text())
    found = windows("adl", data_dir, short=True)

    assert [list(steps) for steps in STEPS.values()] == [listed[name] for name in ("synthetic", "adl_A", "adl_B")]
    assert sorted(found.at)[:4] == [8, 16, 196, 999]
    assert np.bincount(found.labels).tolist() == [18] * 8 + [9, 9, 18]
    assert (found.inputs[..., 0].sum(0) == found.at + 1).all()  # The bias spikes at every real step.


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_synthetic_compactness_is_the_papers(data_dir, layers):
    x = windows("synthetic").inputs
    network = snn_tsa.trace(published_model(data_dir, "synthetic", layers), x[:20, :2])
    methods = PAPER_METHODS if layers == 1 else ["sam"]
    report = snn_tsa.evaluate(network, x, methods=methods, measures="compactness")
    table = printed("table4").set_index(["dataset", "network", "method", "measure"])

    for method in methods:
        paper = table.paper["synthetic", f"{layers}L", method, "compactness"]
        assert report[method]["compactness"].value == pytest.approx(paper, rel=0.01)


def test_the_figures_show_what_their_headings_say(data_dir):
    synthetic, house = tasks("synthetic")["synthetic"], tasks("adl", data_dir)["A"]

    assert figures.BOTH_ON in STEPS["synthetic"]
    assert figures.LETTERS[synthetic.labels[synthetic.test][figures.BOTH_ON]] == "C"
    assert house.classes[house.labels[house.test][figures.MISTAKEN]] == "Breakfast"
    assert all(house.spikes[figures.BASIN_THEN_SEAT, house.channels.index(name)].any() for name in ("Basin", "Seat"))


def test_quick_gives_the_tables_and_figures(data_dir, tmp_path, capsys, monkeypatch):
    headings, headed = [], figures._headed
    monkeypatch.setattr(figures, "_headed", lambda f, words: headings.append(headed(f, words).get_suptitle()) or f)

    assert command("--out", tmp_path / "new", "--data", data_dir, "--quick", "--json") == 0
    results = json.loads(capsys.readouterr().out)
    accuracy = pd.read_csv(tmp_path / "new/table3.csv")
    quality = pd.DataFrame(results["table4"])

    assert results["quick"] and len(accuracy) == 8 and (accuracy.value - accuracy.paper).abs().max() < 1.5
    assert quality.paper.count() == 6 * 3 * 4 and quality.value.notna().all()
    area = quality[quality.measure == "flip-area"].groupby("method").value.mean()
    assert area["path-ns"] < area["tsa-ns"] < area["tsa-s"] < area["random"]
    assert {path.name for path in (tmp_path / "new").glob("figure*")} == {f"figure{n}.png" for n in range(2, 8)}
    assert "quick subset" in (tmp_path / "new/tables.txt").read_text()
    assert [heading.partition("predicted ")[2].split()[0] for heading in headings] == [
        "C:", "Breakfast", "Lunch", "Breakfast",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("out", "data", "message"),
    [("file", "empty", "is a file"), ("new", "missing", "is missing"), ("new", "empty", "does not hold")],
)
def test_a_wrong_folder_is_refused_before_any_work(tmp_path, capsys, out, data, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").write_text("kept")

    assert command("--out", tmp_path / out, "--data", tmp_path / data) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "new").exists()
