import numpy as np
import pytest
import torch

from snn_tsa import Explanation, InputError


def explanation_of(values, **fields):
    zeros, scores = np.zeros(values.shape[1], int), np.zeros((values.shape[1], 2))
    return Explanation(values, values != 0, zeros, zeros, zeros, scores, scores, "tsa-s", "count", **fields)


def test_a_tensor_mask_of_one_sample_is_a_mask():
    e = explanation_of(np.ones((3, 1, 2)))
    assert [len(e[torch.tensor([keep])]) for keep in (False, True)] == [0, 1]
    assert len(e[torch.tensor(0)]) == 1
    with pytest.raises(InputError, match="one axis"):
        e[None]
