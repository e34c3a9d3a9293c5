"""What TD3 and TD7 share: a deterministic policy that learns less often than its critics, and smoothed targets."""

import keras
from keras import ops

from tfrl.agents.replay_algorithm import ReplayAlgorithm
from tfrl.backend import Tensor
from tfrl.backend.batch import Batch
from tfrl.core import internal
from tfrl.policies import ActionCritic, Policy, Target
from tfrl.settings import Setting


class DeterministicAlgorithm(ReplayAlgorithm):
    exploration_noise = Setting(
        0.1, "The deviation of sampled actions, where the bounds are ±1.", minimum=0, schedule=True
    )
    policy_delay = Setting(2, "How many gradient steps the critics take for each of the policy's.", minimum=1)
    target_noise = Setting(0.2, "The deviation of the noise that smooths the next action.", minimum=0)
    target_noise_clip = Setting(0.5, "The most that `target_noise` moves an element.", minimum=0)

    policy: Policy
    policy_target: Target
    critic: ActionCritic
    target: Target

    @internal
    def next_values(self, batch: Batch) -> Tensor:
        """Returns min Q'(s', π'(s') + noise)."""

        def shifted(action: Tensor, noise: Tensor) -> Tensor:
            shift = ops.clip(self.target_noise * noise, -self.target_noise_clip, self.target_noise_clip)
            return ops.clip(action + shift, -1, 1)

        with self.policy_target.applied():
            actions = self.policy.distribution(batch.next_observations, batch.next_state).mode()
        actions = keras.tree.map_structure(shifted, actions, batch.next_noise)
        with self.target.applied():
            return ops.min(self.critic(batch.next_observations, actions, batch.next_state), axis=0)

    @internal
    def policy_period(self) -> int:
        return self.policy_delay
