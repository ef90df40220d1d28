import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

from snn_tsa.data import synthetic
from snn_tsa.training import trainers
from snn_tsa.training.models import LeakyClassifier
from snn_tsa.training.series import in_lanes, in_windows, splits_of


def numbered(labels, first=1):
    """A series whose one channel counts its steps."""
    return (np.arange(first, first + len(labels), dtype=np.uint8)[:, None], np.asarray(labels))


def test_lanes_go_on_from_batch_to_batch_and_count_each_step_once():
    batches = list(in_lanes([numbered(np.arange(1, 14)), numbered(np.arange(14, 24), 14)], steps=4, size=3))
    x, labels, weights = map(torch.cat, zip(*batches, strict=True))
    assert [batch[0].shape for batch in batches] == [(4, 3, 1)] * 2
    assert x[..., 0].T[weights.T > 0].tolist() == labels.T[weights.T > 0].tolist() == list(range(1, 24))
    assert [batch[2].sum().item() for batch in batches] == pytest.approx([1, 1])


@pytest.mark.parametrize("scored", [6, 7])
def test_windows_weigh_classes_alike_and_the_steps_of_a_class_alike(scored):
    labels = np.repeat([0, 3, 0, 1, 0, 1], [12, 1, 6, 3, 16, 2])
    series = [numbered(labels[:20]), numbered(labels[20:], 21)]
    (batch,) = in_windows(series, lead=5, scored=scored, batches=1, size=100_000, random=np.random.default_rng(0))
    x, drawn, weights = (part.numpy() for part in batch)
    steps = x[5:, :, 0].astype(int)
    assert (drawn[steps > 0] == labels[steps[steps > 0] - 1]).all()
    shares = np.bincount(steps.ravel(), weights.ravel())
    assert shares == pytest.approx([0, *1 / (3 * np.bincount(labels)[labels])], rel=0.05)
    assert not ((x > 20).any(0) & ((x > 0) & (x <= 20)).any(0)).any()


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_a_score_pools_whole_runs_from_zero_state(monkeypatch):
    monkeypatch.setattr(trainers, "STEPS_AT_ONCE", 32)
    torch.manual_seed(1)
    model, random = LeakyClassifier([3, 8, 4]), np.random.default_rng(0)
    series = [(random.integers(0, 2, (n, 3)), random.choice([0, 1, 1, 3], n)) for n in (100, 70)]
    membranes = torch.cat([model(torch.tensor(one[0][:, None]).float())[1][:, 0] for one in series])
    truth = np.concatenate([one[1] for one in series])
    loss = torch.nn.functional.cross_entropy(membranes, torch.tensor(truth)).item()
    assert len(membranes.argmax(1).unique()) > 1
    expected = loss, balanced_accuracy_score(truth, membranes.argmax(1))
    assert trainers.score(model, model.state_dict(), series) == pytest.approx(expected, rel=1e-5)


def test_the_synthetic_task_is_validated_on_the_end_of_its_training_split():
    (train,), (validation,), (test,), *_ = splits_of("synthetic", None)
    assert [len(part[1]) for part in (train, validation, test)] == [576_000, 54_000, 270_000]
    assert np.array_equal(np.concatenate([train[0], validation[0], test[0]]), synthetic().spikes)
