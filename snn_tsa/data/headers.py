"""What a column's name says about its role and its unit."""

import re

# For each role, its names from the most to the least telling.
_NAMES = {
    "start": "start started starts begin began beginning onset from",
    "end": "end ended ends stop stopped finish finished offset until to",
    "duration": "duration length",
    "time": "time times timestamp timestamps datetime date t ts lastchanged lastupdated spiketime spiketimes "
    "eventtime epoch unixtime elapsed when step timestep frame",
    "channel": "channel channels sensor sensors entity neuron neurons location activity device name label "
    "unit units cell cluster sender senders source address item input ch id i event",
    "state": "state status value val message action reading event",
    "count": "count counts spikecount",
    "note": "note notes comment comments remark remarks description annotation",
}
NAMES = {role: names.split() for role, names in _NAMES.items()}
_UNITS = {
    "ns": "ns nanoseconds",
    "us": "us μs usec microseconds",
    "ms": "ms msec millis milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minutes",
    "h": "h hours",
    "step": "step steps timestep frame",
}
UNITS = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_TIME_FILLERS = {
    "time",
    "date",
    "datetime",
    "timestamp",
    "stamp",
    "t",
    "at",
    "in",
    "utc",
    "local",
    "unix",
    "epoch",
}
_FILLERS = {
    "channel": {"id", "ids", "name", "index", "idx", "number", "no", "nr"},
    "state": {"sensor", "new"},
}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def rank(name: str, role: str) -> int | None:
    """How well `name` fits `role`: 0 is best, and None is not at all."""
    words = _words(re.sub(r"[(\[].*", "", name))
    fillers = _FILLERS.get(role, _TIME_FILLERS | set(UNITS))
    core = "".join(word for word in words if word not in fillers)
    if role == "time" and words and not core and (len(words) > 1 or len(words[0]) > 3):
        core = "step" if unit_of(name) == "step" else "time"
    for form in ("".join(words), core, re.sub(r"(time|date|id|name)$", "", core)):
        if form in NAMES[role]:
            return NAMES[role].index(form)
    return None


def is_sure_channel(name: str) -> bool:
    """Whether the name rules out the other columns, as "sensor" does and "name" does not."""
    found = rank(name, "channel")
    return found is not None and found <= NAMES["channel"].index("neurons")


def roles_of(name: str) -> set[str]:
    return {role for role in NAMES if rank(name, role) is not None}


def unit_of(name: str) -> str | None:
    """The unit in a name such as `time (ms)` or `t_us`."""
    return next((UNITS[word] for word in reversed(_words(name)) if word in UNITS), None)
