"""The commands. Each reads its files, makes one call of the library, and prints or writes the result."""

import sys
from inspect import signature
from pathlib import Path
from typing import Any

from typer import Argument, Exit, Option, Typer

import snn_tsa
from snn_tsa.cli.jobs import HDF5, Files, is_saved, job_of, listed, parsed, reads_files, settings
from snn_tsa.cli.output import (
    PICTURES,
    as_json_text,
    comparison_report,
    explanation_report,
    facts_of,
    members,
    out_option,
    write,
)
from snn_tsa.errors import InputError

MOST_PRINTED = 5

JSON = Option(False, "--json", help="Report as JSON.")
LABELS = Option(None, help="Each sample's true class or value, in a list or in a .npy file.", metavar="A,B,...")
TASK = Option("auto", help="auto, classes, multilabel or regression.")
READOUT = Option("auto", help="auto, membrane, count, mean, max or first-spike.")
SEED = Option(0, help="For random draws.")
PRECISION_HELP = "float, or fixed for Loihi's integer arithmetic."
COMPACT = Option(False, "--compact", help="One synapse of 8 bits for each weight, in place of two.")
APPROXIMATE = Option(False, "--approximate", help="Change a rule that no stock process follows.")
HEADROOM = Option(1, help="How many times the usual room each state gets in fixed point.")
TIMEOUT = Option(60, help="Seconds without progress after which to give up.")

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
lava = Typer(help="Run a network on Lava, the simulator for Loihi chips.", no_args_is_help=True)
app.add_typer(lava, name="lava")


def _show_version(asked: bool) -> None:
    if asked:
        print("snn-tsa", snn_tsa.__version__)
        raise Exit


@app.callback()
def _options(version: bool = Option(False, "--version", help="Show the version.", callback=_show_version)) -> None:
    """Explain why a spiking neural network decided as it did."""


@app.command()
def demo(
    out: Path = Option("out", metavar="DIR", help="Where to write the picture and the Explanation."),
    data: Path | None = Option(
        None,
        metavar="FOLDER",
        help="Explain a real breakfast. The folder holds the UCI ADL files and the published adl/ weights, "
        "at its top or in uci-adl/ and tsa-paper/.",
    ),
    download: bool = Option(False, "--download", help="Explain a real breakfast from downloaded data."),
) -> None:
    """Train a small network and explain one of its decisions. It needs no data and no network."""
    out.mkdir(parents=True, exist_ok=True)

    from snn_tsa.demo import breakfast, synthetic_decision

    if data or download:
        breakfast(out, data)
    else:
        synthetic_decision(out)


@app.command()
def train(
    task: str = Argument(help="synthetic or adl."),
    out: Path = Option(help="The .h5 file for the trained network."),
    model: str = Option("leaky", help="leaky, paper-1L, paper-2L or paper-3L."),
    hidden: str | None = Option(None, help="For leaky: sizes of hidden layers, as 64,32, or none.", show_default="64"),
    data: Path | None = Option(None, metavar="FOLDER", help="The ADL text files, in place of a download."),
    seed: int = SEED,
    epochs: int = Option(1000, help="Stop after this many epochs at the latest."),
    patience: int = Option(10, help="Stop after this many epochs without a better validation."),
    as_json: bool = JSON,
) -> None:
    """Train a Leaky classifier or one of the paper's networks. After an interruption, the same command resumes."""
    sizes = [] if hidden == "none" else listed(hidden, parsed)
    trained = snn_tsa.train(
        task, model=model, hidden=sizes, out=out, data=data, seed=seed, epochs=epochs, patience=patience
    )
    report = vars(trained)["report"]
    text = (
        f"Saved epoch {report['best_epoch']} of {len(report['history'])} as {out}\n"
        f"Balanced accuracy: {report['validation_balanced_accuracy']:.1%} on validation, "
        f"{report['test_balanced_accuracy']:.1%} on test"
    )
    print(as_json_text({"out": str(out), **report}) if as_json else text)


@app.command()
@reads_files
def inspect(
    files: Files,
    out: Path | None = out_option(".h5", ".html", *PICTURES),
    as_json: bool = JSON,
) -> None:
    """Show what a file holds. Given a network and inputs, run it and show how each layer fires.

    Alone, the first file may be anything that snn_tsa saved, or an input file.

    \b
    Examples:
      snn-tsa inspect cnn.nir --dt 1
      snn-tsa inspect log.csv --step 60 --read dayfirst=true --json
      snn-tsa inspect net.h5 log.csv --out rasters.png
    """
    path = files.network
    clock = {}
    saved = is_saved(path)
    unused = files.for_events if saved else files.flags_of(snn_tsa.load)
    value: Any
    if files.inputs:
        job = job_of(files)
        value = snn_tsa.record(job.network, **job.input)
        clock = job.clock
    elif files.channels or files.window or files.static or unused:
        raise InputError(f"Not all of these options apply to {path} alone. See --help.")
    else:
        value = files.load(path) if saved else snn_tsa.read_events(path, **files.for_events)
    if out and not hasattr(value, "plot" if out.suffix.lower() in PICTURES else "save"):
        raise InputError(f"For --out {out}, give a network and an input to run it on.")
    write(out, value, **clock)
    facts = {"kind": type(value).__name__, **facts_of(value)}
    print(as_json_text(facts) if as_json else value)
    for key in ("channels", "classes", "totals"):
        if facts.get(key) and not as_json:
            print(f"  {key}:", facts[key])


