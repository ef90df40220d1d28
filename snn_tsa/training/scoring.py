"""The loss that training lowers, and how well a model does on a whole split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from snn_tsa.evaluation.scores import balanced
from snn_tsa.training.batches import Series
from snn_tsa.training.compiled import Values, rest, run
from snn_tsa.training.models import Layered

STEPS_AT_ONCE = 8192


class Performance(NamedTuple):
    """The mean loss of a step, and the mean recall of the classes that occur."""

    loss: float
    balanced_accuracy: float


def losses(membranes: Tensor, labels: Tensor) -> Tensor:
    """The negative log-likelihood of each label, [time, batch]."""
    # With the classes in the middle, torch vectorizes across the batch, which is far longer than they are.
    by_class = membranes.flatten(0, 1).T[None]
    return F.cross_entropy(by_class, labels.view(1, -1), reduction="none").view_as(labels)


@torch.no_grad()
def score(model: Layered, values: Values, series: Sequence[Series]) -> Performance:
    """Run each series whole from zero state, and pool their steps."""
    loss, predicted = 0.0, []
    for one in series:
        states = rest(model, 1)
        spikes, labels = (torch.from_numpy(part[:, None]).split(STEPS_AT_ONCE) for part in one)
        for x, y in zip(spikes, labels, strict=True):
            membranes = run(model, values, x.float(), states)
            loss += losses(membranes, y).sum().item()
            predicted.append(membranes.numpy().argmax(2).ravel())
    truth = np.concatenate([one.labels for one in series])
    return Performance(loss / len(truth), balanced(truth, np.concatenate(predicted) == truth))
