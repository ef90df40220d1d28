import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import snn_tsa
from snn_tsa import InputError, train
from snn_tsa.cli import main
from snn_tsa.data import synthetic
from snn_tsa.training import series, trainers

TASK = synthetic()
X = TASK.spikes[700_000:701_200].reshape(4, 300, 3).swapaxes(0, 1)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    """A shorter task, windows and epochs."""
    task = replace(TASK, train=slice(0, 24_000), test=slice(630_000, 636_000))
    monkeypatch.setattr(series, "synthetic", lambda: task)
    monkeypatch.setattr(series, "SYNTHETIC_VALIDATION", 6000)
    monkeypatch.setattr(trainers, "LEAD", 20)
    monkeypatch.setattr(trainers, "SCORED", 10)
    monkeypatch.setattr(trainers, "BATCHES", 10)


def interrupt(monkeypatch, epoch, **options):
    """Press Ctrl-C late in `epoch`."""
    calls, score = [], trainers.score

    def scored(*arguments):
        calls.append(1)
        if len(calls) == epoch:
            raise KeyboardInterrupt
        return score(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainers, "score", scored)
        train("synthetic", **options)


def same(one, other):
    return all(torch.equal(values, other.state_dict()[name]) for name, values in one.state_dict().items())


@pytest.mark.parametrize("hidden", [[], [16], [16, 16]])
def test_a_leaky_classifier_learns_and_its_file_explains_as_the_model_does(hidden, tmp_path):
    model = train("synthetic", hidden=hidden, epochs=15, out=tmp_path / "net.h5")
    assert model.report["test_balanced_accuracy"] > 0.9
    assert [path.name for path in tmp_path.iterdir()] == ["net.h5"]
    network = snn_tsa.load(tmp_path / "net.h5")
    assert (network.channels, network.classes, network.readout) == (TASK.channels, TASK.classes, "membrane")
    saved, returned = (snn_tsa.explain(one, X, method="path-s") for one in (network, model))
    np.testing.assert_allclose(saved.values, returned.values, atol=1e-4)
    assert saved.prediction.tolist() == TASK.labels[700_299:701_200:300].tolist()


def test_the_papers_procedure_learns():
    assert train("synthetic", model="paper-1L", epochs=250).report["test_balanced_accuracy"] > 0.9


@pytest.mark.parametrize(("layers", "sizes"), [(1, [11]), (2, [100, 11]), (3, [50, 25, 11])])
def test_the_papers_adl_networks_train_on_both_houses(layers, sizes, data_dir, tmp_path, monkeypatch):
    def short(*arguments, adl=series.adl):
        return replace(adl(*arguments), train=slice(9000), validation=slice(900), test=slice(900))

    monkeypatch.setattr(series, "adl", short)
    model = train("adl", model=f"paper-{layers}L", data=data_dir, epochs=3, out=tmp_path / "net.h5")
    network = snn_tsa.load(tmp_path / "net.h5")
    assert [layer.size for layer in network.layers.values()] == sizes
    assert (network.channels[11], network.classes[0]) == ("Bed", "Sleeping")
    assert model.report["history"][-1]["training_loss"] < model.report["history"][0]["training_loss"]


@pytest.mark.parametrize("options", [{"hidden": [4], "epochs": 3}, {"model": "paper-2L", "epochs": 5}])
def test_a_resumed_run_ends_exactly_as_an_uninterrupted_one(options, tmp_path, monkeypatch):
    whole, out = train("synthetic", **options), tmp_path / "net.h5"
    interrupt(monkeypatch, 2, out=out, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["net.h5.checkpoint"]
    resumed = train("synthetic", out=out, **options)
    assert same(resumed, whole)
    assert resumed.report == whole.report | {"resumed_after": 1}


def test_a_checkpoint_of_other_settings_or_data_is_refused_and_kept(tmp_path, monkeypatch):
    options, kept = {"model": "paper-1L", "out": tmp_path / "net.h5"}, tmp_path / "net.h5.checkpoint"
    interrupt(monkeypatch, 2, **options)
    content = kept.read_bytes()
    with pytest.raises(InputError, match=r"'seed': 0.*'patience': 10.*, not .*'seed': 1.*'patience': 2"):
        train("synthetic", seed=1, patience=2, **options)
    monkeypatch.setattr(series, "SYNTHETIC_VALIDATION", 5000)
    with pytest.raises(InputError, match="from a run with"):
        train("synthetic", **options)
    assert kept.read_bytes() == content
    kept.write_bytes(content[:500])
    with pytest.raises(InputError, match="damaged"):
        train("synthetic", **options)


def test_training_stops_early_and_keeps_the_best_epoch(monkeypatch):
    losses = iter([3, 2, 1, *(5, 6, 4, 4, 7, 1)])
    monkeypatch.setattr(trainers, "score", lambda *_: (next(losses), 0.5))
    after_three = train("synthetic", model="paper-1L", epochs=3)
    stopped = train("synthetic", model="paper-1L", patience=2)
    assert (stopped.report["best_epoch"], len(stopped.report["history"])) == (3, 5)
    assert same(stopped, after_three)


def test_the_seed_alone_decides_and_torchs_random_state_is_left_alone(capsys):
    before = torch.get_rng_state()
    first, other = (train("synthetic", hidden=[4], epochs=1, seed=seed, progress=False) for seed in (3, 4))
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    with torch.no_grad():
        assert same(train("synthetic", hidden=[4], epochs=1, seed=3, progress=False), first)
    assert not same(other, first)
    assert tuple(capsys.readouterr()) == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "mnist"}, "task must be one of"),
        ({"model": "paper"}, "'paper-1L'"),
        ({"model": "paper-2L", "hidden": [5]}, "hidden is for"),
        ({"hidden": 64}, "list of layer sizes"),
        ({"hidden": [0]}, "Each size in hidden"),
        ({"hidden": [10**9]}, "smaller hidden layers"),
        ({"epochs": 0}, "epochs must"),
        ({"seed": -1}, "seed must"),
        ({"out": "net.pt"}, r"\.h5 file"),
        ({"out": "missing/net.h5"}, "does not exist"),
        ({"task": "adl", "data": "missing"}, "OrdonezA_Sensors.txt is not in"),
    ],
)
def test_bad_arguments_are_refused_before_training(options, message):
    with pytest.raises(InputError, match=message):
        train(**{"task": "synthetic"} | options)


def test_a_write_protected_output_is_refused_before_training(tmp_path):
    (tmp_path / "net.h5").touch(0o444)
    with pytest.raises(InputError, match="write-protected"):
        train("synthetic", hidden=[], epochs=1, out=tmp_path / "net.h5", progress=False)
    assert not (tmp_path / "net.h5.checkpoint").exists()


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["train", "synthetic", *map(str, arguments)])
    return ended.value.code, *capsys.readouterr()


def test_the_command_reports_on_standard_output_and_shows_progress_on_standard_error(tmp_path, capsys):
    arguments = "--hidden", "5,6", "--epochs", 1, "--out", tmp_path / "net.h5"
    status, out, err = command(capsys, *arguments, "--json")
    report = json.loads(out)
    assert (status, report["hidden"], len(report["history"])) == (0, [5, 6], 1)
    assert "epoch 1" in err
    assert len(snn_tsa.load(report["out"]).layers) == 3
    assert f"{report['test_balanced_accuracy']:.1%} on test" in command(capsys, *arguments)[1]


def test_the_command_gives_one_line_for_a_mistake(tmp_path, capsys):
    status, out, err = command(capsys, "--hidden", "many", "--out", tmp_path / "net.h5")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "in hidden must be a whole number" in err
