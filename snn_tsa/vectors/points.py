"""The points that users pass: arrays, tensors and DataFrames."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from snn_tsa.errors import InputError
from snn_tsa.values.arguments import as_array


@dataclass(frozen=True)
class Points:
    """`values` is float64 [n, p]. `shape` is one point's as it was given; `columns` and `index` are a DataFrame's."""

    values: np.ndarray
    shape: tuple[int, ...]
    columns: pd.Index | None = None
    index: pd.Index | None = None


def checked_points(points: Any, name: str) -> Points:
    if points is None:
        raise InputError(f"{name} is missing. Only a Recording holds its own input.")
    if isinstance(points, pd.Series):
        points = points.to_frame().T.infer_objects()
    if isinstance(points, pd.DataFrame):
        if text := [column for column, dtype in points.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]:
            raise InputError(f"A vector needs numeric features, but the columns {text} of {name} are not. Encode them.")
        found = checked_points(points.to_numpy(np.float64, na_value=np.nan), name)
        return replace(found, columns=points.columns, index=points.index)
    values = as_array(points, name)
    if values.ndim < 2:
        raise InputError(f"{name} must be [n, features], not of shape {values.shape}. For one point pass {name}[None].")
    return Points(values.reshape(len(values), -1).astype(np.float64), values.shape[1:])


def aligned(points: Points, columns: Any, count: int, name: str, other: str) -> np.ndarray:
    """The values, once they are known to have `count` features, in the order of `columns` if both have names."""
    if points.values.shape[1] != count:
        raise InputError(f"{name} has {points.values.shape[1]} features, but {other} has {count}.")
    if points.columns is None or columns is None or list(points.columns) == list(columns):
        return points.values
    if set(points.columns) != set(columns) or not points.columns.is_unique:
        raise InputError(f"{name} has the columns {list(points.columns)}, but {other} has {list(columns)}.")
    return points.values[:, points.columns.get_indexer(columns)]
