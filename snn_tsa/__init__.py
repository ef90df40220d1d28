"""Explain why a spiking neural network decided as it did.

Public names load on first use, so that importing the package needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snn_tsa.errors import InputError, SnnTsaError, SnnTsaWarning, UnsupportedModelError

__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "SnnTsaError": "errors",
    "SnnTsaWarning": "errors",
    "UnsupportedModelError": "errors",
}
_SUBPACKAGES = ("data", "paper")

__all__ = [
    "InputError",
    "SnnTsaError",
    "SnnTsaWarning",
    "UnsupportedModelError",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"snn_tsa.{name}")
    if name in _HOMES:
        return getattr(import_module(f"snn_tsa.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'snn_tsa' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])
