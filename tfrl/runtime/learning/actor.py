"""An actor that goes on learning."""

import contextlib
import os
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, internal, whole_number
from tfrl.core.files import staged
from tfrl.core.noise import NoiseShape
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.learners.minibatches import pooled_logs
from tfrl.runtime.description import Description
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.learning.file import State, TrainableFile
from tfrl.runtime.learning.graph import Graph
from tfrl.runtime.learning.learners import FAMILIES, EnvLearner, Lesson


class TrainableActor(ExportedActor):
    """What `tfrl.runtime.load` returns for a file that was exported with `trainable=True`.

    Attributes:
        discarded_updates: How many updates it has taken back since it was opened, because they were not finite.
    """

    KIND = "a trainable TFLite model"
    HANDLES = "_graph", "_learner"

    def __init__(
        self, file: TrainableFile, description: Description, *, seed: int | None = None, num_threads: int | None = None
    ) -> None:
        super().__init__(description, seed)
        self._file, self._num_threads, self._seed = file, num_threads, file.plan.seed if seed is None else seed
        self._state, self.discarded_updates = file.state(), 0
        self.connect()

    @property
    def env_steps(self) -> int:
        """The env steps that it has learned from, those before the export included."""
        return self._state.env_steps

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """Learns from recorded steps as the agent's `update` does, and returns the logs.

        Args:
            episodes: The steps since the last call, from `act(observation, deterministic=False)` and with rewards.
                For BC, demonstrations. While a replay buffer is still filling up, the logs have no loss.
        """
        lessons = self._learner.recorded(as_episodes(episodes, self.spaces), self._generator())
        kept = [(logs, lesson[0]) for lesson in lessons if (logs := self._learn(lesson))]
        return (pooled_logs(*map(list, zip(*kept, strict=True))) if kept else {}) | self._counts()

    def fit(
        self, env: Any, steps: int, *, max_episode_steps: int | None = None, verbose: bool = True
    ) -> dict[str, list[float]]:
        """Trains on one Gymnasium env, and returns the logs of each tenth of the steps.

        Args:
            env: An id, an env, or a function that makes one.
            steps: Env steps in all, rounded up to a whole update.
            max_episode_steps: Truncates episodes.
            verbose: Whether to print a line for each tenth.
        """
        if not isinstance(learner := self._learner, EnvLearner):
            raise InputError(
                f"{learner.plan.algorithm} learns from demonstrations. Call update(episodes) for each pass."
            )
        from tfrl.runtime.learning.fitting import fit  # Not at the top: all else works without Gymnasium.

        steps = whole_number("steps", steps)
        return fit(learner, self._learn, self._counts, env, steps, max_episode_steps, self._generator(), verbose)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes a trainable file with all that it has learned. After a power cut, the old or the new one is whole.

        Args:
            path: A `.tflite` file.
            force: Saves even a policy whose returns have clearly fallen since the actor was opened.
        """
        if not force and (fall := self._learner.progress.fall()):
            raise InputError(
                f"The policy has become worse, so {path} was not written: its return has fallen from {fall[0]:.4g} to "
                f"{fall[1]:.4g}. Call revert, or learn for longer. If the task has become harder, give force=True."
            )
        if (target := Path(path).expanduser()).suffix.lower() != ".tflite" or target.is_dir():
            raise InputError(f"The path is {path}, but must be a file that ends in .tflite.")
        with staged(target) as draft:
            draft.write_bytes(self._file.holding(self._state))

    def revert(self) -> None:
        """Goes back to the weights, statistics and optimizer state of the export, and empties any replay buffer."""
        with self._graph.lock:
            self._keep(shipped := self._file.shipped())
            self._graph.write(shipped.floats, shipped.integers)
            self._learner.forget()

    @internal
    def connect(self) -> None:
        plan = self._file.plan
        self._graph = Graph(self._file.model, plan, self._num_threads)
        self._graph.write(self._state.floats, self._state.integers)
        self._learner = FAMILIES[plan.family](self._graph, plan, self.spaces, NoiseShape.of(self))

    @internal
    def call_signature(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        return self._graph.call(signature, inputs)

    def _learn(self, lesson: Lesson) -> dict[str, float]:
        """Keeps the result only if all of it is finite. Nothing acts on the weights before that is known."""
        steps, learn = lesson
        with self._graph.lock, contextlib.ExitStack() as undo:
            undo.callback(self._graph.write, self._state.floats, self._state.integers)
            logs = learn(self.env_steps)
            floats, integers = self._graph.read()
            if np.isfinite(floats).all() and np.isfinite(logs.get("loss", 0)):
                self._keep(State(floats, integers, self.env_steps + steps))
                if logs:
                    self._learner.progress.note_learning()
                undo.pop_all()
                return logs
        self._state = self._state._replace(env_steps=self.env_steps + steps)
        self.discarded_updates += 1
        message = "An update was not finite, and was discarded. Look for a broken sensor or reward, or call revert."
        warnings.warn(message, stacklevel=1)
        return {}

    def _keep(self, state: State) -> None:
        self._state, self.model_version = state, zlib.crc32(state.floats.data)

    def _counts(self) -> dict[str, float]:
        return {"env_steps": self.env_steps, "discarded_updates": self.discarded_updates}

    def _generator(self) -> np.random.Generator:
        """The agent's own, so that both would draw the same numbers."""
        return np.random.default_rng([self._seed, self.env_steps, 1])
