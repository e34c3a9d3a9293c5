import numpy as np
import pytest
from keras import ops

from tests.probes import Counter
from tests.roster import small
from tfrl.training import Batch

pytestmark = pytest.mark.backends


def test_the_loss_matches_a_hand_calculation():
    agent = small("a2c", Counter(), entropy_weight=0.1, value_weight=0.25)
    agent.set_weights([np.zeros_like(weight) for weight in agent.get_weights()])  # Values of 0.
    agent.policy.head.weights[-1].assign(np.log([0.2, 0.8]))
    batch = Batch(
        observations=np.zeros((2, 2), "float32"),
        state=None,
        actions=np.int32([0, 1]),
        advantages=np.float32([1, -3]),
        returns=np.float32([1, 3]),
    )
    entropy = -(0.2 * np.log(0.2) + 0.8 * np.log(0.8))
    loss, _ = agent.compute_loss(batch.map(ops.convert_to_tensor))
    assert float(loss) == pytest.approx(-(np.log(0.2) - 3 * np.log(0.8)) / 2 + 0.25 * 5 - 0.1 * entropy)
