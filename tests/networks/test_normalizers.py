import gymnasium as gym
import numpy as np
import pytest
from keras import ops

import tfrl
from tfrl.networks.encoder import Encoder
from tfrl.networks.normalizers import RewardScaler, Standardizer

pytestmark = pytest.mark.backends


def test_running_moments_are_those_of_all_rows():
    rows = np.random.default_rng(0).normal([0, 1000, -3], [0.01, 0.1, 1000], (900, 3)).astype("float32")
    layer = Standardizer((3,))
    for batch in np.split(rows, [1, 300, 307]):
        moments = len(batch), batch.mean(axis=0, dtype="float64"), batch.var(axis=0, dtype="float64")
        layer.update(*(ops.convert_to_tensor(np.float32(moment)) for moment in moments))
    np.testing.assert_allclose(layer.variance.numpy(), rows.var(axis=0, dtype="float64"), rtol=1e-3)
    normalized = ops.convert_to_numpy(layer(rows))
    np.testing.assert_allclose([normalized.mean(axis=0), normalized.std(axis=0)], [[0] * 3, [1] * 3], atol=2e-3)
    assert ops.convert_to_numpy(layer(np.float32([[1e9, -1e9, 1e9]]))).tolist() == [[10, -10, 10]]


def test_a_normaliser_that_an_earlier_release_saved_as_unused_only_divides():
    layer = Standardizer((2,))
    layer.set_weights([np.zeros(2), np.full(2, 4), np.array(-1)])
    layer.update(100.0, ops.ones(2), ops.ones(2))
    assert ops.convert_to_numpy(layer(np.float32([[500, -70]]))) == pytest.approx(np.array([[250, -35]]))


@pytest.mark.parametrize(("returns", "scaled"), [([50, 50], 2.0), ([100, -700], 0.2)])
def test_rewards_are_divided_by_the_root_mean_square_return(returns, scaled):
    scaler = RewardScaler()
    scaler.observe(ops.convert_to_tensor(returns, "float32"))
    assert float(scaler(np.float32([100]))[0]) == pytest.approx(scaled)


def test_each_pixel_is_standardised_by_its_own_moments():
    frames = np.random.default_rng(0).integers(256, size=(301, 2, 8, 8), dtype="uint8")
    frames[:, 0, 0, 0] = 87
    spaces = tfrl.Spaces(gym.spaces.Box(0, 255, (2, 8, 8), "uint8"), gym.spaces.Discrete(2))
    count, mean, variance = Encoder(spaces, normalize=True).moments([frames])
    np.testing.assert_allclose([mean, variance], [frames.mean(axis=0).ravel(), frames.var(axis=0).ravel()], rtol=1e-6)
    assert (count, variance[0]) == (301, 0)
