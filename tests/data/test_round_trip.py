"""Random events, written in each format, come back the same; and damaged files give only InputError."""

import io
import warnings
from datetime import datetime, timedelta

import h5py
import numpy as np
import pandas as pd
import pytest

from snn_tsa import InputError, SnnTsaWarning

NAMES = ["Bed", "Front door", "M10", "Tür"]
STEPS, STEP = 16, 0.25
START = datetime(2023, 12, 31, 23, 59, 58)
DATES = ["%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %H:%M:%S.%f", "%d-%b-%Y %H:%M:%S.%f"]
CLOCK = {"start": START, "end": START + timedelta(seconds=STEPS * STEP)}
SECONDS = {"start": 0, "end": STEPS * STEP}


def as_text(random, header, rows, shuffled=True):
    separator, end = random.choice([",", ";", "\t"]), random.choice(["\n", "\r\n"])
    order = random.permutation(len(header)) if shuffled else range(len(header))
    frame = pd.DataFrame(rows, columns=header).iloc[:, order]
    body = frame.to_csv(index=False, sep=separator, lineterminator=end, decimal="," if separator == ";" else ".")
    return (random.choice(["", f"My data{end}{end}"]) + body).encode()


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def stamp(step, form):
    return (START + timedelta(seconds=(step + 0.5) * STEP)).strftime(form)


def runs(random):
    spikes = (random.random((STEPS, len(NAMES))) < 0.4).astype(int)
    spikes[0] = 1
    edges = np.diff(spikes.T, prepend=0, append=0)
    pairs = zip(np.argwhere(edges > 0), np.argwhere(edges < 0), strict=True)
    return spikes, [(a, b - 1, NAMES[channel]) for (channel, a), (_, b) in pairs]


def counts(random, shape):
    spikes = random.poisson(40 / STEPS / np.prod(shape), (STEPS, *shape))
    spikes[0].flat[: len(NAMES)] += 1
    where = random.permutation(np.repeat(np.argwhere(spikes), spikes[spikes > 0], axis=0))
    return spikes, (where[:, 0] + random.choice([0, 0.5, 0.875], len(where))) * STEP, where[:, 1:].T


def interval_log(random):
    (spikes, found), form = runs(random), random.choice(DATES)
    rows = [(stamp(a, form), stamp(b, form), name) for a, b, name in found]
    return "a.csv", as_text(random, ["start", "end", "sensor"], rows), CLOCK, spikes


def state_log(random):
    (spikes, found), form = runs(random), random.choice(DATES)
    rows = [f"{stamp(t, form)} {name} {word}\n" for a, b, name in found for t, word in ((a, "ON"), (b, "OFF"))]
    return "a.txt", "".join(random.permutation(rows)).encode(), CLOCK, spikes


def spike_list(random):
    spikes, times, (channels,) = counts(random, (len(NAMES),))
    rows = [(time, NAMES[channel]) for time, channel in zip(times, channels, strict=True)]
    return "a.csv", as_text(random, ["time", "channel"], rows), SECONDS, spikes


def table(random):
    spikes = random.integers(-64, 64, (STEPS, len(NAMES))) / 16
    return "a.csv", as_text(random, ["time", *NAMES], np.c_[np.arange(STEPS) * STEP, spikes], False), {}, spikes


def workbook(random):
    spikes = runs(random)[0]
    return "a.xlsx", saved(pd.DataFrame(spikes, columns=NAMES).to_excel), {}, spikes


def npz(random):
    spikes = runs(random)[0]
    return "a.npz", saved(lambda file: np.savez_compressed(file, spikes=spikes)), {}, spikes


def nmnist(random):
    spikes, times, (p, y, x) = counts(random, (2, 34, 34))
    words = x << 32 | y << 24 | p << 23 | (times * 1e6).astype(int)
    return "a.bin", b"".join(int(word).to_bytes(5, "big") for word in words), SECONDS, spikes


def tonic(random):
    spikes, times, (p, y, x) = counts(random, (2, 3, 5))
    events = np.zeros(len(times), [(str(name), int) for name in random.permutation(list("xytp"))])
    events["t"], events["p"], events["y"], events["x"] = times * 1e6, p, y, x
    return "a.npy", saved(lambda file: np.save(file, events)), SECONDS | {"shape": (2, 3, 5)}, spikes


def shd(random):
    spikes, times, (units,) = counts(random, (700,))

    def save(file):
        with h5py.File(file, "w") as h5:
            for name, row in (("times", times.astype("f2")), ("units", units.astype("u2"))):
                ragged = h5.create_dataset(f"spikes/{name}", (2,), h5py.vlen_dtype(row.dtype))
                ragged[0] = row

    return "a.h5", saved(save), SECONDS | {"item": 0}, spikes


WRITERS = [interval_log, state_log, spike_list, table, workbook, npz, nmnist, tonic, shd]


@pytest.mark.parametrize("write", WRITERS)
def test_random_events_come_back(read, write):
    for seed in range(15):
        name, raw, options, spikes = write(np.random.default_rng(seed))
        np.testing.assert_array_equal(read(raw, name, step=STEP, **options).spikes, spikes, f"seed {seed}")


def damaged(random, raw):
    at, other = sorted(random.integers(len(raw), size=2))
    noise = bytes(random.choice(list(b'0123456789,;:."\t\n -/e#x\x00\xff'), random.integers(1, 4)).tolist())
    forms = [raw[:at], raw[at:], raw[:at] + raw[other:], raw[:at] + noise + raw[at + len(noise) :]]
    return forms[random.integers(len(forms))]


@pytest.mark.parametrize("write", WRITERS)
def test_damaged_files_give_only_input_errors(read, write, monkeypatch):
    monkeypatch.setenv("SNN_TSA_MAX_CELLS", "1e6")
    warnings.simplefilter("ignore", SnnTsaWarning)
    random, refused = np.random.default_rng(0), 0
    for _ in range(6):
        name, raw, options, _ = write(random)
        options = {key: value for key, value in options.items() if key not in SECONDS}
        for _ in range(10):
            try:
                assert np.isfinite(read(damaged(random, raw), name, step=STEP, **options).spikes).all()
            except InputError:
                refused += 1
    assert refused
