"""Soft actor-critic."""

import dataclasses
import math
import operator
from typing import Any

import keras
from keras import ops

from tfrl.agents.continuous import ContinuousAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, internal
from tfrl.learners.replay import ReplayLearner
from tfrl.policies import Policy, StochasticPolicy
from tfrl.policies.action_head import Proposal
from tfrl.policies.gaussian import Gaussian, as_gaussian
from tfrl.settings import Setting

_ENTROPIES, _TEMPERATURES = ("entropy", "choice_entropy"), ("temperature", "choice_temperature")


def _squashed(value: Any, name: str) -> Gaussian:
    return dataclasses.replace(as_gaussian(value, name), squash=True)


@keras.saving.register_keras_serializable("tfrl")
class SAC(ContinuousAgent):
    """Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905), for any action.

    Expectations over choices are exact sums (Christodoulou 2019, arXiv:1910.07207). In an action that has Boxes too,
    the choices have a temperature of their own (Delalleau et al. 2019, arXiv:1912.11077).

    ```python
    agent = tfrl.SAC("Pendulum-v1", seed=0)
    agent.fit("Pendulum-v1", steps=20_000)
    ```
    """

    policy: StochasticPolicy

    gaussian = Setting(
        None, "Any `tfrl.Gaussian`, which SAC squashes. None has contextual deviations.", kind=_squashed, fixed=True
    )
    entropy_weight = Setting(None, "The temperature. None learns it.", kind=float, minimum=0, schedule=True)
    target_entropy = Setting(
        None,
        "What a learned temperature aims at. None is −1 a dimension, or without a Box `choice_entropy`.",
        kind=float,
    )
    choice_entropy = Setting(
        0.5, "The target entropy of choices, as a share of a uniform distribution's.", minimum=0, maximum=1
    )

    takes_choices = True

    def build_networks(self) -> None:
        super().build_networks()
        self._dimensions = sum(leaf.size for leaf in self.spaces.action.leaves if leaf.kind == "Box")
        scalar = {"shape": (), "initializer": "zeros", "dtype": "float32", "autocast": False}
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
        with self.target.applied():
            values = self.critic.lowest_expected(batch.next_observations, proposal, batch.next_state)
        return self.critic_loss(batch, values + self._bonus(proposal))

    def compute_policy_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """α log π(a | s) − min Q(s, a), differentiated through the sample a."""
        proposal = self.policy.propose(batch.observations, batch.noise, batch.state)
        values = self.critic.lowest_expected(batch.observations, proposal, batch.state)
        entropies = zip(_ENTROPIES, map(ops.mean, proposal.entropies()), strict=False)
        return -ops.mean(values + self._bonus(proposal)), dict(entropies)

    def train_step(self, batch: Batch) -> Logs:
        """The paper's algorithm 1: the critics, the policy, the temperature, and then the target weights."""
        logs = self.minimize(lambda: self.compute_loss(batch), self.critic.trainable_variables)
        actor, variables = self.train_policy(batch), self._log_temperatures()
        if self.entropy_weight is None:
            excesses = [actor[name] - aim for name, aim in zip(_ENTROPIES, self._aims(batch), strict=False)]
            self.minimize(lambda: sum(map(operator.mul, variables, excesses)), variables)
        self.update_targets(batch)
        temperatures = zip(
            _TEMPERATURES, [each * self.reward_unit.value for each in self._temperatures()], strict=False
        )
        return {**logs, "policy_loss": actor.pop("loss"), **actor, **dict(temperatures)}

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
        head, aims = self.policy.head, [-self._dimensions] if self._dimensions else []
        if head.choice_counts:
            aims.append(self.choice_entropy * ops.mean(head.most_choice_entropy(self.policy.legal(batch.observations))))
        return aims if self.target_entropy is None else [self.target_entropy, *aims[1:]]

    def _bonus(self, proposal: Proposal) -> Tensor:
        return sum(map(operator.mul, self._temperatures(), proposal.entropies()))

    @internal
    def reward_size(self, batch: Batch) -> Tensor:
        """With a fixed temperature, the entropy's bonus may be larger than the rewards."""
        return ops.maximum(super().reward_size(batch), 0.0 if self.entropy_weight is None else self.entropy_weight)

    @internal
    def rescale_values(self, factor: Tensor) -> None:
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
        return StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())
