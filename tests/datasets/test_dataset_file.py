import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from snn_tsa import InputError, explain_dataset, load
from snn_tsa.values.network import INPUT, Connection, Layer, Network
from snn_tsa.values.network.operations import Linear

FIXTURE = Path(__file__).parents[1] / "fixtures" / "dataset-v1.h5"
WEIGHT = np.array([[1, -2], [0.5, 3]], np.float32)
NETWORK = Network(
    (2,), {"head": Layer((2,))}, (Connection(INPUT, "head", (Linear(WEIGHT),)),), "count", ("Küche", "=1"), ("$x", "猫")
)
SAMPLES = [(np.array([[1, 0], [2, 0]]), "a"), (np.array([[0, 1], [1, 1], [0, 0]]), "猫"), (np.array([[0, 2]]), "a")]


def write(path):
    """What the fixtures hold. Those files never change."""
    return explain_dataset(NETWORK, SAMPLES, path, method="path-s", batch_size=2)


@pytest.mark.parametrize("version", [1, 2, None])
def test_each_version_opens_and_holds_the_maps_worked_out_by_hand(tmp_path, version):
    explained = load(FIXTURE.with_name(f"dataset-v{version}.h5")) if version else write(tmp_path / "maps.h5")
    assert repr(explained) == "ExplainedDataset of 3 samples, by path-s, readout 'count'"
    assert (explained.channels, explained.classes) == (("Küche", "=1"), ("$x", "猫"))
    assert explained.labels.tolist() == ["a", "猫", "a"]
    assert (explained.lengths.tolist(), explained.at.tolist()) == ([2, 3, 1], [1, 2, 0])
    assert explained.prediction.tolist() == explained.target.tolist() == [0, 1, 1]
    assert explained.scores.tolist() == [[3, 1.5], [-3, 6.5], [-4, 6]]
    np.testing.assert_allclose(explained.probabilities[0, 0], 1 / (1 + np.exp(-1.5)), rtol=1e-6)
    assert [e.values[:, 0].tolist() for e in explained] == [[[0.5, 0], [1, 0]], [[0, 5], [-0.5, 5], [0, 0]], [[0, 10]]]
    assert [e.inputs[:, 0].tolist() for e in explained] == [x.tolist() for x, _ in SAMPLES]
    assert explained[:].margin.tolist() == [1.5, 9.5, 10]


def test_it_opens_without_torch():
    code = (
        "import sys, snn_tsa; d = snn_tsa.load(sys.argv[1]); d[1:], d.labels, d.summary('class');"
        "assert not {'torch', 'numba', 'snn_tsa.datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, FIXTURE], check=True)


def test_only_the_parts_that_are_asked_for_are_read(tmp_path):
    path = tmp_path / "maps.h5"
    write(path)
    with h5py.File(path) as file:
        offset = file["parts/2/explanation/values"].id.get_chunk_info(0).byte_offset
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(b"damage")
    explained = load(path)
    assert explained[:2].values.any() and len(explained.prediction) == 3
    with pytest.raises(InputError, match="damaged"):
        explained[2]


def test_the_limit_on_size_holds_for_each_selection(network, samples, tmp_path, monkeypatch):
    explain_dataset(network, samples, tmp_path / "maps.h5", batch_size=1)
    monkeypatch.setenv("SNN_TSA_MAX_CELLS", "2000")
    explained = load(tmp_path / "maps.h5")
    assert len(explained[-2:]) == 2 and len(explained.summary()) == 6
    with pytest.raises(InputError, match="Reading 23 samples"):
        explained[:]


def test_the_same_options_on_other_samples_count_as_a_replacement(tmp_path):
    path = tmp_path / "explained.h5"
    explained = write(path)
    path.unlink()
    explain_dataset(NETWORK, SAMPLES[::-1], path, method="path-s", batch_size=2)
    with pytest.raises(InputError, match="replaced"):
        explained[2]


def test_a_file_that_was_replaced_is_not_read_as_the_old_one(tmp_path):
    explained = write(tmp_path / "maps.h5")
    (tmp_path / "maps.h5").unlink()
    explain_dataset(NETWORK, SAMPLES, tmp_path / "maps.h5", batch_size=2)
    with pytest.raises(InputError, match="replaced"):
        explained[2]


def test_a_mask_without_true_is_called_empty(tmp_path):
    write(tmp_path / "new.h5")
    explained = load(tmp_path / "new.h5")
    with pytest.raises(InputError, match="selection is empty"):
        explained[np.zeros(len(explained), bool)]
