"""`explain_dataset` on 1,000 and 10,000 windows of ADL house B: time, peak memory, and a Dask cluster with a kill.

Each size runs in a process of its own, so that its peak is its own.
Run: SNN_TSA_DATA=folder python benchmarks/dataset.py
"""

import multiprocessing
import os
import signal
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from distributed import Client, LocalCluster
from networks import data_folder, peak_memory

import snn_tsa

STEPS, STRIDE, BATCH = 1000, 180, 200
OPTIONS = {"progress": False}


class Windows(torch.utils.data.Dataset):
    """Reading the middle sample kills the process `victim`, if there is one."""

    def __init__(self, task, count, victim=None):
        self.task, self.count, self.victim = task, count, victim

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.victim and index == self.count // 2:
            os.kill(self.victim, signal.SIGKILL)
        stop = index * STRIDE + STEPS
        return self.task.spikes[stop - STEPS : stop], self.task.labels[stop - 1]


def timed(work):
    """Wall time and processor time."""
    wall, processor = time.perf_counter(), time.process_time()
    work()
    return np.array([time.perf_counter() - wall, time.process_time() - processor])


def setting(folder):
    warnings.simplefilter("ignore", snn_tsa.SnnTsaWarning)
    return snn_tsa.paper.published_model(folder, "adl", 2), snn_tsa.data.adl("B", folder / "uci-adl")


def local(folder, count, path):
    model, task = setting(folder)
    snn_tsa.explain_dataset(model, Windows(task, 2), path.with_suffix(".warm.h5"), **OPTIONS)
    ours = timed(lambda: snn_tsa.explain_dataset(model, Windows(task, count), path, **OPTIONS))
    peak = peak_memory()
    x = torch.from_numpy(np.stack([Windows(task, count)[i][0] for i in range(BATCH)], 1)).float()
    with torch.no_grad():
        theirs = np.min([timed(lambda: model(x)) for _ in range(3)], 0) * count / BATCH
    wall, processor = ours / theirs
    print(
        f"{count:6,} samples: {ours[0]:5.1f} s, {wall:.2f} of snnTorch's forward passes ({processor:.2f} in processor "
        f"time), peak {peak:.0f} MB, file {path.stat().st_size / 1e6:.0f} MB",
        flush=True,
    )
    return peak


def on_dask(folder, count, path, expected):
    model, task = setting(folder)
    addresses = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **addresses) as cluster,
        Client(cluster) as client,
    ):
        dataset = Windows(task, count, victim=cluster.workers[0].pid)
        wall, _ = timed(lambda: snn_tsa.explain_dataset(model, dataset, path, executor=client, **OPTIONS))
    pairs = zip(snn_tsa.load(path), snn_tsa.load(expected), strict=True)
    worst = max(np.abs(ours.values - theirs.values).max() for ours, theirs in pairs)
    print(f"{count:6,} samples on two Dask workers, one killed halfway: {wall:.1f} s, largest difference {worst:.1g}")


def main(folder):
    with tempfile.TemporaryDirectory() as name:
        peaks, paths = [], {count: Path(name) / f"{count}.h5" for count in (1000, 10_000)}
        for count, path in paths.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                peaks.append(pool.submit(local, folder, count, path).result())
        print(f"Peak on 10,000 as a share of the peak on 1,000: {peaks[1] / peaks[0]:.2f}")
        snn_tsa.load(paths[1000])
        wall, _ = timed(lambda: snn_tsa.load(paths[10_000])[5000])
        print(f"Opening the larger file and reading one sample: {wall:.2f} s", flush=True)
        on_dask(folder, 1000, Path(name) / "dask.h5", paths[1000])


if __name__ == "__main__":
    main(data_folder())
