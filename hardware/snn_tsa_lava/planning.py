"""From a Network to its Plan: the parameters of each population, their synapses, and the Network that they follow."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import floor, log2, prod

import numpy as np

from snn_tsa.errors import InputError, check_cells, check_choice, check_type, warn
from snn_tsa.values.arguments import positive
from snn_tsa.values.network import Connection, Network, Neuron
from snn_tsa.values.network.graph import ByLayer
from snn_tsa.values.network.operations import Bias, Conv, Linear, Operation, Reshape, Scale, Shape
from snn_tsa.values.network.portable import Matrix, as_matrix, counted_from, diagonal, flat, reset_potentials
from snn_tsa_lava.loihi import (
    DECAY_UNITS,
    LONGEST_DELAY,
    LOWEST_EXPONENT,
    STATE_UNITS,
    rounded_bias,
    rounded_decay,
    split,
    truncated,
)
from snn_tsa_lava.mappings import FORCING, drop_of, reciprocal, set_mapping, with_stock_rules
from snn_tsa_lava.populations import (
    PerNeuron,
    Population,
    Projection,
    Synapses,
    check_mappable,
    passing_on,
    populations_of,
    set_lags,
)

PARAMETERS = ("weights", "biases", "decays")
"""The kinds of parameter that fixed point rounds."""
HAIR = 2**-25
"""A share of a threshold that lies between it and the next lower number in float32."""
MANY_INPUTS = 64
"""Rounding each weight costs 0.29 units times the root of the number of inputs that fire, and rounding their sum costs
at most half a unit. From this many inputs on, of which one in twenty fires, the sum is the better one to round."""


def warn_of(notes: list[str]) -> None:
    if notes:
        warn(f"Lava runs an approximation of this network: {'; '.join(notes)}.")


def make_plan(
    model: Network, precision: str = "fixed", compact: bool = False, approximate: bool = False, headroom: float = 1
) -> "Plan":
    """The Plan that Lava runs, after all checks. `snn_tsa_lava.run` describes the options."""
    fixed = precision == "fixed"
    check_type(model, Network, "network must be a Network", "snn_tsa.trace(model, x) makes one.")
    check_choice(precision, "precision", ("float", "fixed"))
    check_type(compact, bool | np.bool_, "compact must be True or False")
    check_type(approximate, bool | np.bool_, "approximate must be True or False")
    positive(headroom, "headroom")
    if not fixed and (compact or headroom != 1):
        raise InputError("compact and headroom shape the numbers of fixed point, so they need precision='fixed'.")

    origins = reset_potentials(model)
    model = counted_from(model, origins)
    check_mappable(model, fixed)
    network, changes = with_stock_rules(model) if approximate else (model, [])
    plan = Plan(network, origins, changes, fixed, compact, headroom, PARAMETERS if fixed else ())
    if fixed:
        plan.network = _rounded_network(plan)
    for population in plan.populations:
        population.links.clear()  # They take more memory than the synapses, and have done their work.
    return plan


@dataclass
class Plan:
    """The processes for one Network: its populations with their parameters and synapses, helpers included.

    They are worked out from the fields, so `dataclasses.replace` plans anew.

    Attributes:
        unrounded: The Network to follow.
        origins: The reset potentials from which it counts some layers' membranes, as Lava resets to zero.
        changes: The words for each rule that was changed.
        rounded: The kinds of parameter to round. In fixed point Lava runs all of them rounded, and other choices serve
            to find out what each kind costs.
        network: The Network that the processes really follow, once `make_plan` has rounded it.
        layers: The populations that are layers of the model.
        lag: By how many steps a run must outlast its input.
    """

    unrounded: Network
    origins: ByLayer
    changes: list[str]
    fixed: bool
    compact: bool
    headroom: float
    rounded: Collection[str]

    def __post_init__(self) -> None:
        self.network = self.unrounded
        self.select_tag = "fixed_pt" if self.fixed else "floating_pt"
        own = populations_of(self.network)
        for p in own:
            set_mapping(p, self.fixed, self.headroom)
        set_lags(self.network, own)
        self.layers = {p.name: p for p in own if p.neuron}
        self.lag = max(p.sender.lag for p in self.layers.values())

        self._named: dict[str, Population] = {}
        self._clock_steps = np.arange(max(p.lag for p in own))
        self._nonzero = {name: np.zeros(2) for name in self.layers}  # Weights, before and after rounding.
        for p in own:
            self._named[p.name] = p
            if p.neuron:
                self._set_neurons(p, p.neuron)
            elif p.graded:
                self._feed(p)
            else:  # A pooling of spikes fires if any cell of its window does.
                (link,) = p.links
                in_window: Matrix = sum(link.matrix[cells] for cells in p.windows.T)
                self._connect(link, [(2 * in_window.sign(), 0)])
        self.populations = list(self._named.values())

    @property
    def zeroed(self) -> dict[str, float]:
        """For each layer, the share of its nonzero weights that were rounded to zero."""
        return {name: float(1 - after / before) if before else 0.0 for name, (before, after) in self._nonzero.items()}

    @property
    def notes(self) -> list[str]:
        """The words for each way in which it departs from the model, other than ordinary rounding."""
        return self.changes + [
            f"{name}: most of its weights ({share:.1%}) became zero, because its synapses cannot hold them beside "
            "its largest: they have 16 bits, or 8 with compact=True"
            for name, share in self.zeroed.items()
            if share > 0.5
        ]

    def _set_neurons(self, p: Population, neuron: Neuron) -> None:
        """Give a layer the parameters and the self-loops by which its process follows the rule of `neuron`."""
        units = p.threshold
        fraction = self._feed(p)
        subtracts = neuron.reset == "subtract" and not p.lowered
        drop = units * flat(drop_of(neuron), p.shape)
        # Lava must exceed a threshold, so one that need only be reached is lowered a little.
        margin = neuron.inclusive * (1 if self.fixed and p.stock else HAIR * units)
        if p.mapping == "custom":
            p.rule = {
                "lag": p.lag,
                "alpha": p.keep_u,
                "beta": p.keep_v,
                "threshold": (units - margin) / p.scale,
                "drop": drop / p.scale,
                "scale": p.scale,
                "bias": fraction,
                "reset": neuron.terms,
                "levels": None if neuron.levels is None else sorted(neuron.levels.tolist()),
            }
            return

        if "decays" in self.rounded:  # Loihi's `u` always loses 1/4096, and its `v` always keeps as much.
            p.keep_u = rounded_decay(p.keep_u).clip(max=1 - 1 / DECAY_UNITS)
            p.keep_v = rounded_decay(p.keep_v).clip(min=1 / DECAY_UNITS)
        p.vth = units.min()
        if p.mapping == "in-u":
            # `v` is only a copy of `u`, so a bias moves the threshold. It also offsets what Loihi's `v` always keeps.
            p.bias = p.vth * (1 - p.keep_v) - units
            if subtracts:
                self._loop(p, p, -drop)
        elif p.mapping == "in-v" and np.ptp(units):
            # A neuron with a higher threshold than the process's rests below 0, where a self-loop returns it after a
            # spike. A second loop takes back what the first has left in `u`.
            self._rest_at(p, p.vth - units)
            back = self._whole(p.keep_v * p.start_v, np.floor)
            self._loop(p, p, back)
            if p.keep_u.any():
                self._loop(p, p, self._whole(-p.keep_u * back), delay=1)
        elif gate := p.gate:
            self._loop(p, p, FORCING)
            self._loop(gate, p, -FORCING * (1 + p.keep_u))
            self._loop(p, gate, 2)
            self._loop(gate, gate, -2)
            self._named[gate.name] = gate
        if p.mapping == "atrlif":
            # It resets by twice its own threshold, which decays once before it counts. An offset mends the rest.
            if subtracts:
                p.vth = self._whole(drop / (2 * p.keep_v))
                p.keep_r = p.keep_v
            self._rest_at(p, p.vth - units + margin)
        else:
            p.vth -= margin

        # What the fraction of a unit would build up in `u` is added to `v` instead, and `u` starts below 0.
        p.start_u = -fraction / (1 - p.keep_u).clip(1 / DECAY_UNITS)
        p.bias -= p.start_u
        if "biases" in self.rounded:
            p.bias = rounded_bias(p.bias)
            p.start_u = truncated(p.start_u)
            p.start_v = truncated(p.start_v)

    def _rest_at(self, p: Population, rest: np.ndarray) -> None:
        """Offset `v` by `rest`, and by a hair's margin, so that merely reaching the threshold fires no neuron."""
        p.start_v = rest
        p.bias = rest * (1 - p.keep_v)
        if "biases" in self.rounded:
            p.bias = rounded_bias(p.bias - 1 / STATE_UNITS, np.floor)
        else:
            p.vth *= 1 + 1e-13

    def _whole(self, weights: np.ndarray, to_whole: np.ufunc = np.rint) -> np.ndarray:
        return to_whole(weights) if "weights" in self.rounded else weights

    def _loop(self, source: Population, target: Population, weights: PerNeuron, delay: int = 0) -> None:
        """Connect each neuron of `source` to the same neuron of `target`."""
        for part in self._split(diagonal(flat(weights, (target.size,)))):
            target.synapses.append(Synapses(source, *part, delay))

    def _split(
        self, weights: Matrix, finest: int = 0, compact: bool = False, kind: str = "weights"
    ) -> list[tuple[Matrix, int]]:
        return split(weights, finest, compact) if kind in self.rounded else [(weights, 0)]

    def _feed(self, p: Population) -> np.ndarray:
        """Add the synapses for the links and the bias of `p`. Return by which fraction of a unit a step falls short."""
        lost = 0 * p.scale
        for link in p.links:
            weights = diagonal(p.scale) @ link.matrix @ diagonal(link.source.sends)
            # Many weights keep their fractions of a unit, and Lava rounds only their sum down. The bias gives back the
            # half unit that this loses on average. It does so in silence too, so that half unit must hardly count.
            rounds_sum = link.matrix.getnnz(1).mean() >= MANY_INPUTS and p.sensitivity < 1 / 16
            finest = LOWEST_EXPONENT if rounds_sum else 0
            if link.source.graded and weights.count_nonzero():  # It may send large values, so its weights keep 7 bits.
                finest = min(finest, floor(log2(abs(weights).max())) - 6)
            parts = self._split(weights, finest, self.compact)
            self._connect(link, parts)
            link.weights = Matrix(weights.shape)
            for mantissas, exponent in parts:
                part = mantissas * 2.0**exponent
                link.weights += part
                if rounds_sum and exponent < 0 and (part.data % 1).any():
                    lost += (part.getnnz(1) > 0) / 2
            self._nonzero[p.layer] += link.matrix.count_nonzero(), link.weights.count_nonzero()

        bias = p.scale * sum(link.bias for link in p.links)
        whole = np.rint(bias) if "biases" in self.rounded else bias
        if whole.any():
            # The clock's neuron `k` climbs by 1 a step, and fires at every step from step `k` on.
            clock = Population(
                "<clock>", p.layer, self._clock_steps, lag=0, keep_v=1.0, vth=0.0, bias=1.0, start_v=-self._clock_steps
            )
            clock = self._named.setdefault(clock.name, clock)
            weights = Matrix(np.outer(whole, self._clock_steps == p.lag - 1))
            p.synapses += [Synapses(clock, *part) for part in self._split(weights, kind="biases")]
        # The fraction acts from Lava's first step on, so it is dropped where it could fire a neuron before the lag.
        safe = p.threshold > 2 * p.lag**2
        p.offset = whole + safe * (bias - whole)
        return safe * (bias - whole + lost)

    def _connect(self, link: Projection, parts: list[tuple[Matrix, int]]) -> None:
        """Add the synapses for the `parts` of a link's weights, with the link's timing."""
        source = link.source
        signs = {source.sender: 1}
        if source.gate and not link.by_gate:  # The synapses do the gate's work, and take the second spike back.
            signs = {source: 1, source.gate: -1}
        for sender, sign in signs.items():
            delay = link.wait
            while delay > LONGEST_DELAY:
                sender = self._relay(sender, link.target.layer)
                delay -= LONGEST_DELAY + 1
            link.target.synapses += [Synapses(sender, sign * weights, exponent, delay) for weights, exponent in parts]

    def _relay(self, source: Population, layer: str) -> Population:
        """A population that repeats what `source` sends, after the longest delay that a synapse has."""
        relay = passing_on(f"{source.name} <relay>", layer, (source.size,))
        weights = diagonal(relay.sends)
        if not source.graded:
            relay.mapping = "in-v"
            weights = 2 * weights
        relay.lag = source.lag + LONGEST_DELAY + 1
        relay.bits = source.bits
        relay.synapses = [Synapses(source, weights, source.bits, LONGEST_DELAY)]
        return self._named.setdefault(relay.name, relay)


