"""`snn-tsa lava`, on saved files."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text

import snn_tsa
from snn_tsa.cli import main


@pytest.fixture
def lava(capsys, tmp_path, monkeypatch, one_layer):
    """Runs a command beside `network.h5` and `log.csv`, and gives its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    network = one_layer([[0.1, 0.6, 0.0], [0.1, 0.0, 0.3]])
    replace(network, channels=("Bias", "Fridge", "Door")).save("network.h5")
    (tmp_path / "log.csv").write_text("door,fridge,bias\n" + "0,1,1\n" * 4 + "1,0,1\n" * 4)
    (tmp_path / "short.csv").write_text("door,fridge,bias\n" + "0,1,1\n" * 3)

    def command(line):
        with pytest.raises(SystemExit) as ended:
            main(["lava", *line.split()])
        return ended.value.code, *capsys.readouterr()

    return command


def test_setup_says_where_lava_is(lava):
    status, output, _ = lava("setup")
    assert status == 0 and output.startswith("Lava is ready in")


def test_a_run_is_saved_and_can_be_compared(lava, tmp_path):
    status, output, errors = lava("run network.h5 log.csv log.csv --out run.h5")
    assert (status, errors) == (0, "") and "8 steps, batch of 2" in output
    recording = snn_tsa.load("run.h5")
    assert recording.inputs[[0, -1], 0].tolist() == [[1, 1, 0], [1, 0, 1]]
    expected = snn_tsa.record(recording.network, recording.inputs)
    np.testing.assert_array_equal(recording.spikes["lif"], expected.spikes["lif"])

    status, output, _ = lava("compare run.h5 --json --out both.png")
    report = json.loads(output)
    assert (status, report["decision_agreement"], report["fits_chip"]) == (0, 1, True)
    assert report["first_difference"] is None and report["causes"]["weights"]["decisions_kept"] == 2
    assert report["layers"]["lif"]["threshold"] == 2048
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")


def test_a_comparison_on_a_dated_log_is_drawn(lava, tmp_path):
    rows = [f"2024-03-01 08:00:0{second},{second % 2},1,1\n" for second in range(8)]
    (tmp_path / "dated.csv").write_text("time,door,fridge,bias\n" + "".join(rows))
    status, _, errors = lava("compare network.h5 dated.csv --window 4 --out both.png")
    assert (status, errors) == (0, "") and (tmp_path / "both.png").exists()


def test_an_export_says_how_to_run_it_and_holds_what_keeps_it_off_a_chip(lava, tmp_path, one_layer):
    status, output, errors = lava("export network.h5 log.csv --out plain --compact")
    assert (status, errors) == (0, "") and "python plain/run.py" in output
    assert len(json.loads((tmp_path / "plain/network.json").read_text())["synapses"]) == 2
    assert np.load(tmp_path / "plain/input.npy")[[0, -1], 0].tolist() == [[1, 1, 0], [1, 0, 1]]
    one_layer([[0.5]], instant_reset="subtract").save("odd.h5")
    assert lava("export odd.h5 --out odd")[0] == 0
    assert "layer lif is no stock process" in (tmp_path / "odd/network.json").read_text()


def test_an_export_never_replaces_its_own_input(lava, tmp_path):
    assert lava("export network.h5 log.csv --out plain")[0] == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for line in ("network.h5 --out .", "plain/network.h5 --out plain", "network.h5 plain/input.npy --out plain"):
        status, _, errors = lava(f"export {line}")
        assert status == 2 and "would overwrite the input" in errors
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_an_adl_window_runs_on_lava_and_is_explained_and_drawn(lava, data_dir, tmp_path):
    model = snn_tsa.paper.published_model(data_dir / "tsa-paper", "adl", 1)
    snn_tsa.trace(model, np.ones((3, 1, 14))).save("adl.h5")
    (tmp_path / "a.txt").symlink_to(data_dir / "uci-adl" / "OrdonezA_Sensors.txt")
    with warnings.catch_warnings():
        warnings.filterwarnings("always", ".* has no channel ")
        assert lava("run adl.h5 a.txt --start 2011-11-28T03:00 --end 2011-11-28T03:05 --out run.h5")[0] == 0
    e = snn_tsa.explain(snn_tsa.load("run.h5"))
    assert e.classes[e.prediction[0]] == "Sleeping"
    assert "Bed" in {text.get_text() for text in e.plot().findobj(Text)}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run network.h5 --out run.h5", "an input file must follow"),
        ("run network.h5 network.h5 --out run.h5", "must hold a Recording"),
        ("run network.h5 log.csv --out run.h5 --precision half", "'float', 'fixed'"),
        ("run missing.h5 log.csv --out run.h5", "missing.h5"),
        ("compare network.h5 log.csv --out both.h5", "--out must be one of ['.png'"),
        ("export network.h5 --out plain --headroom 0", "headroom must be"),
        ("export network.h5 --out log.csv", "Cannot write"),
        ("compare network.h5 log.csv short.csv", "differ in length"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(lava, line, words):
    status, output, errors = lava(line)
    assert (status, output, errors.count("\n")) == (2, "", 1) and words in errors
