import warnings

import pytest

from snn_tsa import SnnTsaWarning, read_events


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", SnnTsaWarning)
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.fixture
def read(tmp_path):
    """Save text or bytes exactly as given, and read the file."""

    def save_and_read(content, name="log.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_events(path, **options)

    return save_and_read
