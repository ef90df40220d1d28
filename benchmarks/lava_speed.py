"""128 ADL windows on Lava: `run` against one window at a time with stock sources and probes.

Usage: SNN_TSA_DATA=folder python benchmarks/lava_speed.py. The folder holds uci-adl/ and tsa-paper/. Needs psutil.
"""

import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import snn_tsa_lava
from networks import data_folder

import snn_tsa
from snn_tsa.paper.chosen_windows import windows

# isort: split
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.dense.process import Dense
from lava.proc.io import sink, source
from lava.proc.lif.process import LIFRefractory

WINDOWS, STEPS, TURNS = 128, 1000, 4


def stock(network, window):
    """The output spikes of one window. As in a Recording, every layer's spikes and membranes are fetched."""
    sender = first = source.RingBuffer(data=window.T.astype(float))
    probes = []
    for connection in network.connections:
        layer, (linear,) = network.layers[connection.target], connection.operations
        dense = Dense(weights=linear.weight.astype(float))
        alpha, beta = float(layer.neuron.alpha), float(layer.neuron.beta)
        lif = LIFRefractory(shape=layer.shape, du=1 - alpha, dv=1 - beta, vth=1)
        spikes, membranes = sink.RingBuffer(shape=layer.shape, buffer=STEPS + 1), sink.Read(buffer=STEPS + 1)
        sender.s_out.connect(dense.s_in)
        dense.a_out.connect(lif.a_in)
        lif.s_out.connect(spikes.a_in)
        membranes.connect_var(lif.v)
        probes += [membranes, spikes]
        sender = lif
    first.run(RunSteps(STEPS + 1), Loihi2SimCfg(select_tag="floating_pt"))
    values = [probe.data.get() for probe in probes]
    first.stop()
    return values[-1].T[1:]


def peak_memory(job):
    """The peak of this process and all its children together, with shared pages counted once."""
    thread, peak = threading.Thread(target=job), 0
    thread.start()
    while thread.is_alive():
        with suppress(psutil.Error):
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            peak = max(peak, sum(process.memory_full_info().pss for process in family))
        time.sleep(0.02)
    return peak


data = data_folder()
x = windows("adl", data).inputs[:, :WINDOWS]
network = snn_tsa.trace(snn_tsa.paper.published_model(data / "tsa-paper", "adl", 3), x[:, :1])
print(network)

times, singles = [], []
for index in range(0, WINDOWS, WINDOWS // TURNS):  # The two take turns, so that they meet the same conditions.
    start = time.perf_counter()
    output = snn_tsa_lava.run(network, x).spikes[network.output]
    times.append(time.perf_counter() - start)
    start = time.perf_counter()
    spikes = stock(network, x[:, index])
    singles.append(time.perf_counter() - start)
    assert np.array_equal(spikes, output[:, index])
    print(f"run: {times[-1]:.1f} s for {WINDOWS} windows; stock: {singles[-1]:.1f} s for one", flush=True)

print(f"ratio of the best times: {WINDOWS * min(singles) / min(times):.0f}")
print(f"run peaks at {peak_memory(lambda: snn_tsa_lava.run(network, x)) / 1e9:.2f} GB")