def _rounded_network(plan: Plan) -> Network:
    """The Network that a fixed-point Plan really runs: the model with its weights, biases and decays rounded."""
    network = plan.unrounded
    dtype = network.dtype
    layers = dict(network.layers)
    chains: dict[Connection, list[Operation]] = defaultdict(list)
    for p in plan.populations:
        per_unit = reciprocal(p.scale * flat(p.gain, p.shape))
        for link in p.links:
            chain = chains[link.connection]
            if link.weights is None:
                chain += link.operations
            else:
                matrix = diagonal(per_unit) @ link.weights @ diagonal(reciprocal(link.source.sends))
                chain += as_operations(matrix, link.operations, link.shape, p.shape, dtype)
                if link is p.links[0] and p.offset.any():
                    chain.append(Bias((per_unit * p.offset).reshape(p.shape).astype(dtype)))
            if p.pooling:
                chain.append(p.pooling)
        if p.neuron:
            decays = (0 * p.keep_v, p.keep_u) if p.mapping == "in-u" else (p.keep_u, p.keep_v)
            alpha, beta = (np.array(keep.reshape(p.shape) if np.ptp(keep) else keep[0], dtype) for keep in decays)
            layers[p.name] = replace(layers[p.name], neuron=replace(p.neuron, alpha=alpha, beta=beta))
    connections = (replace(c, operations=tuple(chains.get(c, c.operations))) for c in network.connections)
    return replace(network, layers=layers, connections=tuple(connections))


