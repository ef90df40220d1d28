"""From a Network to its Plan: the populations, their parameters, and the synapses between them."""

from collections.abc import Collection
from dataclasses import replace
from math import floor, log2, prod

import numpy as np

from snn_tsa.errors import InputError
from snn_tsa.values.network import INPUT, Network
from snn_tsa.values.network.potentials import counted_from, reset_potentials
from snn_tsa_lava import fixed
from snn_tsa_lava.layout import Layout, Link, lags_of, layout_of
from snn_tsa_lava.matrices import Matrix, diagonal, flat, reciprocal, window_sums
from snn_tsa_lava.plan import CLOCK, Decays, Mapping, Options, Plan, Population, Synapses, bits_of, gate_of
from snn_tsa_lava.refusals import check_mappable
from snn_tsa_lava.rounded import rounded_network
from snn_tsa_lava.rules import decays_of, drop_of, with_stock_rules
from snn_tsa_lava.scales import FORCING, NodeScale, rounds_sums, scales_of

HAIR = 2.0**-25
"""A share of a threshold that lies between it and the next lower number in float32."""
PARAMETERS = ("weights", "biases", "decays")
"""The kinds of parameter that fixed point rounds."""


def make_plan(model: Network, options: Options) -> Plan:
    """The Plan that Lava runs, after all checks."""
    if not isinstance(model, Network):
        raise InputError(f"network must be a Network, not {type(model).__name__}. snn_tsa.trace(model, x) makes one.")
    origins = reset_potentials(model)
    model = counted_from(model, origins)
    check_mappable(model, options)
    network, changes = with_stock_rules(model) if options.approximate else (model, [])
    planner = Planner(network, options, PARAMETERS if options.fixed else ())
    populations = planner.populations()
    rounded = network
    if options.fixed:
        rounded = rounded_network(network, planner.layout, populations, planner.matrices, planner.biases)
    return Plan(rounded, network, options, populations, tuple(changes), planner.zeroed(), origins)


