"""Turn analog values into spikes, with snnTorch's spikegen."""

from dataclasses import replace
from typing import Any

import numpy as np

from snn_tsa.data.events import Events
from snn_tsa.errors import InputError, check_cells, warn
from snn_tsa.values.arguments import whole_number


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
    if not isinstance(events, Events):
        raise InputError("encode takes what read_events returns. For an array, pass read_events(array).")
    if method not in ("rate", "latency"):
        raise InputError(f'method must be "rate" or "latency", not {method!r}.')
    steps, seed = whole_number(steps, "steps", 1 if method == "rate" else 2), whole_number(seed, "seed", 0)
    check_cells(events.spikes.size * steps, "The encoded spikes", "Pass fewer steps=.")

    import torch
    from snntorch import spikegen

    values = torch.from_numpy(_scaled(events.spikes, limits))
    if method == "rate":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            spikes = spikegen.rate(values, num_steps=steps)
    else:
        spikes = spikegen.latency(values, num_steps=steps, normalize=True, linear=True, clip=True)
    in_time = spikes.to(torch.uint8).transpose(0, 1).reshape(-1, *values.shape[1:])
    return replace(events, spikes=in_time.contiguous().numpy(), step=events.step / steps)


def _scaled(values: np.ndarray, limits: tuple[Any, Any] | None) -> np.ndarray:
    if not values.size or not np.isfinite(values).all():
        raise InputError("Expected finite values to encode.")
    pair = (0, 1) if limits is None else limits
    try:
        low, high = (np.broadcast_to(np.float32(limit), values.shape[1:]) for limit in pair)
    except (TypeError, ValueError):
        raise InputError("limits must be (low, high), each a number or one for each channel.") from None
    if not (np.isfinite(high - low) & (low < high)).all():
        raise InputError("limits must be finite, with low below high.")
    if outside := np.count_nonzero((values < low) | (values > high)):
        if limits is None:
            span = f"{values.min():g} to {values.max():g}"
            raise InputError(f"Expected values from 0 to 1, found {span}. Pass limits=(low, high) to scale them.")
        warn(f"{outside:,} values lie outside the limits, and were clipped.")
    return np.clip((values - low) / (high - low), 0, 1).astype(np.float32)
