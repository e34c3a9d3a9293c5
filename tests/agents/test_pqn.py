import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from keras import ops

import tfrl
from tests.agents.test_value_agents import MASKED
from tests.roster import small


@pytest.mark.backends
def test_its_returns_match_a_hand_calculation():
    """The best legal value is 3, or 2 where the last action is masked. The steps end in no way, a truncation, no way,
    a termination, and the rollout's end."""
    agent = small("pqn", MASKED, gamma=0.5, q_lambda=0.25)
    agent.policy.set_weights([*map(np.zeros_like, agent.policy.get_weights()[:-1]), np.float32([1, 2, 3])])

    def observations(last_is_legal):
        masks = np.int32([[[1, 1, flag]] for flag in last_is_legal])
        return {"action_mask": masks, "x": np.zeros((5, 1, 1), "float32")}

    rollout = tfrl.Batch(
        observations=observations([1, 0, 1, 1, 1]),
        next_observations=observations([0, 0, 1, 1, 1]),
        actions=np.zeros((5, 1), "int32"),
        rewards=np.float32([[1], [2], [3], [4], [5]]),
        terminations=np.arange(5)[:, None] == 3,
        truncations=np.arange(5)[:, None] == 1,
    )
    batch = agent.prepare(rollout.map(ops.convert_to_tensor))
    wanted = np.array([1 + (0.25 * 3 + 0.75 * 2) / 2, 2 + 2 / 2, 3 + (0.25 * 4 + 0.75 * 3) / 2, 4, 5 + 3 / 2])
    np.testing.assert_allclose(batch.returns, wanted)
    assert float(agent.compute_loss(batch)[0]) == pytest.approx(np.square(wanted - 1).mean() / 2)


def test_a_layer_normalisation_comes_before_every_relu_and_spans_the_channels_alone():
    (cnn,) = tfrl.PQN(tfrl.Spaces(Box(0, 255, (4, 42, 42), "uint8"), Discrete(2))).policy.torso.layers[1:2]
    kinds = [type(stage).__name__ for stage in cnn.stages]
    normalized = ["LayerNormalization", "Activation"]
    assert kinds == [*["Conv2D", *normalized] * 3, "Flatten", "Dense", *normalized]
    norms = [stage for stage in cnn.stages if isinstance(stage, keras.layers.LayerNormalization)]
    assert [stage.gamma.shape for stage in norms] == [(32,), (64,), (64,), (512,)]