@app.command()
@reads_files
def check(
    files: Files,
    labels: str | None = LABELS,
    readout: str = READOUT,
    task: str = TASK,
    out: Path | None = out_option(".csv", *PICTURES),
    as_json: bool = JSON,
) -> None:
    """Look for silent or saturated layers, input on the wrong scale, a short memory and outputs that tie.

    \b
    Examples:
      snn-tsa check net.h5 batch.npy --labels labels.npy
      snn-tsa check cnn.nir */*.bin --dt 1 --step 0.001 --end 0.3 --out checkup.png
    """
    job = job_of(files)
    checkup = snn_tsa.check(job.model, **job.input, labels=job.labels(labels), readout=readout, task=task)
    write(out, checkup, checkup.findings)
    print(as_json_text(members(checkup, "findings", "layers", "accuracy", "notes")) if as_json else checkup)


@app.command()
@reads_files
def explain(
    files: Files,
    method: str = Option("auto", help="Any method of snn_tsa.explain, such as gradient, path-s or tsa-ns."),
    target: str | None = Option(None, help="A class by name or number, or all. Else the predicted."),
    against: str | None = Option(None, help="A class to contrast the target with."),
    labels: str | None = LABELS,
    readout: str = READOUT,
    task: str = TASK,
    at: int = Option(-1, help="The step whose decision is explained."),
    layer: str | None = Option(None, help="Attribute to this hidden layer's spikes."),
    option: list[str] | None = Option(None, help="An option of the method, such as gamma=0.5.", metavar="NAME=VALUE"),
    top: int = Option(5, help="How many cells to list for each sample.", min=1),
    seed: int = SEED,
    out: Path | None = out_option(".h5", ".html", ".csv", *PICTURES),
    as_json: bool = JSON,
) -> None:
    """Show which input spikes, and which silences, drove a network's decisions.

    \b
    Examples:
      snn-tsa explain net.h5 log.csv --end 2024-03-01T08:00 --out why.html
      snn-tsa explain cnn.nir 7.bin --dt 1 --step 0.001 --method path-s
      snn-tsa explain recording.h5 --target Lunch --out why.png --json
    """
    options = settings(option)
    if taken := options.keys() & signature(snn_tsa.explain).parameters:
        raise InputError(f"--option is for a method's own options, and {min(taken)} is not one.")
    job = job_of(files, at=at)
    e = snn_tsa.explain(
        job.model,
        **job.input,
        method=method,
        target=job.class_in(target),
        against=job.class_in(against),
        labels=job.labels(labels),
        readout=readout,
        task=task,
        at=job.at,
        layer=layer,
        seed=seed,
        **options,
    )
    write(out, e, **job.clock)
    print(as_json_text(explanation_report(e, top)) if as_json else e)
    if not as_json and len(cells := e[:MOST_PRINTED].top(top)):
        print("\n" + cells.to_string(index=False, float_format="{:.4g}".format))


@app.command()
@reads_files
def evaluate(
    files: Files,
    methods: str | None = Option(None, help="By default all that take one pass.", metavar="A,B,..."),
    measures: str | None = Option(None, help="By default all that suit the input.", metavar="A,B,..."),
    readout: str = READOUT,
    task: str = TASK,
    perturb: str | None = Option(None, help="For flip area: flip or remove."),
    seed: int = SEED,
    out: Path | None = out_option(".csv", ".json", *PICTURES),
    as_json: bool = JSON,
) -> None:
    """Measure how well methods explain a network's decisions, beside a random map.

    \b
    Examples:
      snn-tsa evaluate net.h5 log.csv --window 200 --out report.csv
      snn-tsa evaluate net.h5 batch.npy --methods tsa-ns,path-ns --json
      snn-tsa evaluate cnn.nir */*.bin --dt 1 --step 0.001 --measures flip-area
    """
    job = job_of(files, at=-1)
    report = snn_tsa.evaluate(
        job.model,
        **job.input,
        methods=listed(methods),
        measures=listed(measures),
        readout=readout,
        task=task,
        perturb=perturb,
        at=job.at,
        seed=seed,
    )
    print(report.to_json() if as_json else report)
    write(out, report)


