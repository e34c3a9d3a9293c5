"""What an agent declares in order to learn from a replay buffer."""

from typing import Any

import keras

from tfrl.agents.setting_groups import RewardModelSettings
from tfrl.backend import Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.private import all_layers
from tfrl.core import internal, whole_number
from tfrl.networks.normalizers import RewardUnit, typical_size
from tfrl.policies import Target
from tfrl.policies.target import PolicyCheckpoint
from tfrl.schedules import Linear
from tfrl.settings import Setting

EPISODE = "episode"


def _as_period(value: Any, name: str) -> int | str:
    return EPISODE if value == EPISODE else whole_number(f'{name}, unless it is "{EPISODE}",', value)


class ReplayAlgorithm(RewardModelSettings):
    """The settings and hooks that the learner needs of an agent, beyond those that every agent has."""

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
    burn_in = Setting(8, "With memory, the steps before a sequence that only bring its state up to date.", minimum=0)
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

    checkpoint: PolicyCheckpoint | None = None
    reward_unit: RewardUnit
    logs_of_values: tuple[str, ...] = "q_value", "q_target", "td_error"
    """The figures that are converted from `reward_unit` for the history."""

    @property
    def value_unit(self) -> Tensor:
        """What a reward or a value of 1 in a minibatch and in the networks is worth in the env's units."""
        return self.reward_unit.value / (self.reward_scale or 1.0)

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
        return [*variables, *(copy for target in self._targets() for copy in target.copies_of(variables))]

    @internal
    def checkpoint_episodes(self) -> int:
        """Returns on how many episodes a policy must keep up with the checkpoint, to replace it."""
        return 1

    @internal
    def needs_successors(self) -> bool:
        """Whether minibatches need the observations one step on, as `successors`."""
        return False

    @internal
    def reset_targets(self) -> None:
        """Called before the first step, since the user may have set the weights after the targets were made."""
        for target in self._targets():
            target.copy()

    @internal
    def move_targets(self, due: Tensor | None) -> None:
        """Called after each `train_step`. None stands for a condition that always holds."""
        for target in self._targets():
            target.follow(due, self.tau)

    def _targets(self) -> list[Target]:
        return [layer for layer in all_layers(self) if isinstance(layer, Target)]

    @internal
    def policy_period(self) -> int:
        """Returns the number of gradient steps for each one that changes the policy."""
        return 1

    @internal
    def noise_fields(self) -> dict[str, Any]:
        """Returns the further fields of a minibatch, as nests of `NoiseField`."""
        return {}
