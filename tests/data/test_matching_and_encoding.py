import numpy as np
import pytest
import torch

from snn_tsa import InputError, SnnTsaWarning
from snn_tsa.data import Events, encode, match_channels


def events(rows, channels=None):
    return Events(np.array(rows), channels, 0.0, 1.0)


def test_channels_are_matched_whatever_their_order_or_case():
    matched = match_channels(events([[2, 3]], ("bed", "DOOR")), ["Door", "Bias", "Bed"], always_on=["Bias"])
    assert (matched.spikes.tolist(), matched.channels) == ([[3, 1, 2]], ("Door", "Bias", "Bed"))


def test_extra_and_missing_channels_are_each_reported():
    with pytest.warns(SnnTsaWarning) as caught:
        assert match_channels(events([[2, 3]], ("a", "z")), ["b", "a"]).spikes.tolist() == [[0, 2]]
    assert "no input for 'z'" in str(caught[0].message)
    assert "no channel for 'b'" in str(caught[1].message)


@pytest.mark.parametrize("channel", ["Front_door", "Front door Kitchen"])
def test_a_channel_is_not_dropped_while_its_likely_input_stays_silent(channel):
    with pytest.raises(InputError, match="may be the input 'Front door'"):
        match_channels(events([[2, 3]], ("Bed", channel)), ["Bed", "Front door"])


def test_a_bias_that_the_file_lacks_is_not_left_silent_unasked():
    with pytest.raises(InputError, match="always_on="):
        match_channels(events([[2]], ("a",)), ["Bias", "a"])
    assert match_channels(events([[2]], ("a",)), ["Bias", "a"], always_on=["Bias"]).spikes.tolist() == [[1, 2]]
    with pytest.warns(SnnTsaWarning, match="stay silent"):
        assert match_channels(events([[2]], ("a",)), ["Bias", "a"], always_on=[]).spikes.tolist() == [[0, 2]]


def test_unnamed_channels_go_in_order():
    assert match_channels(events([[2, 3]]), ["b", "a"]).spikes.tolist() == [[2, 3]]


@pytest.mark.parametrize("channels", [("x", "y"), ("a", "A"), None])
def test_channels_that_cannot_be_paired_are_refused(channels):
    with pytest.raises(InputError):
        match_channels(events([[2, 3]], channels), ["a", "b", "c"])


def test_rate_follows_each_row_and_leaves_the_random_state_alone():
    table, state = events([[0, 0.25], [1, 0.75]]), torch.get_rng_state()
    encoded = encode(table, steps=2000)
    np.testing.assert_allclose(encoded.spikes.reshape(2, 2000, 2).mean(axis=1), table.spikes, atol=0.03)
    assert encoded.step == 1 / 2000
    assert torch.equal(torch.get_rng_state(), state)
    assert np.array_equal(encode(table, steps=2000).spikes, encoded.spikes)
    assert not np.array_equal(encode(table, steps=2000, seed=1).spikes, encoded.spikes)


def test_latency_fires_sooner_for_larger_values():
    encoded = encode(events([[30, 0.5], [10, 0.25]]), "latency", steps=5, limits=([10, 0], [30, 1]))
    assert np.argwhere(encoded.spikes).tolist() == [[0, 0], [2, 1], [8, 1]]


def test_values_out_of_range_are_never_clipped_silently():
    with pytest.raises(InputError, match="limits="):
        encode(events([[21.5]]))
    with pytest.warns(SnnTsaWarning, match="clipped"):
        assert encode(events([[21.5]]), limits=(0, 20)).spikes.all()


def test_limits_and_seed_may_come_from_numpy():
    assert encode(events([[0, 2]]), steps=1, limits=np.array([0, 2]), seed=np.int64(1)).spikes.tolist() == [[0, 1]]
