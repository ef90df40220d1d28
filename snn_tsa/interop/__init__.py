"""Working with other tools: spikes from other platforms, Captum and Quantus. `snn_tsa.load` opens NIR graphs."""

from snn_tsa.interop.adapters import BatchFirst, for_quantus, from_captum
from snn_tsa.interop.recordings import recording_from_spikes

__all__ = ["BatchFirst", "for_quantus", "from_captum", "recording_from_spikes"]
