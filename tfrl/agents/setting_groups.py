"""Settings that several families of algorithms share. These classes hold nothing else."""

from tfrl.agents.reward_model import as_reward_model
from tfrl.core.spaces import as_keys
from tfrl.policies.gaussian import as_gaussian
from tfrl.schedules import Linear
from tfrl.settings import Setting


class GaussianSettings:
    gaussian = Setting(
        None, "The `tfrl.Gaussian` of Box actions. None is the default one.", kind=as_gaussian, fixed=True
    )


class PrivilegedSettings:
    privileged = Setting(
        None, "The keys of a Dict observation that only critics and teachers see.", kind=as_keys, fixed=True
    )


class RewardModelSettings:
    reward_model = Setting(None, "A `tfrl.RewardModel` that replaces the rewards.", kind=as_reward_model, fixed=True)
    curiosity = Setting(None, "A `tfrl.ICM` that adds an intrinsic reward.", kind=as_reward_model, fixed=True)


class EpsilonGreedySettings:
    epsilon = Setting(
        Linear(1, 0.05, 10_000),
        "How often a sampled action is a random one.",
        kind=float,
        minimum=0,
        maximum=1,
        schedule=True,
        atari=Linear(1, 0.01, 250_000),
    )
    dueling = Setting(False, "Splits the values into the state's and each action's advantage.", fixed=True)
