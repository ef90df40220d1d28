"""The processes that carry values between the host and the layers. Each appends one row a step to a file.

That is far faster than `Var.get`, which sends values one by one, and it can be read after `stop()`.
"""

from pathlib import Path
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from snn_tsa_lava.fixed import as_graded


class Inlet(AbstractProcess):
    """Passes the input on to the first layers within the step, flat and in their number format.

    It plays `proc_params["data"]` [time, cells] if there is any, and else takes what reaches `a_in`.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.a_in = InPort(shape=shape)
        self.s_out = OutPort(shape=(int(np.prod(shape)),))


class _InletModel(PyLoihiProcessModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, float)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.data = proc_params.get("data", ())
        self.file = proc_params.get("path") and proc_params["path"].open("wb", buffering=0)

    def receive(self) -> np.ndarray:
        values = self.a_in.recv().ravel()
        if self.file:
            self.file.write(values)
        return values + self.data[self.time_step - 1] if self.time_step <= len(self.data) else values


@implements(proc=Inlet, protocol=LoihiProtocol)
@requires(CPU)
@tag("floating_pt")
class FloatInletModel(_InletModel):
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, float)

    def run_spk(self) -> None:
        self.s_out.send(self.receive())


@implements(proc=Inlet, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt", "bit_accurate_loihi")
class FixedInletModel(_InletModel):
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int64)  # In 32 bits, weighted sums could overflow.

    def run_spk(self) -> None:
        self.s_out.send(as_graded(self.receive()))


class Probe(AbstractProcess):
    """Writes a layer's spikes, and two of its states at the end of each step, as a `row` of a file."""

    def __init__(self, path: Path, row: np.dtype) -> None:
        super().__init__(path=path, row=row)
        self.s_in = InPort(shape=row["s"].shape)
        self.u = RefPort(shape=row["u"].shape)
        self.v = RefPort(shape=row["v"].shape)


@implements(proc=Probe, protocol=LoihiProtocol)
@requires(CPU)
class ProbeModel(PyLoihiProcessModel):
    s_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, float)
    u: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, float)
    v: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, float)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.file = proc_params["path"].open("wb")
        self.row = np.zeros(1, proc_params["row"])

    def run_spk(self) -> None:
        self.row["s"] = self.s_in.recv()

    def post_guard(self) -> bool:
        return True

    def run_post_mgmt(self) -> None:
        self.row["u"], self.row["v"] = self.u.read(), self.v.read()
        self.file.write(self.row.tobytes())
        self.file.flush()
