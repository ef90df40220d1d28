"""`train`."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from snn_tsa import __version__
from snn_tsa.analysis.explain import trace
from snn_tsa.errors import InputError, check_cells
from snn_tsa.files import as_path, check_writable
from snn_tsa.training import checkpoints, recipes
from snn_tsa.training.fitting import beginning, fit
from snn_tsa.training.progress import epoch_bar
from snn_tsa.training.scoring import score
from snn_tsa.training.splits import splits_of
from snn_tsa.values.arguments import whole_number

TASKS = ("synthetic", "adl")
MODELS = ("leaky", "paper-1L", "paper-2L", "paper-3L")  # A paper's model has as many layers as its index.
HISTORY = ("training_loss", "validation_loss", "validation_balanced_accuracy")


def train(
    task: str,
    *,
    model: str = "leaky",
    hidden: Sequence[int] | None = None,
    out: str | PathLike[str] | None = None,
    data: str | PathLike[str] | None = None,
    seed: int = 0,
    epochs: int = 1000,
    patience: int = 10,
    progress: bool = True,
) -> nn.Module:
    """Train a classifier from scratch, and return the snnTorch model of its best epoch.

    The model takes [time, batch, inputs]. It has `channels` and `classes`, and a dict `report` with the
    settings, the `history` of the epochs and the balanced accuracies on the validation and test splits.

    Args:
        task: "synthetic" or "adl".
        model: "leaky" for Leaky neurons that each learn their decay, or "paper-1L", "paper-2L" or "paper-3L" for
            the paper's networks and procedure.
        hidden: For "leaky", the number of neurons in each hidden layer. The default is one layer of 64.
        out: An .h5 file for the trained Network. Until that is written, `<out>.checkpoint` holds the last
            epoch, and the same call resumes from there.
        data: For "adl", the folder with the dataset's text files. Without it they are downloaded, once.
        seed: For the first weights and the drawn windows.
        epochs: Stop after this many epochs at the latest.
        patience: Stop after this many epochs without a better result on the validation split.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: An argument is not what was expected, or the checkpoint is from other settings.
    """
    for name, value, known in (("task", task, TASKS), ("model", model, MODELS)):
        if not isinstance(value, str) or value not in known:
            raise InputError(f"{name} must be one of {', '.join(map(repr, known))}, not {value!r}.")
    hidden = _checked_hidden(hidden, model)
    seed = whole_number(seed, "seed", 0)
    epochs, patience = whole_number(epochs, "epochs"), whole_number(patience, "patience")
    out = None if out is None else _checked_out(out)

    splits = splits_of(task, data)
    random = np.random.default_rng(seed)
    with torch.random.fork_rng([]):
        if hidden is None:
            recipe = recipes.paper(task, MODELS.index(model), splits.train, random)
        else:
            recipe = recipes.leaky([len(splits.channels), *hidden, len(splits.classes)], splits.train, random)
    settings = {"task": task, "model": model, "hidden": hidden, "seed": seed}
    settings |= {"epochs": epochs, "patience": patience}
    identity = settings | {"data": splits.checksum(), "version": __version__}
    kept = out and out.with_name(out.name + ".checkpoint")
    now = start = checkpoints.read(kept, identity) if kept and kept.exists() else beginning(recipe)

    with epoch_bar(epochs, patience, shown=progress) as show:
        for now in fit(recipe, splits.validation, start, seed, epochs, patience):
            if kept:
                checkpoints.write(kept, now, identity)
            show(now)

    trained, values = recipe.model.eval(), recipe.values(now.best)
    trained.load_state_dict({**trained.state_dict(), **values})
    report = settings | {
        "resumed_after": start.epoch,
        "best_epoch": now.best_epoch,
        "validation_balanced_accuracy": now.best_score.balanced_accuracy,
        "test_balanced_accuracy": score(trained, values, splits.test).balanced_accuracy,
        "history": [dict(zip(HISTORY, row, strict=True)) for row in now.history],
    }
    vars(trained).update(channels=splits.channels, classes=splits.classes, report=report)
    if out and kept:
        x = random.random((50, 4, len(splits.channels))) < 0.3
        trace(trained, x, channels=splits.channels, classes=splits.classes).save(out)
        kept.unlink()
    return trained


def _checked_hidden(hidden: Any, model: str) -> list[int] | None:
    if model != "leaky":
        if hidden is not None:
            raise InputError(f"hidden is for the 'leaky' model. The sizes of {model!r} are the paper's.")
        return None
    if hidden is None:
        return [64]
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        raise InputError(f"hidden must be a list of layer sizes, such as [64], not {hidden!r}.")
    sizes = [whole_number(size, "Each size in hidden") for size in hidden]
    check_cells(recipes.CELLS_PER_NEURON * sum(sizes), "A batch", "Use smaller hidden layers.")
    return sizes


def _checked_out(out: str | PathLike[str]) -> Path:
    """Refuse now what could not be saved after the training."""
    path = as_path(out)
    if path.suffix.lower() not in (".h5", ".hdf5") or path.is_dir():
        raise InputError(f"out must name an .h5 file, not {path}.")
    check_writable(path)
    return path
