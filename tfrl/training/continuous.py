"""Off-policy agents whose policy climbs a critic of continuous actions."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.backend import Logs, Tensor
from tfrl.errors import InputError, suggest
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.variables import learnable_variables
from tfrl.policies import ActionCritic, Policy, Target
from tfrl.spaces import Nest
from tfrl.training.batch import Batch
from tfrl.training.off_policy import OffPolicyAgent
from tfrl.training.optimizers import copy_of
from tfrl.training.part_optimizers import PartOptimizers
from tfrl.training.settings import Setting


class ContinuousAgent(OffPolicyAgent):
    """What SAC and TD3 share.

    A minibatch also has `noise` and `next_noise`, standard normal numbers that are laid out like its actions.

    Attributes:
        critic: The Keras model from observations and samples of `policy.distribution` to (critics, batch) values.
        target: Its lagging weights.
    """

    learning_rate = OffPolicyAgent.learning_rate.with_default(1e-3)
    max_grad_norm = OffPolicyAgent.max_grad_norm.with_default(None)
    batch_size = OffPolicyAgent.batch_size.with_default(256)
    network = OffPolicyAgent.network.with_default((256, 256))
    replay_size = OffPolicyAgent.replay_size.with_default(300_000)
    warmup_steps = OffPolicyAgent.warmup_steps.with_default(1000)
    update_every = OffPolicyAgent.update_every.with_default(1)
    updates_per_step = OffPolicyAgent.updates_per_step.with_default(1.0)
    n_step = OffPolicyAgent.n_step.with_default(1)
    target_update_every = OffPolicyAgent.target_update_every.with_default(None)
    tau = OffPolicyAgent.tau.with_default(0.005)
    clip_rewards = OffPolicyAgent.clip_rewards.with_default(False)
    value_network = Setting(None, "Each critic's torso. None copies `network`.", kind=Blueprint.of, fixed=True)
    critics = Setting(2, "How many critics there are. The lowest value counts.", minimum=1, fixed=True)

    def build_networks(self) -> None:
        space, name = self.spaces.action, type(self).__name__
        for leaf, label in zip(space.leaves, space.labels, strict=True):
            if leaf.kind != "Box":
                raise InputError(
                    f"action_space is {space}, but {name} needs a Box, or a Tuple or Dict of them. "
                    "Use DQN or C51 for Discrete actions, or PPO for any."
                )
            if not leaf.bounded.all():
                raise InputError(
                    f"{name} squashes actions, which needs finite bounds, but dimension {np.argmin(leaf.bounded)} of "
                    f"{label} has none: {leaf}. Give the space bounds, or use PPO."
                )
        self.policy = self._make_policy(**self._torso_settings())
        self.critic = ActionCritic(self.policy, self.value_network or self.network, self.activation, self.critics)
        self.target = Target(self.critic)

    def _make_policy(self, **options: Any) -> Policy:
        raise NotImplementedError

    def critic_loss(self, batch: Batch, next_values: Tensor) -> tuple[Tensor, Logs]:
        """Returns half the squared error of each critic against r + γ `next_values`, summed, and its logs."""
        targets = ops.stop_gradient(batch.rewards + batch.discounts * next_values)
        values = self.critic(batch.observations, batch.actions)
        errors = values - targets
        return ops.sum(ops.mean(ops.square(errors), axis=1)) / 2, {"q_value": values, "td_error": ops.abs(errors)}

    def _parts(self) -> dict[str, list[keras.Variable]]:
        """Those that have an optimizer each. A subclass's further variables go with the critic's."""
        return {"policy": learnable_variables(self.policy), "critic": learnable_variables(self.critic)}

    def _make_optimizer(self, given: Any) -> PartOptimizers:
        """One optimizer is copied for each part, since each counts its own steps."""
        parts, make = self._parts(), super()._make_optimizer
        if isinstance(given, PartOptimizers):
            given = given.parts
        if not isinstance(given, Mapping):
            first = make(given)
            given = {name: copy_of(first, self._learnable_variables()) for name in parts} | {"policy": first}
        for name in given.keys() - parts.keys():
            raise InputError(f"optimizer has the key {name!r}, which is no part of the agent. {suggest(name, parts)}")
        optimizers = {name: make(given.get(name)) for name in parts}
        if len(set(map(id, optimizers.values()))) < len(parts):
            raise InputError("optimizer has the same object for two parts. Make one for each, or give it alone.")
        return PartOptimizers(optimizers, parts)

    def _more_fields(self, shape: tuple[int, ...], random: np.random.Generator) -> dict[str, Any]:
        space = self.spaces.action
        return {
            name: space.unflatten(random.standard_normal((*shape, leaf.size), "float32") for leaf in space.leaves)
            for name in ("noise", "next_noise")
        }

    def _values(self, observations: Nest, state: None) -> Tensor:
        actions = self.policy.distribution(observations).mode()
        return ops.min(self.critic(observations, actions), axis=0) / self.reward_scale
