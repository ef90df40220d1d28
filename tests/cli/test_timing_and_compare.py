"""The commands `timing` and `compare` give what the calls of those names give."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import snn_tsa
from snn_tsa.values.network import INPUT, Connection
from snn_tsa.values.network.operations import Linear
from tests.cli.test_commands import NETWORK
from tests.cli.test_commands import run as run

LABELS = [0, 1, 0, 1, 1, 0]


def test_timing_prints_its_sentences_and_writes_its_table(run, tmp_path):
    expected = snn_tsa.timing(NETWORK, np.load("batch.npy"), LABELS)
    assert run("timing net.h5 batch.npy --labels 0,1,0,1,1,0 --out t.csv").out == f"{expected}\n"
    np.testing.assert_allclose(pd.read_csv("t.csv")["accuracy"], expected.table["accuracy"])
    first = run("timing net.h5 batch.npy --json --out t.png")[0]
    assert first == {"test": "steps", "size": 1, "kept": pytest.approx(expected.table["kept"][0]), "accuracy": None}
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    np.save("short.npy", np.ones((4, 6, 3)))
    assert "differ in length" in run("timing net.h5 batch.npy short.npy", 2).err


def test_compare_reports_a_changed_network(run, tmp_path):
    swapped = Connection(INPUT, "out", (Linear(np.array([[0, 1.2, 0.1], [1.5, 0, 0.1]])),))
    other = replace(NETWORK, connections=(swapped,))
    other.save("other.h5")
    expected = snn_tsa.compare(NETWORK, other, np.load("batch.npy"), LABELS)
    report = run("compare net.h5 other.h5 batch.npy --labels 0,1,0,1,1,0 --json --out both.png")
    assert report["decision_agreement"] == expected.decision_agreement < 1 and report["culprit"] == "out"
    assert report["accuracy"] == list(expected.accuracy) and report["layers"]["out"]["spike_f1"] < 1
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")
    assert "an input file must follow" in run("compare net.h5 other.h5", 2).err


def test_compare_takes_a_nir_graph_recordings_and_channels_in_another_order(run):
    pytest.importorskip("nir")
    NETWORK.save("net.nir", dt=1e-4)
    snn_tsa.record(NETWORK, np.load("batch.npy")).save("run.h5")
    turned = Connection(INPUT, "out", (Linear(NETWORK.connections[0].operations[0].weight[:, ::-1].copy()),))
    replace(NETWORK, connections=(turned,), channels=NETWORK.channels[::-1]).save("turned.h5")
    for files in (
        "net.h5 net.nir batch.npy --dt 1e-4",
        "run.h5 run.h5",
        "net.h5 turned.h5 batch.npy",
    ):
        assert "no spike differs" in run(f"compare {files}").out
