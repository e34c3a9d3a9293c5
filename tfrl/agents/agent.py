"""The base of every agent."""

import contextlib
import copy
import inspect
import os
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import keras
import numpy as np

from tfrl import backend
from tfrl.agents import acting, on_device, storage
from tfrl.agents import weights as weight_files
from tfrl.agents.env_sources import EnvOptions, open_source
from tfrl.agents.fine_tuning import unless_settled, widen
from tfrl.agents.fitting import KerasLoop, ResumingCallback, refuse_unknown_arguments
from tfrl.agents.learning_rate import RateRules
from tfrl.agents.limits import CostModel
from tfrl.agents.reward_model import RewardModel
from tfrl.agents.storage import Metadata
from tfrl.agents.validation import Validation
from tfrl.backend import Logs, Tensor, optimizers
from tfrl.backend.batch import Batch
from tfrl.backend.cache import Cache
from tfrl.backend.engine import Engine
from tfrl.backend.private import all_layers
from tfrl.backend.variables import Untracked, learnable_variables
from tfrl.core import InputError, Nest, Spaces, internal
from tfrl.core.cases import Case, cases_of
from tfrl.core.costs import COST_KEY, CostRule
from tfrl.core.migrations import LAYOUT
from tfrl.core.outliers import RewardLimit
from tfrl.core.space import MOST_IDS
from tfrl.core.spaces import as_keys as privileged_keys
from tfrl.core.spaces import policy_spaces
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.observations import privileged_entries
from tfrl.envs.scores import Episode, EpisodeTally, as_keys
from tfrl.envs.source import Source
from tfrl.envs.wrappers import normalized_observations_error
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource, as_episodes, is_episode_source
from tfrl.episodes.inferring import spaces_of_parts
from tfrl.episodes.streams import parts_of
from tfrl.evaluation.rollouts import evaluate
from tfrl.export.exporter import Exporter
from tfrl.export.learning import Learning
from tfrl.export.modes import VALIDATION_EPISODES
from tfrl.export.report import ExportReport
from tfrl.export.sample import ObservationSample
from tfrl.export.steps import Source as ExportSource
from tfrl.learners.learner import Learner, Training
from tfrl.learners.loop import RunLength
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Encoder
from tfrl.networks.layers import as_activation, check_dtype_policy, seeded_initializers
from tfrl.networks.memory import as_cell
from tfrl.networks.serialization import reduced_with
from tfrl.policies import FlatPolicy, Policy, Target
from tfrl.policies.policy import dead_share, torso_function
from tfrl.runtime import Actor
from tfrl.schedules import Schedule
from tfrl.settings import Setting, Settings, declared_settings, explain_settings, own_arguments, signature_with_settings

# Arguments of Keras's `fit` and Stable-Baselines3's `learn`, and what takes their place.
_INSTEAD_IN_FIT = {
    "validation_data": "Use validation_env.",
    "validation_split": "Use validation_env.",
    "validation_steps": "Use validation_episodes.",
    "validation_batch_size": "Use validation_episodes.",
    "total_timesteps": "Use steps.",
    "callback": "Use callbacks.",
    **dict.fromkeys(
        ["x", "y", "shuffle", "class_weight", "sample_weight"], "An agent makes its own data: give env and steps."
    ),
}
_INSTEAD_OF_TESTING = "Score an agent with agent.evaluate(env), or on a log with tfrl.estimate(agent, episodes)."


