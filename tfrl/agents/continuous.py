"""Off-policy agents whose policy climbs a critic of its actions."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.off_policy import ReplayAgent
from tfrl.agents.reward_model import copies_for
from tfrl.agents.smoothness import Smoothing
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.part_optimizers import PartOptimizers, for_parts
from tfrl.backend.variables import learnable_variables
from tfrl.core import InputError, Nest, internal, whole_number
from tfrl.core.noise import NoiseField
from tfrl.learners.replay import ReplayLearner
from tfrl.networks.memory import State
from tfrl.networks.normalizers import RewardUnit
from tfrl.policies import ActionCritic, DeterministicPolicy, Policy, StochasticPolicy, Target
from tfrl.policies.gaussian import Gaussian
from tfrl.policies.heads import Head
from tfrl.settings import Setting


class ContinuousAgent(ReplayAgent, Smoothing):
    """The base of SAC, TD3 and TD7. An algorithm adds `compute_loss` for the critics, and `compute_policy_loss`.

    A minibatch is as for `tfrl.ValueAgent`, with `actions` whose bounds are ±1. It also has `noise` and `next_noise`,
    standard normal numbers that are laid out like the actions, for `policy.propose`.

    Attributes:
        policy: By default, a squashed Gaussian whose deviations depend on the observation.
        critic: The Keras model from observations, actions and any state to (critics, batch) values.
        target: Its lagging weights. Within `with agent.target.applied():` the critic computes with them.
        replay: The buffer, with `add(episodes)`, `to_episodes()`, `clear()` and `len`. It is not saved.
    """

    activation = Agent.activation.with_default("relu")
    sequence_length = Agent.sequence_length.with_default(16)
    learning_rate = Agent.learning_rate.with_default(1e-3)
    max_grad_norm = Agent.max_grad_norm.with_default(None)
    batch_size = Agent.batch_size.with_default(256)
    network = Agent.network.with_default((256, 256))
    replay_size = ReplayAgent.replay_size.with_default(300_000)
    warmup_steps = ReplayAgent.warmup_steps.with_default(1000)
    update_every = ReplayAgent.update_every.with_default(1)
    updates_per_step = ReplayAgent.updates_per_step.with_default(1.0)
    n_step = ReplayAgent.n_step.with_default(1)
    target_update_every = ReplayAgent.target_update_every.with_default(None)
    tau = ReplayAgent.tau.with_default(0.005)
    clip_rewards = Agent.clip_rewards.with_default(False)
    privileged = shared_settings.privileged
    value_network, critics = shared_settings.value_network, shared_settings.critics

    takes_choices = False
    """Whether the algorithm learns actions that are no Box too."""

    def build_networks(self, *, outputs: int | None = None) -> None:
        """Makes `policy`, `critic` and `target`.

        Args:
            outputs: Makes the critic's values (critics, batch, outputs), as for quantiles. Their mean is the value.
        """
        space, name = self.spaces.action, type(self).__name__
        for leaf, label in zip(space.leaves, space.labels, strict=True):
            if leaf.kind != "Box" and (outputs or not self.takes_choices):
                raise InputError(
                    f"action_space is {space}, but {name} needs a Box, or a Tuple or Dict of them. "
                    "Use DQN or C51 for Discrete actions, or SAC or PPO for any."
                )
            if not leaf.bounded.all():
                raise InputError(
                    f"{name} squashes actions, which needs finite bounds, but dimension {np.argmin(leaf.bounded)} of "
                    f"{label} has none: {leaf}. Give the space bounds, or use PPO."
                )
        self.policy = self.make_policy()
        self.critic = self.make_critic(
            self.policy,
            self.env_spaces,
            self.value_network or self.network,
            self.critics,
            memory=self.memory,
            outputs=None if outputs is None else whole_number("outputs", outputs),
        )
        self.target = Target(self.critic)
        self.reward_models = copies_for(self.policy, self.reward_model, self.curiosity)
        self.reward_unit = RewardUnit()

    def critic_loss(self, batch: Batch, next_values: Tensor) -> tuple[Tensor, Logs]:
        """Returns half the squared error of each critic against r + γ `next_values`, summed, and its logs."""
        targets = ops.stop_gradient(batch.rewards + batch.discounts * next_values)
        values = self.critic(batch.observations, batch.actions, batch.state)
        errors = values - targets
        loss = batch.weighted_mean(ops.sum(ops.square(errors), axis=0)) / 2
        return loss, {"q_value": values, "td_error": ops.abs(errors)}

    def compute_policy_loss(self, batch: Batch) -> Any:
        """Returns the policy's loss, or the loss and figures for the history."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_policy_loss.")

    def train_step(self, batch: Batch) -> Logs:
        """Trains the critics and then the policy, and moves the target weights."""
        logs = self.minimize(lambda: self.compute_loss(batch), self.critic.trainable_variables)
        actor = self.train_policy(batch)
        self.update_targets(batch)
        return {**logs, "policy_loss": actor.pop("loss"), **actor}

    def train_policy(self, batch: Batch) -> Logs:
        """Takes one step on `compute_policy_loss`, and on any penalty for `smoothness`. Returns the logs."""
        variables, unit = self.policy.trainable_variables, self.reward_unit.value
        return self.minimize(lambda: self.smoothed(self.compute_policy_loss(batch), batch, unit), variables)

    @internal
    def one_step_on(self, batch: Batch) -> tuple[Nest, State]:
        return batch.successors, batch.successor_state if self.state_size else None

    def optimizer_parts(self) -> dict[str, list[keras.Variable]]:
        """Returns the groups of variables that have an optimizer each. Any others go with the critic's.

        An optimizer counts its steps, so a variable that has a `minimize` of its own needs a group of its own.
        """
        return {"policy": learnable_variables(self.policy), "critic": learnable_variables(self.critic)}

    def value(self, observations: Nest, state: np.ndarray | None = None) -> np.ndarray:
        if state is not None and self.state_size:
            raise InputError(
                f"With memory, {type(self).__name__}'s critics have a state of their own, which acting does not keep. "
                "Leave out state, for the values at the start of an episode."
            )
        return super().value(observations, state)

    @internal
    def make_policy(self) -> Policy:
        gaussian = Gaussian(contextual="diagonal", squash=True)
        has_box = any(leaf.kind == "Box" for leaf in self.spaces.action.leaves)
        return StochasticPolicy(self.spaces, gaussian=gaussian if has_box else None, **self.policy_options())

    @internal
    def make_critic(self, *arguments: Any, **options: Any) -> ActionCritic:
        return ActionCritic(*arguments, **options)

    @internal
    def make_optimizer(self, given: Any) -> PartOptimizers:
        return for_parts(given, self.optimizer_parts(), self.engine.learnable_variables(), self.learning_rate)

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        values = self.critic(observations, self.policy.distribution(observations).mode())
        return ops.min(values if len(values.shape) == 2 else ops.mean(values, axis=-1), axis=0) * self.value_unit

    @internal
    def value_weights(self) -> list[keras.Variable]:
        return [weight for head in self.critic.heads for weight in head.weights]

    @internal
    def noise_fields(self) -> dict[str, Any]:
        def noise(part: Head) -> NoiseField:
            return NoiseField((part.noise_size,), None) if part.choice_counts else NoiseField((part.leaf.size,))

        head = self.policy.head
        fields = {name: head.space.unflatten(map(noise, head.parts)) for name in ("noise", "next_noise")}
        return fields | self.sensor_noise_fields()

    @internal
    def needs_successors(self) -> bool:
        return bool(self.smoothness)

    @internal
    def make_learner(self) -> ReplayLearner:
        self.check_smoothing()
        return super().make_learner()


class DeterministicAgent(ContinuousAgent):
    """What TD3 and TD7 share: a deterministic policy that learns less often than its critics, and smoothed targets."""

    exploration_noise = Setting(
        0.1, "The deviation of sampled actions, where the bounds are ±1.", minimum=0, schedule=True
    )
    policy_delay = shared_settings.policy_delay
    target_noise = Setting(0.2, "The deviation of the noise that smooths the next action.", minimum=0)
    target_noise_clip = Setting(0.5, "The most that `target_noise` moves an element.", minimum=0)

    policy: DeterministicPolicy

    def build_networks(self) -> None:
        super().build_networks()
        self.policy_target = Target(self.policy)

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

    @internal
    def follow_settings(self) -> None:
        self.policy.set_exploration(self.exploration_noise)