@app.command()
@reads_files
def timing(
    files: Files,
    labels: str | None = LABELS,
    readout: str = READOUT,
    task: str = TASK,
    seed: int = SEED,
    out: Path | None = out_option(".csv", *PICTURES),
    as_json: bool = JSON,
) -> None:
    """Test how many steps a network needs, how far back it looks, and whether it uses timing or only rates.

    \b
    Examples:
      snn-tsa timing net.h5 batch.npy --labels labels.npy --out timing.png
      snn-tsa timing net.h5 log.csv --window 200 --json
    """
    job = job_of(files)
    result = snn_tsa.timing(job.model, **job.input, labels=job.labels(labels), readout=readout, task=task, seed=seed)
    print(as_json_text(result.table) if as_json else result)
    write(out, result, result.table)


@app.command()
@reads_files
def compare(
    files: Files,
    other: Path = Argument(help="The network to hold against it, or after a Recording another of its input."),
    labels: str | None = LABELS,
    method: str = Option("auto", help="The method that explains both."),
    readout: str = READOUT,
    task: str = TASK,
    out: Path | None = out_option(*PICTURES),
    as_json: bool = JSON,
) -> None:
    """Report what changes from one network to another on the same input, and in which layer.

    \b
    Examples:
      snn-tsa compare float.h5 quantised.h5 batch.npy --labels labels.npy
      snn-tsa compare net.h5 exported.nir log.csv --window 200 --dt 1e-4 --out both.png
    """
    job = job_of(files, beside=other)
    comparison = snn_tsa.compare(
        job.model,
        files.load(other, beside=files.network),
        **job.input,
        labels=job.labels(labels),
        method=method,
        readout=readout,
        task=task,
        channels=job.network.channels,
    )
    print(as_json_text(comparison_report(comparison)) if as_json else comparison)
    write(out, comparison, **job.clock)


@app.command()
def reproduce(
    out: Path = Option(help="The folder to write the tables and figures into."),
    data: Path | None = Option(None, help="A folder with uci-adl/ and tsa-paper/. Without it, both are downloaded."),
    quick: bool = Option(False, "--quick", help="Run a subset, in seconds instead of minutes."),
    as_json: bool = JSON,
) -> None:
    """Regenerate the paper's Tables III and IV and Figures 2 to 7, with our methods as further rows."""
    from snn_tsa.paper import reproduction

    text, json_text = reproduction.reproduce(out.expanduser(), data and data.expanduser(), quick=quick)
    print(json_text if as_json else text)
    print(f"The tables and figures are in {out}", file=sys.stderr)


@lava.command("setup")
def lava_setup() -> None:
    """Fetch Lava 0.10.0 into the cache, unless it is there or installed."""
    from snn_tsa_lava.installing import setup

    print("Lava is ready in", setup())


@lava.command("run")
@reads_files
def lava_run(
    files: Files,
    out: Path = out_option(*HDF5, default=...),
    precision: str = Option("float", help=PRECISION_HELP),
    compact: bool = COMPACT,
    approximate: bool = APPROXIMATE,
    headroom: float = HEADROOM,
    timeout: float = TIMEOUT,
) -> None:
    """Run a network on Lava, and save the spikes and membranes that come back."""
    from snn_tsa_lava import run

    given = job_of(files).for_lava(precision=precision, compact=compact, approximate=approximate, headroom=headroom)
    recording = run(**given, timeout=timeout)
    recording.save(out)
    print(recording)


@lava.command("compare")
@reads_files
def lava_compare(
    files: Files,
    out: Path | None = out_option(*PICTURES),
    as_json: bool = JSON,
    labels: str | None = LABELS,
    precision: str = Option("fixed", help=PRECISION_HELP),
    method: str = Option("path-s", help="The method that explains both runs."),
    compact: bool = COMPACT,
    approximate: bool = APPROXIMATE,
    headroom: float = HEADROOM,
    timeout: float = TIMEOUT,
) -> None:
    """Report what changes when a network moves to Lava, why, and whether a chip could run it."""
    from snn_tsa_lava import compare

    job = job_of(files)
    given = job.for_lava(precision=precision, compact=compact, approximate=approximate, headroom=headroom)
    comparison = compare(**given, labels=job.labels(labels), method=method, timeout=timeout)
    if as_json:
        print(as_json_text(comparison_report(comparison) | members(comparison, "causes", "fits_chip")))
    else:
        print(comparison)
    write(out, comparison, **job.clock)


@lava.command("export")
@reads_files
def lava_export(
    files: Files,
    out: Path = Option(help="The folder to write."),
    precision: str = Option("fixed", help=PRECISION_HELP),
    compact: bool = COMPACT,
    approximate: bool = APPROXIMATE,
    headroom: float = HEADROOM,
) -> None:
    """Write a folder with the network, its input if one is given, and a script that needs nothing but Lava."""
    from snn_tsa_lava.exporting import FILES, export

    for name in FILES:
        files.protect(out / name)
    job = job_of(files, needs_input=False)
    given = job.for_lava(precision=precision, compact=compact, approximate=approximate, headroom=headroom)
    folder = export(**given, folder=out)
    print(f"Where Lava is installed, run: python {folder}/run.py INPUT.npy spikes.npz")
