"""Off-policy agents whose policy climbs a critic of its actions."""

from collections.abc import Sequence
from typing import Any, cast

import keras
import numpy as np
from keras import ops

from tfrl.agents import limits, shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.fine_tuning import LEAST_DEVIATION, STRIDE, Anchor, fine_tuning
from tfrl.agents.limits import CostModel
from tfrl.agents.off_policy import ReplayAgent
from tfrl.agents.reward_model import copies_for
from tfrl.agents.smoothness import Smoothing
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.part_optimizers import PartOptimizers, for_parts
from tfrl.backend.variables import learnable_variables
from tfrl.core import InputError, Nest, internal, whole_number
from tfrl.core.cases import Case
from tfrl.core.noise import NoiseField
from tfrl.envs.scores import Episode
from tfrl.learners.replay import ReplayLearner
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import State
from tfrl.networks.normalizers import RewardUnit, RunningSpread, typical_size
from tfrl.policies import ActionCritic, DeterministicPolicy, Policy, StochasticPolicy, Target
from tfrl.policies.action_head import Proposal
from tfrl.policies.gaussian import Gaussian
from tfrl.policies.heads import Head, clipped
from tfrl.settings import Setting

_LIMIT_PERIOD = 1000
_SPREAD_KEPT = 0.998
"""The share of a measured spread that is left after one more gradient step."""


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
    learning_rate = Agent.learning_rate.with_default(1e-3).where(Case.FINE_TUNING, 5e-4)
    max_grad_norm = Agent.max_grad_norm.with_default(None)
    batch_size = Agent.batch_size.with_default(256)
    network = Agent.network.with_default((256, 256))
    replay_size = ReplayAgent.replay_size.with_default(300_000)
    warmup_steps = ReplayAgent.warmup_steps.with_default(1000)
    update_every = ReplayAgent.update_every.with_default(1)
    updates_per_step = ReplayAgent.updates_per_step.with_default(1.0)
    n_step = ReplayAgent.n_step.with_default(1).where(Case.FINE_TUNING, 3)
    target_update_every = ReplayAgent.target_update_every.with_default(None)
    tau = ReplayAgent.tau.with_default(0.005)
    clip_rewards = Agent.clip_rewards.with_default(False)
    privileged = shared_settings.privileged
    value_network, critics = shared_settings.value_network, shared_settings.critics
    cost_limit, cost_key = limits.cost_limit, limits.cost_key
    fine_tuning = Setting(False, fine_tuning.doc, fixed=True)
    critic_steps = Setting(5000, "In fine-tuning, the env steps in which only the critics learn.", minimum=0)
    policy_speed = Setting(1.0, "In fine-tuning, multiplies how fast the actions may change.", above=0, maximum=100)
    squash = Setting(
        True, "Whether tanh bounds the actions. False clips them, and comes with a `policy=` that does.", fixed=True
    )

    least_deviation = LEAST_DEVIATION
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
        if not (self.squash or self.fine_tuning):
            raise InputError(
                f"{name} can train a policy that clips its actions only with fine_tuning=True. Leave that on and raise "
                "policy_speed, or start from a policy with gaussian=tfrl.Gaussian(squash=True)."
            )
        self.policy, network = self.make_policy(), self.value_network or self.network
        if self.fine_tuning:  # The critics are those of a new agent, whatever suited the given policy.
            defaults, style = self.setting_values.defaults, self.policy.style
            network = network or Blueprint.of(defaults["network"], "network")
            style.value = style.value._replace(activation=defaults["activation"])
            self.engine.in_inference = [self.policy]
        self.critic = self.make_critic(
            self.policy,
            self.env_spaces,
            network,
            self.critics,
            memory=self.memory,
            outputs=None if outputs is None else whole_number("outputs", outputs),
        )
        self.target = Target(self.critic)
        self.reward_models = copies_for(self.policy, self.reward_model, self.curiosity)
        self.reward_unit = RewardUnit()
        self.anchor = Anchor(self.policy) if self.fine_tuning else None
        if self.cost_limit is not None:
            critic = ActionCritic(self.policy, self.env_spaces, network, 1, memory=self.memory)
            self.cost_model = CostModel(critic, _LIMIT_PERIOD, off_policy=True)
        self.spread = RunningSpread() if self.anchor or self.cost_model else None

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
        if self.fine_tuning:
            self.when(batch.policy_is_due, lambda: self.train_policy(batch))
        else:
            actor = self.train_policy(batch)
            logs |= {"policy_loss": actor.pop("loss"), **actor}
        self.update_targets(batch)
        return logs

    def train_policy(self, batch: Batch) -> Logs:
        """Takes one step on `compute_policy_loss`, with the terms of `smoothness`, `cost_limit` and `fine_tuning`."""

        def objective() -> tuple[Tensor, Logs]:
            result = self.smoothed(self.compute_policy_loss(batch), batch, self.reward_unit.value)
            loss, logs = result if isinstance(result, tuple) else (result, {})
            pull = spread = self.spread.value if self.spread else 1.0
            if costs := self.cost_model:
                values = self._tried(costs.critic, batch.observations, batch.noise, batch.state)
                loss, pull = loss + costs.penalty(ops.mean(values), spread), spread * (1 + costs.multiplier.value)
            if self.anchor:
                loss += pull * self.anchor.distance(batch)
            return loss, logs

        logs = self.minimize(objective, self.policy.trainable_variables)
        if self.anchor:
            self.anchor.follow(self.policy_speed)
        return logs

    @internal
    def propose(self, observations: Nest, noise: Nest, state: State) -> Proposal:
        """Samples the actions with which the policy explores."""
        return cast(StochasticPolicy, self.policy).propose(observations, noise, state)

    def _tried(
        self, critic: ActionCritic, observations: Nest, noise: Nest, state: State, choose: bool = False
    ) -> Tensor:
        """Returns a critic's values of sampled actions. Unless it must `choose`, it sums over the odds of choices."""
        proposal = self.propose(observations, noise, state)
        if not choose:
            return critic.lowest_expected(observations, proposal, state)
        values = critic(observations, proposal.actions, state)
        return ops.mean(values, axis=(0, *range(2, len(values.shape))))

    @internal
    def survey(self, batches: Batch, count: Tensor) -> None:
        """Measures how much each critic's values differ between two sampled actions, which is how hard it pulls."""
        if self.spread is None:
            return
        batch, rate = batches.take(0), 1 - ops.power(_SPREAD_KEPT, ops.cast(count, "float32"))
        pairs = [(self.critic, self.spread)]
        if costs := self.cost_model:
            factor = costs.unit.follow(typical_size(ops.abs(batches.costs)), count, 1.0)
            for variable in self.with_target_copies(costs.critic.heads[0].weights):
                variable.assign(variable * factor)
            pairs.append((costs.critic, costs.spread))
        for critic, spread in pairs:
            values = (
                self._tried(critic, batch.observations, each, batch.state, True)
                for each in (batch.noise, batch.next_noise)
            )
            spread.follow(ops.subtract(*values), rate)

    @internal
    def train_on_minibatch(self, batch: Batch) -> Logs:
        """Any critic of the costs learns first, from c + γ Q'(s', a')."""
        if not (costs := self.cost_model):
            return super().train_on_minibatch(batch)
        with costs.target.applied():
            following = self._tried(costs.critic, batch.next_observations, batch.next_noise, batch.next_state)
        targets = batch.costs / costs.unit.value + batch.discounts * following
        logs = costs.learn(self.engine, lambda: costs.critic(batch.observations, batch.actions, batch.state), targets)
        learned = super().train_on_minibatch(batch)
        return learned | logs if isinstance(learned, dict) else learned

    @internal
    def reset_targets(self) -> None:
        super().reset_targets()
        if self.anchor:
            self.anchor.copy()

    @internal
    def note_episodes(self, finished: Sequence[Episode]) -> None:
        """The multiplier waits until the policy can answer it."""
        if self.env_steps > max(self.critic_only_steps(), self.warmup_steps):
            super().note_episodes(finished)

    @internal
    def critic_only_steps(self) -> int:
        return self.critic_steps if self.fine_tuning else 0

    @classmethod
    @internal
    def settings_from(cls, policy: Policy) -> dict[str, Any]:
        return super().settings_from(policy) | {"squash": policy.squashes()}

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
        gaussian = Gaussian(contextual="diagonal", squash=self.squash)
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
        limits.check_limit(self.cost_limit, self.cost_model)
        return super().make_learner()


