import matplotlib.image
import pytest

import snn_tsa
from snn_tsa.cli import main


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        main(["demo", *map(str, arguments)])
    return ending.value.code, *capsys.readouterr()


def test_without_data_it_trains_and_explains(tmp_path, capsys):
    status, printed, _ = run(capsys, "--out", tmp_path / "new")
    assert status == 0 and "predicted x2 only" in printed and "most for: x2" in printed
    assert snn_tsa.load(tmp_path / "new/explanation.h5").channels == ("bias", "x1", "x2")
    assert matplotlib.image.imread(tmp_path / "new/explanation.png").std() > 0


def test_with_data_it_explains_a_breakfast(data_dir, tmp_path, capsys):
    status, printed, _ = run(capsys, "--out", tmp_path, "--data", data_dir)
    e = snn_tsa.load(tmp_path / "explanation.h5")
    assert status == 0 and "most for: Toaster" in printed
    assert (e.classes[e.prediction[0]], e.to_frame().query("input > 0").nlargest(1, "value").channel.item()) == (
        "Breakfast",
        "Toaster",
    )


@pytest.mark.parametrize("arguments", [["--data", "nowhere"], ["--colour"]])
def test_a_mistake_gives_one_line_and_status_2(tmp_path, capsys, arguments):
    status, printed, errors = run(capsys, "--out", tmp_path, *arguments)
    assert (status, printed, len(errors.splitlines())) == (2, "", 1)
