from dataclasses import replace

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


@pytest.mark.parametrize(
    ("shape", "channels", "cell", "levels"),
    [
        ((2, 3, 4), ("on", "=off"), ("=off", 2, 3), ["channel", "y", "x"]),
        ((3, 4), None, (2, 3), ["y", "x"]),
        ((2, 4), ("a", "b"), ("b", 3), ["channel", "x"]),
    ],
)
def test_summaries_of_an_image_name_its_pixels(shape, channels, cell, levels):
    values = np.zeros((2, 1, *shape))
    values.flat[-1] = 5
    e = explanation_of(values, channels=channels)
    by_channel, by_class = e.summary("channel"), e.summary("class")
    assert by_channel.index.names == by_class.columns.names == levels
    assert by_channel.loc[cell, "value"] == by_class.loc[0, cell] == 5
    assert by_channel.to_csv().splitlines()[-1] == ",".join(map(str, [*cell, 5.0])).replace("=", "'=")
    assert [repr(found) for found in e.to_frame()["channel"]] == [repr(cell)]


def test_silences_do_not_turn_the_sign_of_a_channels_spikes():
    inputs = np.array([[1, 0], [0, 0], [0, 0]])[:, None]
    e = replace(explanation_of(np.where(inputs, 1.0, [-1.0, 2.0])), inputs=inputs)
    assert "most for: channel 0 (+1), silence helps most in: channel 1 (+6)" in repr(e)
    sums = {credit: e.summary(credit=credit)["value"].tolist() for credit in ("spikes", "silences", "all")}
    assert sums == {"spikes": [1, 0], "silences": [-2, 6], "all": [-1, 6]}
