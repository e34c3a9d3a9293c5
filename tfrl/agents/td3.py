"""Twin delayed deep deterministic policy gradients."""

import keras
from keras import ops

from tfrl.internal import internal
from tfrl.policies import DeterministicPolicy, Target
from tfrl.training import Batch, ContinuousAgent, Logs, Setting, Tensor


@keras.saving.register_keras_serializable("tfrl")
class TD3(ContinuousAgent):
    """TD3 (Fujimoto et al. 2018, arXiv:1802.09477). `critics=1, policy_delay=1, target_noise=0` is DDPG.

    ```python
    agent = tfrl.TD3("Pendulum-v1", seed=0)
    agent.fit("Pendulum-v1", steps=20_000)
    ```
    """

    policy: DeterministicPolicy

    exploration_noise = Setting(
        0.1, "The deviation of sampled actions, where the bounds are ±1.", minimum=0, schedule=True
    )
    policy_delay = Setting(2, "The critics' gradient steps for each of the policy's.", minimum=1)
    target_noise = Setting(0.2, "The deviation of the noise that smooths the next action.", minimum=0)
    target_noise_clip = Setting(0.5, "The most that it moves an element.", minimum=0)

    def build_networks(self) -> None:  # type: ignore[override]
        super().build_networks()
        self.policy_target = Target(self.policy)

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The critics' error against r + γ min Q'(s', π'(s') + noise)."""

        def smoothed(action: Tensor, noise: Tensor) -> Tensor:
            shift = ops.clip(self.target_noise * noise, -self.target_noise_clip, self.target_noise_clip)
            return ops.clip(action + shift, -1, 1)

        with self.policy_target.applied():
            actions = self.policy.distribution(batch.next_observations, batch.next_state).mode()
        actions = keras.tree.map_structure(smoothed, actions, batch.next_noise)
        with self.target.applied():
            values = self.critic(batch.next_observations, actions, batch.next_state)
        return self.critic_loss(batch, ops.min(values, axis=0))

    def compute_policy_loss(self, batch: Batch) -> Tensor:
        """−Q(s, π(s)), by the first critic."""
        actions = self.policy.distribution(batch.observations, batch.state).mode()
        return -ops.mean(self.critic(batch.observations, actions, batch.state)[0])

    def train_step(self, batch: Batch) -> Logs:
        """The critics, and after every `policy_delay` steps the policy."""
        logs = self.minimize(lambda: self.compute_loss(batch), self.critic.trainable_variables)
        self.when(
            batch.policy_is_due,
            lambda: self.minimize(lambda: self.compute_policy_loss(batch), self.policy.trainable_variables),
        )
        return logs

    @internal
    def make_policy(self) -> DeterministicPolicy:
        return DeterministicPolicy(self.spaces, exploration_noise=self.exploration_noise, **self.policy_options())

    @internal
    def policy_period(self) -> int:
        return self.policy_delay

    @internal
    def follow_settings(self) -> None:
        self.policy.set_exploration_noise(self.exploration_noise)
