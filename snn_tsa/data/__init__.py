"""Files that users bring, and the paper's two tasks, as spikes. Imports without torch."""

from snn_tsa.data.events import Events, encode, match_channels
from snn_tsa.data.sensors import nmnist
from snn_tsa.data.tasks import Task, adl, synthetic

__all__ = ["Events", "Task", "adl", "encode", "match_channels", "nmnist", "synthetic"]
