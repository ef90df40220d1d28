"""`snn-tsa compare`."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import snn_tsa
from snn_tsa.cli import jobs
from snn_tsa.cli import options as shared
from snn_tsa.files import write_figure

if TYPE_CHECKING:
    from snn_tsa.values.results import Comparison


@shared.reads_files
def compare(
    a: shared.Saved,
    b: Annotated[Path, typer.Argument(help="The network or Recording to hold against it.")],
    inputs: shared.Inputs = None,
    labels: shared.Labels = None,
    method: Annotated[str, typer.Option(help="The method that explains both.")] = "auto",
    readout: shared.Readout = "auto",
    task: shared.Task = "auto",
    out: Annotated[Path | None, typer.Option(help="A picture of one sample: both runs, and where they part.")] = None,
    as_json: shared.AsJson = False,
    *,
    reading: shared.Reading,
) -> None:
    """Report what changes from one network to another on the same input, and in which layer.

    \b
    Examples:
      snn-tsa compare float.h5 quantised.h5 batch.npy --labels labels.npy
      snn-tsa compare net.h5 exported.nir log.csv --window 200 --dt 1e-4 --out both.png
    """
    shared.checked_out(out, [a, b, *(inputs or ())], *shared.PICTURES)
    job = jobs.job_of(a, inputs, _for_file(reading, a, b))
    other = jobs.loaded(b, _for_file(reading, b, a))
    jobs.note_reset(b, other)
    if job.x is not None:
        job.check_one_length()
    truth = jobs.labels_in(labels, job.network.classes)
    options = {"method": method, "readout": readout, "task": task, "channels": job.network.channels, **job.layout}
    comparison = snn_tsa.compare(job.model, other, job.x, truth, **options)
    print(json.dumps(report_of(comparison), indent=2) if as_json else comparison)
    if out:
        write_figure(out, comparison.plot(**job.clock))


def _for_file(reading: shared.Reading, path: Path, other: Path) -> shared.Reading:
    """The options of `load` are not for a saved value that is compared with a file of another tool."""
    is_own = [file.suffix.lower() in (".h5", ".hdf5") for file in (path, other)]
    return replace(reading, **dict.fromkeys(reading.for_load)) if is_own == [True, False] else reading


def report_of(comparison: "Comparison") -> dict[str, Any]:
    """A Comparison without its arrays."""
    import numpy as np

    names = [field.name for field in fields(comparison) if not field.name.startswith("_")]
    report = {name: getattr(comparison, name) for name in names if name not in ("recordings", "explanations")}
    if first := comparison.first_difference:
        report["first_difference"] = first._asdict()
    if comparison.output_change is not None:
        moved = np.abs(comparison.output_change)
        report["output_change"] = {"mean": float(moved.mean()), "most": float(moved.max())}
    layers = comparison.layers.astype(object)
    return report | {"layers": layers.where(layers.notna(), None).to_dict("index")}
