import pytest
from keras import layers

import tfrl
from tests.probes import Counter
from tests.roster import small


def test_a_loss_that_leaves_out_the_state_is_refused():
    class Forgetful(tfrl.PPO):
        def compute_loss(self, batch):
            return -self.policy.distribution(batch.observations).log_prob(batch.actions)[0], {}

    agent = small(Forgetful, Counter, memory=layers.GRUCell(4))
    with pytest.raises(tfrl.InputError, match=r"without a state.*batch\.state"):
        agent.update(tfrl.record(agent, Counter, 1, deterministic=False))
    assert agent.env_steps == 0
