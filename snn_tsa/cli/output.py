"""What a command gives back: the file under `--out`, and the report for `--json`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Option

import snn_tsa
from snn_tsa.errors import InputError
from snn_tsa.files import check_writable, write_figure, write_text

if TYPE_CHECKING:
    from snn_tsa.values.explanation import Explanation
    from snn_tsa.values.results import Comparison

PICTURES = (".png", ".pdf", ".svg")


def out_option(text: str, *endings: str, default: Any = None) -> Any:
    """The option `--out`. Before any work is done, it checks that the name has one of `endings` and can be written."""

    def checked(out: Path | None) -> Path | None:
        if out:
            if out.suffix.lower() not in endings:
                raise InputError(f"--out must end in {', '.join(endings)}, not {out.name!r}.")
            check_writable(out.expanduser())
        return out

    return Option(default, help=text, callback=checked)


def write(out: Path | None, value: Any, table: Any = None, **clock: Any) -> None:
    """Write a result as the name `out` says: its plot, its `table`, or the value itself. Plots take `clock`."""
    if out is None:
        return
    match out.suffix.lower():
        case ".csv":
            write_text(out, (value.to_frame() if table is None else table).to_csv(index=False))
        case ".json":
            value.to_json(out)
        case ".html":
            value.save(out, **clock)
        case ".h5" | ".hdf5":
            value.save(out)
        case _:
            write_figure(out, value.plot(**clock))


def as_json_text(report: Any) -> str:
    """A report as JSON, with each DataFrame in it as a list of its rows."""
    return json.dumps(report, indent=2, default=lambda table: json.loads(table.to_json(orient="records")))


def members(value: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def explanation_report(e: "Explanation", top: int = 5) -> dict[str, Any]:
    """Each sample's decision, and its `top` most supportive cells."""
    cells = {sample: rows.drop(columns="sample").to_dict("records") for sample, rows in e.top(top).groupby("sample")}
    names, samples = e.classes or range(e.scores.shape[1]), []
    for row, sample in enumerate(e.samples):
        predicted: Any = None  # A regression predicts no class, and several labels give a list of those that are on.
        if e.prediction is not None:
            decision = e.prediction[row]
            predicted = [names[label] for label in decision.nonzero()[0]] if decision.ndim else names[decision]
        samples.append(
            {
                "prediction": predicted,
                "at": int(e.at[row]),
                "scores": e.scores[row].tolist(),
                "probabilities": None if e.probabilities is None else e.probabilities[row].tolist(),
                "top": cells.get(sample, []),
            }
        )
    return dict(members(e, "method", "readout", "task", "channels", "classes"), samples=samples)


def comparison_report(comparison: "Comparison") -> dict[str, Any]:
    """A Comparison without its arrays."""
    report = {name: value for name, value in vars(comparison).items() if not name.startswith("_")}
    del report["recordings"], report["explanations"]
    if first := comparison.first_difference:
        report["first_difference"] = first._asdict()
    if comparison.output_change is not None:
        moved = abs(comparison.output_change)
        report["output_change"] = {"mean": float(moved.mean()), "most": float(moved.max())}
    layers = comparison.layers.astype(object)
    return dict(report, layers=layers.where(layers.notna(), None).to_dict("index"))


def facts_of(value: Any) -> dict[str, Any]:
    """What `inspect` tells of a value."""
    if isinstance(value, snn_tsa.Explanation):
        return explanation_report(value)
    if isinstance(value, snn_tsa.Network):
        layers = {
            name: {
                "shape": layer.shape,
                "neuron": layer.neuron and str(layer.neuron),
                "from": [str(connection) for connection in value.connections if connection.target == name],
            }
            for name, layer in value.layers.items()
        }
        return dict(members(value, "input_shape", "readout", "channels", "classes", "step", "reset"), layers=layers)
    if isinstance(value, snn_tsa.Recording):
        shapes = {name: {"shape": membranes.shape[2:]} for name, membranes in value.membranes.items()}
        facts: Any = facts_of(value.network) if value.network else {"layers": shapes}
        for name, spikes in value.spikes.items():
            count = int((spikes != 0).sum())
            facts["layers"][name].update(spikes=count, firing_rate=count / spikes.size)
        return {"steps": len(value.inputs), "samples": value.inputs.shape[1], **facts}
    if not hasattr(value, "spikes"):
        return {"description": repr(value)}
    sums = value.spikes.sum(0, float)
    return {
        "shape": value.spikes.shape,
        "start": value.start.isoformat() if hasattr(value.start, "isoformat") else float(value.start),
        **members(value, "step", "label", "channels"),
        "totals": dict(zip(value.channels, sums, strict=True)) if value.channels else {"all channels": sums.sum()},
    }
