"""What differs on a GPU is switched off while a model runs. All of this can be seen without one."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.backends import cuda, cudnn

import snn_tsa
from snn_tsa.capture.settings import plain_operations
from tests.capture.plain import BATCH, HIDDEN, assert_close, lif, spikes, written

GPU = torch.device("cuda")


def flags():
    if hasattr(cudnn, "conv"):
        tf32 = "tf32" in (cudnn.conv.fp32_precision, cuda.matmul.fp32_precision)
    else:
        tf32 = cudnn.allow_tf32 or cuda.matmul.allow_tf32
    return {"tf32": tf32, "cudnn": cudnn.enabled, "attention": cuda.flash_sdp_enabled()}


@pytest.mark.parametrize(("module", "keeps_cudnn"), [(nn.Conv2d(1, 1, 1), True), (nn.GRU(1, 1), False)])
def test_fused_forms_are_off_for_the_run_and_come_back_after_an_error(module, keeps_cudnn):
    before = flags()
    assert all(before.values())
    with pytest.raises(KeyboardInterrupt), plain_operations({"": module}, GPU):
        assert flags() == {"tf32": False, "cudnn": keeps_cudnn, "attention": False}
        raise KeyboardInterrupt
    assert flags() == before


def lstm_cell(m, current, state):
    products = current @ m.cell.weight_ih.T, state[0] @ m.cell.weight_hh.T
    return torch.ops.aten._thnn_fused_lstm_cell(*products, state[1], m.cell.bias_ih, m.cell.bias_hh)[:2]


def gru_cell(m, current, state):
    products = current @ m.cell.weight_ih.T, state @ m.cell.weight_hh.T
    return torch.ops.aten._thnn_fused_gru_cell(*products, state, m.cell.bias_ih, m.cell.bias_hh)[0]


@pytest.mark.parametrize("method", ["gradient", "path-s"])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("kind", "fused"), [(nn.LSTMCell, lstm_cell), (nn.GRUCell, gru_cell)])
def test_the_fused_cells_of_a_gpu_give_the_map_of_the_cpus(kind, fused, bias, method):
    def explained(step):
        def body(m, x):
            zeros, outputs = torch.zeros(x.shape[1], HIDDEN), []
            state = (zeros, zeros) if kind is nn.LSTMCell else zeros
            for current in m.fc(x):
                state = step(m, current, state)
                outputs.append(4 * (state[0] if kind is nn.LSTMCell else state))
            return m.head(lif(outputs).sum(0))

        torch.manual_seed(0)
        return snn_tsa.explain(written(body, cell=kind(HIDDEN, HIDDEN, bias)), spikes(), method=method)

    ours, theirs = explained(fused), explained(lambda m, current, state: m.cell(current, state))
    assert len(ours) == BATCH and ours.values.any()
    assert_close(ours.scores, theirs.scores)
    assert_close(ours.values, theirs.values)


@pytest.mark.parametrize("method", ["gradient", "path-s"])
def test_the_callers_autocast_changes_nothing(method):
    model, x = written(lambda m, x: m.head(lif(m.fc(x)).sum(0))), spikes()
    with torch.autocast("cpu"):
        found = snn_tsa.explain(model, x, method=method)
        assert torch.is_autocast_enabled("cpu")
    np.testing.assert_array_equal(found.values, snn_tsa.explain(model, x, method=method).values)
