"""Processes for what no stock process of Lava does exactly. They run on the simulator only, and need only Lava."""

from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol


class RuleLIF(AbstractProcess):
    """Neurons that follow any of snnTorch's reset rules, with the ports and the state of Lava's LIF.

    They rest for `lag` steps. Their state is in float and in the model's units, which their input holds `scale` times.
    """

    def __init__(self, *, shape: tuple[int], **parameters: Any) -> None:
        super().__init__(shape=shape, **parameters)
        self.a_in = InPort(shape=shape)
        self.s_out = OutPort(shape=shape)
        self.u = Var(shape=shape, init=0)
        self.v = Var(shape=shape, init=0)


@implements(proc=RuleLIF, protocol=LoihiProtocol)
@requires(CPU)
@tag("floating_pt", "fixed_pt")
class RuleLIFModel(PyLoihiProcessModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, float)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, float)
    u: np.ndarray = LavaPyType(np.ndarray, float)
    v: np.ndarray = LavaPyType(np.ndarray, float)

    def run_spk(self) -> None:
        x = self.a_in.recv()
        self.s_out.send(self.advance(x) if self.time_step > self.proc_params["lag"] else np.zeros_like(x))

    def advance(self, x: np.ndarray) -> np.ndarray:
        alpha, beta, threshold, drop = (self.proc_params[key] for key in ("alpha", "beta", "threshold", "drop"))
        subtract, clear_old, clear_new, subtract_now, clear_now = self.proc_params["reset"]
        r = self.v > threshold
        current = alpha * self.u + (x + self.proc_params["bias"]) / self.proc_params["scale"]
        kept = beta * ((1 - clear_old * r) * self.v)
        crossing = self.nearest((kept + current - subtract * r * drop) * (1 - clear_new * r))
        s = (crossing > threshold).astype(float)
        self.u[:] = self.nearest(current)
        self.v[:] = crossing - (s - r) * (subtract_now * threshold + clear_now * crossing)
        return s

    def nearest(self, values: np.ndarray) -> np.ndarray:
        if self.proc_params["levels"] is None:
            return values
        levels = np.sort(self.proc_params["levels"]).astype(float)
        return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]


class MaxPool(AbstractProcess):
    """Sends the largest current in each of the `windows` [outputs, window], for each of a batch's samples."""

    def __init__(self, *, shape: tuple[int], inputs: int, windows: np.ndarray, name: str) -> None:
        super().__init__(shape=shape, inputs=inputs, windows=windows, name=name)
        self.a_in = InPort(shape=(shape[0] // len(windows) * inputs,))
        self.s_out = OutPort(shape=shape)


class _MaxPoolModel(PyLoihiProcessModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, float)
    s_out: PyOutPort

    def run_spk(self) -> None:
        currents = self.a_in.recv().reshape(-1, self.proc_params["inputs"])
        self.s_out.send(currents[:, self.proc_params["windows"]].max(-1).ravel())


@implements(proc=MaxPool, protocol=LoihiProtocol)
@requires(CPU)
@tag("floating_pt")
class FloatMaxPoolModel(_MaxPoolModel):
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, float)


@implements(proc=MaxPool, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class FixedMaxPoolModel(_MaxPoolModel):
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int64)
