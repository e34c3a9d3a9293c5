"""The base of every agent."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfrl import backend
from tfrl.backend import Logs, Tensor
from tfrl.collection import Transitions, transitions_of
from tfrl.collection.source import Source
from tfrl.envs.opening import EnvSource
from tfrl.envs.wrappers import warn_of_observation_statistics
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.errors import InputError, whole_number
from tfrl.evaluation.evaluating import evaluate
from tfrl.evaluation.scores import as_keys
from tfrl.export.exporting import export
from tfrl.export.modes import VALIDATION_EPISODES
from tfrl.export.report import ExportReport
from tfrl.export.request import Request
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.seeding import seeded_initializers
from tfrl.networks.torsos import as_activation
from tfrl.policies import Policy
from tfrl.runtime import Actor
from tfrl.spaces import Nest, Spaces
from tfrl.training.batch import Batch
from tfrl.training.epochs import run_epochs
from tfrl.training.learner import Learner
from tfrl.training.optimizers import check_learning_rate_is_free, learning_rate_of
from tfrl.training.plan import Plan, refuse_unknown_arguments
from tfrl.training.settings import Setting, declared_settings
from tfrl.training.sourcing import local_source, worker_source
from tfrl.training.storage import StoredModel
from tfrl.training.updating import Compiled
from tfrl.training.validation import Validation

DEFAULT_NUM_ENVS = 8
MOST_BYTES_A_CALL = 2**25
"""Of the minibatches that the host gathers for one compiled call."""
_RATE_CALLBACKS = keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau


class Agent(StoredModel, Actor):
    """A `keras.Model` whose `train_step` is a reinforcement learning algorithm.

    Args:
        env: An id, an env, a vector env, a function that makes one, or `tfrl.Spaces`. Only the spaces are kept.
        name: The Keras model's name.
        policy: Another agent's policy, whose networks, weights and statistics this one starts from.
        **settings: The hyperparameters that the class declares with `tfrl.Setting`.

    Attributes:
        policy: The Keras model from observations to actions, which is all that `export` writes.
        env_steps: How many env steps the agent has learned from in its lifetime.
        export_report: What the check of the latest `export` measured.
    """

    policy: Policy
    export_report: ExportReport | None = None

    gamma = Setting(0.99, "The discount.", minimum=0, maximum=1)
    batch_size = Setting(64, "Steps in each gradient step.", minimum=1)
    network = Setting(
        None, "The torso: widths, a Keras layer or model, or a dict of them.", kind=Blueprint.of, fixed=True
    )
    activation = Setting("tanh", "Of the layers that widths stand for.", kind=as_activation, fixed=True)
    normalize_observations = Setting(
        None, "Standardises Box observations by running statistics. None does all but images.", kind=bool, fixed=True
    )
    images = Setting(
        None,
        "Whether uint8 Boxes that look like images get a CNN. None leaves out grids of codes, up to 7×7×3.",
        kind=bool,
        fixed=True,
    )
    clip_rewards = Setting(False, "Clips rewards to ±1, for learning alone.", atari=True)
    end_on_life_loss = Setting(False, "A lost life in an Atari game ends the return, for learning alone.", atari=True)

    def __init__(
        self, env: EnvSource | Spaces, *, name: str | None = None, policy: Any = None, **settings: Any
    ) -> None:
        start = policy.policy if isinstance(policy, Agent) else policy
        if not isinstance(start, Policy | None):
            raise InputError(f"policy is {policy!r}, but must be another agent's `policy`. For a torso, use network=.")
        inherited = start._agent_settings().items() if start else ()
        declared = declared_settings(type(self))
        super().__init__(env, name=name, **{key: value for key, value in inherited if key in declared} | settings)
        if start and start.spaces == self.spaces:  # Its weights follow the order of its own keys.
            self._take_spaces(start.spaces)
        backend.start()
        with seeded_initializers(self.seed):
            self.build_networks()
        if start:
            self.policy._start_from(start)
        self.built = True
        self.noise_size, self.noise_steps = self.policy.noise_size, self.policy.noise_steps
        self.state_size = self.policy.state_size
        self._random = np.random.default_rng(self.seed)
        self._inference = Compiled()
        self.compile()

    def build_networks(self) -> None:
        """Makes `policy`, and whatever else the algorithm trains. Layers that are made here follow the seed."""
        raise NotImplementedError(f"{type(self).__name__} has no algorithm. Use or subclass one, such as tfrl.PPO.")

    def _torso_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("network", "activation", "normalize_observations", "images")}

    def _default_num_envs(self) -> int:
        return DEFAULT_NUM_ENVS

    def _learner(self, source: Source, info_keys: Sequence[str]) -> Learner:
        """Returns what steps these envs and learns from them during one call of `fit`."""
        raise NotImplementedError

    def _learn_from_caller(self, transitions: Transitions, steps: int) -> dict[str, float]:
        """Learns from consecutive transitions, which the caller took so many env steps to get."""
        raise NotImplementedError

    def _values(self, observations: Nest, state: Tensor | None) -> Tensor:
        raise NotImplementedError

    @property
    def _needs_rewards(self) -> bool:
        return True

    def _observe(self, observations: list[np.ndarray]) -> None:
        """Adds the leaves of some observations to the normaliser's statistics."""
        if self.policy.normalizer is not None:
            self._run_update(self._add_moments, self.policy.encoder.moments(observations))

    def _add_moments(self, moments: list[Tensor]) -> tuple[Logs]:
        self.policy.encoder.update(moments)
        return ({},)

    def _call_size(self, wanted: int) -> int:
        """Returns how many minibatches from the host one compiled call should take."""
        if not backend.suits_loop(self._flatten_layers()):
            return 1
        minibatch_bytes = 2 * self.spaces.observation.tensor_nbytes * self.batch_size
        return max(1, min(wanted, MOST_BYTES_A_CALL // minibatch_bytes))

    def _generator(self) -> np.random.Generator:
        """Seeded by the step count too, so a later call, or a loaded agent, draws new numbers with no saved state."""
        return np.random.default_rng([self.seed, self.env_steps, 1])

    def _outcomes(self, rewards: np.ndarray, terminations: np.ndarray, lives_lost: np.ndarray) -> tuple[Any, Any]:
        """Returns the rewards and the terminations to learn from."""
        return (
            np.clip(rewards, -1, 1) if self.clip_rewards else rewards,
            terminations | lives_lost if self.end_on_life_loss else terminations,
        )

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Returns the loss of a minibatch, and figures for the history."""
        raise NotImplementedError

    def train_step(self, batch: Batch) -> Logs:
        """Learns from one minibatch, and returns figures for the history."""
        return self.minimize(lambda: self.compute_loss(batch))

    def fit(
        self,
        env: EnvSource,
        steps: int | None = None,
        *,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        initial_epoch: int = 0,
        num_envs: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = 10,
        validation_freq: int = 1,
        info_keys: Sequence[str] = (),
        max_episode_steps: int | None = None,
        render: bool = False,
        workers: int = 0,
        verbose: int | str = "auto",
        **unknown: Any,
    ) -> keras.callbacks.History:
        """Trains on an env. A second call goes on from where the first ended.

        Args:
            env: An id, an env, a vector env, or a function that makes either. An env that you give is neither copied
                nor closed.
            steps: Env steps in all, rounded up to a whole update.
            epochs: Into how many parts `steps` is cut: by default 10, or enough to keep each under 100,000 steps.
            steps_per_epoch: Env steps in each of `epochs`, in place of `steps`.
            initial_epoch: How many of the epochs are already done.
            num_envs: How many envs to make from an id or a function.
            callbacks: Keras callbacks. To them a batch is one compiled update.
            validation_env: Where the greedy policy is scored after each epoch. It may be `env` itself.
            validation_episodes: Episodes in each validation. They start from the same seeds every time.
            validation_freq: Validates after every so many epochs.
            info_keys: Entries of each episode's last info whose means are logged.
            max_episode_steps: Truncates episodes, in training and in validation.
            render: Whether to show the first env on the screen.
            workers: How many Ray actors share the envs. With 0 they run in this process.
            verbose: 0 is silent, 1 shows a progress bar, 2 prints a line an epoch. "auto" is 1 on a terminal or in a
                notebook, and otherwise 2.
        """
        refuse_unknown_arguments(unknown, Agent.fit, self._settings.declared)
        self._check_can_learn(callbacks)
        plan = Plan(steps, epochs, steps_per_epoch, initial_epoch)
        validation = Validation(validation_env, validation_episodes, validation_freq)
        info_keys = as_keys(info_keys, "episodes")
        if (workers := whole_number("workers", workers, minimum=0)) and render:
            raise InputError("The envs of workers cannot be shown. Leave out render or workers.")
        with contextlib.ExitStack() as stack:
            if workers:
                source = worker_source(self, stack, env, num_envs, max_episode_steps, workers)
            else:
                source = local_source(self, stack, env, num_envs, max_episode_steps, render)
            if self._env_normalizes:
                warn_of_observation_statistics()
            validation.open(self, stack, info_keys, max_episode_steps)
            learner = self._learner(source, info_keys)
            updates = plan.updates_by_epoch(learner.steps_per_update)
            return run_epochs(self, learner, updates, plan.initial_epoch, validation, callbacks, verbose)

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """Learns from steps that you collected with `act(observation, deterministic=False)`, and returns the logs.

        Args:
            episodes: The steps since the last call, with rewards. The last episode may be unfinished.
        """
        episodes = as_episodes(episodes, self.spaces)
        transitions = transitions_of(episodes, self.spaces, needs_rewards=self._needs_rewards)
        self._check_can_learn()
        logs = self._learn_from_caller(transitions, len(episodes))
        return self._update_logs(logs)

    def _update_logs(self, logs: dict[str, float]) -> dict[str, float]:
        return {"learning_rate": learning_rate_of(self.optimizer), **logs, "env_steps": self.env_steps}

    def _check_can_learn(self, callbacks: Sequence[keras.callbacks.Callback] | None = None) -> None:
        backend.check_trains()
        if "learning_rate" in self._settings.scheduled(self.env_steps):
            check_learning_rate_is_free(self.optimizer)
            if any(isinstance(callback, _RATE_CALLBACKS) for callback in keras.tree.flatten(callbacks)):
                raise InputError("learning_rate is a schedule, and a callback sets the rate too. Keep one of them.")

    def evaluate(self, env: EnvSource, episodes: int = 10, **options: Any) -> dict[str, Any]:
        """`tfrl.evaluate` on this agent, with the same keywords. It changes nothing in the agent."""
        return evaluate(self, env, episodes, **options)

    def call(self, observations: Nest) -> Nest:
        return self.policy(observations)[0] if self.state_size else self.policy(observations)

    def predict(self, observations: Nest, *, batch_size: int | None = None, verbose: int | str = 0) -> Nest:
        """Returns the greedy actions for a batch, in one silent call whatever Keras's two keywords say."""
        return self.act_batch(observations)[0]

    def value(self, observations: Nest, state: np.ndarray | None = None) -> np.ndarray:
        """Returns the discounted return that the agent expects after each observation, in the env's reward units."""

        def make() -> backend.HostFunction:
            specs = self.policy._input_specs(noise=False)
            return backend.live_function(
                lambda *flat: [self._values(*self.policy._split(flat)[:2])], self.variables, specs
            )

        return self._inference.get("value", make)(*self._inputs(observations, state))[0]

    def _run_policy(self, inputs: list[np.ndarray], sample: bool) -> list[np.ndarray]:
        def make() -> backend.HostFunction:
            specs = self.policy._input_specs(noise=sample)
            return backend.live_function(self.policy._flat_actions, self.policy.variables, specs)

        return self._inference.get(("act", sample), make)(*inputs)

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        quantize: str | None = None,
        calibration: EpisodeSource | None = None,
        min_agreement: float | None = None,
        validation_env: EnvSource | None = None,
        validation_episodes: int = VALIDATION_EPISODES,
        verbose: bool = True,
    ) -> Path:
        """Writes the policy for deployment, checks it against the agent, and returns the path written.

        Args:
            path: A `.tflite` file, a `.h` file for C, or a folder that gets the next numbered SavedModel.
            format: Keras's name for the format, "litert" or "tf_saved_model". The suffix is enough.
            quantize: For a file: "float16", "dynamic", "int8" or "full_int8".
            calibration: Episodes, or their path. 8 bits calibrate on three quarters, and are checked on the rest.
            min_agreement: The share of the checked steps on which the actions must agree. By default 0.99, and for
                8 bits 0.95, or 0.8 with a `validation_env`.
            validation_env: Where the export must keep 95% of the return that the agent gains over random play.
                Without `calibration`, that is recorded here too.
            validation_episodes: How many episodes each of the three plays.
            verbose: Whether to print `export_report`.

        Raises:
            tfrl.ExportError: The policy does not convert, or the export acts differently. Nothing is written.
        """
        request = Request(
            path,
            format,
            quantize=quantize,
            calibration=calibration,
            min_agreement=min_agreement,
            validation_env=validation_env,
            validation_episodes=validation_episodes,
        )
        if self._env_normalizes:
            warn_of_observation_statistics()
        self.export_report = export(self, request)
        if verbose:
            print(self.export_report)
        return self.export_report.path
