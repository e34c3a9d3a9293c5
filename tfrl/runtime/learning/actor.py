"""An actor that goes on learning."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.core import InputError, internal
from tfrl.core.files import staged
from tfrl.core.noise import NoiseShape
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.learners.dataset import DatasetLearner
from tfrl.runtime.description import Description
from tfrl.runtime.exported import ExportedActor
from tfrl.runtime.learning.file import TrainableFile
from tfrl.runtime.learning.model import TrainableModel


class TrainableActor(ExportedActor):
    """What `tfrl.runtime.load` returns for a file that was exported with `trainable=True`."""

    KIND = "a trainable TFLite model"
    HANDLES = "_model", "_learner"

    def __init__(self, file: TrainableFile, description: Description, seed: int | None, threads: int | None) -> None:
        super().__init__(description, seed)
        self._file, self._threads, self._seed = file, threads, file.plan.seed if seed is None else seed
        self.connect()

    @property
    def env_steps(self) -> int:
        """The env steps that it has learned from, those before the export included."""
        return self._file.state.env_steps

    @property
    def discarded_updates(self) -> int:
        """How many updates it has taken back since it was opened, because they were not finite."""
        return self._file.discarded_updates

    @property
    def model_version(self) -> int:
        return self._file.version

    @model_version.setter
    def model_version(self, version: int) -> None:
        self._file.version = version

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """Learns from recorded steps as the agent's `update` does, and returns the logs.

        Args:
            episodes: The steps since the last call, from `act(observation, deterministic=False)` and with rewards.
                For BC, demonstrations.
        """
        return self._learner.learn_recorded(as_episodes(episodes, self.spaces)) | self._file.counts()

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
        if isinstance(self._learner, DatasetLearner):
            raise InputError(
                f"{self._file.plan.algorithm} learns from demonstrations. Call update(episodes) for each pass."
            )
        from tfrl.runtime.learning.fitting import fit  # Not at the top: all else works without Gymnasium.

        self._model.returns.restart()
        return fit(self._learner, self._file, env, steps, max_episode_steps, verbose)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes a trainable file with all that it has learned. After a power cut, the old or the new one is whole.

        Args:
            path: A `.tflite` file.
            force: Saves even a policy whose returns have clearly fallen since the actor was opened.
        """
        if not force and (fall := self._model.returns.fall()):
            raise InputError(
                f"The policy has become worse, so {path} was not written: its return has fallen from {fall[0]:.4g} to "
                f"{fall[1]:.4g}. Call revert, or learn for longer. If the task has become harder, give force=True."
            )
        if (target := Path(path).expanduser()).suffix.lower() != ".tflite" or target.is_dir():
            raise InputError(f"The path is {path}, but must be a file that ends in .tflite.")
        with staged(target) as draft:
            draft.write_bytes(self._file.holding(self._file.state))

    def revert(self) -> None:
        """Goes back to the weights, statistics and optimizer state of the export, and empties any replay buffer."""
        self._model.start_again(self._file.shipped())
        self._learner = self._file.plan.learner(self._model)

    @internal
    def connect(self) -> None:
        self._file = copy.copy(self._file)  # Even a shallow copy of an actor learns for itself.
        self._model = TrainableModel(self._file, self.spaces, NoiseShape.of(self), self._seed, self._threads)
        self._learner = self._file.plan.learner(self._model)

    @internal
    def call_signature(self, signature: str, inputs: dict[str, np.ndarray]) -> Mapping[str, Any]:
        return self._model.litert.run(signature, inputs)
