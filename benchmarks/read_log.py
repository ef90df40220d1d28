"""Time `read_events` on logs of a million rows against `pandas.read_csv` with date parsing.

Also measures how long a mistyped year takes to be refused, and the peak memory of that process.
Run: python benchmarks/read_log.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from snn_tsa import InputError, read_events

ROWS, SENSORS, REPEATS = 1_000_000, 30, 3


def write_logs(folder):
    random = np.random.default_rng(0)
    starts = pd.Timestamp("2023-01-10") + pd.to_timedelta(np.cumsum(random.integers(0, 3, ROWS)), "s")
    ends = starts + pd.to_timedelta(random.integers(0, 30, ROWS), "s")
    sensors = random.choice([f"M{i:03}" for i in range(SENSORS)], ROWS)
    log = pd.DataFrame({"start": starts, "end": ends, "sensor": sensors})
    log.to_csv(folder / "intervals.csv", index=False)
    log.to_csv(folder / "day-first.csv", index=False, sep=";", date_format="%d/%m/%Y %H:%M:%S")
    times = starts + pd.to_timedelta(random.integers(0, 10**6, ROWS), "us")
    states = pd.DataFrame({"time": times.sort_values(), "sensor": np.repeat(sensors[::2], 2)})
    states["state"] = ["ON", "OFF"] * (ROWS // 2)
    states.to_csv(folder / "states.csv", index=False)
    states.to_csv(folder / "offsets.csv", index=False, date_format="%Y-%m-%dT%H:%M:%S.%f+01:00")
    (folder / "casas.txt").write_text(states.to_csv(index=False, header=False).replace(",", " "))
    log.loc[ROWS // 2, "end"] += pd.DateOffset(years=1)
    log.to_csv(folder / "typo.csv", index=False)


def pandas_casas(path):
    log = pd.read_csv(path, sep=r"\s+", names=["date", "time", "sensor", "state"])
    return pd.to_datetime(log["date"] + " " + log["time"])


BASELINES = {
    "intervals.csv": lambda path: pd.read_csv(path, parse_dates=["start", "end"]),
    "day-first.csv": lambda path: pd.read_csv(path, sep=";", parse_dates=["start", "end"], dayfirst=True),
    "states.csv": lambda path: pd.read_csv(path, parse_dates=["time"]),
    "offsets.csv": lambda path: pd.read_csv(path, parse_dates=["time"]),
    "casas.txt": pandas_casas,
}


def seconds(read, path):
    began = time.process_time()
    read(path)
    return time.process_time() - began


def refuse(path):
    try:
        read_events(path)
    except InputError as error:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        print(f"Refused after {time.process_time():.1f} s, with a peak of {peak:.0f} MB: {error}")
    else:
        sys.exit("The mistyped year was not refused.")


def compare(folder):
    print(f"{'file':16}{'pandas':>9}{'ours':>9}{'ratio':>7}")
    for name, baseline in BASELINES.items():
        runs = [[seconds(read, folder / name) for read in (baseline, read_events)] for _ in range(REPEATS)]
        theirs, ours = np.min(runs, axis=0)
        print(f"{name:16}{theirs:7.2f} s{ours:7.2f} s{ours / theirs:7.1f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        {"write": write_logs, "compare": compare, "refuse": refuse}[sys.argv[1]](Path(sys.argv[2]))
    else:
        # Each stage has its own process, so that the peak memory is the reader's alone.
        with tempfile.TemporaryDirectory() as home:
            for stage, path in (("write", home), ("compare", home), ("refuse", f"{home}/typo.csv")):
                subprocess.run([sys.executable, __file__, stage, path], check=True)
