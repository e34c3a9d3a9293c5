"""Settings that several families of algorithms share. These classes hold nothing else."""

from typing import Any

from tfrl.distributions.gaussian import as_gaussian
from tfrl.errors import whole_number
from tfrl.rewards.model import as_reward_model
from tfrl.schedules import Linear
from tfrl.settings import Setting

EPISODE = "episode"


def _as_period(value: Any, name: str) -> int | str:
    return EPISODE if value == EPISODE else whole_number(f'{name}, unless it is "{EPISODE}",', value)


class GaussianSettings:
    gaussian = Setting(
        None, "The `tfrl.Gaussian` of Box actions. None is the default one.", kind=as_gaussian, fixed=True
    )


class RewardModelSettings:
    reward_model = Setting(None, "A `tfrl.RewardModel` that replaces the rewards.", kind=as_reward_model, fixed=True)
    curiosity = Setting(None, "A `tfrl.ICM` that adds to them.", kind=as_reward_model, fixed=True)


class RolloutSettings(RewardModelSettings):
    normalize_rewards = Setting(True, "Scales rewards by the running size of the returns, for learning.", fixed=True)
    rollout_steps = Setting(None, "Steps of each env between updates. None makes 2,048 in all.", kind=int, minimum=1)
    passes = Setting(10, "How many times each step is learned from.", minimum=1)


class ReplaySettings(RewardModelSettings):
    replay_size = Setting(100_000, "How many of the latest env steps are kept.", minimum=1)
    warmup_steps = Setting(1000, "Steps in the buffer before learning starts.", minimum=0, atari=20_000)
    update_every = Setting(
        64,
        'Env steps between updates, rounded up to a step of every env. "episode" learns between those of one env.',
        kind=_as_period,
        atari=4,
    )
    updates_per_step = Setting(0.25, "Gradient steps for each env step.", above=0)
    n_step = Setting(3, "How many rewards a target sums before it relies on a value.", minimum=1)
    target_update_every = Setting(
        250,
        "Env steps between moves of the target weights. None moves them with each step of the policy's.",
        minimum=1,
        optional=True,
        atari=8000,
    )
    tau = Setting(1.0, "The share of the way that the target weights move. 1 copies.", above=0, maximum=1)
    reward_scale = Setting(1.0, "Multiplies the rewards, for learning alone. They learn best near 1.", above=0)
    burn_in = Setting(8, "With memory, the steps before a sequence that only bring its state up to date.", minimum=0)
    prioritized = Setting(False, "Replays the steps with large errors more often.")
    priority_exponent = Setting(0.6, "The power of its error in proportion to which a step is drawn.", minimum=0)
    importance_exponent = Setting(
        Linear(0.4, 1, 100_000),
        "How much of the bias of prioritised replay the loss's weights correct.",
        kind=float,
        minimum=0,
        maximum=1,
        schedule=True,
        atari=Linear(0.4, 1, 10_000_000),
    )