class DeterministicAgent(ContinuousAgent):
    """What TD3 and TD7 share: a deterministic policy that learns less often than its critics, and smoothed targets."""

    exploration_noise = Setting(
        0.1, "The deviation of sampled actions, where the bounds are ±1.", minimum=0, schedule=True
    ).where(Case.FINE_TUNING, STRIDE)
    policy_delay = shared_settings.policy_delay
    target_noise = Setting(0.2, "The deviation of the noise that smooths the next action.", minimum=0).where(
        Case.FINE_TUNING, STRIDE
    )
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
    def propose(self, observations: Nest, noise: Nest, state: State) -> Proposal:
        """The deviation is not `exploration_noise`, which may be 0."""
        actions = self.policy.distribution(observations, state).mode()
        return Proposal(
            keras.tree.map_structure(lambda action, shift: clipped(action + STRIDE * shift), actions, noise), None, None
        )

    @internal
    def make_policy(self) -> DeterministicPolicy:
        options = {"exploration_noise": self.exploration_noise, "squash": self.squash}
        return DeterministicPolicy(self.spaces, **options, **self.policy_options())

    @internal
    def policy_period(self) -> int:
        return self.policy_delay

    @internal
    def follow_settings(self) -> None:
        self.policy.set_exploration(self.exploration_noise)
