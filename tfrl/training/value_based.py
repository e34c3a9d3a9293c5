"""Off-policy agents that learn the value of each discrete action, and explore epsilon-greedily."""

from typing import Any

from keras import ops

from tfrl.backend import Tensor
from tfrl.errors import InputError, whole_number
from tfrl.ops import chosen
from tfrl.policies import Target, ValuePolicy
from tfrl.schedules import Linear
from tfrl.spaces import Leaf, Nest
from tfrl.training.batch import Batch
from tfrl.training.off_policy import OffPolicyAgent
from tfrl.training.settings import Setting


class ValueAgent(OffPolicyAgent):
    """The base of DQN and C51. An algorithm adds `compute_loss`, and may ask `build_networks` for more outputs.

    A minibatch has `observations`, `actions` counted from 0, `next_observations` up to `n_step` steps later, the
    discounted sum of the `rewards` between them, and the `discounts` of the value that remains.

    Attributes:
        target: The lagging weights. Within `with agent.target.applied():` the policy computes with them.
    """

    policy: ValuePolicy

    batch_size = OffPolicyAgent.batch_size.with_default(64, atari=32)
    epsilon = Setting(
        Linear(1, 0.05, 10_000),
        "How often a sampled action is a random one.",
        kind=float,
        minimum=0,
        maximum=1,
        schedule=True,
        atari=Linear(1, 0.01, 250_000),
    )
    double_q = Setting(True, "The policy chooses the next action, and the target weights only value it.")
    dueling = Setting(False, "Splits the values into the state's and each action's advantage.", fixed=True)

    def build_networks(self, *, outputs: int = 1, support: tuple[float, float] | None = None) -> None:
        """Makes `policy` and `target`.

        Args:
            outputs: How many numbers the network gives for each action. Their mean is its value.
            support: Makes them the logits of evenly spaced returns instead, from the first of these to the second.
        """
        space = self.spaces.action.structure
        if not isinstance(space, Leaf) or space.kind != "Discrete":
            raise InputError(
                f"action_space is {space}, but {type(self).__name__} needs Discrete. "
                "Use SAC, TD3 or PPO for continuous actions, and PPO for multiple and nested ones."
            )
        self.policy = ValuePolicy(
            self.spaces,
            outputs=whole_number("outputs", outputs),
            support=support,
            dueling=self.dueling,
            epsilon=self.epsilon,
            **self._torso_settings(),
        )
        self.target = Target(self.policy)

    def taken_outputs(self, batch: Batch) -> Tensor:
        """Returns (batch, outputs): the policy's, for the action that was taken."""
        return chosen(self.policy.action_outputs(batch.observations), batch.actions)

    def next_outputs(self, batch: Batch) -> Tensor:
        """Returns (batch, outputs): the target weights', for the best legal next action. No gradient flows back."""
        with self.target.applied():
            by_action = self.policy.action_outputs(batch.next_observations)
        values = self.policy.q_values(batch.next_observations) if self.double_q else self.policy._values_of(by_action)
        return ops.stop_gradient(chosen(by_action, self.policy._best_choices(batch.next_observations, values)))

    def _values(self, observations: Nest, state: None) -> Tensor:
        return self.policy._state_values(observations) / self.reward_scale

    def _follow_schedules(self) -> None:
        self.policy._set_epsilon(self.epsilon)

    def _review(self, logs: dict[str, Any]) -> dict[str, float]:
        return {**logs, "epsilon": self.policy.epsilon}
