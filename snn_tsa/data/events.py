"""One recording or log, cut into steps, and how it is fitted to a network: its channels matched, its values encoded."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.data.read_options import listing
from snn_tsa.errors import InputError, check_cells, check_choice, check_type, warn
from snn_tsa.values.arguments import as_array, checked_names, whole_number
from snn_tsa.values.network.graph import Names


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """What `read_events` returns.

    `spikes` is [time, channels], or [time, 2, y, x] for a camera. `channels` names the second axis, or is
    None if the file gives no names. Step `t` covers `step` seconds from `start + t * step`, where `start`
    is a datetime if the file has dates, else seconds. `label` is the recording's class, if the file has one.
    """

    spikes: np.ndarray
    channels: Names
    start: datetime | float
    step: float
    label: int | None = None
    from_table: bool = False  # Only a table gives its channels an order. A log's are sorted by name.

    def __repr__(self) -> str:
        names = f", channels {listing(self.channels)}" if self.channels else ""
        shape = f"{self.spikes.dtype} {list(self.spikes.shape)}"
        return f"Events({shape} in steps of {self.step:g} s from {self.start}{names})"


def tidy(name: str) -> str:
    """A name without outer spaces, and with one code for each accented letter."""
    return unicodedata.normalize("NFC", name.strip().replace("\xa0", " "))


def folded(name: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def match_channels(events: Events, names: Sequence[str], *, always_on: Sequence[str] | None = None) -> Events:
    """Put the channels of `events` in the order of a network's input `names`, whatever their case.

    A channel that the network lacks is left out and an input that the file lacks stays silent, each with a
    warning. The inputs in `always_on`, such as the paper's "Bias", spike at every step. If the file lacks a
    "Bias", that must be given. Channels without names are taken in order.
    """
    names = checked_names(names, None, "names") or ()
    constant = list(map(str, always_on or ()))
    if len(set(names)) < len(names) or not set(names).issuperset(constant):
        raise InputError("names must all differ, and always_on must be a list of some of them.")
    inputs = [name for name in names if name not in constant]
    channels = events.channels or inputs
    if events.spikes.shape[1:2] != (len(channels),):
        raise InputError(f"Expected {len(channels)} channels, found spikes of the shape {events.spikes.shape}.")
    spelled = {folded(name): name for name in names}
    if len(spelled) < len(names):  # Inputs that differ only in their case are matched exactly.
        spelled = {}
    paired = [spelled.get(folded(channel), channel) for channel in channels]
    extra = [name for name in paired if name not in names]
    missing = [name for name in inputs if name not in paired]
    if extra == paired or len(set(paired)) < len(paired):
        raise InputError(f"The channels {listing(channels)} do not pair up with the inputs {listing(names)}.")
    _check_unrelated(extra, missing)
    if always_on is None and "bias" in map(folded, missing):
        raise InputError("The file has no channel for the bias. List it in always_on=, or pass always_on=[].")
    if extra:
        warn(f"The network has no input for {listing(extra)}, so they are left out.")
    if missing:
        warn(f"The file has no channel for {listing(missing)}, so those inputs stay silent.")
    check_cells(events.spikes[:, 0].size * len(names), "The matched spikes")
    spikes = events.spikes.take(pd.Index(paired).get_indexer(names), axis=1)
    spikes[:, np.isin(names, missing)] = 0
    spikes[:, np.isin(names, constant)] = 1
    return replace(events, spikes=spikes, channels=names)


def _check_unrelated(extra: list[str], missing: list[str]) -> None:
    """Refuse to drop a channel such as "Front_door" or "Door Kitchen" while "Front door" or "Door" stays silent."""
    silent = {re.sub(r"[\W_]", "", folded(name)): name for name in missing}
    for channel in extra:
        for beginning in accumulate(re.split(r"[\W_]+", folded(channel))):
            if beginning in silent:
                raise InputError(
                    f"The channel {channel!r} may be the input {silent[beginning]!r}, which has no other. Give both "
                    'one name. To merge sensors that a log tells apart by place, read it with columns={"channel": ...}.'
                )


def encode(
    events: Events,
    method: str = "rate",
    *,
    steps: int = 10,
    limits: tuple[Any, Any] | None = None,
    seed: int = 0,
) -> Events:
    """Give each row of an analog table `steps` steps of spikes, which together last as long as the row.

    With "rate", a value is the chance of a spike in each step. With "latency", it gives one spike: in the first
    step for 1, later for less, and none under 0.01. Values must lie between 0 and 1, or `limits=(low, high)`
    maps them there; each limit is a number, or one for each channel.
    """
    check_type(events, Events, "encode takes what read_events returns", "For an array, pass read_events(array).")
    check_choice(method, "method", ("rate", "latency"))
    steps = whole_number(steps, "steps", 1 if method == "rate" else 2)
    seed = whole_number(seed, "seed", 0)
    check_cells(events.spikes.size * steps, "The encoded spikes", "Pass fewer steps=.")

    import torch
    from snntorch import spikegen

    values = torch.from_numpy(_scaled(as_array(events.spikes, "events.spikes"), limits))
    if method == "rate":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            spikes = spikegen.rate(values, num_steps=steps)
    else:
        spikes = spikegen.latency(values, num_steps=steps, normalize=True, linear=True, clip=True)
    in_time = spikes.byte().transpose(0, 1).flatten(0, 1)
    return replace(events, spikes=in_time.contiguous().numpy(), step=events.step / steps)


def _scaled(values: np.ndarray, limits: tuple[Any, Any] | None) -> np.ndarray:
    """The values as float32 from 0 at the lower limit to 1 at the upper."""
    pair = (0, 1) if limits is None else limits
    try:
        low, high = (np.broadcast_to(np.float32(limit), values.shape[1:]) for limit in pair)
    except (TypeError, ValueError):
        raise InputError("limits must be (low, high), each a number or one for each channel.") from None
    if not (np.isfinite(high - low) & (low < high)).all():
        raise InputError("limits must be finite, with low below high.")
    if outside := np.count_nonzero((values < low) | (values > high)):
        if limits is None:
            raise InputError("Expected values from 0 to 1. Pass limits=(low, high) to scale them.")
        warn(f"{outside:,} values lie outside the limits, and were clipped.")
    return ((values - low) / (high - low)).clip(0, 1).astype(np.float32)
