import h5py
import numpy as np
import pytest

import snn_tsa
from snn_tsa.paper import published_model


@pytest.mark.parametrize("length", ["long", "short"])
@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("dataset", ["adl", "synthetic"])
def test_hooks_give_the_authors_maps(data_dir, dataset, layers, length):
    model = published_model(data_dir / "tsa-paper", dataset, layers)
    with h5py.File(data_dir / "tsa-paper/reference_maps.h5") as file:
        reference = {name: values[()] for name, values in file[f"{dataset}/{layers}L/{length}"].items()}
    recording = snn_tsa.record(model, reference["input"][:, None])

    for number in range(1, layers + 1):  # The authors report each spike one step later.
        np.testing.assert_array_equal(recording.spikes[f"lif{number}"][:-1, 0], reference[f"spikes_{number}"][1:])
    for method in ("tsa-s", "tsa-ns", "sam"):
        values = snn_tsa.explain(recording, method=method, target="all").values[:, :, 0]
        np.testing.assert_allclose(values, reference[method], rtol=0, atol=1e-5 * np.abs(reference[method]).max())
