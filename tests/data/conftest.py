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
    """Save text or bytes exactly as given, and read the file. Text must give the same when Windows saves it."""

    def save_and_read(content, name="log.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        events = read_events(path, **options)
        if isinstance(content, str) and "\r" not in content:
            path.write_text(content.removeprefix("\ufeff"), "utf-8-sig", newline="\r\n")
            again = read_events(path, **options)
            assert (repr(again), again.spikes.tobytes()) == (repr(events), events.spikes.tobytes())
        return events

    return save_and_read
