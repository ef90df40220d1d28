"""`to_processes`: a Network as Lava processes, for a Lava script of the user's own."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import TimeAxis, network_input
from snn_tsa.values.network import Network
from snn_tsa.values.recording import Recording
from snn_tsa_lava.blueprint import select_tag
from snn_tsa_lava.installing import require_lava
from snn_tsa_lava.notes import input_notes, plan_notes, warn_of
from snn_tsa_lava.plan import Options, Plan
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.readings import read, steps_done
from snn_tsa_lava.recordings import recording_of
from snn_tsa_lava.registers import usage_of

if TYPE_CHECKING:
    from snn_tsa_lava.wiring import Circuit

OPEN_FILES = 10_240


def to_processes(
    network: Network,
    *,
    precision: Literal["float", "fixed"] = "float",
    compact: bool = False,
    approximate: bool = False,
    headroom: float = 1,
) -> "Processes":
    """`network` as connected Lava processes. Running and stopping them is left to the caller.

    Run them with `select_tag="floating_pt"`, or with `"fixed_pt"` for `precision="fixed"`. The options are those
    of `run`.
    """
    plan = make_plan(network, Options(precision, compact, approximate, headroom))
    require_lava()
    allow_many_files()
    warn_of(plan_notes(plan))
    return Processes(plan)


class Processes:
    """A network's Lava processes, as `to_processes` makes them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._batch = 1
        self._inputs: np.ndarray | None = None
        self._time_axis: int | None = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    @property
    def input(self) -> Any:
        """The InPort, in the shape and the units of one step of the model's input."""
        return self._circuit.inlet.a_in

    @property
    def layers(self) -> dict[str, Any]:
        """For each layer of neurons, the process whose flat `s_out` sends its spikes. That may be a gate."""
        return {name: self._circuit.processes[self._plan.sender(name)] for name in self._plan.layers}

    @property
    def neurons(self) -> dict[str, Any]:
        """For each layer of neurons, the process that holds its state: `v`, and `u`, which ATRLIF calls `i`."""
        return {name: self._circuit.processes[name] for name in self._plan.layers}

    @property
    def lags(self) -> dict[str, int]:
        """By how many steps each layer's spikes trail the model. Run for the input's length plus the largest."""
        return {name: self._plan.populations[self._plan.sender(name)].lag for name in self._plan.layers}

    def attach(self, x: Any = None, *, time_axis: TimeAxis = "auto", steps: int | None = None) -> None:
        """Wire probes for `recording`, and a source that plays `x`. Without `x`, use a source of your own.

        For a batch of several samples, call this before using `input` or `layers`, whose size it sets.
        """
        from snn_tsa_lava import wiring

        built = "_circuit" in vars(self)
        if self._folder or (built and self._circuit.inlet.runtime):
            raise InputError("attach() can be called once, before the run. For another, call to_processes again.")
        if x is not None:
            inputs, time_axis = network_input(self._plan.network, x, time_axis, steps)
            if built and self.input.in_connections:
                raise InputError("The input already has a source. To record its run, call attach() without x.")
            if built and inputs.shape[1] > 1:
                raise InputError("For a batch of several samples, call attach(x) before using input or layers.")
            warn_of(input_notes(self._plan, inputs))
            self._inputs, self._batch, self._time_axis = inputs.copy(), inputs.shape[1], time_axis
            wiring.play(self._circuit, self._inputs)
        self._folder = tempfile.TemporaryDirectory(prefix="snn_tsa_lava-")
        self._circuit.inlet.proc_params["path"] = Path(self._folder.name, "input")
        wiring.add_probes(self._plan, self._circuit, Path(self._folder.name), self._batch)

    def recording(self) -> Recording:
        """What the probes have seen, in the model's timing and units. It can be read after `stop()`."""
        if self._folder is None or self._circuit.inlet.model_class is None:
            raise InputError("There is nothing to read yet: call attach(), and then run the processes.")
        plan, folder = self._plan, Path(self._folder.name)
        if select_tag(plan) not in self._circuit.inlet.model_class.tags:
            raise InputError(f"These processes ran in the wrong precision: use select_tag={select_tag(plan)!r}.")
        done = steps_done(plan, folder, self._batch)
        steps = max(1, done - plan.lag) if self._inputs is None else len(self._inputs)
        if done < steps + plan.lag:
            raise InputError(
                f"Lava has run {done} steps, and the recording needs {steps + plan.lag}: {steps} of input, "
                f"and {plan.lag} by which the last layer lags."
            )
        shape = (steps, self._batch, *plan.network.input_shape)
        inputs = np.fromfile(folder / "input", count=prod(shape)).reshape(shape)
        notes = input_notes(plan, inputs)
        inputs = inputs if self._inputs is None else inputs + self._inputs
        warn_of(notes + (usage_of(plan, inputs).notes if plan.fixed else []))
        recording = recording_of(plan, inputs, *read(plan, folder, steps, self._batch))
        return replace(recording, time_axis=self._time_axis)

    def __repr__(self) -> str:
        layers = ", ".join(f"{name} (lag {lag})" for name, lag in self.lags.items())
        return f"Processes for select_tag={select_tag(self._plan)!r}: {layers}"

    @cached_property
    def _circuit(self) -> "Circuit":
        from snn_tsa_lava import wiring

        return wiring.build(self._plan, self._batch)


def allow_many_files() -> None:
    """Raise this process's soft limit of open files. At 256, as on macOS, Lava hangs on a few layers."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, hard) if hard >= 0 else OPEN_FILES, hard))
