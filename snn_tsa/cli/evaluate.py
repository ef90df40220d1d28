"""`snn-tsa evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.files import write_figure


@shared.reads_files
def evaluate(
    network: shared.Saved,
    inputs: shared.Inputs = None,
    methods: Annotated[
        list[str] | None, typer.Option(help="By default all that take one pass.", metavar="A,B,...")
    ] = None,
    measures: Annotated[
        list[str] | None, typer.Option(help="By default all that suit the input.", metavar="A,B,...")
    ] = None,
    readout: shared.Readout = "auto",
    task: shared.Task = "auto",
    perturb: Annotated[str | None, typer.Option(help="For flip area: flip or remove.")] = None,
    seed: Annotated[int, typer.Option(help="For the measures' random draws.")] = 0,
    out: Annotated[Path | None, typer.Option(help="A .csv table, .json report or .png, .pdf, .svg plot.")] = None,
    as_json: shared.AsJson = False,
    *,
    reading: shared.Reading,
) -> None:
    """Measure how well methods explain a network's decisions, beside a random map.

    \b
    Examples:
      snn-tsa evaluate net.h5 log.csv --window 200 --out report.csv
      snn-tsa evaluate net.h5 batch.npy --methods tsa-ns,path-ns --json
      snn-tsa evaluate cnn.nir */*.bin --dt 1 --step 0.001 --measures flip-area
    """
    ending = shared.checked_out(out, [network, *(inputs or ())], ".csv", ".json", *shared.PICTURES)
    job = jobs.job_of(network, inputs, reading)
    report = snn_tsa.evaluate(
        job.model,
        job.x,
        methods=_listed(methods),
        measures=_listed(measures),
        readout=readout,
        task=task,
        perturb=perturb,
        at=job.at,
        seed=seed,
        **job.layout,
    )
    print(str(report.to_json()).rstrip() if as_json else report)
    if ending == ".csv":
        report.to_csv(out)
    elif ending == ".json":
        report.to_json(out)
    elif out:
        write_figure(out, report.plot())


def _listed(texts: list[str] | None) -> list[str] | None:
    return [name.strip() for text in texts or () for name in text.split(",")] or None
