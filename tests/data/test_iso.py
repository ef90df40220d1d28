import numpy as np
import pandas as pd
import pytest

from snn_tsa.data import iso


@pytest.mark.parametrize("zones", [[""], ["Z", "+05:30", "-11:00"]])
def test_the_quick_reading_of_times_equals_that_of_pandas(zones):
    random = np.random.default_rng(0)
    moments = random.integers(-4 * 10**18, 4 * 10**18, 3000).astype("M8[ns]")
    cells = [str(moment)[: random.choice([16, 19, 21, 26, 29])] + random.choice(zones) for moment in moments]
    expected = pd.to_datetime(cells, format="ISO8601", utc=True).as_unit("ns").asi8
    np.testing.assert_array_equal(iso.nanoseconds(np.array(cells), zones != [""], range(1830, 2110)), expected)
