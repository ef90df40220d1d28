import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch

import snn_tsa
from snn_tsa import InputError
from tests.zoo import BATCH, STEPS, dense, leaky, made


@pytest.fixture
def model():
    return made("loop inside")[0]


@pytest.fixture
def x():
    return made("loop inside")[1]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.float16, np.float64, torch.bool, torch.bfloat16])
def test_any_real_or_boolean_type_gives_the_same_map(model, x, dtype):
    converted = x.to(dtype) if isinstance(dtype, torch.dtype) else x.numpy().astype(dtype)
    np.testing.assert_array_equal(snn_tsa.explain(model, converted).values, snn_tsa.explain(model, x).values)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "lime"}, "method must be one of .*'tsa-ns'.*not 'lime'"),
        ({"method": "tsa-ns", "gama": 1}, "Unknown option gama=.*'gamma'"),
        ({"method": "tsa-s", "against": 1}, "does not support against=.*'path-s'"),
        ({"method": "path-s", "cumulative": True}, "does not support cumulative=.*'tsa-s'"),
        ({"method": "lookahead", "layer": "lif1"}, "does not support layer=.*'gradient'"),
        ({"method": "tsa-ns", "gamma": -1}, "gamma must be"),
        ({"method": "lookahead", "passes": 0}, "passes must be"),
        ({"method": "lookahead", "perturb": "blur"}, "perturb must be"),
        ({"method": "sam-layer"}, "needs layer="),
        ({"readout": "sum"}, "readout.* must be one of .*'count'.*not 'sum'"),
        ({"readout": lambda s, u: s.sum()}, r"\[batch, classes\]"),
        ({"readout": lambda s: s}, "readout function failed"),
        ({"target": 3}, "between 0 and 2, not 3"),
        ({"target": -1}, "between 0 and 2"),
        ({"target": 0.5}, "whole number"),
        ({"target": "cow"}, "whole number, .* not 'cow'"),
        ({"target": [0, 1]}, "each of 5 samples"),
        ({"target": "cow", "classes": ["a", "b", "c"]}, r"one of \('a', 'b', 'c'\)"),
        ({"at": STEPS}, "between -12 and 11"),
        ({"layer": "fc1"}, "hidden layer.*'lif1'.*not 'fc1'"),
        ({"channels": ["a"]}, "6 names"),
        ({"classes": "abc"}, "list of names"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"time_axis": 3}, "time_axis must be"),
        ({"time_axis": 1}, "time_axis"),
        ({"steps": 4}, "time_axis=None"),
        ({"seed": None}, "seed must be"),
    ],
)
def test_a_bad_option_says_what_was_expected(model, x, options, words):
    with pytest.raises(InputError, match=words):
        snn_tsa.explain(model, x, **options)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: None, "x is missing"),
        (lambda x: "spikes.csv", "real or boolean"),
        (lambda x: x.to(torch.complex64), "real or boolean"),
        (lambda x: [[1], [1, 2]], "one shape"),
        (lambda x: x[:0], "empty"),
        (lambda x: x[:, 0], r"x\[:, None\]"),
        (lambda x: x[..., :5], r"\(12, 5, 5\)"),
        (lambda x: x.index_fill(0, torch.tensor([4]), torch.nan), "NaN or infinity"),
        (lambda x: x.index_fill(0, torch.tensor([4]), torch.inf), "NaN or infinity"),
    ],
)
def test_a_bad_input_says_what_was_expected(model, x, spoil, words, traced):
    with pytest.raises(InputError, match=words):
        snn_tsa.explain(snn_tsa.trace(model, x) if traced else model, spoil(x))


def test_bad_models_are_named(model, x):
    with pytest.raises(InputError, match="called 12 times for 24 steps"):
        snn_tsa.explain(model, torch.cat([x, x]))
    with pytest.raises(InputError, match="needs steps="):
        snn_tsa.explain(made("loop outside")[0], x[0], time_axis=None)
    with pytest.raises(InputError, match="pass no x"):
        snn_tsa.explain(snn_tsa.record(model, x), x)
    with pytest.raises(InputError, match="not str"):
        snn_tsa.explain("model.pt", x)
    model.fc2.weight.data[0, 0] = torch.inf
    with pytest.raises(InputError, match=r"'fc2\.weight' holds NaN or infinity"):
        snn_tsa.explain(model, x)


def test_the_cell_limit_is_checked_first_and_can_be_raised(model, x, monkeypatch):
    with pytest.raises(InputError, match="SNN_TSA_MAX_CELLS"):
        snn_tsa.explain(made("loop outside")[0], x[0], time_axis=None, steps=10**12)
    monkeypatch.setenv("SNN_TSA_MAX_CELLS", "500")
    with pytest.raises(InputError, match="over the limit of 500"):
        snn_tsa.explain(model, x)
    monkeypatch.setenv("SNN_TSA_MAX_CELLS", "1e4")
    assert len(snn_tsa.explain(model, x)) == BATCH


def test_silent_layers_are_warned_of(x):
    with pytest.warns(snn_tsa.SnnTsaWarning, match="'lif1' never fires"):
        e = snn_tsa.explain(dense(first=lambda: leaky(threshold=50)), x, method="path-s", readout="mean")
    assert not e.values.any() and "the map is empty" in repr(e)
    with pytest.warns(snn_tsa.SnnTsaWarning, match="No output neuron fires for 5 of 5.*readout="):
        snn_tsa.explain(dense(last=lambda: leaky(threshold=50)), x, method="path-s")


