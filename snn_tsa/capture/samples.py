"""Where a tensor on the tape holds its samples: on the axis whose rows stay apart, all the way from the input."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from snn_tsa.tape.entries import Mark
from snn_tsa.tape.flow import Crossing, Flow
from snn_tsa.tape.layers import Series
from snn_tsa.tape.passes import reach


class Place(NamedTuple):
    """The samples lie on `axis`. If they share it with something else, they are its "outer" or its "inner" part."""

    axis: int
    part: str = "all"

    def unfolded(self, shape: tuple[int, ...], batch: int) -> tuple[tuple[int, ...], int]:
        """`shape` with an axis for the samples alone, and that axis."""
        if self.part == "all":
            return shape, self.axis
        sizes = batch, shape[self.axis] // batch
        inner = self.part == "inner"
        return (*shape[: self.axis], *(sizes[::-1] if inner else sizes), *shape[self.axis + 1 :]), self.axis + inner


def places_in(shape: tuple[int, ...], batch: int) -> list[Place]:
    """Where a tensor of this shape could hold its samples, the usual places first."""
    whole = [Place(axis) for axis, size in enumerate(shape) if size == batch and (batch > 1 or len(shape) > 1)]
    shared = [axis for axis, size in enumerate(shape) if not size % batch]
    return whole + [Place(axis, part) for axis in shared for part in ("outer", "inner")]


def series_at(marks: list[Mark], place: Place, batch: int, time: int | None = None) -> Series:
    """`marks` as a Series. They are one tensor for each step, unless the one tensor has an axis of `time`."""
    shape, axis = place.unfolded(tuple(marks[0].operand.place.shape), batch)
    shape += (1,) * (len(shape) == 1 + (time is not None))
    return Series(marks, (len(marks), *shape), (0, axis + 1)) if time is None else Series(marks, shape, (time, axis))


class Samples:
    """Follows the samples of one run from the input `source` through the layers.

    `settled` has the place of each layer or result by its name, once a run on several samples has shown it.

    Attributes:
        mixed: Whether some tensor's rows were seen to depend on each other.
    """

    def __init__(self, flow: Flow, source: Series, batch: int, settled: dict[Any, Place]) -> None:
        self._flow, self._source, self.batch, self._settled = flow, source, batch, settled
        self._layers: dict[Crossing, Series] = {}
        self.mixed = False

    def chosen(self, name: Any, options: dict[Place, Series], crossings: Iterable[Crossing] = ()) -> Series | None:
        """The Series among `options` in which the samples stay apart. For a layer, pass its `crossings`."""
        crossings, place = list(crossings), self._settled.get(name)
        if place not in options and self.batch == 1:
            place = next(iter(options), None)
        elif place not in options:
            place = next((place for place, series in options.items() if self._stay_apart(series, crossings)), None)
            if place is None:
                self.mixed |= bool(options or crossings)
                place = next((place for place in options if place.part == "all"), None)
            if place:
                self._settled[name] = place
        if place:
            self._layers |= dict.fromkeys(crossings, options[place])
        return options[place] if place else None

    def _stay_apart(self, series: Series, crossings: list[Crossing]) -> bool:
        """Whether the last sample of `series` is connected to no other, in the input and in the layers so far."""
        known = self._layers | dict.fromkeys(crossings, series)
        inputs, met = reach(self._flow, series.last_sample(1), known.__contains__, self._source.marks)
        found = [self._source.gather(inputs), *(known[crossing].gather([cells]) for crossing, cells in met.items())]
        return not any(strengths[:, :-1].any() for strengths in found)
