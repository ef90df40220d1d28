"""Explain why a spiking neural network decided as it did.

Public names load on first use, so that importing the package needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snn_tsa.api import explain as explain
    from snn_tsa.api import record as record
    from snn_tsa.api import trace as trace
    from snn_tsa.capture.recorder import Recorder as Recorder
    from snn_tsa.counterfactuals import counterfactual as counterfactual
    from snn_tsa.data.reading import read_events as read_events
    from snn_tsa.errors import InputError as InputError
    from snn_tsa.errors import SnnTsaError as SnnTsaError
    from snn_tsa.errors import SnnTsaWarning as SnnTsaWarning
    from snn_tsa.errors import UnsupportedModelError as UnsupportedModelError
    from snn_tsa.evaluation import Report as Report
    from snn_tsa.evaluation import evaluate as evaluate
    from snn_tsa.explanation import Explanation as Explanation
    from snn_tsa.network import Network as Network
    from snn_tsa.recording import Recording as Recording
    from snn_tsa.scale import explain_dataset as explain_dataset
    from snn_tsa.scale import explain_stream as explain_stream
    from snn_tsa.storage import load as load
    from snn_tsa.training.api import train as train
    from snn_tsa.vectors import explanation_vectors as explanation_vectors

__version__ = "0.1.0"

_HOMES = {
    "Explanation": "explanation",
    "InputError": "errors",
    "Network": "network",
    "Recorder": "capture.recorder",
    "Recording": "recording",
    "Report": "evaluation",
    "SnnTsaError": "errors",
    "SnnTsaWarning": "errors",
    "UnsupportedModelError": "errors",
    "counterfactual": "counterfactuals",
    "evaluate": "evaluation",
    "explain": "api",
    "explain_dataset": "scale",
    "explain_stream": "scale",
    "explanation_vectors": "vectors",
    "load": "storage",
    "read_events": "data.reading",
    "record": "api",
    "trace": "api",
    "train": "training.api",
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
