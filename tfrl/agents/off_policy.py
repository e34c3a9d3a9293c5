"""The base of the agents that learn from a replay buffer."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.fitting import with_keyword
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, Transitions, internal, whole_number
from tfrl.envs.factory import EnvSource
from tfrl.envs.goals import GoalRules
from tfrl.envs.source import Source
from tfrl.episodes.episodes import EpisodeSource
from tfrl.export.sample import ObservationSample
from tfrl.learners.learner import LearnedOutcomes, Training
from tfrl.learners.replay import Cadence, ReplayArrays, ReplayLearner, ReplaySettings
from tfrl.networks.normalizers import RewardUnit, typical_size
from tfrl.policies.target import PolicyCheckpoint
from tfrl.replay import Replay
from tfrl.replay.hindsight import Hindsight
from tfrl.replay.samplers import PrioritizedSampler
from tfrl.schedules import Linear
from tfrl.settings import Setting

EPISODE = "episode"


def _as_period(value: Any, name: str) -> int | str:
    return EPISODE if value == EPISODE else whole_number(f'{name}, unless it is "{EPISODE}",', value)


class ReplayAgent(Agent):
    """An agent with a replay buffer and target weights, whose values are learned in a unit that follows the rewards."""

    reward_model, curiosity = shared_settings.reward_model, shared_settings.curiosity
    overlap = shared_settings.overlap
    replay_size = Setting(100_000, "How many of the latest env steps are kept.", minimum=1)
    warmup_steps = Setting(
        1000, "How many steps the replay buffer holds before learning starts.", minimum=0, atari=20_000
    )
    update_every = Setting(
        64,
        'Env steps between updates, rounded up to a step of every env. "episode" learns between those of one env.',
        kind=_as_period,
        atari=4,
    )
    updates_per_step = Setting(0.25, "Gradient steps for each env step.", above=0)
    n_step = Setting(3, "How many rewards a target sums before it bootstraps.", minimum=1)
    target_update_every = Setting(
        250,
        "Env steps between moves of the target weights. None moves them with each step of the policy's.",
        minimum=1,
        optional=True,
        atari=8000,
    )
    tau = Setting(1.0, "The rate at which the target weights follow. 1 copies the weights.", above=0, maximum=1)
    reward_scale = Setting(
        None, "Multiplies the rewards, for learning alone. None follows their size.", kind=float, above=0
    )
    burn_in = shared_settings.burn_in
    prioritized = Setting(False, "Replays the steps with large errors more often.")
    priority_exponent = Setting(0.6, "A step is sampled in proportion to its error to this power.", minimum=0)
    priority_floor = Setting(0.0, "Errors below this count as this, so those steps are drawn alike.", minimum=0)
    importance_exponent = Setting(
        Linear(0.4, 1, 100_000),
        "How much of the bias of prioritised replay the loss's weights correct.",
        kind=float,
        minimum=0,
        maximum=1,
        schedule=True,
        atari=Linear(0.4, 1, 10_000_000),
    )
    hindsight = Setting(False, "Replays steps as if a goal that was reached later had been the aim.")
    hindsight_share = Setting(0.8, "The share of replayed steps that get a new goal.", minimum=0, maximum=1)
    demonstration_share = Setting(
        0.5, "The share of each minibatch that comes from any `demonstrations`.", above=0, maximum=1
    )

    learner: ReplayLearner
    checkpoint: PolicyCheckpoint | None = None
    reward_unit: RewardUnit
    logs_of_values: tuple[str, ...] = "q_value", "q_target", "td_error"
    """The figures that are converted from `reward_unit` for the history."""

    @property
    def value_unit(self) -> Tensor:
        """What a reward or a value of 1 in a minibatch and in the networks is worth in the env's units."""
        return self.reward_unit.value / (self.reward_scale or 1.0)

    def fit(
        self, env: EnvSource, steps: int | None = None, *, demonstrations: EpisodeSource | None = None, **options: Any
    ) -> keras.callbacks.History:
        """`Agent.fit`. A share of each minibatch comes from any `demonstrations`, which a later call may leave out."""
        self.check_can_learn(options.get("callbacks"))  # This comes first, since it may build the agent anew.
        self._take_demonstrations(demonstrations)
        return super().fit(env, steps, **options)

    fit.__signature__ = with_keyword(Agent.fit, "demonstrations")  # type: ignore[attr-defined]

    def update(self, episodes: EpisodeSource, *, demonstrations: EpisodeSource | None = None) -> dict[str, float]:
        """`Agent.update`, with any `demonstrations` as in `fit`."""
        self.check_can_learn()
        self._take_demonstrations(demonstrations)
        return super().update(episodes)

    def _take_demonstrations(self, source: EpisodeSource | None) -> None:
        if source is not None:
            is_first = self.learner.demonstrations is None
            steps = self.learner.take_demonstrations(self.read_episodes(source))
            if is_first:
                self._note_added(steps)
            else:  # They may be the same steps again, which the statistics have counted.
                self.learner.model.note_ids(steps.observations)

    @internal
    def follows_reward_size(self) -> bool:
        return self.reward_scale is None

    @internal
    def reward_size(self, batch: Batch) -> Tensor:
        """Returns the unit that suits the rewards of some minibatches, or 0 if they have none."""
        return typical_size(batch.reward_peaks)

    @internal
    def value_weights(self) -> list[keras.Variable]:
        """Returns the weights of the last layers, in which the values are linear."""
        raise NotImplementedError

    @internal
    def rescale_values(self, factor: Tensor) -> None:
        """Multiplies all that is in the unit of the rewards, so that a new unit changes no value (van Hasselt 2016)."""
        for variable in self.with_target_copies(self.value_weights()):
            variable.assign(variable * factor)

    @internal
    def with_target_copies(self, variables: list[keras.Variable]) -> list[keras.Variable]:
        return [*variables, *(copy for target in self.target_layers() for copy in target.copies_of(variables))]

    @internal
    def checkpoint_episodes(self) -> int:
        """Returns on how many episodes a policy must keep up with the checkpoint, to replace it."""
        return 1

    @internal
    def needs_successors(self) -> bool:
        """Whether minibatches need the observations one step on, as `successors`."""
        return False

    @internal
    def policy_period(self) -> int:
        """Returns the number of gradient steps for each one that changes the policy."""
        return 1

    @internal
    def critic_only_steps(self) -> int:
        """Returns the number of env steps after which the policy starts to learn."""
        return 0

    @internal
    def survey(self, batches: Batch, count: Tensor) -> None:
        """Sees all the minibatches of an update, before the first is learned from."""

    @internal
    def noise_fields(self) -> dict[str, Any]:
        """Returns the further fields of a minibatch, as nests of `NoiseField`."""
        return {}

    @internal
    def make_learner(self) -> ReplayLearner:
        if self.hindsight and self.state_size:
            raise InputError(
                "hindsight=True changes the goal of single steps, but with memory an agent learns from sequences. "
                "Leave out one, and for a short history use gymnasium's FrameStackObservation on the other entries."
            )
        if self.overlap and self.update_every == EPISODE:
            raise InputError(f'overlap acts while it learns, which update_every="{EPISODE}" rules out. Leave out one.')
        if not self.follows_reward_size() and (unit := self.reward_unit.unit.numpy()):  # It came with the weights.
            self.rescale_values(ops.convert_to_tensor(unit * (self.reward_scale or 1), "float32"))
            self.reward_unit.forget()
        self.replay = Replay(
            self.env_spaces,
            self.replay_size,
            state_size=self.state_size,
            on_add=self._note_added,
            reward_limit=self.reward_glitch_limit,
            has_costs=self.cost_rule().is_needed,
        )
        learner = ReplayLearner(TrainableAgent(self, self._learner_settings), self.replay)
        if self.prioritized:
            learner.priorities = PrioritizedSampler(self.replay, self.priority_exponent, self.priority_floor)
        if self.hindsight:
            learner.hindsight = Hindsight(self.replay, self.hindsight_share)
        learner.checkpoint = self.checkpoint
        return learner

    def _learner_settings(self) -> ReplaySettings:
        return ReplaySettings(
            LearnedOutcomes(self.clip_rewards, self.end_on_life_loss, self.reward_scale or 1.0),
            self.batch_size,
            self.n_step,
            self.gamma,
            self.needs_successors(),
            Cadence(self.updates_per_step, self.policy_period(), self.target_update_every),
            None if self.update_every == EPISODE else self.update_every,
            self.replay_size,
            self.warmup_steps,
            self.noise_fields(),
            sequences=(self.sequence_length, self.burn_in) if self.state_size else None,
            includes_steps=bool(self.reward_models),
            importance_exponent=self.importance_exponent,
            checkpoint_episodes=self.checkpoint_episodes(),
            critic_steps=self.critic_only_steps(),
            demonstration_share=self.demonstration_share,
        )

    def _note_added(self, transitions: Transitions) -> None:
        """Called with the steps that the user gives to `replay.add`."""
        self.learner.observe(transitions.observations)
        self.observation_sample.add(transitions.observations)

    @internal
    def examine_env(self, example_env: Callable[[], Any]) -> None:
        if hindsight := self.learner.hindsight:
            hindsight.rules = GoalRules(example_env(), hindsight.entries.space)

    @internal
    def training_in(self, source: Source) -> Training:
        """Compiles before the first env step, so that a robot is never kept waiting. XLA needs a call for that."""
        training, space = super().training_in(source), self.env_spaces.observation
        size = self.learner.minibatches_per_call(None if self.update_every == EPISODE else training.steps_per_update)

        def rehearse() -> None:
            self.learner.rehearse([leaf[:1] for leaf in space.flatten(ObservationSample(self.env_spaces).get())], size)

        self.engine.once((self.learner, size), rehearse)
        return training

    @internal
    def train_on_arrays(self, arrays: ReplayArrays) -> tuple[Any, ...]:
        """Learns from each minibatch in the unit of the values. With priorities it also returns each row's error."""
        batches, trust = Batch(**arrays.fields), arrays.trust
        always_due = self.target_update_every is None and self.policy_period() == 1
        batches = batches.replace(targets_are_due=None if always_due else arrays.targets_due)
        if not self.reward_models:
            self._follow_rewards(batches, arrays.minibatches, trust)
        self.survey(batches, arrays.minibatches)

        def step(index: Tensor) -> Logs:
            batch = batches.take(index)
            logs: Logs = {}
            if self.reward_models:
                batch, logs = self._run_reward_models(batch)
                self._follow_rewards(batch, 1, trust)
            unit = self.reward_unit.value
            samples = self.policy.head.samples_of(batch.actions)
            learned = self.train_on_minibatch(batch.replace(actions=samples, rewards=batch.rewards / unit))
            if not isinstance(learned, dict):
                return learned
            return logs | learned | {name: learned[name] * unit for name in self.logs_of_values if name in learned}

        def errors(logs: Logs) -> Tensor:
            rows = batches.rewards.shape[1]
            if tuple(getattr(logs.get("td_error"), "shape", ()))[-1:] != (rows,):
                raise InputError(
                    f"prioritized=True needs each step's error, but {type(self).__name__} does not log that. Let "
                    'compute_loss return it as "td_error", with the rows last, and take batch.weighted_mean.'
                )
            unit = self.reward_unit.value if "td_error" in self.logs_of_values else 1.0
            return ops.mean(ops.abs(ops.reshape(logs["td_error"], (-1, rows))), axis=0) / unit

        most, per_row = arrays.targets_due.shape[0], errors if self.prioritized else None
        logs, rows = self.engine.repeat(step, arrays.minibatches, most, per_row=per_row)
        return (logs, rows) if self.prioritized else (logs,)

    def _follow_rewards(self, batch: Batch, steps: Tensor, trust: Tensor) -> None:
        if self.follows_reward_size():
            self.rescale_values(self.reward_unit.follow(self.reward_size(batch), steps, trust))

    def _run_reward_models(self, batch: Batch) -> tuple[Batch, Logs]:
        """Rewards the replayed steps by the reward models as they are now. Each then learns from the minibatch."""
        steps = Batch(**batch.steps)
        logs: Logs = {}
        for model in self.reward_models:
            rewards, model_logs = model.checked_rewards(steps.flatten())
            logs |= model_logs | model.train_passes(self.engine, _always(steps.take(0)), 1, 1)
            steps = steps.replace(rewards=ops.reshape(rewards, steps.rewards.shape))
        terms = steps.reward_weights * steps.rewards
        return batch.replace(rewards=ops.sum(terms, axis=0), reward_peaks=ops.max(ops.abs(terms), axis=0)), logs


def _always(batch: Batch) -> Callable[[Tensor], Batch]:
    return lambda _: batch
