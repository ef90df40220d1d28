"""Between the NumPy data of our values and the tensors that the engine works on."""

import numpy as np
import torch

Device = torch.device | str


def tensor(array: np.ndarray, dtype: str, device: Device = "cpu") -> torch.Tensor:
    """`array` as a contiguous tensor. It may share the array's memory, so it is never written to."""
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)


def array(values: torch.Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()


def delayed(values: torch.Tensor, first: torch.Tensor | float = 0.0) -> torch.Tensor:
    """`values` [time, ...] one step later, with `first` at step 0."""
    result = torch.empty_like(values)
    result[0], result[1:] = first, values[:-1]
    return result


def advanced(values: torch.Tensor) -> torch.Tensor:
    """`values` [time, ...] one step earlier, with zeros at the last step."""
    result = torch.empty_like(values)
    result[:-1], result[-1] = values[1:], 0
    return result
