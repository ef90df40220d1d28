import hashlib
import json
import subprocess
import sys
import threading
import zipfile
from datetime import datetime
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import h5py
import numpy as np
import pytest

from snn_tsa import InputError, SnnTsaError
from snn_tsa.data import adl, synthetic, tasks
from snn_tsa.data.tasks import fetch


def rows(header, *entries):
    return header + "".join(f"\r\n2012-01-01 00:00:0{a}\t\t2012-01-01 00:00:0{b}\t\t{c}" for a, b, c in entries)


HOUSE = {
    "OrdonezB_Sensors.txt": rows(
        "Start time\tEnd time\tLocation\tType\t\tPlace",
        (1, 2, "Door\tPIR\tKitchen"),
        (4, 4, "Door\tPIR\tLiving"),
    ),
    "OrdonezB_ADLs.txt": rows("Start time\tEnd time\tActivity", (1, 2, "Sleeping"), (0, 3, "Snack")),
}


@pytest.fixture
def archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "adl.zip", "w") as file:
        for name, text in HOUSE.items():
            file.writestr(f"{tasks.ADL_FOLDER}/{name}", text)
        file.extractall(tmp_path / "unpacked")
    return tmp_path / "adl.zip"


@pytest.fixture
def server(archive, tmp_path, monkeypatch):
    """A local server that stands in for the UCI archive."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("SNN_TSA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(tasks, "ADL_URL", f"http://127.0.0.1:{server.server_port}/adl.zip")
    monkeypatch.setattr(tasks, "ADL_SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    yield server
    server.shutdown()
    server.server_close()


def test_the_package_imports_without_torch():
    subprocess.run([sys.executable, "-c", "import sys, snn_tsa.data; assert 'torch' not in sys.modules"], check=True)


def test_synthetic_has_the_papers_sums_and_classes():
    task = synthetic()
    assert task.spikes.sum(axis=0).tolist() == [900_000, 456_450, 438_137]
    assert [task.spikes[task.labels == c, 1:].mean(axis=0).tolist() for c in range(4)] == [
        [1, 0],
        [1, 1],
        [0, 1],
        [0, 0],
    ]
    assert (task.train, task.test, task.labels[task.validation].size) == (
        slice(0, 630_000),
        slice(630_000, 900_000),
        0,
    )


@pytest.mark.parametrize("folder", ["unpacked", f"unpacked/{tasks.ADL_FOLDER}"])
def test_adl_spans_both_files_and_the_earlier_activity_wins(archive, folder):
    task = adl("B", archive.parent / folder)
    assert [task.classes[label] for label in task.labels] == [
        "Snack",
        "Sleeping",
        "Sleeping",
        "Snack",
        "Other",
    ]
    assert task.spikes[:, [0, -1]].T.tolist() == [[1] * 5, [0, 1, 1, 0, 1]]
    assert (task.start, task.validation) == (datetime(2012, 1, 1), slice(3, 4))


def test_doors_can_be_kept_apart(archive):
    task = adl("B", archive.parent / "unpacked", split_doors=True)
    assert task.channels[-3:] == ("Cabinet", "Door Kitchen", "Door Living")
    assert task.spikes[:, -2:].T.tolist() == [[0, 1, 1, 0, 0], [0, 0, 0, 0, 1]]


def test_a_reversed_activity_that_is_not_in_the_published_data_is_refused(tmp_path):
    for name, text in HOUSE.items():
        (tmp_path / name.replace("OrdonezB", "OrdonezA")).write_text(text.replace("00:00:00", "00:00:09"))
    with pytest.raises(InputError, match=r"ADLs\.txt, line 3"):
        adl("A", tmp_path)


def test_a_folder_without_the_files_is_named(tmp_path):
    with pytest.raises(InputError, match=r"OrdonezA_Sensors\.txt is not in"):
        adl("A", tmp_path)


def test_a_download_shows_the_licence_and_then_works_offline(server, capsys):
    assert len(adl("B").spikes) == 5
    assert "may not be used commercially" in capsys.readouterr().err
    server.shutdown()
    server.server_close()
    assert len(adl("B").spikes) == 5
    assert capsys.readouterr().err == ""


def test_offline_without_a_copy_names_the_folder_option(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(SnnTsaError, match=r"Could not download.*folder="):
        adl("B")


def test_a_wrong_download_is_refused_and_not_kept(server, tmp_path):
    with pytest.raises(SnnTsaError, match="SHA-256"):
        fetch(tasks.ADL_URL, "0" * 64)
    assert not list((tmp_path / "cache").iterdir())


def test_a_damaged_copy_is_downloaded_again(server, archive):
    fetch(tasks.ADL_URL, tasks.ADL_SHA256).write_bytes(b"cut")
    assert fetch(tasks.ADL_URL, tasks.ADL_SHA256).read_bytes() == archive.read_bytes()


def test_the_real_tasks_hold_the_inputs_of_the_authors_program(data_dir):
    house = adl("A", data_dir / "uci-adl")
    assert (len(house.spikes), len(adl("B", data_dir / "uci-adl").spikes)) == (1_227_263, 1_828_200)
    steps = json.loads((data_dir / "tsa-paper/evaluation_steps.json").read_text())
    with h5py.File(data_dir / "tsa-paper/reference_maps.h5") as reference:
        for task, group, listed in ((house, "adl", "adl_A"), (synthetic(), "synthetic", "synthetic")):
            expected = reference[f"{group}/1L/long/input"][()]
            assert sum(np.array_equal(task.spikes[task.test][t - 1000 : t], expected) for t in steps[listed]) == 1
