"""Neurons that follow any rule of `snn_tsa.values.network.Neuron`, in float, where no stock process does."""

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
    """Has the ports and the state of Lava's LIF. It rests for `lag` steps, and takes the gain as applied."""

    def __init__(self, *, shape: tuple[int], **parameters: Any) -> None:
        super().__init__(shape=shape, **parameters)
        self.a_in = InPort(shape=shape)
        self.s_out = OutPort(shape=shape)
        self.u = Var(shape=shape, init=0)
        self.v = Var(shape=shape, init=0)


@implements(proc=RuleLIF, protocol=LoihiProtocol)
@requires(CPU)
@tag("floating_pt")
class RuleLIFModel(PyLoihiProcessModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, float)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, float)
    u: np.ndarray = LavaPyType(np.ndarray, float)
    v: np.ndarray = LavaPyType(np.ndarray, float)

    def run_spk(self) -> None:
        x = self.a_in.recv()
        self.s_out.send(self.advance(x) if self.time_step > self.proc_params["lag"] else np.zeros_like(x))

    def advance(self, x: np.ndarray) -> np.ndarray:
        du, dv, threshold, terms = (self.proc_params[key] for key in ("du", "dv", "vth", "terms"))
        r = self.v > threshold
        current = (1 - du) * self.u + x
        kept = (1 - dv) * (1 - terms.clear_old * r) * self.v
        crossing = self.nearest((kept + current - terms.subtract * r * threshold) * (1 - terms.clear_new * r))
        s = (crossing > threshold).astype(float)
        self.u[:] = self.nearest(current)
        self.v[:] = crossing - (s - r) * (terms.subtract_now * threshold + terms.clear_now * crossing)
        return s

    def nearest(self, values: np.ndarray) -> np.ndarray:
        if self.proc_params["levels"] is None:
            return values
        levels = np.sort(self.proc_params["levels"]).astype(float)
        return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]
