import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch

from snn_tsa import InputError, SnnTsaError, UnsupportedModelError, explain_dataset
from snn_tsa.datasets.schedule import CANDIDATES
from snn_tsa.values.explanation import arrays_of
from tests import zoo

OPTIONS = {"method": "path-ns", "batch_size": 2}


@pytest.fixture(scope="module")
def model():
    """It holds a lambda, so it does not pickle."""
    return zoo.made("Synaptic")[0]


@pytest.fixture(scope="module")
def local(model, samples, tmp_path_factory):
    return explain_dataset(model, samples, tmp_path_factory.mktemp("local") / "maps.h5", **OPTIONS)


def assert_equal(found, local):
    for (_, ours, _), (_, theirs, _) in zip(arrays_of(found[:]), arrays_of(local[:]), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert found.labels.tolist() == local.labels.tolist()


class Watched(list):
    """Calls `watch(index)` as each sample is read."""

    def __getitem__(self, index):
        self.watch(index)
        return super().__getitem__(index)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_a_pool_writes_the_same_file(model, samples, local, tmp_path, pool):
    with pool(2) as executor:
        assert_equal(explain_dataset(model, samples, tmp_path / "maps.h5", executor=executor, **OPTIONS), local)


def test_dask_writes_the_same_file_though_a_worker_is_killed(model, samples, local, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, local_directory=tmp_path, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victims = [worker.pid for worker in cluster.workers.values()][:1]
        (victim,) = victims
        dataset = Watched(samples)
        dataset.watch = lambda index: index == 12 and os.kill(victims.pop(), signal.SIGKILL)
        found = explain_dataset(model, dataset, tmp_path / "maps.h5", executor=client, **OPTIONS)
        assert not victims and victim not in [worker.pid for worker in cluster.workers.values()]
    assert_equal(found, local)


def test_only_a_few_batches_are_read_ahead(network, samples, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    dataset, ahead = Watched(samples), []
    dataset.watch = lambda index: ahead.append(index - len(list(tmp_path.glob("*.parts/part-*"))))
    with ThreadPoolExecutor(2) as executor:
        explain_dataset(network, dataset, tmp_path / "maps.h5", executor=executor, batch_size=1)
    assert max(ahead[CANDIDATES:]) == 4


def test_batches_under_way_are_finished_before_a_bad_sample_is_reported(network, samples, tmp_path):
    with ThreadPoolExecutor(2) as executor, pytest.raises(InputError, match=r"sample 9\b.*first 9 samples are kept"):
        explain_dataset(network, [*samples[:9], "text"], tmp_path / "maps.h5", executor=executor, batch_size=2)


def test_a_pool_that_stops_leaves_work_to_resume(model, samples, local, tmp_path):
    dataset, path = Watched(samples), tmp_path / "maps.h5"
    with ThreadPoolExecutor(1) as executor, pytest.raises(SnnTsaError, match=r"executor.*first 12 samples are kept"):
        dataset.watch = lambda index: index == 13 and executor.shutdown()
        explain_dataset(model, dataset, path, executor=executor, **OPTIONS)
    assert_equal(explain_dataset(model, samples, path, **OPTIONS), local)


def test_a_model_without_a_network_is_not_sent(tmp_path):
    model, x, options = zoo.made("rate code in forward")
    with ThreadPoolExecutor(1) as executor, pytest.raises(UnsupportedModelError, match="Leave out executor"):
        explain_dataset(model, list(x), tmp_path / "maps.h5", executor=executor, **options)


def test_threads_of_its_own_give_the_same_file(network, samples, tmp_path):
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(explain_dataset(network, samples, tmp_path / f"{threads}.h5", batch_size=2)[:].values)
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert found[0].any()
    np.testing.assert_array_equal(*found)
