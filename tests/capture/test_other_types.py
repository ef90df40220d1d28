import pytest
import torch

import snn_tsa
from snn_tsa import UnsupportedModelError
from tests import zoo


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s: torch.fft.fft(s).real, "complex numbers"),
        (lambda s: (s * 1j).imag, "complex numbers"),
        (lambda s: s.view(torch.int16)[:, 1::2].float(), "another type"),
    ],
)
def test_a_view_with_cells_of_another_size_is_refused_by_name(change, words):
    with pytest.raises(UnsupportedModelError, match=words):
        snn_tsa.trace(zoo.dense(between=lambda m, s: m.fc2(change(s))), torch.ones(4, 2, 6))
