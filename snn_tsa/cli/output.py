"""What a command gives back: the file under `--out`, and the report for `--json`."""

import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Option

import snn_tsa
from snn_tsa.errors import check_choice
from snn_tsa.files import check_writable, write_figure, write_text

if TYPE_CHECKING:
    from snn_tsa.values.explanation import Explanation
    from snn_tsa.values.results import Comparison

PICTURES = (".png", ".pdf", ".svg")


def out_option(*endings: str, default: Any = None) -> Any:
    """The option `--out`. Before any work is done, it checks that the name has one of `endings` and can be written."""

    def checked(out: Path | None) -> Path | None:
        if out:
            check_choice(out.suffix.lower(), "The ending of --out", endings)
            check_writable(out.expanduser())
        return out

    return Option(default, help=f"Write the result as {', '.join(endings)}.", callback=checked)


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
    return json.dumps(report, indent=2, default=_plain)


def _plain(value: Any) -> Any:
    """A NumPy value as lists, or a DataFrame as its rows: by name if they have names, and else in a list."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return json.loads(value.to_json(orient="index" if value.index.name else "records", double_precision=15))


def members(value: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def explanation_report(e: "Explanation", top: int = 5) -> dict[str, Any]:
    """Each sample's decision, and its `top` most supportive cells."""
    import numpy as np

    from snn_tsa.values.explanation import map_of

    names = np.array(e.classes or range(e.scores.shape[1]))
    cells = e.top(top)
    samples = [
        {
            "prediction": None if m.prediction is None else names[m.prediction],  # Of several labels, a list.
            **members(m, "at", "scores", "probabilities"),
            "top": cells[cells["sample"] == m.samples].drop(columns="sample"),
        }
        for m in (map_of(e, row) for row in range(len(e)))
    ]
    return dict(members(e, "method", "readout", "task", "channels", "classes"), samples=samples)


def comparison_report(comparison: "Comparison") -> dict[str, Any]:
    """A Comparison without its two runs."""
    first = comparison.first_difference
    names = (name for name in vars(comparison) if not name.startswith(("_", "recordings", "explanations")))
    return dict(members(comparison, *names), first_difference=first and first._asdict())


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
        facts: Any = facts_of(value.network) if value.network else {"layers": defaultdict(dict)}
        for name, spikes in value.spikes.items():
            count = (spikes != 0).sum()
            facts["layers"][name].update(shape=spikes.shape[2:], spikes=count, firing_rate=count / spikes.size)
        return {"steps": len(value.inputs), "samples": value.inputs.shape[1], **facts}
    if not hasattr(value, "spikes"):
        return {"description": repr(value)}
    sums = value.spikes.sum(0, float)
    return {
        "shape": value.spikes.shape,
        "start": value.start.isoformat() if hasattr(value.start, "isoformat") else value.start,
        **members(value, "step", "label", "channels"),
        "totals": dict(zip(value.channels, sums.tolist(), strict=True))
        if value.channels
        else {"all channels": float(sums.sum())},
    }
