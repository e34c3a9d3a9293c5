"""A trainable file as its learner sees it: NumPy arrays go in, and LiteRT runs the exported update on them."""

import contextlib
import math
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfrl.core import Spaces, Transitions
from tfrl.core.litert import Model
from tfrl.core.nests import by_path
from tfrl.core.noise import NoiseShape
from tfrl.core.outliers import RewardLimit, moments
from tfrl.episodes import Episodes
from tfrl.learners.learner import Figures, Leaves, Moments, Trainable
from tfrl.runtime.learning import plan as names
from tfrl.runtime.learning.file import State, TrainableFile
from tfrl.runtime.learning.returns import ReturnMonitor


class TrainableModel(Trainable):
    """Implements `Trainable` with the signatures of a trainable file, which share its variables."""

    state_size = seed = 0
    settings: Any = None

    def __init__(self, file: TrainableFile, spaces: Spaces, noise: NoiseShape, seed: int, threads: int | None) -> None:
        self.litert, self._plan, self._file = Model(file.model, num_threads=threads), file.plan, file
        self.spaces, self.env_spaces, self.noise = spaces, spaces, noise
        self.seed, self.settings = seed, file.plan.learner_settings()
        self.reward_limit, self.returns = RewardLimit(file.plan.reward_limit), ReturnMonitor()
        self._run(names.WRITE, *file.state[:2])

    @property
    def env_steps(self) -> int:
        return self._file.state.env_steps

    def update(self, arrays: Any) -> tuple[Figures, Leaves]:
        logs, *results = self._run(names.UPDATE, np.array(self.rate_share, "float32"), *arrays)
        return dict(zip(self._plan.logs, logs.tolist(), strict=True)), results

    def advance(self, steps: int, learn: Callable[[], Figures]) -> Figures:
        """Keeps the result only if all of it is finite. Nothing acts on the weights before that is known."""
        before = self._file.state
        with self.litert.lock, contextlib.ExitStack() as undo:
            undo.callback(self._run, names.WRITE, before.floats, before.integers)
            logs = learn()
            floats, integers = self.read()
            if np.isfinite(floats).all() and np.isfinite(logs["loss"]):
                self._keep(State(floats, integers, before.env_steps + steps))
                self.returns.has_learned |= not np.array_equal(integers, before.integers)  # The optimizer's count.
                undo.pop_all()
                return logs
        self._file.state = before._replace(env_steps=before.env_steps + steps)
        self._file.discarded_updates += 1
        message = "An update was not finite, and was discarded. Look for a broken sensor or reward, or call revert."
        warnings.warn(message, stacklevel=1)
        return {}

    def start_again(self, state: State) -> None:
        """Takes these weights, and forgets the rewards that it has seen."""
        with self.litert.lock:
            self._run(names.WRITE, state.floats, state.integers)
            self._keep(state)
        self.reward_limit, self.returns = RewardLimit(self._plan.reward_limit), ReturnMonitor()

    def _keep(self, state: State) -> None:
        self._file.state, self._file.version = state, zlib.crc32(state.floats.data)

    def read(self) -> Leaves:
        """Returns the variables as the `floats` and the `integers` of a `State`."""
        return self._run(names.READ, np.zeros(1, "int32"))

    @contextlib.contextmanager
    def changing_nothing(self) -> Iterator[None]:
        with self.litert.lock, contextlib.ExitStack() as undo:
            undo.callback(self._run, names.WRITE, *self.read())
            yield

    def moments(self, observations: Leaves, envs: int = 1) -> Moments:
        if not self._plan.normalized:
            return []
        # The policy's normaliser is the first. Its mean, its variance and its count lie side by side.
        floats = [each for each in self._plan.variables if "float" in each.dtype]
        first = next(index for index, each in enumerate(floats) if each.name.endswith("normalizer/mean"))
        stops = np.cumsum([math.prod(each.shape) for each in floats[: first + 3]])
        known = np.split(self.read()[0], stops)[first:-1]
        space = self.spaces.observation
        return [moments(space, observations, leaves, known, envs) for leaves in self._plan.normalized]

    def add_moments(self, moments: Moments) -> None:
        self._run(names.OBSERVE, moments)

    def note_steps(self, steps: Transitions | Episodes) -> None:
        self.returns.add(*(np.asarray(each).ravel() for each in (steps.rewards, steps.terminations, steps.truncations)))

    def has_blank_policy(self) -> bool:
        return self._plan.settings.get("warms_up_at_random", True)

    def sample(self, *inputs_and_noise: np.ndarray) -> Leaves:
        return self._run(names.SAMPLE, *inputs_and_noise)

    def to_samples(self, actions: Leaves) -> Leaves:
        return self._run(names.TO_SAMPLES, actions)

    def surprise(self, inputs: Leaves, samples: Leaves) -> np.ndarray:
        return self._run(names.SURPRISE, inputs, samples)[0]

    def _run(self, signature: str, *nests: Any) -> Leaves:
        """Calls one of the signatures for learning, whose inputs the plan names by their paths in these nests."""
        arrays, paths = dict(by_path(nests)), self._plan.inputs[signature]
        outputs = self.litert.run(signature, {f"input_{index}": arrays[path] for index, path in enumerate(paths)})
        return [outputs[f"output_{index}"] for index in range(len(outputs))]