def as_operations(
    matrix: Matrix, like: Sequence[Operation], shape: Shape, to: Shape, dtype: str = "float64"
) -> list[Operation]:
    """Operations from `shape` to `to` that apply `matrix`, which is `like` with its entries rounded.

    They are those of `like` with other weights if that can be, so that a convolution stays one.
    """
    chain = [operation for operation in like if not isinstance(operation, Bias)]
    if weighted := [place for place, operation in enumerate(chain) if isinstance(operation, Linear | Conv)]:
        place = weighted[-1]
        field = "weight"
    else:
        chain += [Reshape(to), Scale(np.ones(to))]
        place = -1
        field = "factor"
    weights = np.zeros(getattr(chain[place], field).shape)

    def with_weights(values: np.ndarray) -> list[Operation]:
        chain[place] = chain[place].with_fields(**{field: values.reshape(weights.shape)})
        return chain

    # Where each entry is one weight times a factor, numbering the weights shows which it is.
    wanted = matrix.tocoo()
    if wanted.nnz:
        factors, numbered = (
            as_matrix(with_weights(values), shape)[0][wanted.row, wanted.col].A1
            for values in (weights + 1, np.arange(weights.size))
        )
        per_factor = reciprocal(factors)
        weights.put(np.rint(numbered * per_factor).astype(int), wanted.data * per_factor, mode="clip")
    if abs(as_matrix(with_weights(weights), shape)[0] - matrix).max() <= 1e-9 * abs(matrix).max():
        return with_weights(weights.astype(dtype))
    check_cells(prod(matrix.shape), "The rounded weights of one connection")
    return [Reshape((prod(shape),)), Linear(matrix.astype(dtype).toarray()), Reshape(to)]
