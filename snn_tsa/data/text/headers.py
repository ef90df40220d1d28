"""What a column's name says about its role and its unit."""

import re

# For each role, its names from the most to the least telling.
_NAMES = {
    "start": "start started starts begin began beginning onset from",
    "end": "end ended ends stop stopped finish finished offset until to",
    "duration": "duration length",
    "time": "time times timestamp timestamps datetime date t ts lastchanged lastupdated spiketime spiketimes "
    "eventtime epoch unixtime elapsed when step timestep frame",
    "surely channel": "channel channels sensor sensors entity neuron neurons",
    "channel": "channel channels sensor sensors entity neuron neurons location activity device name label "
    "unit units cell cluster clusters sender senders source address item input ch id i event",
    "state": "state status value val message action reading event",
    "count": "count counts spikecount",
    "note": "note notes comment comments remark remarks description annotation activity label",
    "place": "room place location area zone floor building house home site device node layer population",
    "index": "index idx id row no nr",
}
NAMES = {role: names.split() for role, names in _NAMES.items()}
_UNITS = {
    "ns": "ns nsec nsecs nanos nanosecond nanoseconds",
    "us": "us μs usec usecs μsec micros microsecond microseconds",
    "ms": "ms msec msecs millis millisecond milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "step": "step steps timestep timesteps frame",
}
UNITS = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_OTHER_UNITS = {"days", "weeks", "years", "samples", "ticks", "bins", "frames"}
_TIME_FILLERS = {"time", "date", "datetime", "timestamp", "stamp", "t", "at", "in", "utc", "local", "unix", "epoch"}
_FILLERS = {"channel": {"id", "ids", "name", "index", "idx", "number", "no", "nr", "spike"}, "state": {"sensor", "new"}}
_REMARK = re.compile(r"[(\[](?!\d+[)\]]).*")  # As in `time (ms)`. The number in `neuron[0]` is part of the name.


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def plain(name: str) -> str:
    """The name in lower-case words, without a remark in brackets."""
    return " ".join(_words(_REMARK.sub("", name)))


def rank(name: str, role: str) -> int | None:
    """How well `name` fits `role`: 0 is best, and None is not at all."""
    words = plain(name).split()
    fillers = _FILLERS.get(role.split()[-1], _TIME_FILLERS | set(UNITS))
    core = "".join(word for word in words if word not in fillers)
    if role == "time" and words and not core and (len(words) > 1 or len(words[0]) > 3):
        core = "step" if unit_of(name) == "step" else "elapsed" if set(words) <= set(UNITS) else "time"
    for form in ("".join(words), core, re.sub(r"(time|date|id|name)$", "", core)):
        if form in NAMES[role]:
            return NAMES[role].index(form)
    return None


def roles_of(name: str) -> set[str]:
    return {role for role in NAMES if rank(name, role) is not None}


def unit_of(name: str) -> str | None:
    """The unit in a name such as `time (ms)` or `t_us`."""
    return next((UNITS[word] for word in reversed(_words(name)) if word in UNITS), None)


def has_unknown_unit(name: str) -> bool:
    """Whether a name for which `unit_of` finds nothing still seems to give a unit, as `time (samples)` does."""
    remark = set(_words("".join(_REMARK.findall(name))))
    return bool(remark - _TIME_FILLERS or _OTHER_UNITS.intersection(_words(name)))
