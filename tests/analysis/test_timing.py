"""`timing` says how many steps a model needs, how far back it looks, and whether it uses timing or only rates."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron
from snn_tsa.values.network.operations import Linear
from tests.capture.plain import lif, spikes, written
from tests.zoo import Written, made

STEPS = 16


def by_order(count):
    """Two groups of channels fire equally often, and the class says which comes first."""
    labels, early = torch.randint(2, (count,)), torch.arange(STEPS)[:, None, None] < STEPS // 2
    on = early == (torch.arange(8) // 4 == labels[:, None])
    return torch.bernoulli(0.7 * on), labels


def by_rate(count):
    """The class says which of two groups of channels fires more often, at any time."""
    labels = torch.randint(2, (count,))
    return torch.bernoulli((0.1 + 0.5 * (torch.arange(8) // 4 == labels[:, None])).expand(STEPS, -1, -1)), labels


def counts(m, x):
    first, second, total = torch.zeros(len(x[0]), 24), torch.zeros(len(x[0]), 2), 0
    for frame in x:
        hidden, first = m.lif1(m.fc1(frame), first)
        output, second = m.lif2(m.fc2(hidden), second)
        total = total + output
    return total


def trained(task):
    torch.manual_seed(0)
    model = Written(counts, fc1=nn.Linear(8, 24), lif1=snn.Leaky(0.9), fc2=nn.Linear(24, 2), lif2=snn.Leaky(0.9))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(50):
        x, labels = task(64)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return model, *task(100)


def rows(result, test):
    return result.table[result.table["test"] == test].set_index("size")


def sentences(result):
    return " ".join(repr(result).split())


def integrator(weight, beta=1.0, **more):
    layer = Layer((len(weight),), Neuron("Leaky", np.array(beta), np.array(1e9), reset="none"))
    connection = Connection(INPUT, "out", (Linear(np.array(weight, float)),))
    return Network((len(weight[0]),), {"out": layer}, (connection,), readout="membrane", **more)


def test_a_task_of_order_is_told_from_a_task_of_rates():
    order, rate = (snn_tsa.timing(*trained(task)) for task in (by_order, by_rate))
    assert min(rows(result, "steps").loc[STEPS, "accuracy"] for result in (order, rate)) > 0.95
    assert rows(order, "shuffle").loc[STEPS, "accuracy"] < 0.7 and "It uses timing" in sentences(order)
    assert rows(rate, "shuffle").loc[STEPS, "accuracy"] > 0.95 and "It uses only rates" in sentences(rate)
    assert rows(order, "shuffle").loc[[2, 4, 8], "kept"].min() > 0.95  # These blocks do not cross the middle.


@pytest.mark.parametrize("ending", [lambda out: out.sum(0), lambda out: (out.mean(0) - 0.3).tanh() * out[-1]])
@pytest.mark.parametrize("batch_first", [False, True])
def test_the_table_equals_plain_pytorch_on_shortened_and_on_emptied_input(ending, batch_first):
    model = written(lambda m, x: ending(m.head(lif(m.fc(x.transpose(0, int(batch_first))) - 0.7))))
    x, labels = spikes(9, 40, 6), torch.arange(40) % 4
    result = snn_tsa.timing(model, x.transpose(0, int(batch_first)), labels, batch_size=25)

    def decided(inputs):
        return model(inputs.transpose(0, int(batch_first))).argmax(1)

    assert list(rows(result, "steps").index) == list(range(1, 10)) and result.table["kept"].min() < 0.8
    assert list(rows(result, "memory").index) == [1, 2, 3, 4, 6, 8, 9]
    for test, size, kept, accuracy in result.table.query("test != 'shuffle'").itertuples(index=False):
        found = decided(x[:size] if test == "steps" else torch.cat([0 * x[:-size], x[-size:]]))
        assert (kept, accuracy) == ((found == decided(x)).sum().item() / 40, (found == labels).sum().item() / 40)


def test_shuffling_keeps_each_count_and_does_not_depend_on_the_batches():
    x = spikes(11, 60, 3)
    counting = snn_tsa.timing(integrator(np.eye(3)), x)
    assert (rows(counting, "shuffle")["kept"] == 1).all() and counting.table["accuracy"].isna().all()
    leaking = integrator(np.eye(3), 0.5)
    result = snn_tsa.timing(leaking, x)
    assert rows(result, "shuffle").loc[11, "kept"] < 0.7 and "It is sensitive to timing" in sentences(result)
    pd.testing.assert_frame_equal(snn_tsa.timing(leaking, x, batch_size=7).table, result.table)
    assert not snn_tsa.timing(leaking, x, seed=1).table.equals(result.table)


def test_the_sentences_name_the_step_of_a_cue():
    labels, x = np.arange(20) % 2, np.zeros((12, 20, 2))
    x[8, np.arange(20), labels] = 1
    result = snn_tsa.timing(integrator(np.eye(2)), x, labels)
    for words in ("accuracy 100.0% (20 of 20 right)", "It needs 9 of the 12 steps", "back no more than 4 steps"):
        assert words in sentences(result)
    assert [len(ax.lines) for ax in result.plot().axes] == [2, 2, 2]
    plt.close("all")


def test_one_decision_for_all_samples_is_pointed_out():
    labels, x = np.arange(20) % 2, np.zeros((6, 20, 2))
    x[1, np.arange(20), labels], x[4, :, 0] = 1, 2
    text = sentences(snn_tsa.timing(integrator(np.eye(2)), x, labels, readout="membrane"))
    assert "All samples get the same decision" in text


def test_a_regression_is_measured_by_the_variance_that_is_kept():
    x = spikes(6, 30, 1).numpy()
    result = snn_tsa.timing(integrator([[1]]), x)
    assert rows(result, "memory").loc[4, "kept"] == pytest.approx(
        max(0, 1 - np.square(x[:2].sum(0)).mean() / x.sum(0).var())
    )
    assert "only rates: shuffling all steps keeps 100% of the outputs' variance" in sentences(result)
    with pytest.raises(snn_tsa.InputError, match="samples that differ"):
        snn_tsa.timing(integrator([[1]]), x[:, :1])


@pytest.mark.parametrize("name", ["static, own loop", "static, our loop"])
def test_a_static_input_is_only_ended_early(name):
    model, x, options = made(name)
    result = snn_tsa.timing(model, x, **options)
    assert set(result.table["test"]) == {"steps"}
