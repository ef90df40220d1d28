from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from snn_tsa.capture import rows


@pytest.mark.parametrize("capacity", [1, 50, 300, 1000])
def test_the_thread_that_readies_memory_never_overwrites_a_row(capacity, monkeypatch):
    monkeypatch.setattr(rows, "PIECE", 10_000)
    values = np.random.default_rng(0).random((300, 1000), np.float32)
    with ThreadPoolExecutor(1) as helper:
        kept = rows.Rows(capacity, helper)
        for row in values:
            kept.append(row)
    np.testing.assert_array_equal(kept.values, values)
