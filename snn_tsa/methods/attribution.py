"""What a method gives for one batch and one target for each sample."""

from typing import NamedTuple

import numpy as np


class Attribution(NamedTuple):
    """`values` is [time, batch, ...]. The others are [batch], as in `Explanation`."""

    values: np.ndarray
    margin: np.ndarray | None = None
    bias_share: np.ndarray | None = None
    residual: np.ndarray | None = None
