"""Advantage actor-critic."""

import keras
from keras import ops

from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, internal
from tfrl.core.cases import Case
from tfrl.policies import Policy
from tfrl.settings import Setting


@keras.saving.register_keras_serializable("tfrl")
class A2C(OnPolicyAgent):
    """The synchronous form of the advantage actor-critic (Mnih et al. 2016, arXiv:1602.01783), with GAE.

    ```python
    agent = tfrl.A2C("CartPole-v1", seed=0, memory=keras.layers.GRUCell(64))
    agent.fit("CartPole-v1", steps=300_000)
    ```
    """

    learning_rate = OnPolicyAgent.learning_rate.with_default(2e-3, atari=5e-4).where(Case.MEMORY, 5e-4)
    batch_size = Setting(
        None, "The number of env steps in a minibatch. None takes the whole rollout.", kind=int, minimum=1
    )
    rollout_steps = Setting(20, "Steps of each env between updates.", minimum=1)
    passes = OnPolicyAgent.passes.with_default(1)
    entropy_weight = OnPolicyAgent.entropy_weight.with_default(0.01)

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The policy gradient weighted by the advantages, the critic's squared error, and an entropy bonus."""
        distribution, values = self.assess(batch.observations, batch.state)
        policy_loss = -ops.mean(batch.advantages * distribution.log_prob(batch.actions))
        value_loss = ops.mean(ops.square(values - batch.returns))
        entropy = ops.mean(distribution.entropy())
        loss = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step for the policy and the critic together, with any penalty for `smoothness`."""
        return self.minimize(lambda: self.smoothed(self.compute_loss(batch), batch))

    @internal
    def start_from(self, policy: Policy) -> None:
        if self.fine_tuning and any(leaf.kind == "Box" for leaf in self.spaces.action.leaves):
            raise InputError(
                f"{type(self).__name__} would ruin a policy of Box actions: its new critic learns slowly, and nothing "
                "limits how far the policy follows it. Fine-tune with PPO or SAC. To go on regardless, give "
                "fine_tuning=False."
            )
        super().start_from(policy)
