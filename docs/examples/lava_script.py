"""A Lava script of your own: your source, your run condition, your stop(), and then an explanation.

It runs only on the simulator, because of the probes that `attach` adds. For a chip, start from `snn_tsa_lava.export`.
"""

import numpy as np
import snn_tsa_lava  # This makes `import lava` work, so it comes first.
import snntorch as snn
import torch

import snn_tsa

# isort: split
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io.source import RingBuffer

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Linear(8, 20),
    snn.Leaky(beta=0.9, init_hidden=True),
    torch.nn.Linear(20, 3),
    snn.Leaky(beta=0.9, init_hidden=True, output=True),
)
spikes = np.random.default_rng(0).random((50, 8)) < 0.4  # [time, channels]

processes = snn_tsa_lava.to_processes(snn_tsa.trace(model, spikes[:, None]), precision="fixed")
source = RingBuffer(data=spikes.T.astype(int))
source.s_out.connect(processes.input)
processes.attach()

try:
    source.run(RunSteps(len(spikes) + max(processes.lags.values())), Loihi2SimCfg(select_tag="fixed_pt"))
finally:
    source.stop()

recording = processes.recording()
explanation = snn_tsa.explain(recording, method="path-s")
print(explanation)
