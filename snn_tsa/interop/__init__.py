"""Working with other tools: spikes from other platforms, Captum and Quantus. `snn_tsa.load` opens NIR graphs.

Names load on first use, so that opening a NIR graph needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snn_tsa.interop.adapters import for_quantus as for_quantus
    from snn_tsa.interop.adapters import from_captum as from_captum
    from snn_tsa.interop.batch_first import BatchFirst as BatchFirst
    from snn_tsa.interop.recordings import recording_from_spikes as recording_from_spikes

_HOMES = {
    "BatchFirst": "batch_first",
    "for_quantus": "adapters",
    "from_captum": "adapters",
    "recording_from_spikes": "recordings",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
