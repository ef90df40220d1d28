"""Processes for what no stock process of Lava does. They run on the simulator only, and need only Lava."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol


@requires(CPU)
class _Model(PyLoihiProcessModel):
    """What the models of all these processes share."""

    implements_protocol = LoihiProtocol
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, float)


class RuleLIF(AbstractProcess):
    """Neurons with the ports and the state of Lava's LIF. They follow `advance`."""

    def __init__(self, shape: tuple[int], name: str, **rule: Any) -> None:
        from . import advance  # Lava also executes this file outside its package, where the import would fail.

        super().__init__(name=name, advance=partial(advance, **rule))
        self.a_in, self.s_out = InPort(shape), OutPort(shape)
        self.u, self.v = Var(shape), Var(shape)


@implements(RuleLIF)
@tag("floating_pt", "fixed_pt")
class RuleLIFModel(_Model):
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, float)
    u: np.ndarray = LavaPyType(np.ndarray, float)
    v: np.ndarray = LavaPyType(np.ndarray, float)

    def run_spk(self) -> None:
        self.u[:], self.v[:], fired = self.proc_params["advance"](self.time_step - 1, self.u, self.v, self.a_in.recv())
        self.s_out.send(fired)


class Function(AbstractProcess):
    """Sends `function(step, values)` of the values that it gets, within the same step. In fixed point that is whole."""

    def __init__(self, name: str, takes: tuple[int, ...], gives: tuple[int], function: Callable) -> None:
        super().__init__(name=name, function=function)
        self.a_in, self.s_out = InPort(takes), OutPort(gives)


@implements(Function)
@tag("floating_pt")
class FloatFunctionModel(_Model):
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, float)

    def run_spk(self) -> None:
        self.s_out.send(self.proc_params["function"](self.time_step - 1, self.a_in.recv()).ravel())


class FixedFunctionModel(FloatFunctionModel):
    tags = ("fixed_pt", "bit_accurate_loihi")  # `@tag` would add these to the tag that it inherits.
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int64)  # In 32 bits, weighted sums could overflow.


def MaxPool(shape: tuple[int], name: str, inputs: int, windows: np.ndarray) -> Function:
    """A process that sends the largest current in each of the `windows` [outputs, window], for each sample."""
    batch = shape[0] // len(windows)
    return Function(name, (batch * inputs,), shape, lambda _, values: values.reshape(batch, -1)[:, windows].max(-1))


class Probe(AbstractProcess):
    """Calls `write(u, v, spikes)` at the end of each step, with two states of a layer and the spikes that it gets."""

    def __init__(self, shape: tuple[int], write: Callable) -> None:
        super().__init__(write=write)
        self.a_in = InPort(shape)
        self.u, self.v = RefPort(shape), RefPort(shape)


@implements(Probe)
class ProbeModel(_Model):
    u: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, float)
    v: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, float)

    def run_spk(self) -> None:
        self.spikes = self.a_in.recv()

    def post_guard(self) -> bool:
        return True

    def run_post_mgmt(self) -> None:
        self.proc_params["write"](self.u.read(), self.v.read(), self.spikes)
