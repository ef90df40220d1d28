"""Explain why a spiking neural network decided as it did.

Public names load on first use, so that importing the package needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from snn_tsa.analysis.checkup import check as check
    from snn_tsa.analysis.compare import compare as compare
    from snn_tsa.analysis.cost import cost as cost
    from snn_tsa.analysis.counterfactual import counterfactual as counterfactual
    from snn_tsa.analysis.explain import explain as explain
    from snn_tsa.analysis.explain import record as record
    from snn_tsa.analysis.explain import trace as trace
    from snn_tsa.analysis.ranking import rank_neurons as rank_neurons
    from snn_tsa.analysis.timeline import timeline as timeline
    from snn_tsa.analysis.timing import timing as timing
    from snn_tsa.data.readers import read_events as read_events
    from snn_tsa.datasets import explain_dataset as explain_dataset
    from snn_tsa.errors import InputError as InputError
    from snn_tsa.errors import SnnTsaError as SnnTsaError
    from snn_tsa.errors import SnnTsaWarning as SnnTsaWarning
    from snn_tsa.errors import UnsupportedModelError as UnsupportedModelError
    from snn_tsa.evaluation import Report as Report
    from snn_tsa.evaluation import evaluate as evaluate
    from snn_tsa.formats.loading import load as load
    from snn_tsa.lowering.recorder import Recorder as Recorder
    from snn_tsa.streams import explain_stream as explain_stream
    from snn_tsa.training import train as train
    from snn_tsa.values.explanation import Explanation as Explanation
    from snn_tsa.values.network import Network as Network
    from snn_tsa.values.recording import Recording as Recording
    from snn_tsa.vectors import explanation_vectors as explanation_vectors


_HOMES = {
    "Explanation": "values.explanation",
    "InputError": "errors",
    "Network": "values.network",
    "Recorder": "lowering.recorder",
    "Recording": "values.recording",
    "Report": "evaluation",
    "SnnTsaError": "errors",
    "SnnTsaWarning": "errors",
    "UnsupportedModelError": "errors",
    "check": "analysis.checkup",
    "compare": "analysis.compare",
    "cost": "analysis.cost",
    "counterfactual": "analysis.counterfactual",
    "evaluate": "evaluation",
    "explain": "analysis.explain",
    "explain_dataset": "datasets",
    "explain_stream": "streams",
    "explanation_vectors": "vectors",
    "load": "formats.loading",
    "rank_neurons": "analysis.ranking",
    "read_events": "data.readers",
    "record": "analysis.explain",
    "timeline": "analysis.timeline",
    "timing": "analysis.timing",
    "trace": "analysis.explain",
    "train": "training",
}
_SUBPACKAGES = ("data", "interop", "paper", "plots")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"snn_tsa.{name}")
    if name in _HOMES:
        return getattr(import_module(f"snn_tsa.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'snn_tsa' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])
