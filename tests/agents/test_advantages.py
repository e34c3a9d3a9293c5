import numpy as np
import pytest
from keras import ops

from tfrl.agents.on_policy import next_values
from tfrl.backend.batch import Batch


@pytest.mark.parametrize(("dtype", "cut", "rows"), [("uint8", 3, [2]), ("uint8", 1, [8]), ("float32", 3, [8])])
def test_images_pass_through_the_network_again_only_after_a_truncation(dtype, cut, rows):
    def value_of(observations, state):
        asked.append(len(observations))
        return 10 * ops.cast(observations[:, 0], "float32")

    asked, seen = [], np.arange(10, dtype=dtype).reshape(5, 2, 1)
    following, truncations = seen[1:].copy(), np.zeros((4, 2), bool)
    following[cut, 0], truncations[cut, 0] = 77, True
    rollout = Batch(
        observations=seen[:-1], next_observations=following, truncations=truncations, rewards=np.zeros((4, 2))
    )
    found = next_values(
        rollout.map(ops.convert_to_tensor), ops.convert_to_tensor(10.0 * seen[:-1, :, 0], "float32"), value_of
    )
    np.testing.assert_array_equal(found, 10.0 * following[..., 0])
    assert asked == rows
