"""Off-policy agents that learn the value of each discrete action, and explore epsilon-greedily."""

import keras
from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.off_policy import ReplayAgent
from tfrl.agents.reward_model import copies_for
from tfrl.backend import Tensor, modes
from tfrl.backend.batch import Batch
from tfrl.core import Nest, internal, whole_number
from tfrl.networks.normalizers import RewardUnit
from tfrl.policies import Policy, Target, ValuePolicy
from tfrl.policies.value_policy import check_discrete
from tfrl.settings import Setting


class ValueAgent(ReplayAgent):
    """The base of DQN and C51. An algorithm adds `compute_loss`, and may ask `build_networks` for more outputs.

    A minibatch has `observations`, `actions` counted from 0, `next_observations` up to `n_step` steps later, the
    discounted sum of the `rewards` between them, and the `discounts` of the value that remains. With memory
    it has `state` and `next_state`. For `prioritized=True`, take `batch.weighted_mean` of the losses, and log each
    row's `td_error`.

    Attributes:
        replay: The buffer, with `add(episodes)`, `to_episodes()`, `clear()` and `len`. It is not saved.
        target: The lagging weights. Within `with agent.target.applied():` the policy computes with them.
    """

    policy: ValuePolicy

    activation = Agent.activation.with_default("relu")
    max_grad_norm = Agent.max_grad_norm.with_default(10.0)
    sequence_length = Agent.sequence_length.with_default(16)
    batch_size = Agent.batch_size.with_default(64, atari=32)
    epsilon, dueling, candidates = shared_settings.epsilon, shared_settings.dueling, shared_settings.candidates
    double_q = Setting(True, "The policy chooses the next action, and the target weights only value it.")

    def build_networks(self, *, outputs: int = 1, support: tuple[float, float] | None = None) -> None:
        """Makes `policy` and `target`.

        Args:
            outputs: How many numbers the network gives for each action. Their mean is its value.
            support: Makes them the logits of evenly spaced returns instead, from the first of these to the second.
        """
        check_discrete(self.spaces, type(self).__name__)
        self.policy = ValuePolicy(
            self.spaces,
            outputs=whole_number("outputs", outputs),
            support=support,
            dueling=self.dueling,
            epsilon=self.epsilon,
            **self.policy_options(),
        )
        self.target = Target(self.policy)
        self.reward_models = copies_for(self.policy, self.reward_model, self.curiosity)
        self.reward_unit = RewardUnit()
        self.policy.unit_of_values.value = self._known_unit

    def _known_unit(self) -> float:
        return float(self.reward_unit.unit.numpy() if self.follows_reward_size() else self.value_unit)

    @internal
    def start_from(self, policy: Policy) -> None:
        super().start_from(policy)
        if isinstance(policy, ValuePolicy):
            self.reward_unit.unit.assign(policy.unit_of_values.value())

    def taken_outputs(self, batch: Batch) -> Tensor:
        """Returns (batch, outputs): the policy's, for the action that was taken."""
        features = self.policy.features(batch.observations, batch.state)
        return self.policy.value_head().outputs.of_choices(features, batch.actions)

    def next_outputs(self, batch: Batch) -> Tensor:
        """Returns (batch, outputs): the target weights', for the best legal next action. No gradient flows back."""
        policy, observations, head = self.policy, batch.next_observations, self.policy.value_head()
        with modes.inference():
            values = policy.q_values(observations, batch.next_state) if self.double_q else None
        with self.target.applied():
            features = policy.features(observations, batch.next_state)
            best = head.best(head.values(features) if values is None else values, policy.legal(observations))
            return ops.stop_gradient(head.outputs.of_choices(features, best))

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        return self.policy.best_values(observations, state) * self.value_unit

    @internal
    def follows_reward_size(self) -> bool:
        """A support that was given is in the units of the rewards as they are."""
        return self.reward_scale is None and self.policy.support is None

    @internal
    def value_weights(self) -> list[keras.Variable]:
        return self.policy.value_head().outputs.last_weights()

    @internal
    def follow_settings(self) -> None:
        self.policy.set_exploration(self.epsilon)

    @internal
    def review_logs(self, logs: dict[str, float]) -> dict[str, float]:
        return {**logs, "epsilon": self.policy.epsilon}
