"""The base of the models that replace rewards or add to them."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.engine import Engine, SelfTrainedLayer, mean_logs
from tfrl.backend.private import with_automatic_arguments
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, Nest, internal, real_number, whole_number
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.torsos import Functional, build_torso
from tfrl.policies import Policy


class RewardModel(SelfTrainedLayer):
    """Decides the rewards that an agent learns from. Subclass it, and give it as `reward_model`.

    The agent makes its own copy, saves it with itself, and leaves it out of exports. A batch has one row a step:
    `observations`, `actions`, `rewards`, `next_observations`, `terminations` and `truncations`, in the env's units.

    Args:
        learning_rate: Of its own Adam optimizer, if it has a `compute_loss`.
        passes: How many times it learns from each rollout, or from each replayed minibatch.
    """

    def __init__(self, *, learning_rate: float = 1e-3, passes: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate = real_number("learning_rate", learning_rate)
        self.passes = whole_number("passes", passes)

    def build_networks(self) -> None:
        """Makes and builds any layers. `self.spaces` is known here, and layers follow the agent's seed."""

    def compute_rewards(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Returns one reward for each step, in place of `batch.rewards`, and figures for the history."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_rewards.")

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Returns its own loss on a minibatch, and figures for the history. Without one, the model never changes."""
        raise NotImplementedError

    def make_torso(self, network: Any = None) -> Functional:
        """Returns a new model from `encode_observations` to flat features. `network` is as an agent's."""
        policy, blueprint = self._policy.value, None if network is None else Blueprint.of(network, "network")
        return build_torso(policy.encoder, blueprint, policy.style.value._replace(activation="elu", layer_norm=False))

    def encode_observations(self, observations: Nest) -> list[Tensor]:
        """Returns the leaves as the policy's torso gets them: normalised, one-hot, or images in [0, 1]."""
        return self._policy.value.encoder.encode(observations)

    def encode_actions(self, actions: Nest) -> Tensor:
        """Returns one vector for each action: choices one-hot, and finite bounds at ±1."""
        parts = zip(self._policy.value.head.parts, self.spaces.action.flatten(actions), strict=True)
        return ops.concatenate([head.encode(head.to_sample(action)) for head, action in parts], -1)

    @property
    def action_width(self) -> int:
        """The width of `encode_actions`."""
        return sum(leaf.width for leaf in self.spaces.action.leaves)

    @internal
    def attach(self, policy: Policy) -> None:
        """The optimizer is built later, since Keras builds the layers of a config only after it has loaded them."""
        if policy.spaces.candidates is not None:
            raise InputError(f"{type(self).__name__} is a reward model, and none works with candidates. Leave out one.")
        self.spaces, self._policy = policy.spaces, Untracked(policy)
        self.build_networks()
        self.built = True
        self.optimizer = keras.optimizers.Adam(self.learning_rate)

    @internal
    def checked_rewards(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Returns the reward for each row, and the means of the logs."""
        result = self.compute_rewards(batch)
        rewards, logs = result if isinstance(result, tuple) else (result, {})
        if tuple(rewards.shape) != tuple(batch.rewards.shape):
            raise InputError(
                f"{type(self).__name__}.compute_rewards returned shape {tuple(rewards.shape)}, but must return one "
                f"reward for each step: {tuple(batch.rewards.shape)}."
            )
        return ops.cast(rewards, "float32"), mean_logs(logs)

    @internal
    def train_passes(self, engine: Engine, minibatch: Callable[[Tensor], Batch], count: Tensor, most: int) -> Logs:
        """Makes `passes` over `count` minibatches, if the model has a loss. `most` bounds that count."""
        if type(self).compute_loss is RewardModel.compute_loss or not self.trainable_variables:
            return {}

        def step(index: Tensor) -> Logs:
            batch = minibatch(index)
            return engine.minimize(lambda: self.compute_loss(batch), self.trainable_variables, self.optimizer)

        logs, _ = engine.repeat(step, count * self.passes, most * self.passes)
        return {name: value for name, value in logs.items() if name != "loss"}

    @with_automatic_arguments
    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "learning_rate": self.learning_rate, "passes": self.passes}


def as_reward_model(model: Any, name: str) -> Blueprint:
    if not isinstance(model, RewardModel | Blueprint):
        raise InputError(f"{name} is {model!r}, but must be a tfrl.RewardModel, such as tfrl.ICM().")
    return Blueprint.of(model, name)


def copies_for(policy: Policy, *blueprints: Blueprint | None) -> list[RewardModel]:
    """Returns an agent's own copies of the reward models that it was given."""
    requirement = "must build its networks for the env's spaces"
    return [each.make(lambda model: model.attach(policy), requirement) for each in blueprints if each is not None]