class Agent(keras.Model, Actor):
    """A `keras.Model` whose `train_step` is a reinforcement learning algorithm.

    Args:
        env: An id, an env, a vector env, a function that makes one, or `tfrl.Spaces`. Only the spaces are kept.
            Episodes, their path or a data frame do too, and the spaces then follow from their steps.
        name: The Keras model's name.
        policy: Another agent's policy, whose networks, weights and statistics this one starts from.
        **settings: The hyperparameters that the class declares with `tfrl.Setting`.

    Attributes:
        policy: The Keras model from observations to actions, which is all that `export` writes.
        env_spaces: The env's spaces. `spaces` are the policy's, which lack any privileged entries.
        env_steps: How many env steps the agent has learned from in its lifetime.
        export_report: What the check of the latest `export` measured.
    """

    __signature__: ClassVar[inspect.Signature]
    policy: Policy
    history: keras.callbacks.History
    own_arguments: Untracked[dict[str, Any]]
    read_metadata: Metadata
    export_report: ExportReport | None = None
    reward_models: Sequence[RewardModel] = ()
    cost_model: CostModel | None = None
    cost_limit: Any = None
    cost_key: Any = COST_KEY
    fine_tuning: Any = False
    overlap: Any = False
    """These four are settings in the algorithms that take them."""
    least_deviation = 0.0
    """What a given Gaussian explores with at least in fine-tuning, where the bounds are ±1."""
    gives_log_probs = True
    takes_one_step = False
    """Whether it reads each row of a table as a decision by itself."""
    _has_updated_targets = False

    seed = Setting(None, "Seeds weights, exploration, shuffling and env resets. None draws one.", kind=int, minimum=0)
    learning_rate = Setting(
        3e-4, "The learning rate of the default optimizer, or of one given by name.", minimum=0, schedule=True
    )
    final_decay = Setting(
        None,
        "Lowers the rate to 0 over the second half of each `fit`. None does so unless something else sets the rate.",
        kind=bool,
    )
    max_grad_norm = Setting(0.5, "Limits the joint norm of the gradients, with any optimizer.", above=0, optional=True)
    gamma = Setting(0.99, "The discount factor.", minimum=0, maximum=1)
    batch_size = Setting(64, "The number of env steps in a minibatch.", minimum=1)
    network = Setting(
        None, "The backbone: widths, a Keras layer or model, or a dict of them.", kind=Blueprint.of, fixed=True
    )
    activation = Setting(
        "tanh", "The activation of dense layers that are given as widths.", kind=as_activation, fixed=True
    )
    layer_norm = Setting(False, "Adds layer normalisation to default backbones and those given as widths.", fixed=True)
    batch_norm = Setting(False, "Adds batch normalisation to the policy's layers that are given as widths.", fixed=True)
    normalize_observations = Setting(
        None,
        "Standardises Box observations by running statistics. None leaves out images.",
        kind=bool,
        fixed=True,
        atari=True,
    )
    images = Setting(
        None,
        "Whether uint8 Boxes that look like images get a CNN. None leaves out grids of codes, up to 7×7×3.",
        kind=bool,
        fixed=True,
    )
    float_images = Setting(
        None,
        "Whether float Boxes from 0 to 1 or 255 that look like images get a CNN. None does so without a Keras layer.",
        kind=bool,
        fixed=True,
    )
    key_torsos = Setting(
        None,
        "Whether each key of a Dict gets its own backbone. None gives them to up to 12 keys.",
        kind=bool,
        fixed=True,
    )
    embed_ids = Setting(
        True, "Gives a Discrete of over 1,000 choices an embedding, and your own `Embedding` its ids.", fixed=True
    )
    max_ids = Setting(
        None,
        "How many strings each Text has room for, at least. None is 4,000, or a quarter more than a log has.",
        kind=int,
        minimum=1,
        maximum=MOST_IDS,
        fixed=True,
    )
    memory = Setting(None, "A Keras RNN cell, or a list of them, after the backbone.", kind=as_cell, fixed=True)
    sequence_length = Setting(32, "With memory, the most steps that gradients flow back through.", minimum=1)
    training_mode = Setting(True, "Whether dropout, batch normalisation and activity regularizers are on in learning.")
    clip_rewards = Setting(False, "Clips rewards to ±1, for learning alone.", atari=True)
    end_on_life_loss = Setting(False, "A lost life in an Atari game ends the return, for learning alone.", atari=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__signature__ = signature_with_settings(cls)
        cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{explain_settings(cls)}"

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        agent = super().__new__(cls)
        agent.own_arguments = Untracked(own_arguments(cls, args, kwargs))
        return agent

    def __init__(
        self, env: EnvSource | Spaces | EpisodeSource, *, name: str | None = None, policy: Any = None, **settings: Any
    ) -> None:
        super().__init__(name=name or type(self).__name__.lower(), autocast=False)
        check_dtype_policy(self.dtype_policy)
        start = policy.policy if isinstance(policy, Agent) else policy
        if not isinstance(start, Policy | None):
            raise InputError(f"policy is {policy!r}, but must be another agent's `policy`. For a torso, use network=.")
        privileged = settings.get("privileged")
        entries = [
            *(privileged_keys(privileged, "privileged") if privileged else ()),
            *(start.spaces.observation.entries if start else ()),
        ]
        source, declared = start.spaces if start and is_episode_source(env) else env, declared_settings(type(self))
        candidates = settings.get("candidates") if "candidates" in declared else None
        spaces, self.env_normalizes, example = _describe(source, entries, candidates, self.takes_one_step)
        settings = _inherited(self.settings_from(start), start, spaces, declared) | settings if start else settings
        if spaces.candidates is not None and "candidates" in declared:  # A log of decisions knows them.
            settings.setdefault("candidates", spaces.candidates)
        self.setting_values = Settings(type(self), settings, self.default_cases(spaces, settings))
        hidden = privileged_entries(example, spaces)
        if hidden and "privileged" in self.setting_values.declared and "privileged" not in settings:
            self.setting_values.update({"privileged": hidden})
        self.given_spaces = spaces
        self.spaces = policy_spaces(spaces, self.setting_values.given.get("privileged") or ())
        if start and start.spaces == self.spaces:  # Its weights follow the order of its own keys.
            self.spaces = self.spaces.laid_out_like(start.spaces)
        self.spaces = self.spaces.with_candidates(self.setting_values.given.get("candidates"))
        self.env_spaces = self.spaces.extended_to(spaces)
        self._check_batch_size()
        self.engine, self._inference = Engine(self, self.setting_values), Cache()
        self.observation_sample, self.reward_glitch_limit = ObservationSample(self.spaces), RewardLimit()
        self._tally = EpisodeTally()
        backend.start()
        with seeded_initializers(self.seed):
            self.build_networks()
        self.blank_checksum = self._policy_checksum()
        if start:
            self.start_from(start)
        self.built = True
        self.noise_size, self.noise_steps = self.policy.noise_size, self.policy.noise_steps
        self.state_size = self.policy.state_size
        self.noise_generator = np.random.default_rng(self.seed)
        self.compile()
        self.learner = self.make_learner()
        if example is not None:
            self.examine_env(lambda: example)

    def _check_batch_size(self) -> None:
        if self.batch_size == 1 and (self.batch_norm or self.setting_values.given.get("normalized_critic")):
            raise InputError(
                "batch_size is 1, but batch normalisation needs more steps to compare. Raise it, or leave out "
                "batch_norm and give SAC normalized_critic=False."
            )

    # What an algorithm defines, and what it calls.

    def build_networks(self) -> None:
        """Makes `policy`, and whatever else the algorithm trains. Layers that are made here follow the seed."""
        raise NotImplementedError(f"{type(self).__name__} has no algorithm. Use or subclass one, such as tfrl.PPO.")

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Returns the loss of a minibatch, and figures for the history."""
        raise NotImplementedError

    def train_step(self, batch: Batch) -> Logs:
        """Learns from one minibatch, and returns figures for the history."""
        return self.minimize(lambda: self.compute_loss(batch))

    def test_step(self, batch: Batch) -> Logs:
        """Returns `compute_loss`'s figures for one minibatch, without learning. BC's `validation_split` logs these."""
        if not isinstance(batch, Batch):
            raise InputError(f"test_step takes a tfrl.Batch, as train_step does. {_INSTEAD_OF_TESTING}")
        loss, logs = self.compute_loss(batch)
        return {"loss": loss, **logs}

    def minimize(self, loss_fn: Callable[[], Any], variables: list[keras.Variable] | None = None) -> Logs:
        """Takes one optimizer step, with clipped gradients, on any backend.

        Args:
            loss_fn: Returns the loss, or the loss and a dict of logs. The networks that own the variables are in
                training mode within it, and their regularizers are added to the loss.
            variables: Those to change. By default, all trainable ones but a reward model's.

        Returns:
            The logs, with `loss` among them.
        """
        if variables is None:
            variables = [variable for variable in self.engine.learnable_variables() if variable.trainable]
        return self.engine.minimize(loss_fn, list(variables), self.optimizer)

    def when(self, condition: Tensor, step: Callable[[], Any]) -> None:
        """Within `train_step`, runs `step`, which may call `minimize`, only if a scalar tensor is true."""
        self.engine.when(condition, step)

    def update_targets(self, batch: Batch) -> None:
        """Within `train_step`, moves any target weights by `tau` towards the networks', if that is due in this batch.

        They move at most once for each minibatch. Where `train_step` does not call this, it is called afterwards.
        """
        # A batch that a subclass has made itself does not say when to move.
        if hasattr(batch, "targets_are_due") and not self._has_updated_targets:
            self._has_updated_targets = True
            self.move_targets(batch.targets_are_due)

    # What a family of algorithms defines.

    @internal
    def default_cases(self, spaces: Spaces, settings: Mapping[str, Any]) -> set[Case]:
        """Returns the cases that decide the defaults of the settings that were not given."""
        return cases_of(spaces, settings)

    @classmethod
    @internal
    def settings_from(cls, policy: Policy) -> dict[str, Any]:
        """Returns the settings with which this algorithm goes on from another agent's policy."""
        return policy.agent_settings() | {"fine_tuning": True}

    @internal
    def note_episodes(self, finished: Sequence[Episode]) -> None:
        """Sees the episodes that have ended in training, after the update that learned from their last steps."""
        if self.cost_model:
            self.cost_model.follow(finished, self.cost_limit)

    @internal
    def cost_rule(self) -> CostRule:
        return CostRule(self.cost_key, self.cost_limit)

    @internal
    def make_learner(self) -> Learner:
        """Called after `build_networks`, and again when settings have changed."""
        raise NotImplementedError

    @internal
    def train_on_arrays(self, arrays: Any) -> tuple[Any, ...]:
        """Is compiled, and runs `train_step` on the learner's arrays. Returns the mean logs, and any more tensors."""
        raise NotImplementedError

    @internal
    def training_in(self, source: Source) -> Training:
        """Called once in each `fit`, when its envs are open."""
        return self.learner.in_envs(source)

    @internal
    def examine_env(self, example_env: Callable[[], Any]) -> None:
        """Called for the env of the constructor and of each `fit`, to take from it what is needed beyond steps."""

    @internal
    def read_episodes(self, source: EpisodeSource) -> Episodes:
        """Returns the episodes that the user gave as an object, a path or a data frame."""
        return as_episodes(source, self.env_spaces)

    @internal
    def make_optimizer(self, given: Any) -> Any:
        return optimizers.chosen(given, self.learning_rate)

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        """Computes what `value` returns."""
        raise NotImplementedError

    @internal
    def rate_owner(self) -> str | None:
        """Returns the name of any setting by which the algorithm moves its own learning rate."""
        return None

    @internal
    def needs_rewards(self) -> bool:
        return True

    @internal
    def follow_settings(self) -> None:
        """Passes settings on to the parts that keep a copy, whenever a schedule or `tfrl.load` may have moved them."""

    @internal
    def review_logs(self, logs: dict[str, float]) -> dict[str, float]:
        """Sees an update's logs as plain numbers, and may add to them."""
        return logs

    # What the families and their learners call.

    @internal
    def policy_options(self) -> dict[str, Any]:
        """Returns the settings that every kind of policy takes."""
        names = "network", "activation", "normalize_observations", *LAYOUT, "layer_norm", "max_ids", "memory"
        return {name: getattr(self, name) for name in names}

    @internal
    def start_from(self, policy: Policy) -> None:
        self.policy.start_from(policy)
        self._trust_given_policy()
        if self.fine_tuning:
            widen(self.policy, self.least_deviation)

    @internal
    def has_blank_policy(self) -> bool:
        """Whether the policy still has the random weights that it was made with, so that none has been given."""
        return self._policy_checksum() == self.blank_checksum

    def _policy_checksum(self) -> list[int]:
        return [zlib.crc32(weight.numpy().tobytes()) for weight in learnable_variables(self.policy)]

    def _trust_given_policy(self) -> None:
        """A default `epsilon` starts with random play. An agent that was given its policy skips to the end of that."""
        settings, epsilon = self.setting_values, self.setting_values.given.get("epsilon")
        is_default = isinstance(epsilon, Schedule) and epsilon == settings.defaults["epsilon"]
        if is_default and not self.env_steps and not self.has_blank_policy():
            settings.update({"epsilon": settings.given["epsilon"].end})
            self.follow_settings()
            self.engine.forget_compiled()

    @internal
    def set_env_steps(self, steps: int) -> None:
        self.setting_values.env_steps = steps
        self.follow_settings()

    @internal
    def change_settings(self, settings: Mapping[str, Any]) -> None:
        """Changes the settings of an agent that has just been loaded. Any replay buffer starts empty."""
        self.setting_values.update(settings)
        for name in settings:
            if self.setting_values.declared[name].fixed:
                raise InputError(f"{name} shapes the saved weights and cannot be changed. Make a new agent with it.")
        self._check_batch_size()
        if "learning_rate" in settings:
            optimizers.check_learning_rate_is_free(self.optimizer)
            optimizers.set_learning_rate(self.optimizer, self.learning_rate)
        self.follow_settings()
        self.engine.forget_compiled()
        self.learner = self.make_learner()

    @internal
    def train_on_minibatch(self, batch: Batch) -> Logs:
        """Runs `train_step`, and moves the target weights afterwards if it has not.

        The batch has `targets_are_due`, which is None where they move after every minibatch.
        """
        self._has_updated_targets = False
        logs = self.train_step(batch)
        self.update_targets(batch)
        self._has_updated_targets = False
        return logs

    @internal
    def target_layers(self) -> list[Target]:
        return [layer for layer in all_layers(self) if isinstance(layer, Target)]

    @internal
    def reset_targets(self) -> None:
        """Called before the first update, since the user may have set the weights after the targets were made."""
        for target in self.target_layers():
            target.copy()

    @internal
    def move_targets(self, due: Tensor | None) -> None:
        """Moves the target weights if the condition holds. None stands for one that always does."""
        for target in self.target_layers():
            target.follow(due, self.setting_values.value("tau"))

    @internal
    def add_moments(self, moments: list[list[Tensor]]) -> tuple[Logs]:
        """Within a compiled update, adds the moments of some observations to the normalisers' statistics."""
        for encoder, own in zip(self.normalizing_encoders(), moments, strict=True):
            given = self.policy.normalizer if self.fine_tuning and encoder is self.policy.encoder else None
            encoder.update(unless_settled(given, own) if given else own)
        return ({},)

    @internal
    def normalizing_encoders(self) -> list[Encoder]:
        return [each for each in self.encoders() if each.normalizer]

    @internal
    def encoders(self) -> list[Encoder]:
        return self._inference.get("encoders", lambda: [each for each in all_layers(self) if isinstance(each, Encoder)])

    @internal
    def check_can_learn(self, callbacks: Sequence[keras.callbacks.Callback] | None = None) -> None:
        """Gets ready to learn, or refuses to. For an older backup among the callbacks, it may build the agent anew."""
        backend.check_trains()
        for callback in keras.tree.flatten(callbacks):
            if isinstance(callback, ResumingCallback):
                callback.prepare(self)
        self._check_sees_raw_observations()
        optimizers.check_backend_runs(self.optimizer)
        self.rate_rules(callbacks).check(self.optimizer)
        self.engine.build_optimizers()
        self._trust_given_policy()

    @internal
    def rate_rules(self, callbacks: Sequence[keras.callbacks.Callback] | None) -> RateRules:
        return RateRules(self.setting_values, self.rate_owner(), callbacks, self.has_own_rate)

    def _check_sees_raw_observations(self) -> None:
        if self.env_normalizes:
            raise normalized_observations_error("This agent was made for an env behind")

    @internal
    def measure_dead_units(self) -> float:
        """Returns the share of the torso's outputs that are the same for all the kept observations."""
        torso = self._inference.get("torso", lambda: torso_function(self.policy))
        return dead_share(*torso(*self.spaces.observation.flatten(self.observation_sample.repeated())))

    # Training.

    @property
    def env_steps(self) -> int:
        """The env steps learned from in the agent's lifetime. A Python int, which callbacks do not rewind."""
        return self.setting_values.env_steps

    def compile(
        self, optimizer: Any = None, *, run_eagerly: bool = False, jit_compile: bool | str = "auto", **unused: Any
    ) -> None:
        """Chooses the optimizer and how updates run. Optional: a new agent is compiled with Adam.

        Args:
            optimizer: A Keras optimizer, which keeps its own learning rate unless the agent's is a schedule, or the
                name of one, which gets the agent's. SAC, TD3 and TD7 also take a dict with one for each part.
            run_eagerly: Runs `prepare` and `train_step` as plain Python, for a debugger.
            jit_compile: Whether TensorFlow uses XLA. By default it does, but not to learn convolutions on a CPU.
        """
        if unused:
            raise InputError(
                f"An agent's compile takes optimizer, run_eagerly and jit_compile, not {', '.join(unused)}. "
                "To change the loss or log more figures, override compute_loss."
            )
        self.has_own_rate = not isinstance(optimizer, str | None)
        optimizer = self.make_optimizer(optimizer)
        jit_compile = self.engine.reset(jit_compile, run_eagerly=run_eagerly)
        super().compile(optimizer, run_eagerly=run_eagerly, jit_compile=jit_compile)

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
        refuse_unknown_arguments(unknown, Agent.fit, self.setting_values.declared, _INSTEAD_IN_FIT, "fit")
        self.check_can_learn(callbacks)
        length = RunLength(steps, epochs, steps_per_epoch, initial_epoch)
        info_keys = as_keys(info_keys, "episodes")
        validation = Validation(validation_env, validation_episodes, validation_freq, info_keys, max_episode_steps)
        options = EnvOptions(
            env,
            self.env_spaces,
            num_envs,
            self.learner.default_num_envs,
            max_episode_steps,
            render,
            workers,
            self.cost_rule(),
            self.overlap,
        )
        opening = open_source(self.policy, options, self._inference, jit=self.engine.may_use_xla)
        with opening as source, self.validating(validation):
            self.examine_env(source.example_env)
            training = self.training_in(source)
            loop = KerasLoop(self, training, length.updates_by_epoch(training.steps_per_update), validation)
            return loop.fit(callbacks, length.initial_epoch, verbose, source.fingerprint)

    def update(self, episodes: EpisodeSource) -> dict[str, float]:
        """Learns from steps that you collected with `act(observation, deterministic=False)`, and returns the logs.

        Args:
            episodes: The steps since the last call, with rewards. The last episode may be unfinished.
        """
        self.check_can_learn()
        logs = self.learner.learn_recorded(episodes := self.read_episodes(episodes))
        if self.cost_rule().is_needed and (
            finished := self._tally.add(episodes.costs, episodes.terminations | episodes.truncations)
        ):
            self.note_episodes(finished)
        return {**optimizers.figures(self.optimizer), **logs, "env_steps": self.env_steps}

    def train_on_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Is refused, because an agent makes its own minibatches. `update` learns from steps that you collected."""
        raise InputError(
            "An agent makes its own minibatches, so it has no train_on_batch. To learn from steps that you collected, "
            "call agent.update(tfrl.Episodes(observations, actions, rewards, terminations))."
        )

    def test_on_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Is refused, because a loss does not tell how well an agent acts. `evaluate` and `tfrl.estimate` do."""
        raise InputError(f"An agent has no test_on_batch. {_INSTEAD_OF_TESTING}")

    # Acting.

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
        space = self.env_spaces.observation

        def make() -> backend.HostFunction:
            flat = FlatPolicy(self.policy, space)
            return backend.live_function(
                lambda *inputs: [self.state_values(*flat.split(inputs)[:2])],
                self.variables,
                flat.input_specs(noise=False),
            )

        return self._inference.get("value", make)(*self.with_checked_state(space.to_tensors(observations), state))[0]

    @internal
    def run_policy(self, inputs: list[np.ndarray], signature: str, fixed_rows: bool = False) -> list[np.ndarray]:
        return acting.run_policy(self.policy, self._inference, inputs, signature, fixed_rows)

    @internal
    def for_many_steps(self) -> Actor:
        is_plain = all(getattr(type(self), name) is getattr(Actor, name) for name in ("act_batch", "sample_batch"))
        return acting.Snapshot(self.policy, self._inference, self.gives_log_probs) if is_plain else self

    @internal
    def validating(self, validation: Validation) -> contextlib.AbstractContextManager[None]:
        actor = acting.Snapshot(self.policy, self._inference)
        return validation.opened(actor, self.observation_sample.get(), lambda: self.seed, self.cost_rule())

    # Files.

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
        info_keys: Sequence[str] = (),
        portable: bool = False,
        trainable: bool = False,
        verbose: bool = True,
    ) -> Path:
        """Writes the policy for deployment, checks it against the agent, and returns the path written.

        Args:
            path: A `.tflite` or `.onnx` file, a `.c` file for plain C, a `.h` file for a TFLite model in C, or a folder
                that gets the next numbered SavedModel.
            format: Keras's name for the format: "litert", "onnx" or "tf_saved_model". The suffix is enough.
            quantize: For a TFLite model: "float16", "dynamic", "int8" or "full_int8". For plain C: "int8".
            calibration: Episodes, or their path. 8 bits calibrate on three quarters, and are checked on the rest.
            min_agreement: The share of the checked steps on which the actions must agree. By default 0.99, and for
                8 bits 0.95, or 0.8 with a `validation_env`.
            validation_env: Where the export must keep 95% of the agent's return, and of its gain over random play.
                Without `calibration`, that is recorded here too. With no env, a quantised file must keep even
                small actions and rare choices.
            validation_episodes: How many episodes each of the three plays.
            info_keys: Entries of each episode's last info there to report for all three, such as `is_success`.
            portable: Gives a `.tflite` file only the greedy signature, which takes less of a microcontroller's memory.
            trainable: Adds the agent's update to a `.tflite` file, so that its actor can go on learning on a device.
            verbose: Whether to print `export_report`.

        Raises:
            tfrl.ExportError: The policy does not convert, or the export acts differently. Nothing is written.
        """
        exporter = Exporter(
            path,
            format,
            quantize=quantize,
            calibration=calibration,
            min_agreement=min_agreement,
            validation_env=validation_env,
            validation_episodes=validation_episodes,
            info_keys=info_keys,
            portable=portable,
            trainable=trainable,
        )
        self._check_sees_raw_observations()
        source = ExportSource(self, self.policy, self.observation_sample, self.learning() if trainable else None)
        self.export_report = exporter.run(source)
        if verbose:
            print(self.export_report)
        return self.export_report.path

    @internal
    def learning(self) -> Learning:
        """Returns the update as a trainable export takes it."""
        self.check_can_learn()
        return on_device.learning(self)

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Writes the agent to a `.keras` file, which `tfrl.load` opens. A failure leaves an older file as it was."""
        storage.save(self, filepath, overwrite, kwargs)

    def save_weights(self, filepath: str | os.PathLike[str], overwrite: bool = True, **kwargs: Any) -> None:
        """Writes weights, statistics, optimizer state and step count to a `.weights.h5` file."""
        storage.save_weights(self, filepath, overwrite, kwargs)

    def load_weights(self, filepath: str | os.PathLike[str], skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Reads a file from `save_weights`, `save` or a device that has learned, but keeps the learning rate.

        Unless `skip_mismatch` is set, it refuses weights with which this agent would act differently from the one that
        saved them. A failure changes nothing.
        """
        weight_files.load(self, filepath, skip_mismatch, kwargs)

    def get_config(self) -> dict[str, Any]:
        return storage.get_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return storage.from_config(cls, config)

    def get_compile_config(self) -> dict[str, Any]:
        return storage.get_compile_config(self)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        storage.compile_from_config(self, config)

    def save_own_variables(self, store: Any) -> None:
        storage.save_own_variables(self, store)

    def load_own_variables(self, store: Any) -> None:
        storage.load_own_variables(self, store)

    def __reduce__(self) -> Any:
        return reduced_with(storage.custom_objects(self), super().__reduce__())


def _describe(env: Any, entries: Collection[Any], candidates: Any, one_step: bool) -> tuple[Spaces, bool, Any]:
    """Returns the spaces, whether a wrapper normalises the observations, and any env object to read attributes from."""
    if isinstance(env, Spaces):
        return copy.copy(env), False, None
    if is_episode_source(env):
        return spaces_of_parts(parts_of(env, one_step=one_step), candidates), False, None
    with open_envs(env, entries=entries, allow_normalized=True) as envs:
        return envs.spaces, envs.normalizes_observations, envs.first


def _inherited(settings: dict[str, Any], start: Policy, env: Spaces, declared: Collection[str]) -> dict[str, Any]:
    """Returns the settings that come with another agent's policy. Entries that it does not see are privileged."""
    settings = settings | {"privileged": env.keys_beyond(start.spaces) or None}
    return {name: value for name, value in settings.items() if name in declared}
