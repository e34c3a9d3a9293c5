"""Soft actor-critic."""

import dataclasses
import math
import operator
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.continuous import ContinuousAgent
from tfrl.agents.fine_tuning import LEAST_DEVIATION
from tfrl.agents.support import move_atoms, return_size
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, Spaces, internal
from tfrl.core.cases import Case, cases_of
from tfrl.learners.replay import ReplayLearner
from tfrl.ops import project_onto_support
from tfrl.policies import ActionCritic, Policy, StochasticPolicy
from tfrl.policies.action_head import Proposal
from tfrl.policies.gaussian import Gaussian, as_gaussian
from tfrl.policies.normalized_critic import ATOMS, REACH, SUPPORT, NormalizedCritic, Steps, mean_of
from tfrl.settings import Setting

_ENTROPIES, _TEMPERATURES = ("entropy", "choice_entropy"), ("temperature", "choice_temperature")
_FINE_ENTROPY = math.log(LEAST_DEVIATION * math.sqrt(2 * math.pi * math.e))
_FULLEST = 0.8
"""The normalised critic's unit grows when the mean of a target passes this share of the support."""


def _squashed(value: Any, name: str) -> Gaussian:
    return dataclasses.replace(as_gaussian(value, name), squash=True)


@keras.saving.register_keras_serializable("tfrl")
class SAC(ContinuousAgent):
    """Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905), for any action.

    Expectations over choices are exact sums (Christodoulou 2019, arXiv:1910.07207). In an action that has Boxes too,
    the choices have a temperature of their own (Delalleau et al. 2019, arXiv:1912.11077). By default the critics are
    normalised and categorical (Palenicek et al. 2025, arXiv:2509.25174).

    ```python
    agent = tfrl.SAC("Pendulum-v1", seed=0)
    agent.fit("Pendulum-v1", steps=20_000)
    ```
    """

    policy: StochasticPolicy

    normalized_critic = Setting(
        True,
        "Gives the critics batch normalisation and a distribution of the return. A subclass has False.",
        fixed=True,
    ).where(Case.MANY_CHOICES, False)
    batch_norm = ContinuousAgent.batch_norm.where(Case.NORMALIZED, True).where(Case.SMOOTHNESS, False)
    network = ContinuousAgent.network.where(Case.NORMALIZED, (128, 128, 128)).where(Case.NORMALIZED_SMALL, (64, 64, 64))
    batch_size = ContinuousAgent.batch_size.where(Case.NORMALIZED, 128)
    updates_per_step = ContinuousAgent.updates_per_step.where(Case.NORMALIZED, 2.0).where(Case.NORMALIZED_SMALL, 1.0)
    tau = ContinuousAgent.tau.where(Case.NORMALIZED, 0.02)
    policy_delay = shared_settings.policy_delay.with_default(1).where(Case.NORMALIZED, 2)
    gaussian = Setting(
        None, "Any `tfrl.Gaussian`, which SAC squashes. None has contextual deviations.", kind=_squashed, fixed=True
    )
    entropy_weight = Setting(None, "The temperature. None learns it.", kind=float, minimum=0, schedule=True)
    target_entropy = Setting(
        None,
        "A learned temperature's aim. None is −½ a dimension (plain critics −1, fine-tuning −2), or `choice_entropy`.",
        kind=float,
    )
    choice_entropy = Setting(
        0.5, "The target entropy of choices, as a share of a uniform distribution's.", minimum=0, maximum=1
    )

    takes_choices = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if cls.normalized_critic is SAC.normalized_critic:  # Its own losses may be written for the plain critic.
            cls.normalized_critic = SAC.normalized_critic.with_default(False)
        super().__init_subclass__(**kwargs)

    def build_networks(self) -> None:
        super().build_networks()
        self._dimensions = sum(leaf.size for leaf in self.spaces.action.leaves if leaf.kind == "Box")
        # The normalised critic's unit follows the return, of which one step's reward is about the share 1 − γ.
        share = (max(1 - self.gamma, 0.01) if self.normalized_critic else 1.0) * (0.01 if self.fine_tuning else 1.0)
        first = keras.initializers.Constant(math.log(share))
        scalar = {"shape": (), "initializer": first, "dtype": "float32", "autocast": False}
        self.log_temperature = self.add_weight(**scalar)
        is_hybrid = self._dimensions and self.policy.head.choice_counts
        self.log_choice_temperature = self.add_weight(**scalar) if is_hybrid else None

    @property
    def temperature(self) -> Tensor:
        """The weight of the entropy. In a hybrid action, that of the Boxes'."""
        return self._temperatures()[0] * self.reward_unit.value

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The critics' error against r + γ (min Q'(s', a') − α log π(a' | s')), where a' is a new sample."""
        proposal = self.policy.propose(batch.next_observations, batch.next_noise, batch.next_state)
        if isinstance(self.critic, NormalizedCritic):
            loss, logs, values = self._cross_entropy(self.critic, batch, proposal)
        else:
            with self.target.applied():
                values = self.critic.lowest_expected(batch.next_observations, proposal, batch.next_state)
            loss, logs = self.critic_loss(batch, values + self._bonus(proposal))
        if self._policy_waits():  # A step within `when` logs nothing, so the policy's figures are those at s'.
            policy_loss, entropies = self._policy_loss(values, proposal)
            logs |= {"policy_loss": policy_loss, **entropies}
        return loss, logs

    def _cross_entropy(self, critic: NormalizedCritic, batch: Batch, proposal: Proposal) -> tuple[Tensor, Logs, Tensor]:
        """Returns the same error between distributions of the return, as in C51, its logs, and the next values."""
        steps = Steps(batch.observations, batch.actions, batch.state)
        with self.target.applied():
            reference = steps if self.training_mode else None
            next_probs = critic.lowest_probs(batch.next_observations, proposal, batch.next_state, reference)
        returns = batch.rewards[:, None] + batch.discounts[:, None] * (SUPPORT + self._bonus(proposal)[:, None])
        targets = ops.stop_gradient(project_onto_support(returns, next_probs, SUPPORT))
        log_probs = ops.log_softmax(critic.logits(steps))
        values, aims = mean_of(ops.exp(log_probs)), ops.sum(next_probs * returns, axis=-1)
        loss = batch.weighted_mean(-ops.sum(targets * log_probs, axis=(0, 2)))
        return loss, {"q_value": values, "q_target": aims, "td_error": ops.abs(values - aims)}, mean_of(next_probs)

    def compute_policy_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """α log π(a | s) − min Q(s, a), differentiated through the sample a."""
        proposal = self.policy.propose(batch.observations, batch.noise, batch.state)
        return self._policy_loss(self.critic.lowest_expected(batch.observations, proposal, batch.state), proposal)

    def _policy_loss(self, values: Tensor, proposal: Proposal) -> tuple[Tensor, Logs]:
        entropies = zip(_ENTROPIES, map(ops.mean, proposal.entropies()), strict=False)
        return -ops.mean(values + self._bonus(proposal)), dict(entropies)

    def train_step(self, batch: Batch) -> Logs:
        """The paper's algorithm 1: the critics, the policy, the temperature, and then the target weights."""
        logs = self.minimize(lambda: self.compute_loss(batch), self.critic.trainable_variables)
        if self.normalized_critic and "q_target" in logs:
            self.reward_unit.make_room(ops.max(ops.abs(logs["q_target"])) / (_FULLEST * REACH))
        if self._policy_waits():
            self.when(batch.policy_is_due, lambda: self._train_actor(batch))
        else:
            logs |= self._train_actor(batch)
        self.update_targets(batch)
        temperatures = [each * self.reward_unit.value for each in self._temperatures()]
        return logs | dict(zip(_TEMPERATURES, temperatures, strict=False))

    def _policy_waits(self) -> bool:
        return self.policy_delay > 1 or self.fine_tuning

    def _train_actor(self, batch: Batch) -> Logs:
        """Takes a step for the policy, and one for a learned temperature."""
        logs, variables = self.train_policy(batch), self._log_temperatures()
        if self.entropy_weight is None:
            excesses = [logs[name] - aim for name, aim in zip(_ENTROPIES, self._aims(batch), strict=False)]
            self.minimize(lambda: sum(map(operator.mul, variables, excesses)), variables)
        return {"policy_loss": logs.pop("loss"), **logs}

    def optimizer_parts(self) -> dict[str, list[keras.Variable]]:
        return super().optimizer_parts() | {"temperature": self._log_temperatures()}

    def _log_temperatures(self) -> list[keras.Variable]:
        """One log-temperature for the continuous part of the action and one for the discrete, where each exists."""
        return [each for each in (self.log_temperature, self.log_choice_temperature) if each is not None]

    def _temperatures(self) -> list[Tensor]:
        """Returns the temperature of each part of the action, in the unit of the values."""
        fixed = self.entropy_weight
        return [ops.exp(each) if fixed is None else fixed / self.reward_unit.value for each in self._log_temperatures()]

    def _aims(self, batch: Batch) -> list[Tensor]:
        """Returns the target entropy of each part of the action."""
        head, each = self.policy.head, _FINE_ENTROPY if self.fine_tuning else -0.5 if self.normalized_critic else -1
        aims = [each * self._dimensions] if self._dimensions else []
        if head.choice_counts:
            aims.append(self.choice_entropy * ops.mean(head.most_choice_entropy(self.policy.legal(batch.observations))))
        return aims if self.target_entropy is None else [self.target_entropy, *aims[1:]]

    def _bonus(self, proposal: Proposal) -> Tensor:
        return sum(map(operator.mul, self._temperatures(), proposal.entropies()))

    @internal
    def default_cases(self, spaces: Spaces, settings: Mapping[str, Any]) -> set[Case]:
        default = type(self).normalized_critic.default_in(cases_of(spaces, settings))
        return cases_of(spaces, settings, normalized=bool(settings.get("normalized_critic", default)))

    @classmethod
    @internal
    def settings_from(cls, policy: Policy) -> dict[str, Any]:
        """A clone has PPO's default Gaussian, which is not SAC's."""
        has_box = any(leaf.kind == "Box" for leaf in policy.spaces.action.leaves)
        settings = super().settings_from(policy)
        return settings | {"gaussian": settings.get("gaussian") or (Gaussian() if has_box else None)}

    @internal
    def make_critic(self, *arguments: Any, **options: Any) -> ActionCritic:
        return (NormalizedCritic if self.normalized_critic else ActionCritic)(*arguments, **options)

    @internal
    def policy_period(self) -> int:
        return self.policy_delay

    @internal
    def follows_reward_size(self) -> bool:
        return self.normalized_critic or super().follows_reward_size()

    @internal
    def reward_size(self, batch: Batch) -> Tensor:
        """With a fixed temperature, the entropy's bonus may be larger than the rewards."""
        size = return_size(batch, self.gamma) / REACH if self.normalized_critic else super().reward_size(batch)
        return ops.maximum(size, 0.0 if self.entropy_weight is None else self.entropy_weight)

    @internal
    def rescale_values(self, factor: Tensor) -> None:
        if self.normalized_critic:
            move_atoms(self.with_target_copies(self.value_weights()), ATOMS, factor)
        else:
            super().rescale_values(factor)
        for variable in self._log_temperatures():
            variable.assign_add(ops.log(factor))

    @internal
    def make_learner(self) -> ReplayLearner:
        most = sum(map(math.log, self.policy.head.choice_counts))
        if not (self._dimensions or self.target_entropy is None or 0 < self.target_entropy < most):
            raise InputError(
                f"target_entropy is {self.target_entropy}, but the entropy of {self.spaces.action} lies between 0 and "
                f"{most:.3g}. Give a number in between, or use choice_entropy."
            )
        return super().make_learner()

    @internal
    def make_policy(self) -> Policy:
        if self.gaussian is None:
            return super().make_policy()
        gaussian = dataclasses.replace(self.gaussian, squash=self.squash)
        return StochasticPolicy(self.spaces, gaussian=gaussian, **self.policy_options())
