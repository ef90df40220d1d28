"""Run a Network on Lava, in float or in Loihi's fixed point, and get back a Recording to explain.

Importing this package is enough to make `import lava` work, once `snn-tsa lava setup` has run.
"""

from snn_tsa_lava.comparing import Comparison, compare
from snn_tsa_lava.exporting import export
from snn_tsa_lava.installing import make_importable
from snn_tsa_lava.processes import Processes, to_processes
from snn_tsa_lava.running import run

__all__ = ["Comparison", "Processes", "compare", "export", "run", "to_processes"]

make_importable()
