"""Agents that learn from demonstrations or a teacher alone."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.agent import Agent
from tfrl.engine import optimizers
from tfrl.envs.opening import EnvSource
from tfrl.episodes.episodes import EpisodeSource
from tfrl.errors import InputError, real_number, suggest, whole_number
from tfrl.evaluation.controllers import Controller
from tfrl.evaluation.scores import as_keys
from tfrl.feeds.demonstrations import Demonstrations
from tfrl.fitting.epochs import run_epochs
from tfrl.fitting.validation import Validation
from tfrl.internal import internal
from tfrl.policies import StochasticPolicy
from tfrl.runtime import Actor
from tfrl.settings import Setting
from tfrl.spaces import Nest
from tfrl.training.dataset_learner import DatasetTrainer
from tfrl.training.distillation import TaughtLearner
from tfrl.training.setting_groups import GaussianSettings, PrivilegedSettings

DEFAULT_EPOCHS = 100


def _or_from_a_teacher(fit: Callable[..., keras.callbacks.History]) -> Callable[..., keras.callbacks.History]:
    """With a teacher the arguments are those of `Agent.fit`, where `epochs` is no longer the second."""

    @functools.wraps(fit)
    def either(agent: "SupervisedAgent", *arguments: Any, teacher: Any = None, **options: Any) -> Any:
        if teacher is None:
            return fit(agent, *arguments, **options)
        with agent.learner.taught_by(teacher):
            return Agent.fit(agent, *arguments, **options)

    return either


class SupervisedAgent(Agent, GaussianSettings, PrivilegedSettings):
    """A minibatch has `observations`, `actions` as samples of `policy.distribution`, and `state`.

    Its `env_steps`, on which schedules run, counts each demonstrated step once for each epoch, and each
    step with a teacher once.
    """

    learning_rate = Agent.learning_rate.with_default(1e-3)
    clip_rewards = end_on_life_loss = gamma = None  # No settings here: it sees no rewards.

    rollout_steps = Setting(
        None, "With a teacher, steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1
    )
    passes = Setting(10, "With a teacher, how many times each step is learned from.", minimum=1)

    learner: TaughtLearner

    def build_networks(self) -> None:
        self.policy = StochasticPolicy(self.spaces, gaussian=self.gaussian, **self.policy_options())

    @_or_from_a_teacher
    def fit(
        self,
        episodes: EpisodeSource,
        epochs: int = DEFAULT_EPOCHS,
        *,
        teacher: Actor | Controller | None = None,
        initial_epoch: int = 0,
        validation_split: float = 0.0,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = 10,
        validation_freq: int = 1,
        info_keys: Sequence[str] = (),
        max_episode_steps: int | None = None,
        verbose: int | str = "auto",
        **unknown: Any,
    ) -> keras.callbacks.History:
        """Trains on demonstrations. The keywords that are not listed here are as for other agents.

        Args:
            episodes: A `tfrl.Episodes`, or the path of one.
            epochs: How many times each step is learned from. To a callback an epoch is one batch.
            teacher: Makes the call `fit(env, steps, teacher=...)`, with the keywords of other agents. This agent then
                plays, and learns what the teacher would have done at each step (DAgger, Ross et al. 2011). A teacher is
                an agent, an export, or any object with `act(observation)` and `reset()`.
            validation_split: The share of the episodes, the last ones, that is held out for `val_loss`.
        """
        for name in unknown:
            advice = suggest(name, inspect.signature(self.fit).parameters.keys() - {"unknown"})
            if name in self.setting_values.declared:
                advice = "Give it to the constructor."
            elif name in ("steps", "num_envs"):
                advice = "To learn in an env, give teacher= too."
            elif "_column" in name:
                advice = "Give it to tfrl.Episodes.load, and the result to fit."
            raise InputError(f"{type(self).__name__}.fit learns from episodes, and has no argument {name!r}. {advice}")
        self.check_can_learn(callbacks)
        epochs, initial_epoch = whole_number("epochs", epochs), whole_number("initial_epoch", initial_epoch, minimum=0)
        data = Demonstrations(episodes, self.spaces)
        split = _training_steps(data.lengths, real_number("validation_split", validation_split, 1))
        validation = Validation(
            validation_env, validation_episodes, validation_freq, as_keys(info_keys), max_episode_steps
        )
        if split < len(data):
            validation.scorers.append(lambda: self.learner.assess(data, slice(split, None)))
        with validation.opened(self, self.observation_sample.get(), lambda: self.seed):
            trainer = DatasetTrainer(self.learner, self, data, slice(split))
            return run_epochs(
                self.trainee(callbacks), trainer, [1] * epochs, initial_epoch, validation, callbacks, verbose
            )

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """One epoch on these demonstrations. Returns the logs."""
        self.check_can_learn()
        trainer = DatasetTrainer(self.learner, self, Demonstrations(episodes, self.spaces), slice(None))
        trainer.restart()
        logs = trainer.update()
        return {**optimizers.figures(self.optimizer), **logs, "env_steps": self.env_steps}

    def value(self, observations: Nest, state: np.ndarray | None = None) -> np.ndarray:
        raise InputError(f"{type(self).__name__} learns no values. Start tfrl.PPO from it with policy=agent.policy.")

    @internal
    def make_learner(self) -> TaughtLearner:
        return TaughtLearner(self)


def _training_steps(lengths: np.ndarray, validation_split: float) -> int:
    held_out = max(1, round(len(lengths) * validation_split)) if validation_split else 0
    if held_out >= len(lengths):
        raise InputError(
            f"validation_split is {validation_split}, which holds out whole episodes and leaves none of these "
            f"{len(lengths)} to learn from. Give more episodes, mark where they end, or hold out less."
        )
    return int(lengths[: len(lengths) - held_out].sum())
