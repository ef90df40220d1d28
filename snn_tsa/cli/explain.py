"""`snn-tsa explain`."""

import json
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.errors import InputError, warn
from snn_tsa.files import write_figure, write_text

if TYPE_CHECKING:
    from snn_tsa.values.explanation import Explanation

MOST_PRINTED = 5


@shared.reads_files
def explain(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    method: Annotated[str, typer.Option(help="auto, gradient, path-s, path-ns, tsa-ns, tsa-s and others.")] = "auto",
    target: Annotated[str | None, typer.Option(help="A class by name or number, or all. Else the predicted.")] = None,
    against: Annotated[str | None, typer.Option(help="A class to contrast the target with.")] = None,
    labels: shared.Labels = None,
    readout: shared.Readout = "auto",
    task: shared.Task = "auto",
    at: Annotated[int, typer.Option(help="The step whose decision is explained.")] = -1,
    layer: Annotated[str | None, typer.Option(help="Attribute to this hidden layer's spikes.")] = None,
    option: Annotated[
        list[str] | None, typer.Option(help="An option of the method, such as gamma=0.5.", metavar="NAME=VALUE")
    ] = None,
    top: Annotated[int, typer.Option(help="How many cells to list for each sample.", min=1)] = 5,
    seed: Annotated[int, typer.Option(help="For methods that draw.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="A .h5 file, .html page, .csv table or .png, .pdf, .svg plot.")
    ] = None,
    as_json: shared.AsJson = False,
    *,
    reading: shared.Reading,
) -> None:
    """Show which input spikes, and which silences, drove a network's decisions.

    \b
    Examples:
      snn-tsa explain net.h5 log.csv --end 2024-03-01T08:00 --out why.html
      snn-tsa explain cnn.nir 7.bin --dt 1 --step 0.001 --method path-s
      snn-tsa explain recording.h5 --target Lunch --out why.png --json
    """
    ending = shared.checked_out(out, [network, *(inputs or ())], ".h5", ".html", ".csv", *shared.PICTURES)
    options = shared.settings(option, "--option")
    if taken := options.keys() & signature(snn_tsa.explain).parameters.keys():
        raise InputError(f"--option is for a method's own options, and {min(taken)} is not one.")
    job = jobs.job_of(network, inputs, reading)
    classes = job.network.classes or ()
    e = snn_tsa.explain(
        job.model,
        job.x,
        method=method,
        target=_class(target, classes),
        against=_class(against, classes),
        labels=jobs.labels_in(labels, classes),
        readout=readout,
        task=task,
        at=_step_of_each(at, job),
        layer=layer,
        seed=seed,
        **job.layout,
        **options,
    )
    if out and ending in (".h5", ".html"):
        e.save(out, **job.clock if ending == ".html" else {})
    elif out and ending == ".csv":
        write_text(out, e.to_frame().to_csv(index=False))
    elif out:
        if len(e) > 1:
            warn(f"The plot shows the first of {len(e)} samples. A .html page holds them all.")
        write_figure(out, e.plot(**job.clock))
    print(json.dumps(report_of(e, top), indent=2) if as_json else _text(e, top))


def report_of(e: "Explanation", top: int) -> dict[str, Any]:
    cells = {sample: rows.drop(columns="sample").to_dict("records") for sample, rows in e.top(top).groupby("sample")}
    samples = [
        {
            "prediction": _predicted(e, sample),
            "at": int(e.at[sample]),
            "scores": e.scores[sample].tolist(),
            "probabilities": None if e.probabilities is None else e.probabilities[sample].tolist(),
            "top": cells.get(e.samples[sample], []),
        }
        for sample in range(len(e))
    ]
    shared_by_all = {name: getattr(e, name) for name in ("method", "readout", "task", "channels", "classes")}
    return shared_by_all | {"samples": samples}


def _predicted(e: "Explanation", sample: int) -> Any:
    """The class, a list of the labels that are on, or None for a regression."""
    if e.prediction is None:
        return None
    names, decision = e.classes or range(e.scores.shape[1]), e.prediction[sample]
    return [name for name, on in zip(names, decision, strict=True) if on] if decision.ndim else names[decision]


def _text(e: "Explanation", top: int) -> str:
    cells = e[:MOST_PRINTED].top(top)
    return f"{e}\n\n{cells.to_string(index=False, float_format='{:.4g}'.format)}" if len(cells) else str(e)


def _class(text: str | None, classes: tuple[str, ...]) -> int | str | None:
    return int(text) if text and text.isdecimal() and text not in classes else text


def _step_of_each(at: int, job: jobs.Job) -> Any:
    """A step from the end counts from each sample's own end."""
    if job.x is None:
        return at
    steps = job.at.min() + 1
    if not -steps <= at < steps:
        raise InputError(f"--at must lie between {-steps} and {steps - 1}, not {at}.")
    return at % (job.at + 1)
