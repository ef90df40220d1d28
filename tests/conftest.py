import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

from snn_tsa.tape import log
from tests.tape.biases import check_every_pass

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data and published networks, which the project does not ship."""
    if not os.environ.get("SNN_TSA_DATA"):
        pytest.skip("needs real data: set SNN_TSA_DATA to its folder")
    return Path(os.environ["SNN_TSA_DATA"]).resolve()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def exact_paths(monkeypatch):
    """Hold every pass on paths to an independent sum. With SNN_TSA_TEST_RECIPES, the tape lets go of all it can."""
    check_every_pass(monkeypatch)
    if os.environ.get("SNN_TSA_TEST_RECIPES"):
        monkeypatch.setattr(log, "LARGE", 1)
