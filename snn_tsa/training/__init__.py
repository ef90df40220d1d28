"""`train`: Leaky classifiers and the paper's networks, fitted to the paper's two tasks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from snn_tsa import __version__
from snn_tsa.analysis.explain import trace
from snn_tsa.datasets.samples import checksum
from snn_tsa.errors import InputError, check_cells, check_choice
from snn_tsa.files import FileName, as_path, check_writable
from snn_tsa.training.series import splits_of
from snn_tsa.training.trainers import CELLS_PER_NEURON, LeakyTrainer, PaperTrainer, Trainer, score
from snn_tsa.values.arguments import whole_number

TASKS = ("synthetic", "adl")
MODELS = ("leaky", "paper-1L", "paper-2L", "paper-3L")  # A paper's model has as many layers as its index.


def train(
    task: str,
    *,
    model: str = "leaky",
    hidden: Sequence[int] | None = None,
    out: FileName | None = None,
    data: FileName | None = None,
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
    check_choice(task, "task", TASKS)
    check_choice(model, "model", MODELS)
    hidden = _checked_hidden(hidden, model)
    seed = whole_number(seed, "seed", 0)
    epochs = whole_number(epochs, "epochs")
    patience = whole_number(patience, "patience")
    settings = {"task": task, "model": model, "hidden": hidden, "seed": seed, "epochs": epochs, "patience": patience}
    checkpoint = None
    if out is not None:  # Refuse now what could not be saved after the training.
        out = as_path(out)
        if out.suffix.lower() not in (".h5", ".hdf5"):
            raise InputError(f"out must name an .h5 file, not {out}.")
        check_writable(out)
        checkpoint = as_path(f"{out}.checkpoint")

    training, validation, test, channels, classes = splits_of(task, data)
    random = np.random.default_rng(seed)
    trainer: Trainer
    with torch.random.fork_rng([]):
        if hidden is None:
            trainer = PaperTrainer(task, MODELS.index(model), random)
        else:
            trainer = LeakyTrainer([len(channels), *hidden, len(classes)], random)
    identity = settings | {"data": checksum([training, validation]), "version": __version__}
    if checkpoint and checkpoint.exists():
        trainer.resume(checkpoint, identity)
    history = trainer.history
    resumed_after = len(history)

    with tqdm(desc="Training", unit=" epochs", initial=resumed_after, mininterval=1, disable=not progress) as bar:
        while len(history) < min(epochs, trainer.best_epoch + patience):
            trainer.run_epoch(training, validation, np.random.default_rng([seed, len(history) + 1]))
            if checkpoint:
                trainer.save(checkpoint, identity)
            bar.desc = f"Best is epoch {trainer.best_epoch}, with {trainer.best_accuracy:.1%} on validation"
            bar.update()

    trained = trainer.model.eval()
    report = settings | {
        "resumed_after": resumed_after,
        "best_epoch": trainer.best_epoch,
        "validation_balanced_accuracy": trainer.best_accuracy,
        "test_balanced_accuracy": score(trained, trained.state_dict(), test)[1],
        "history": history,
    }
    vars(trained).update(channels=channels, classes=classes, report=report)
    if out and checkpoint:
        trace(trained, random.random((50, 4, len(channels))) < 0.3).save(out)
        checkpoint.unlink()
    return trained


def _checked_hidden(hidden: Any, model: str) -> list[int] | None:
    """The sizes of the hidden layers, or None for a model of the paper."""
    if model != "leaky":
        if hidden is not None:
            raise InputError(f"hidden is for the 'leaky' model. The sizes of {model!r} are the paper's.")
        return None
    if hidden is None:
        return [64]
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        raise InputError(f"hidden must be a list of layer sizes, such as [64], not {hidden!r}.")
    sizes = [whole_number(size, "Each size in hidden") for size in hidden]
    check_cells(CELLS_PER_NEURON * sum(sizes), "A batch", "Use smaller hidden layers.")
    return sizes