def test_the_models_own_readout_comes_first_and_a_network_keeps_it(x):
    model = made("spike counts")[0]
    model.readout = "max"
    network = snn_tsa.trace(model, x, classes=list("abcdef"))
    e = snn_tsa.explain(network, x)
    assert (e.readout, e.classes) == ("max", tuple("abcdef"))
    assert "lif1 -> Linear(8, 6)" in repr(network)


def test_each_readout_gives_its_scores(model, x):
    spikes, membranes = (values.detach()[:8] for values in model(x))
    first = torch.where(spikes.any(0), 8 - spikes.argmax(0), 0)
    expected = {"membrane": membranes[-1], "mean": membranes.mean(0), "max": membranes.amax(0)}
    for readout, scores in (expected | {"count": spikes.sum(0), "first-spike": first}).items():
        e = snn_tsa.explain(model, x, readout=readout, at=7)
        np.testing.assert_allclose(e.scores, scores, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(e.probabilities, scores.float().softmax(1), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("target", [None, "all"])
def test_samples_are_selected_and_tabulated(model, x, target):
    e = snn_tsa.explain(model, x, method="path-s", target=target, channels=list("abcdef"), classes=list("xyz"))
    one = e[3]
    np.testing.assert_array_equal(one.values, e.values[..., 3:4, :])
    np.testing.assert_array_equal(one.margin, e.margin[..., 3:4])
    frame = e.to_frame()
    assert list(frame.columns) == ["sample", "target", "step", "channel", "input", "value"]
    assert len(frame) == np.count_nonzero(e.values) and (frame["input"] == 1).all()
    best = e.top(2).query("sample == 3").iloc[0]
    place = ("xyz".index(best.target),) * (target == "all") + (best.step, 3, "abcdef".index(best.channel))
    assert best.value == e.values[place] == one.values.max()


def test_summaries_average_over_samples(model, x):
    e = snn_tsa.explain(model, x, target=[0, 0, 2, 2, 2], classes=list("xyz"))
    np.testing.assert_allclose(e.summary(by="channel", credit="all")["value"], e.values.sum(0).mean(0), rtol=1e-4)
    np.testing.assert_allclose(e.summary(by="step", credit="all")["value"], e.values.sum(2).mean(1), rtol=1e-4)
    np.testing.assert_allclose(e.summary(by="class", credit="all").loc["z"], e.values[:, 2:].sum(0).mean(0), rtol=1e-4)
    assert list(e.summary(by="class").index) == ["x", "z"]


@pytest.mark.parametrize(
    "part",
    [
        lambda e: e.summary()["value"],
        lambda e: e.summary().sum(axis=1).sort_values(),
        lambda e: e.summary()["value"].to_frame(),
        lambda e: e.summary().loc["=1+1"],
        lambda e: e.summary(by="class").iloc[0],
        lambda e: e.summary(by="class").set_index("=1+1"),
        lambda e: e.to_frame()["channel"].astype("category"),
        lambda e: e.to_frame().groupby(["channel", "step"])["value"].sum(),
        lambda e: e.to_frame().pivot_table("value", "step", "channel"),
    ],
)
def test_no_part_of_a_table_writes_a_formula(model, x, tmp_path, part):
    found = part(snn_tsa.explain(model, x, channels=["=1+1", *"bcdef"]))
    assert found.to_csv().count("=1+1") == found.to_csv().count("'=1+1") > 0
    found.to_excel(tmp_path / "part.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "part.xlsx").active for cell in row]
    assert "f" not in {cell.data_type for cell in cells}


def test_a_sparse_tensor_over_the_limit_is_refused_before_it_is_made_dense(model):
    x = torch.sparse_coo_tensor([[0], [0], [0]], [1.0], (10**7, 10**7, 6), check_invariants=True)
    with pytest.raises(snn_tsa.InputError, match="over the limit"):
        snn_tsa.explain(model, x)


def test_names_stay_text_in_csv(model, x, tmp_path):
    e = snn_tsa.explain(model, x, channels=["=1+1", "@a", "+b", "-c", "d", "e"], classes=["<script>"] * 3)
    e.to_frame().to_csv(tmp_path / "cells.csv")
    written = pd.read_csv(tmp_path / "cells.csv")
    assert set(written["channel"]) == {"'=1+1", "'@a", "'+b", "'-c", "d", "e"} and written["value"].min() < 0
    assert e.summary().to_csv().splitlines()[1].startswith("'=1+1,")


def test_the_values_and_the_command_load_without_torch():
    code = "import snn_tsa.cli, snn_tsa as s, sys; s.Network, s.Recording, s.Explanation, s.load; "
    subprocess.run([sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], check=True)


def test_batches_on_several_threads_give_the_same_and_leave_the_thread_count(model, x):
    network, before = snn_tsa.trace(model, x), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        threaded = snn_tsa.explain(network, x, method="path-ns", batch_size=1, target=[0, 1, 2, 0, 1])
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    whole = snn_tsa.explain(network, x, method="path-ns", target=[0, 1, 2, 0, 1])
    np.testing.assert_allclose(threaded.values, whole.values, atol=1e-5)


def test_a_regression_is_described_by_its_value():
    e = snn_tsa.explain(*made("regression")[:2], method="path-s")
    words = f"the output is {e.scores[0, 0]:.3g}"
    assert words in repr(e) and words in e.plot().axes[0].get_title()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("size", [1e300, 3e38])
def test_an_input_too_large_for_the_network_is_refused(model, x, size):
    with pytest.raises(snn_tsa.InputError, match="beyond what float32 holds"):
        snn_tsa.explain(snn_tsa.trace(model, x), np.full(x.shape, size))


def test_names_may_come_from_a_generator(model, x):
    assert snn_tsa.explain(model, x, classes=(name for name in "abc"), batch_size=2).classes == ("a", "b", "c")
