"""An exported folder runs where there is only Lava, and its spikes can be brought back."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import snn_tsa_lava
from snn_tsa_lava.emulator import Emulation
from snn_tsa_lava.exporting import FILES
from snn_tsa_lava.planning import make_plan

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError


@pytest.fixture
def plain_python():
    """Runs Python 3.10 with lava-nc and without our packages, and gives its status and all that it printed."""
    python = Path(os.environ.get("SNN_TSA_PLAIN_LAVA") or Path(__file__).parents[2] / ".venv/plain-lava/bin/python")
    if not python.exists():
        pytest.skip("needs Python 3.10 with only lava-nc: run `make .venv/plain-lava`, or set SNN_TSA_PLAIN_LAVA")

    def run(*arguments, cwd):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        with subprocess.Popen([python.absolute(), "-I", *arguments], cwd=cwd, **options) as process:
            try:
                return process.communicate(timeout=180)[0], process.returncode
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)

    return run


@pytest.fixture
def analog(one_layer):
    return one_layer([[0.3, -0.1], [0.2, 0.4]]), np.random.default_rng(0).normal(0.5, 1, (30, 2, 2)).astype(np.float32)


def test_the_plain_python_has_lava_and_nothing_of_ours(plain_python, tmp_path):
    found = "[name for name in ('lava', 'snn_tsa', 'snn_tsa_lava', 'torch') if find_spec(name)]"
    code = f"import sys; from importlib.util import find_spec; print(sys.version_info[:2], {found})"
    assert plain_python("-c", code, cwd=tmp_path) == ("(3, 10) ['lava']\n", 0)


@pytest.mark.parametrize(("fixture", "precision"), [("mixed", "fixed"), ("analog", "fixed"), ("analog", "float")])
def test_the_script_gives_the_spikes_of_run_and_they_can_be_explained(
    fixture, precision, request, plain_python, tmp_path
):
    network, x = request.getfixturevalue(fixture)
    folder = snn_tsa_lava.export(network, tmp_path / "made" / "here", precision=precision, x=x)
    assert (folder / "custom").exists() == (fixture == "mixed")
    output, status = plain_python(folder / "run.py", folder / "input.npy", "out.npz", cwd=tmp_path)
    assert status == 0, output

    with np.load(tmp_path / "out.npz") as spikes:
        recording = snn_tsa.interop.recording_from_spikes(snn_tsa.load(folder / "network.h5"), x, spikes)
    for name, expected in Emulation(make_plan(network, precision), x).spikes.items():
        np.testing.assert_array_equal(recording.spikes[name].reshape(expected.shape) != 0, expected)
    e = snn_tsa.explain(recording, method="path-s")
    assert e.values.any()
    total = e.values.reshape(*x.shape[:2], -1).sum((0, 2)) + e.bias_share + e.residual
    np.testing.assert_allclose(total, e.margin, atol=1e-4)


def test_the_script_says_how_to_call_it_and_refuses_a_wrong_input(one_layer, plain_python, tmp_path):
    snn_tsa_lava.export(one_layer([[2.0, 2.0]]), tmp_path)
    output, status = plain_python("run.py", cwd=tmp_path)
    assert status == 1 and "python run.py input.npy spikes.npz" in output
    for x, words in [(np.ones((3, 2)), "of the shape [time, batch, *[2]]"), (np.full((3, 1, 2), 1e8), "too large")]:
        np.save(tmp_path / "x.npy", x)
        output, status = plain_python("run.py", "x.npy", "out.npz", cwd=tmp_path)
        assert status == 1 and words in output


def test_an_export_holds_integers_for_stock_processes_and_replaces_an_earlier_one(one_layer, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for weight in (0.1, 0.3):
        snn_tsa_lava.export(one_layer([[weight, -0.2]], alpha=0.5, reset="zero-new"), tmp_path)
    files = {"network.h5", "network.json", "notes.txt", "parameters.npz", "run.py", "snn_tsa.sha256"}
    assert {path.name for path in tmp_path.iterdir()} == files
    described = json.loads((tmp_path / "network.json").read_text())
    assert {neurons["process"] for neurons in described["neurons"].values()} == {"lava.proc.lif.process.LIF"}
    with np.load(tmp_path / "parameters.npz") as arrays:
        assert {array.dtype.kind for array in arrays.values()} == {"i"}
    weight = snn_tsa.load(tmp_path / "network.h5").connections[0].operations[0].weight
    np.testing.assert_allclose(weight, [[0.3, -0.2]], atol=1e-4)


def test_an_input_that_would_overflow_is_refused_before_anything_is_written(one_layer, tmp_path):
    with pytest.raises(UnsupportedModelError, match="headroom="):
        snn_tsa_lava.export(one_layer([[-1.0]]), tmp_path / "out", x=np.full((20, 1, 1), 100))
    assert not any(tmp_path.iterdir())


def test_an_export_never_replaces_what_is_not_its_own(one_layer, tmp_path):
    (tmp_path / "run.py").write_text("mine")
    with pytest.raises(InputError, match=r"holds a run\.py that is no export"):
        snn_tsa_lava.export(one_layer([[0.5]]), tmp_path)
    with pytest.raises(InputError, match="Cannot write"):
        snn_tsa_lava.export(one_layer([[0.5]]), tmp_path / "run.py")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_foreign_or_was_changed_stays_and_nothing_is_written(one_layer, tmp_path, name, exported):
    network, x = one_layer([[0.5]], instant_reset="subtract"), np.ones((3, 1, 1))
    if exported:
        snn_tsa_lava.export(network, tmp_path, x=x)
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(path.read_bytes().replace(b"fixed_pt", b"mine") + b" " if exported else b"mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name}.*move that away"):
        snn_tsa_lava.export(network, tmp_path, x=x)
    assert contents(tmp_path) == before


def test_a_folder_holds_one_export(one_layer, tmp_path):
    snn_tsa_lava.export(one_layer([[0.5]], instant_reset="subtract"), tmp_path / "used", x=np.ones((3, 1, 1)))
    (tmp_path / "used/run.py").write_text("edited")
    (tmp_path / "used/run.py").rename(tmp_path / "mine.py")
    for name in ("used", "fresh"):
        snn_tsa_lava.export(one_layer([[0.1, 0.2]]), tmp_path / name)
    assert contents(tmp_path / "used") == contents(tmp_path / "fresh")
