"""The part that a family of algorithms gives its agents, to get from experience to `train_step`."""

from collections.abc import Callable, Sequence
from typing import Any

from tfrl.core import InputError, Transitions
from tfrl.envs.source import Source
from tfrl.learners.trainer import Trainer
from tfrl.replay import Replay
from tfrl.replay.samplers import PrioritizedSampler
from tfrl.runtime.learning.plan import Plan


class Learner:
    """Joins a feed to the engine. It lives as long as its agent, so it compiles once for all calls of `fit`.

    A family whose agents learn from rewards in envs defines the last two methods. Any other has a `fit` of its own.
    """

    default_num_envs = 8
    replay: Replay | None = None
    priorities: PrioritizedSampler | None = None
    """These two are what a backup must keep beside the agent's weights."""

    def examine(self, example_env: Callable[[], Any]) -> None:
        """Called for the env of the constructor and of each `fit`, to take from it what it needs beyond steps."""

    def trainer(self, source: Source, info_keys: Sequence[str]) -> Trainer:
        """Returns what steps these envs and learns from them during one call of `fit`."""
        raise NotImplementedError

    def learn_recorded(self, transitions: Transitions, steps: int) -> dict[str, float]:
        """Learns from consecutive transitions, which the user took so many env steps to get. Returns the logs."""
        raise NotImplementedError

    def for_device(self, plan: Plan) -> tuple[Plan, Callable[..., Any]]:
        """Returns the plan with this family's part of it, and the method that `Engine.run` calls for an update."""
        raise InputError(f"{plan.algorithm} cannot learn on a device. Export it without trainable, or use SAC or BC.")