class Planner:
    """Builds the populations of a Network, with those kinds of parameter `rounded` that are named.

    Lava runs either all or none of them rounded. The other choices serve to find out what each kind costs.
    `matrices` and `biases` collect what each link and each node is left with, in the model's units.
    """

    def __init__(self, network: Network, options: Options, rounded: Collection[str]) -> None:
        self.options, self.rounded = options, rounded
        self.layout: Layout = layout_of(network)
        self.scales: dict[str, NodeScale] = scales_of(self.layout, options)
        self.lags = lags_of(self.layout, {link: 1 + self._through_gate(link) for link in self.layout.links})
        self.matrices: dict[Link, Matrix] = {}
        self.biases: dict[str, np.ndarray] = {}

    def populations(self) -> dict[str, Population]:
        found = {}
        for name, node in self.layout.nodes.items():
            found[name] = self._layer(name) if node.neuron else self._pooling(name)
            if found[name].mapping == "gated":
                twos = diagonal(np.full(found[name].size, 2))
                synapses = [Synapses(name, twos), Synapses(gate_of(name), -twos)]
                found[gate_of(name)] = self._any_input(name, self.lags[name] + 1, synapses)
        if biased := [p for p in found.values() if any(s.source == CLOCK for s in p.synapses)]:
            # Each neuron climbs by 1 a step, and fires at every step once it is above 0.
            ones = np.ones(max(self.lags.values()))
            found[CLOCK] = replace(
                self._memoryless("in-v", biased[0].layer, 0, [], ones),
                keep=Decays(0 * ones, ones),
                vth=0 * ones,
                bias=ones,
                start_v=-np.arange(len(ones), dtype=float),
            )
        return self._with_relays(found)

    def zeroed(self) -> dict[str, float]:
        """For each layer, the share of its nonzero weights that were rounded to zero."""
        counts: dict[str, np.ndarray] = {}
        for link, matrix in self.matrices.items():
            before, after = (m.count_nonzero() for m in (link.matrix, matrix))
            layer = self.layout.nodes[link.target].layer
            counts[layer] = counts.get(layer, 0) + np.array([before, after])
        return {name: float(1 - after / before) if before else 0.0 for name, (before, after) in counts.items()}

    def _layer(self, name: str) -> Population:
        node, scale = self.layout.nodes[name], self.scales[name]
        assert node.neuron is not None
        mapping, units = scale.mapping, scale.threshold
        keep = decays_of(node.neuron, node.shape, mapping)
        keep = self._decays(keep) if mapping != "custom" else keep
        synapses, fraction = self._feeds(name)
        subtracts = node.neuron.reset == "subtract" and not scale.lowered
        drop = units * flat(drop_of(node.neuron), node.shape)
        # Lava must exceed a threshold, so one that need only be reached is lowered a little.
        margin = node.neuron.inclusive * (1 if self.options.fixed and mapping != "custom" else HAIR * units)
        zeros = np.zeros_like(units)
        layer = Population(mapping, name, self.lags[name], (), scale.units, keep, units, zeros, zeros, zeros)
        layer = replace(layer, lowered=scale.lowered)

        if mapping == "custom":
            layer = replace(layer, neuron=node.neuron, bias=fraction, drop=drop / scale.units)
        elif mapping == "in-u":
            # `v` is only a copy of `u`, so a bias moves the threshold. It also offsets what Loihi's `v` always keeps.
            vth = np.full_like(units, units.min())
            layer = replace(layer, vth=vth, bias=vth * (1 - keep.v) - units)
            if subtracts:
                synapses += self._synapses(name, diagonal(-drop))
        elif mapping == "in-v" and np.ptp(units):
            # A neuron with a higher threshold than the process's rests below 0, where a self-loop returns it after a
            # spike. A second loop takes back what the first has left in `u`.
            layer = self._resting_at(replace(layer, vth=np.full_like(units, units.min())), units.min() - units)
            back = self._whole(keep.v * layer.start_v, np.floor)
            synapses += self._synapses(name, diagonal(back))
            if keep.u.any():
                synapses += [replace(s, delay=1) for s in self._synapses(name, diagonal(self._whole(-keep.u * back)))]
        elif mapping == "gated":
            forcing = np.full_like(units, FORCING)
            synapses += self._synapses(name, diagonal(forcing))
            synapses += self._synapses(gate_of(name), diagonal(-forcing * (1 + keep.u)))
        elif mapping == "atrlif":
            # It resets by twice its own threshold, which decays once before it counts. An offset mends the rest.
            theta = self._whole(drop / (2 * keep.v)) if subtracts else units
            layer = replace(layer, vth=theta, keep_r=keep.v if subtracts else None)
            layer = self._resting_at(layer, theta - units + margin)
        if mapping != "atrlif":
            layer = replace(layer, vth=layer.vth - margin)
        if mapping != "custom" and fraction.any():
            # What the fraction of a unit would build up in `u` is added to `v` instead, and `u` starts below 0.
            built_up = fraction / np.maximum(1 - keep.u, 1 / fixed.DECAY_UNITS)
            layer = replace(layer, bias=layer.bias + built_up, start_u=-built_up)
        if "biases" in self.rounded and mapping != "custom":
            start_u, start_v = fixed.truncated(layer.start_u), fixed.truncated(layer.start_v)
            layer = replace(layer, bias=fixed.rounded_bias(layer.bias), start_u=start_u, start_v=start_v)
        return replace(layer, synapses=tuple(synapses))

    def _resting_at(self, layer: Population, rest: np.ndarray) -> Population:
        """`layer` with `v` offset by `rest`, and a hair's margin, so that merely reaching the threshold fires none."""
        bias = rest * (1 - layer.keep.v)
        if "biases" in self.rounded:
            return replace(layer, start_v=rest, bias=fixed.rounded_bias(bias - 1 / fixed.STATE_UNITS, np.floor))
        return replace(layer, start_v=rest, bias=bias, vth=layer.vth * (1 + 1e-13))

    def _whole(self, weights: np.ndarray, to_whole: np.ufunc = np.rint) -> np.ndarray:
        return to_whole(weights) if "weights" in self.rounded else weights

    def _pooling(self, name: str) -> Population:
        node, lag = self.layout.nodes[name], self.lags[name]
        if node.spike_size is None:
            units = np.full(len(node.windows), self.scales[name].units[0])
            pooling = self._memoryless("max", node.layer, lag, self._feeds(name)[0], units)
            return replace(pooling, windows=node.windows, bits=fixed.POOLED_BITS * self.options.fixed)
        (link,) = self.layout.into(name)
        weights = 2 * (window_sums(node.windows, prod(node.shape)) @ link.matrix).sign()
        return self._any_input(node.layer, lag, self._linked(link, [Synapses(link.source, weights)]))

    def _feeds(self, name: str) -> tuple[list[Synapses], np.ndarray]:
        """The synapses for a node's links and its bias, and the fraction of a unit by which each step falls short."""
        units, lag, found = self.scales[name].units, self.lags[name], []
        lost = np.zeros_like(units)
        for link in self.layout.into(name):
            sent = self._sent(link)
            weights, fine = diagonal(units) @ link.matrix @ diagonal(sent), rounds_sums(link, self.scales[name])
            parts = self._synapses(link.source, weights, self._finest(link, weights, fine), self.options.compact)
            for part in parts:
                if fine and fixed.has_fractions(part.weights, part.exponent):
                    lost += (part.weights.getnnz(1) > 0) / 2  # On average, when Lava rounds the sum down.
            total = sum(part.weights * 2.0**part.exponent for part in parts)
            self.matrices[link] = diagonal(1 / units) @ total @ diagonal(reciprocal(sent))
            found += self._linked(link, parts)
        bias = units * self.layout.bias(name)
        whole = np.rint(bias) if "biases" in self.rounded else bias
        if whole.any():
            (rows,) = np.nonzero(whole)
            weights = Matrix((whole[rows], (rows, np.full(len(rows), lag - 1))), (len(bias), max(self.lags.values())))
            found += self._synapses(CLOCK, weights, kind="biases")
        # The fraction acts from Lava's first step on, so it is dropped where it could fire a neuron before the lag.
        safe = self.scales[name].threshold > 2 * lag**2
        self.biases[name] = (whole + safe * (bias - whole)) / units
        return found, safe * (bias - whole + lost)

    def _finest(self, link: Link, weights: Matrix, rounds_sums: bool) -> int:
        """The power of two to which weights are rounded. A graded value may be large, so its weights keep 7 bits."""
        finest = fixed.EXPONENTS[0] if rounds_sums else 0
        graded = link.source == INPUT or self.layout.nodes[link.source].spike_size is None
        return min(finest, floor(log2(abs(weights).max())) - 6) if graded and weights.count_nonzero() else finest

    def _sent(self, link: Link) -> np.ndarray:
        """What a 1 from each neuron of the link's source stands for in the model."""
        if link.source == INPUT:
            return np.ones(prod(link.shape))
        size = self.layout.nodes[link.source].spike_size
        return np.full(prod(link.shape), self.scales[link.source].peak) if size is None else size

    def _synapses(
        self, source: str, weights: Matrix, finest: int = 0, compact: bool = False, kind: str = "weights"
    ) -> list[Synapses]:
        parts = fixed.split(weights, finest, compact) if kind in self.rounded else [(weights, 0)]
        return [Synapses(source, mantissas, exponent=exponent) for mantissas, exponent in parts]

    def _linked(self, link: Link, parts: list[Synapses]) -> list[Synapses]:
        """`parts` with the link's timing. Inside a loop there is no step to spare for a gate, so they do its work."""
        delay = self.lags[link.target] + link.delay - self.lags[link.source] - 1
        if self._through_gate(link):
            return [replace(part, source=gate_of(link.source), delay=delay - 1) for part in parts]
        if self._is_gated(link.source):
            parts = parts + [replace(part, source=gate_of(link.source), weights=-part.weights) for part in parts]
        return [replace(part, delay=delay) for part in parts]

    def _is_gated(self, name: str) -> bool:
        return name in self.scales and self.scales[name].mapping == "gated"

    def _through_gate(self, link: Link) -> bool:
        return self._is_gated(link.source) and not self.layout.reaches(link.target, link.source)

    def _with_relays(self, populations: dict[str, Population]) -> dict[str, Population]:
        """A delay that is too long for a synapse goes by way of neurons that pass their input on."""
        found, longest = dict(populations), fixed.LONGEST_DELAY
        for name, population in populations.items():
            shortened = []
            for synapses in population.synapses:
                while synapses.delay > longest:
                    source, size = synapses.source, synapses.weights.shape[1]
                    relay, lag = f"{source} <relay>", longest + 1 + (found[source].lag if source in found else 0)
                    if source == INPUT or found[source].mapping == "max":
                        feed = Synapses(source, diagonal(np.ones(size)), longest, bits_of(found, source))
                        passing = self._memoryless("max", population.layer, lag, [feed], np.ones(size))
                        passing = replace(passing, windows=np.arange(size)[:, None], bits=feed.exponent)
                    else:
                        feed = Synapses(source, diagonal(np.full(size, 2)), longest)
                        passing = self._any_input(population.layer, lag, [feed])
                    found.setdefault(relay, passing)
                    synapses = replace(synapses, source=relay, delay=synapses.delay - longest - 1)
                shortened.append(synapses)
            found[name] = replace(population, synapses=tuple(shortened))
        return found

    def _any_input(self, layer: str, lag: int, synapses: list[Synapses]) -> Population:
        """Neurons that fire at each step at which their input is above 1."""
        return self._memoryless("in-v", layer, lag, synapses, np.ones(synapses[0].weights.shape[0]))

    def _memoryless(
        self, mapping: Mapping, layer: str, lag: int, synapses: list[Synapses], scale: np.ndarray
    ) -> Population:
        zeros = np.zeros_like(scale)
        keep = self._decays(Decays(zeros, zeros))
        return Population(mapping, layer, lag, tuple(synapses), scale, keep, zeros + 1, zeros, zeros, zeros)

    def _decays(self, keep: Decays) -> Decays:
        return fixed.rounded_decays(keep) if "decays" in self.rounded else keep
