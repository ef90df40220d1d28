"""`snn-tsa train`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import snn_tsa
from snn_tsa.errors import InputError


def train(
    task: Annotated[str, Argument(help="synthetic or adl.")],
    out: Annotated[Path, Option(help="The .h5 file for the trained network.")],
    model: Annotated[str, Option(help="leaky, paper-1L, paper-2L or paper-3L.")] = "leaky",
    hidden: Annotated[
        str | None, Option(help="For leaky: sizes of the hidden layers, as 64,32, or none.", show_default="64")
    ] = None,
    data: Annotated[Path | None, Option(metavar="FOLDER", help="The ADL text files, in place of a download.")] = None,
    seed: Annotated[int, Option(help="For the first weights and the drawn windows.")] = 0,
    epochs: Annotated[int, Option(help="Stop after this many epochs at the latest.")] = 1000,
    patience: Annotated[int, Option(help="Stop after this many epochs without a better validation.")] = 10,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Train a Leaky classifier or one of the paper's networks. After an interruption, the same command resumes."""
    sizes = None if hidden is None else _sizes(hidden)
    trained = snn_tsa.train(
        task, model=model, hidden=sizes, out=out, data=data, seed=seed, epochs=epochs, patience=patience
    )
    report = vars(trained)["report"]
    if as_json:
        print(json.dumps({"out": str(out), **report}, indent=2))
        return
    print(f"Saved epoch {report['best_epoch']} of {len(report['history'])} as {out}")
    print(
        f"Balanced accuracy: {report['validation_balanced_accuracy']:.1%} on validation, "
        f"{report['test_balanced_accuracy']:.1%} on test"
    )


def _sizes(text: str) -> list[int]:
    try:
        return [] if text == "none" else [int(size) for size in text.split(",")]
    except ValueError:
        raise InputError(f"--hidden must be layer sizes such as 64 or 64,32, or none, not {text!r}.") from None
